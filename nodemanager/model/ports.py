"""The interfaces to the outside world: the scheduler, the clouds, the journal and the clock.

Calls may block, but each has a timeout and raises only its port's own error.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from nodemanager.model.catalog import Catalog
from nodemanager.model.machines import Offer
from nodemanager.model.records import Entry, RecoveredState
from nodemanager.model.snapshot import Change, NodeReport, Snapshot, Steering
from nodemanager.model.vms import Joining, LaunchRequest, Vm
from nodemanager.model.wishlist import JobNote


class Scheduler(Protocol):
    """Slurm or Kubernetes. Raises SchedulerError.

    Only `probe`, `joining`, `recall` and `note_vms` may run beside other calls.
    """

    def read(self) -> Snapshot:
        """Read all nodes and jobs, or raise. Changes nothing."""

    def read_nodes(self) -> Mapping[str, NodeReport]:
        """Read only the nodes, as a last look before `apply`."""

    def apply(self, changes: Sequence[Change], seen: Mapping[str, NodeReport] | None = None) -> None:
        """Try every change, in as few calls as possible, and only then raise if any failed.

        `seen` is what `read_nodes` has returned just now, if it has. The nodes then need not be read again.
        """

    def advertise(self, offers: Sequence[Offer]) -> None:
        """Make the scheduler accept jobs for exactly these offers, although no such node may be up.

        Called at the start, when the offers change, and when a snapshot lacks the templates of one.
        """

    def annotate(self, notes: Mapping[str, JobNote]) -> None:
        """Show each waiting job's owner why it waits. A job that has left is no error."""

    def steer(self, jobs: Mapping[str, Steering]) -> None:
        """Restrict these waiting jobs, and lift our restriction from all others. Own constraints stay."""

    def probe(self, nodes: Sequence[NodeReport]) -> set[str]:
        """Return the names of the nodes whose agent (slurmd or the kubelet) accepts a connection."""

    def joining(self, offer: Offer, boot: Mapping[str, Any]) -> Joining:
        """Return how a VM of this offer joins, given the keys that its pool sets under `boot`. No I/O."""

    def recall(self, facts: Mapping[str, Any]) -> None:
        """Take back, from the journal's facts, what earlier snapshots had as `facts`. No I/O."""

    def note_vms(self, cloud: str, vms: Sequence[Vm]) -> None:
        """Take in a cloud's listing, so that a node with another name is reported under its VM's. No I/O."""


Joiner = Callable[[Offer, Mapping[str, Any]], Joining]
"""`Scheduler.joining` alone, for code that must do no I/O."""


class Cloud(Protocol):
    """One cloud account, called from several threads at once. Raises CloudError or one of its subclasses."""

    def list_vms(self) -> Sequence[Vm]:
        """Return every existing VM that has our cluster's tag, or raise. Never return only some of them.

        A VM that the cloud itself has ended may be listed for a while as TERMINATED, with its reason.
        """

    def launch(self, request: LaunchRequest) -> Sequence[Vm]:
        """Start VMs and return them, maybe fewer than asked for. The same token never starts more.

        A cloud that can launch all or nothing refuses rather than start fewer than `request.least`.
        """

    def terminate(self, vms: Sequence[Vm]) -> None:
        """Begin to delete the VMs, with all that they own. A VM that is gone already is no error."""

    def console(self, vm: Vm) -> str:
        """Return what the VM printed while it booted, or nothing if the cloud does not offer that."""


class CatalogSource(Protocol):
    """One cloud's sizes and prices, for its pools that have `catalog`."""

    latest: Catalog
    """The last good catalog."""

    def age_s(self) -> float:
        """Return how long ago the cloud was last asked, which is infinite if it never was. No I/O."""

    def refresh(self) -> Catalog:
        """Ask the cloud and return `latest`, whose `failure` says what went wrong, if anything did."""


class Journal(Protocol):
    """The daemon's durable store, called from one thread at a time. Raises JournalError."""

    def recall(self) -> RecoveredState: ...

    def write(self, entries: Sequence[Entry]) -> None:
        """Store all or none, durably. A NodeRecord or Fact replaces the one of the same name."""


class NoJournal:
    """Stands for the journal of a daemon that never restarts, as in a replay. Nothing is stored."""

    def recall(self) -> RecoveredState:
        return RecoveredState()

    def write(self, entries: Sequence[Entry]) -> None: ...


class Ports(NamedTuple):
    """Everything outside the daemon that it talks to."""

    scheduler: Scheduler
    clouds: Mapping[str, Cloud]
    journal: Journal


@runtime_checkable
class Watchable(Protocol):
    """A modelled scheduler or cloud, which lets a virtual clock jump over polls that would find no change."""

    def watch(self, seen: object, wake: Callable[[], None]) -> bool:
        """Call `wake` once, when a read would no longer return `seen`. Return False if that is so now."""


class Timer(Protocol):
    """A call that a Clock has scheduled."""

    def cancel(self) -> None: ...


class Clock(Protocol):
    """The real clock, or a virtual one."""

    def monotonic(self) -> float:
        """Return monotonic seconds, for deadlines."""

    def unix_time(self) -> float:
        """Return Unix seconds, for records and for times that others state."""

    def call_later(self, delay_s: float, action: Callable[[], None]) -> Timer: ...
