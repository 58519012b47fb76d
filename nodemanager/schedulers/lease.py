"""Keeps a daemon without the lease from acting. Each call is checked as it goes out, not as it is queued."""

import hashlib
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nodemanager.model.errors import SchedulerError, StandingBy, Throttled
from nodemanager.model.lease import Standby
from nodemanager.model.machines import Offer
from nodemanager.model.ports import Cloud, Ports, Scheduler, Watchable
from nodemanager.model.snapshot import Change, NodeReport, Snapshot, Steering
from nodemanager.model.vms import Joining, LaunchRequest, Vm
from nodemanager.model.wishlist import JobNote

Obstacle = Callable[[], Standby | None]
"""Returns why the daemon may not act at this moment, or None if it may. Does no I/O."""


def holder_name(state_dir: Path) -> str:
    """Return this daemon's name in the lease, which a restart keeps so that it need not wait.

    The lock on `state_dir` keeps the name unique on a host, and the boot id among copies of one disk.
    """
    folder, boot = state_dir.stat(), ""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    digest = hashlib.sha256(f"{boot} {folder.st_dev} {folder.st_ino}".encode()).hexdigest()
    return f"{socket.gethostname()}_{digest[:12]}"


def guarded(ports: Ports, obstacle: Obstacle) -> Ports:
    """Wrap the ports so that a daemon without the lease changes nothing.

    Such a daemon cannot read the scheduler either, so it also decides nothing.
    """
    clouds = {name: _GuardedCloud(cloud, obstacle) for name, cloud in ports.clouds.items()}
    return Ports(_GuardedScheduler(ports.scheduler, obstacle), clouds, ports.journal)


def require_lease(obstacle: Obstacle) -> None:
    """Raise SchedulerError unless the daemon may act."""
    if standby := obstacle():
        raise (SchedulerError if standby.failure else StandingBy)(standby.reason)


@dataclass(frozen=True)
class _GuardedScheduler:
    """A Scheduler whose reads and writes raise SchedulerError unless the lease is held."""

    scheduler: Scheduler
    obstacle: Obstacle

    def read(self) -> Snapshot:
        require_lease(self.obstacle)
        return self.scheduler.read()

    def read_nodes(self) -> Mapping[str, NodeReport]:
        require_lease(self.obstacle)
        return self.scheduler.read_nodes()

    def apply(self, changes: Sequence[Change], seen: Mapping[str, NodeReport] | None = None) -> None:
        require_lease(self.obstacle)
        self.scheduler.apply(changes, seen)

    def annotate(self, notes: Mapping[str, JobNote]) -> None:
        require_lease(self.obstacle)
        self.scheduler.annotate(notes)

    def steer(self, jobs: Mapping[str, Steering]) -> None:
        require_lease(self.obstacle)
        self.scheduler.steer(jobs)

    def advertise(self, offers: Sequence[Offer]) -> None:
        require_lease(self.obstacle)
        self.scheduler.advertise(offers)

    def probe(self, nodes: Sequence[NodeReport]) -> set[str]:
        return self.scheduler.probe(nodes)

    def joining(self, offer: Offer, boot: Mapping[str, Any]) -> Joining:
        return self.scheduler.joining(offer, boot)

    def recall(self, facts: Mapping[str, Any]) -> None:
        self.scheduler.recall(facts)

    def note_vms(self, cloud: str, vms: Sequence[Vm]) -> None:
        self.scheduler.note_vms(cloud, vms)

    def watch(self, seen: object, wake: Callable[[], None]) -> bool:
        return isinstance(self.scheduler, Watchable) and self.scheduler.watch(seen, wake)


@dataclass(frozen=True)
class _GuardedCloud:
    """A Cloud whose launches and terminations raise Throttled ("try later") unless the lease is held."""

    cloud: Cloud
    obstacle: Obstacle

    def list_vms(self) -> Sequence[Vm]:
        return self.cloud.list_vms()

    def launch(self, request: LaunchRequest) -> Sequence[Vm]:
        self._require_lease()
        return self.cloud.launch(request)

    def terminate(self, vms: Sequence[Vm]) -> None:
        self._require_lease()
        self.cloud.terminate(vms)

    def console(self, vm: Vm) -> str:
        return self.cloud.console(vm)

    def watch(self, seen: object, wake: Callable[[], None]) -> bool:
        return isinstance(self.cloud, Watchable) and self.cloud.watch(seen, wake)

    def _require_lease(self) -> None:
        if standby := self.obstacle():
            raise Throttled(standby.reason)
