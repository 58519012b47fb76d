"""Leader election: of several copies of the daemon, only the one that holds the scheduler's lease acts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from nodemanager.model.errors import NodeManagerError, SchedulerError, Throttled
from nodemanager.model.machines import Offer
from nodemanager.model.ports import Cloud, Ports, Scheduler
from nodemanager.model.snapshot import Change, NodeReport, Snapshot
from nodemanager.model.vms import Joining, LaunchRequest, Vm
from nodemanager.model.wishlist import JobNote
from nodemanager.settings.schema import Settings


class Lease(Protocol):
    """A lock in the scheduler that expires unless its holder renews it."""

    def keep(self, on_takeover: Callable[[], None]) -> None:
        """Try to acquire the lease once now, then keep acquiring or renewing it in the background.

        `on_takeover` is called just before this copy leads, if another may have acted since the start.
        """

    def release(self) -> None: ...

    def obstacle(self) -> str | None:
        """Return why this copy may not act at this moment, or None if it may. Does no I/O."""

    def serves(self, settings: Settings) -> bool:
        """Return whether these settings name the same lease."""


def guarded(ports: Ports, lease: Lease) -> Ports:
    """Wrap the ports so that a copy without the lease changes nothing.

    Such a copy cannot read the scheduler either, so it also decides nothing.
    """
    clouds = {name: _GuardedCloud(cloud, lease) for name, cloud in ports.clouds.items()}
    return Ports(_GuardedScheduler(ports.scheduler, lease), clouds, ports.journal)


def _require(lease: Lease, error: type[NodeManagerError]) -> None:
    if obstacle := lease.obstacle():
        raise error(obstacle)


@dataclass(frozen=True)
class _GuardedScheduler:
    """A Scheduler whose reads and writes raise SchedulerError unless the lease is held."""

    scheduler: Scheduler
    lease: Lease

    def read(self) -> Snapshot:
        _require(self.lease, SchedulerError)
        return self.scheduler.read()

    def read_nodes(self) -> Mapping[str, NodeReport]:
        _require(self.lease, SchedulerError)
        return self.scheduler.read_nodes()

    def apply(self, changes: Sequence[Change]) -> None:
        _require(self.lease, SchedulerError)
        self.scheduler.apply(changes)

    def annotate(self, notes: Mapping[str, JobNote]) -> None:
        _require(self.lease, SchedulerError)
        self.scheduler.annotate(notes)

    def advertise(self, offers: Sequence[Offer]) -> None:
        # Not guarded, because a scheduler with a lease has no templates to write.
        self.scheduler.advertise(offers)

    def probe(self, nodes: Sequence[NodeReport]) -> set[str]:
        return self.scheduler.probe(nodes)

    def joining(self, offer: Offer, boot: Mapping[str, str]) -> Joining:
        return self.scheduler.joining(offer, boot)


@dataclass(frozen=True)
class _GuardedCloud:
    """A Cloud whose launches and terminations raise Throttled ("try later") unless the lease is held."""

    cloud: Cloud
    lease: Lease

    def list_vms(self) -> Sequence[Vm]:
        return self.cloud.list_vms()

    def launch(self, request: LaunchRequest) -> Sequence[Vm]:
        _require(self.lease, Throttled)
        return self.cloud.launch(request)

    def terminate(self, vms: Sequence[Vm]) -> None:
        _require(self.lease, Throttled)
        self.cloud.terminate(vms)

    def console(self, vm: Vm) -> str:
        return self.cloud.console(vm)
