"""Everything that can happen to the daemon. `machine.handle` takes these one at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nodemanager.model.catalog import Catalog
from nodemanager.model.errors import NodeManagerError
from nodemanager.model.fleet import Node
from nodemanager.model.records import NodeRecord
from nodemanager.model.snapshot import Snapshot
from nodemanager.model.vms import Vm
from nodemanager.model.wishlist import Wishlist
from nodemanager.policy.node.timeouts import Assessment
from nodemanager.policy.node.timers import NodeTimers
from nodemanager.policy.plan.charges import ClaimTimers

Source = str | None
"""Something that the daemon polls: a cloud, by its name, or SCHEDULER."""
SCHEDULER: Source = None
READING_THE_SCHEDULER = "reading the scheduler"
"""The topic of a failed read."""


class Event:
    """The base class of all events."""

    __slots__ = ()


# From the daemon itself.


@dataclass(frozen=True, slots=True)
class Started(Event):
    """The first event. `records` are the journal's, from which unfinished launches are resumed."""

    records: Sequence[NodeRecord] = ()


@dataclass(frozen=True, slots=True)
class Reconcile(Event):
    """The events that were waiting have been handled, so it is time to act on all of them together."""


@dataclass(frozen=True, slots=True)
class ReviewDue(Event):
    """A pause, a back-off or another of the plan's deadlines has run out."""


@dataclass(frozen=True, slots=True)
class LaunchDue(Event):
    """It is time to call the cloud for this launch: its intent has been stored, or a retry is due."""

    token: str


# From the scheduler, cloud and journal actors.


@dataclass(frozen=True, slots=True)
class SchedulerRead(Event):
    """The scheduler has been read in full."""

    snapshot: Snapshot
    poll: int
    """The number of regular polls so far. The extra reads between them do not count."""


@dataclass(frozen=True, slots=True)
class CloudListed(Event):
    """A cloud has listed all our VMs."""

    cloud: str
    vms: Sequence[Vm]
    began_at_mono: float


@dataclass(frozen=True, slots=True)
class CatalogRead(Event):
    """A cloud's last good catalog, at the start and after each attempt to refresh it."""

    cloud: str
    catalog: Catalog


@dataclass(frozen=True, slots=True)
class WentStale(Event):
    """A source has not been read for five polls."""

    source: Source


@dataclass(frozen=True, slots=True)
class CallEnded(Event):
    """A call to the scheduler, a cloud or the journal has failed, or has worked."""

    topic: str
    """What the call was for, as a phrase: "listing cloud aws"."""
    error: NodeManagerError | None = None
    counter: str = ""
    """The name under which a failure is counted."""
    listed_cloud: str | None = None
    """The cloud, if the call was to list one."""


@dataclass(frozen=True, slots=True)
class Probed(Event):
    """We have tried to connect to these nodes' agents. `answers` says for each whether that worked."""

    answers: Mapping[str, bool]


@dataclass(frozen=True, slots=True)
class WorkMetered(Event):
    """What each account's jobs have cost in the month that began at this Unix time, without their boots."""

    month_start: float
    work: Mapping[str, float]


@dataclass(frozen=True, slots=True)
class LaunchAnswered(Event):
    """A launch call has returned the VMs that it started, or has raised."""

    token: str
    outcome: Sequence[Vm] | NodeManagerError


@dataclass(frozen=True, slots=True)
class TerminationAccepted(Event):
    """A cloud has accepted the call to terminate these VMs."""

    vms: Sequence[Vm]


# From the wishlist, monitor and shutdown actors. An event about an older value of a node is ignored.


@dataclass(frozen=True, slots=True)
class Planned(Event):
    """The plan that was requested for this revision of the state is ready."""

    revision: int
    wishlist: Wishlist
    claims: ClaimTimers


@dataclass(frozen=True, slots=True)
class NodeAssessed(Event):
    """A node's monitor has compared its timers with the policy."""

    node: Node
    assessment: Assessment
    timers: NodeTimers
    at_mono: float


@dataclass(frozen=True, slots=True)
class NodeDrained(Event):
    """A node that is being shut down is drained and empty, and its shutdown actor asks if it may go."""

    node: Node


@dataclass(frozen=True, slots=True)
class TerminationDue(Event):
    """A node's shutdown actor asks for its VM to be terminated, for the first time or again."""

    name: str


@dataclass(frozen=True, slots=True)
class NodeGone(Event):
    """Neither the cloud nor the scheduler has this node any more."""

    node: Node


# From operators. Each is answered with AnswerCommand.


@dataclass(frozen=True, slots=True, kw_only=True)
class Command(Event):
    """The base class of an operator's commands."""

    by: str


@dataclass(frozen=True, slots=True)
class HoldNode(Command):
    """`nodemanager hold`"""

    node: str
    duration_s: float | None = None


@dataclass(frozen=True, slots=True)
class ReleaseNode(Command):
    """`nodemanager release`"""

    node: str


@dataclass(frozen=True, slots=True)
class RetireNode(Command):
    """`nodemanager retire NODE`"""

    node: str
    force: bool = False


@dataclass(frozen=True, slots=True)
class RetireOutdated(Command):
    """`nodemanager retire --outdated`"""

    max_unavailable: int = 1


@dataclass(frozen=True, slots=True)
class PausePools(Command):
    """`nodemanager pause`, for one pool or, if `pool` is None, for all."""

    pool: str | None = None
    until: float | None = None
    reason: str = ""


@dataclass(frozen=True, slots=True)
class ResumePools(Command):
    """`nodemanager resume`, for one pool or, if `pool` is None, for all."""

    pool: str | None = None


@dataclass(frozen=True, slots=True)
class Reloaded(Command):
    """Tells a daemon that it was started by `nodemanager reload`, so that it logs and answers that."""

    warning: str
