"""The outside world. Calls may block, but each has a timeout and raises only its port's own error."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from nodemanager.model.machines import Offer
from nodemanager.model.records import Entry, RecoveredState
from nodemanager.model.snapshot import Change, NodeReport, Snapshot
from nodemanager.model.vms import Joining, LaunchRequest, Vm


class Scheduler(Protocol):
    """Called from one thread at a time, except for `probe` and `joining`. Raises SchedulerError."""

    def read(self) -> Snapshot:
        """Everything, or an error. Changes nothing."""

    def read_nodes(self) -> Mapping[str, NodeReport]:
        """The nodes alone, as a last look before `apply`."""

    def apply(self, changes: Sequence[Change]) -> None:
        """Try every change, in as few calls as possible, and only then raise if any failed."""

    def advertise(self, offers: Sequence[Offer]) -> None:
        """Make the scheduler accept jobs for exactly these offers, although no such node may be up.

        Called at the start, when the offers change, and when a snapshot lacks the templates of one.
        """

    def annotate(self, reasons: Mapping[str, str]) -> None:
        """Show each waiting job's owner why it waits. A job that has left is no error."""

    def probe(self, nodes: Sequence[NodeReport]) -> set[str]:
        """The names of those whose agent accepts a connection."""

    def joining(self, offer: Offer, boot: Mapping[str, str]) -> Joining:
        """How a VM of this offer joins, given the keys that its pool sets under `boot`. No I/O."""


Joiner = Callable[[Offer, Mapping[str, str]], Joining]
"""`Scheduler.joining` alone, for code that must do no I/O."""


class Cloud(Protocol):
    """Called from several threads at once. Raises CloudError, or a subclass when it knows more."""

    def list_vms(self) -> Sequence[Vm]:
        """Every VM with our cluster's tag that still exists, or an error; never a part of them."""

    def launch(self, request: LaunchRequest) -> Sequence[Vm]:
        """The VMs started, maybe fewer than asked. This is final: the same token starts nothing more."""

    def terminate(self, vms: Sequence[Vm]) -> None:
        """Begin to delete them, with all that they own. One that is gone already is no error."""

    def console(self, vm: Vm) -> str:
        """What the VM printed while it booted; empty where the cloud does not offer that."""


class Journal(Protocol):
    """Called from one thread at a time. Raises JournalError."""

    def recall(self) -> RecoveredState: ...

    def write(self, entries: Sequence[Entry]) -> None:
        """Store all or none, durably. A NodeRecord or Fact replaces the one of the same name."""


class Ports(NamedTuple):
    scheduler: Scheduler
    clouds: Mapping[str, Cloud]
    journal: Journal


@runtime_checkable
class Watchable(Protocol):
    """A modelled scheduler or cloud, which lets a virtual clock jump over polls that would find no change."""

    def watch(self, seen: object, wake: Callable[[], None]) -> bool:
        """Call `wake` once, as soon as a read would no longer return `seen`. False if that is so already."""


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    def monotonic(self) -> float:
        """Monotonic seconds, for deadlines."""

    def unix_time(self) -> float:
        """Unix seconds, for records and for times that others state."""

    def call_later(self, delay: float, action: Callable[[], None]) -> Timer: ...
