"""The ports of a dry run, which read from the real scheduler and clouds and change nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nodemanager.journal import MemoryJournal
from nodemanager.model.errors import CloudError
from nodemanager.model.machines import Offer
from nodemanager.model.ports import Cloud, Ports, Scheduler
from nodemanager.model.snapshot import Change, NodeReport, Snapshot, Steering
from nodemanager.model.vms import Joining, LaunchRequest, Vm
from nodemanager.model.wishlist import JobNote


def read_only(ports: Ports) -> Ports:
    clouds = {name: ReadOnlyCloud(cloud) for name, cloud in ports.clouds.items()}
    return Ports(ReadOnlyScheduler(ports.scheduler), clouds, MemoryJournal())


@dataclass
class ReadOnlyScheduler:
    """A Scheduler that drops every write."""

    scheduler: Scheduler

    def read(self) -> Snapshot:
        return self.scheduler.read()

    def read_nodes(self) -> Mapping[str, NodeReport]:
        return self.scheduler.read_nodes()

    def probe(self, nodes: Sequence[NodeReport]) -> set[str]:
        return self.scheduler.probe(nodes)

    def joining(self, offer: Offer, boot: Mapping[str, Any]) -> Joining:
        return self.scheduler.joining(offer, boot)

    def recall(self, facts: Mapping[str, Any]) -> None:
        self.scheduler.recall(facts)

    def note_vms(self, cloud: str, vms: Sequence[Vm]) -> None:
        self.scheduler.note_vms(cloud, vms)

    def apply(self, changes: Sequence[Change], seen: Mapping[str, NodeReport] | None = None) -> None: ...

    def advertise(self, offers: Sequence[Offer]) -> None: ...

    def annotate(self, notes: Mapping[str, JobNote]) -> None: ...

    def steer(self, jobs: Mapping[str, Steering]) -> None: ...


@dataclass
class ReadOnlyCloud:
    """A Cloud that launches and terminates nothing."""

    cloud: Cloud

    def list_vms(self) -> Sequence[Vm]:
        return self.cloud.list_vms()

    def console(self, vm: Vm) -> str:
        return self.cloud.console(vm)

    def launch(self, request: LaunchRequest) -> Sequence[Vm]:
        raise CloudError("a dry run launches nothing")

    def terminate(self, vms: Sequence[Vm]) -> None: ...
