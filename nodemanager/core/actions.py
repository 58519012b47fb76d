"""Everything that the core can ask for. The daemon actor carries these out in order, mostly by passing them
on to the actor that the comment above each group names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nodemanager.core.events import Event
from nodemanager.model.errors import NodeManagerError
from nodemanager.model.fleet import Node
from nodemanager.model.machines import Offer
from nodemanager.model.records import Decision, Entry
from nodemanager.model.snapshot import Change, NodeReport, Steering
from nodemanager.model.vms import LaunchRequest, Vm
from nodemanager.model.wishlist import JobNote
from nodemanager.policy.node.timeouts import NodePolicy
from nodemanager.policy.node.timers import NodeTimers
from nodemanager.policy.plan.charges import ClaimTimers
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.settings.schema import Settings

# For the scheduler actor.


@dataclass(frozen=True, slots=True)
class ReadSoon:
    """Read the scheduler without waiting for the next poll."""


@dataclass(frozen=True, slots=True)
class SetDesiredChange:
    """Make this change to a node, in place of any earlier one, and repeat it for as long as it is due."""

    node: str
    change: Change | None


@dataclass(frozen=True, slots=True)
class RestartWith:
    """Replace the actors and the ports, as a reload does, by ones that are built for these settings."""

    settings: Settings


@dataclass(frozen=True, slots=True)
class SyncTemplates:
    """Make the scheduler's templates match these offers."""

    offers: Sequence[Offer]


@dataclass(frozen=True, slots=True)
class Annotate:
    """Show users why their jobs wait. These notes, by job id, replace all earlier ones."""

    notes: Mapping[str, JobNote]


@dataclass(frozen=True, slots=True)
class SteerJobs:
    """Restrict these waiting jobs, by id, and no others."""

    jobs: Mapping[str, Steering]


@dataclass(frozen=True, slots=True)
class Probe:
    """Try to connect to these nodes' agents, and answer with Probed."""

    nodes: Sequence[NodeReport]


# For a cloud's actor.


@dataclass(frozen=True, slots=True)
class ListSoon:
    """List the cloud without waiting for the next poll."""

    cloud: str


@dataclass(frozen=True, slots=True)
class StartVms:
    """Call the cloud to launch VMs, and answer with LaunchAnswered."""

    cloud: str
    request: LaunchRequest


@dataclass(frozen=True, slots=True)
class TerminateVms:
    """Call the cloud to terminate VMs. If that cannot be done at once, it is not done."""

    cloud: str
    vms: Sequence[Vm]
    log_console: frozenset[str] = frozenset()
    """The ids of the VMs that failed to boot, whose consoles are logged first."""


# For the journal actor.


@dataclass(frozen=True, slots=True)
class LogDecision:
    """Write a decision to the log and to the journal."""

    decision: Decision


@dataclass(frozen=True, slots=True)
class Store:
    """Write entries to the journal."""

    entries: Sequence[Entry]
    then: Event | None = None
    """An event to send once these and all earlier entries have been written, or the write has failed."""


# For the wishlist actor.


@dataclass(frozen=True, slots=True)
class RequestPlan:
    """Plan for this revision of the state, and answer with Planned."""

    revision: int
    inputs: PlanInput
    claims: ClaimTimers


# For a node's monitor and shutdown actors.


@dataclass(frozen=True, slots=True)
class Observe:
    """Tell a node's monitor, and its shutdown actor if it has one, that the node has changed."""

    node: Node
    rules: NodePolicy
    poll: int
    fresh: bool
    """Whether the scheduler and the node's cloud have been read lately."""
    paused: bool


# For the daemon actor itself.


@dataclass(frozen=True, slots=True)
class StartMonitor:
    """Start a node's monitor actor, with these timers."""

    name: str
    timers: NodeTimers


@dataclass(frozen=True, slots=True)
class StopMonitor:
    """Stop a node's monitor actor."""

    name: str


@dataclass(frozen=True, slots=True)
class StartShutdown:
    """Start a node's shutdown actor."""

    name: str


@dataclass(frozen=True, slots=True)
class StopShutdown:
    """Stop a node's shutdown actor."""

    name: str


@dataclass(frozen=True, slots=True)
class ReconcileSoon:
    """Send Reconcile, once the actors have no other message left for each other."""


@dataclass(frozen=True, slots=True)
class SetReviewTimer:
    """Send ReviewDue at this time, in place of any earlier setting. An infinite time sends nothing."""

    at_mono: float


@dataclass(frozen=True, slots=True)
class SendLater:
    """Send an event at this time."""

    event: Event
    at_mono: float


@dataclass(frozen=True, slots=True)
class AnswerCommand:
    """Answer the command that is being handled, with a sentence or an error."""

    answer: str | NodeManagerError


Action = (
    ReadSoon
    | SetDesiredChange
    | SyncTemplates
    | RestartWith
    | Annotate
    | SteerJobs
    | Probe
    | ListSoon
    | StartVms
    | TerminateVms
    | LogDecision
    | Store
    | RequestPlan
    | Observe
    | StartMonitor
    | StopMonitor
    | StartShutdown
    | StopShutdown
    | ReconcileSoon
    | SetReviewTimer
    | SendLater
    | AnswerCommand
)
