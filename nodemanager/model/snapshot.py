"""One complete read of the scheduler, and the changes that we ask of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple

from nodemanager.model.demand import EndedJob, Job, RunningJob
from nodemanager.model.machines import Machine, OfferKey, Resources
from nodemanager.model.moves import MovableJobs
from nodemanager.model.topology import Topology


class DrainState(StrEnum):
    """Whether a node takes jobs and, if not, who drained it and why.

    The states from CORDONED to TERMINATING are ours. The scheduler stores their values, in Slurm as the
    Reason `nodemanager:VALUE`, so they outlast a restart and must not change.
    """

    OPEN = "open"
    """The node is not drained."""
    STARTUP = "gate"
    """The node registered drained, as every new node does, and has not been undrained yet."""
    CORDONED = "closed"
    """The node is busy, and too expensive for the small jobs that its free resources would attract."""
    IDLE = "idle"
    LIMIT = "limit"
    """The node takes no more jobs because of the budget, or so that another VM will fit under a limit."""
    UNDERUSED = "underused"
    """The node's jobs are being moved, because they would cost less elsewhere."""
    RETIRING = "retiring"
    LOST = "lost"
    INTERRUPTED = "interrupted"
    """The VM drained its own node, because its cloud gave notice that it will reclaim the VM."""
    TERMINATING = "terminating"
    EXTERNAL = "foreign"
    """An administrator or the scheduler itself drained the node or set it down; see `NodeReport.reason`."""


class Condition(Enum):
    """What keeps ordinary jobs off a node, apart from a drain."""

    NORMAL = auto()
    MAINTENANCE = auto()
    RESERVED = auto()
    """The node is in a reservation for work."""
    POWER_SAVING = auto()
    """The scheduler believes that it has powered the node down, or is powering it up or down."""
    REBOOTING = auto()
    UNKNOWN = auto()
    """The node is in any other state."""

    @property
    def is_reservation(self) -> bool:
        """Whether the node is in a reservation, from which the scheduler does not let it be deleted."""
        return self is Condition.MAINTENANCE or self is Condition.RESERVED


class NodeReport(NamedTuple):
    """What the scheduler says about one node."""

    name: str
    machine: Machine
    free: Resources
    drain_state: DrainState = DrainState.OPEN
    reason: str = ""
    dynamic: bool = True
    """Whether the node registered itself. We never change any other node."""
    ours: bool = False
    """Whether the node is dynamic and carries our cluster's feature."""
    busy: bool = False
    """Whether a job that has not ended, even a suspended one, holds some of the node."""
    completing: bool = False
    down: bool = False
    invalid: bool = False
    """Whether the node registered with fewer resources than it declared."""
    responding: bool = True
    last_busy: float = 0.0
    """The scheduler's note of when the node last had a job. Only a change in it matters: that reveals a job
    which came and went between two reads."""
    held_until: float | None = None
    """The time at which an operator's hold ends. It is infinite for a hold with no end."""
    weight: int = 1
    address: str = ""
    """Where the node's agent listens, in a form that only the scheduler's own `probe` reads."""
    awaits: str = ""
    """What a new node lacks before it may be undrained, as a phrase: "its GPUs"."""
    unprepared: bool = False
    """Whether some of what the node awaits will come only after a `Prepare`."""
    recently_drained: bool = False
    """Whether the node was drained so lately that a job may still land on it."""
    evictable: bool = False
    """Whether the node's jobs can be asked to move, with `Evict`. Such jobs start again elsewhere as soon as
    the node is set down, whether or not they have stopped."""
    termination_awaits: str = ""
    """What a terminating node's VM is given a little time for, as a phrase: "volume data to detach"."""
    condition: Condition = Condition.NORMAL
    drained_by_scheduler: bool = False
    """Whether an EXTERNAL drain is the scheduler's own, for a reboot or a change of power."""
    called_busy: bool = False
    """Whether the scheduler's state word says busy. Slurm can leave it so after the last job has ended."""
    runs_only_no_launch_jobs: bool = False
    """Whether the node is busy, and all its jobs are in `scheduler.no_launch_partitions`."""
    alias: str = ""
    """The scheduler's own name for the node, if that is not `name`, which is always the VM's."""
    warning: str = ""
    """What is wrong on the node without keeping jobs off it for good, as a clause."""

    @property
    def empty(self) -> bool:
        return not self.busy and not self.completing


class Steering(NamedTuple):
    """What we add to a waiting job's constraint. It always keeps the job off the site's own nodes."""

    sizes: frozenset[str] = frozenset()
    """The sizes on which the job may start. Empty allows any."""
    spot: bool | None = None
    """The market in which the job may start. None allows either."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The scheduler's nodes and jobs at one moment.

    Nodes are read before jobs, so that a job which starts in between is never counted twice.
    """

    nodes: Mapping[str, NodeReport] = field(default_factory=dict)
    """Every node but the templates."""
    waiting: Sequence[Job] = ()
    """The waiting jobs, in the order in which the scheduler serves them: by priority, then by submission."""
    running: Sequence[RunningJob] = ()
    ended: Sequence[EndedJob] = ()
    headroom: Mapping[str, float] = field(default_factory=dict)
    """What running jobs leave of each of the scheduler's own limits, by a name like "licence matlab"."""
    partitions: Mapping[OfferKey, frozenset[str]] = field(default_factory=dict)
    """The partitions that hold each offer's templates."""
    machines: Mapping[OfferKey, Mapping[str, Machine]] = field(default_factory=dict)
    """The node that each offer would become, if the scheduler knows better than the file. The key "" stands
    for any zone, and a zone's name for that zone. The machines of one offer differ only in their traits."""
    failures: Mapping[str, str] = field(default_factory=dict)
    """What is failing in the cluster although the queue does not show it: a message for each topic."""
    scheduler: str = ""
    """The scheduler's identity, which its VMs carry as a tag. It is empty until the first read."""
    steered: Mapping[str, Steering] = field(default_factory=dict)
    """What `Scheduler.steer` has added to waiting jobs, by id."""
    quotas_held: Mapping[str, tuple[tuple[str, float], ...]] = field(default_factory=dict)
    """What each running job will give back to entries of `headroom` when it ends, by id."""
    topology: Topology | None = None
    """Where the running jobs are, if any job's place depends on that."""
    movable: Callable[[str], MovableJobs] | None = None
    """Returns what could be moved off the node of that name, without I/O. None if no job can be evicted."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """What the adapter has learned, as JSON by key. The journal keeps it for `Scheduler.recall`."""


@dataclass(frozen=True, slots=True)
class SetDrainState:
    """Drain or undrain a node, provided that its state and Reason are still as we saw them."""

    node: str
    drain_state: DrainState
    seen_state: DrainState
    seen_reason: str = ""


@dataclass(frozen=True, slots=True)
class SetDown:
    """End the node's jobs and have them requeued without delay. An existing Reason is kept."""

    node: str


@dataclass(frozen=True, slots=True)
class Remove:
    """Delete the node from the scheduler."""

    node: str


@dataclass(frozen=True, slots=True)
class SetFeatures:
    """Set the node's features and its Weight."""

    node: str
    features: frozenset[str]
    weight: int


@dataclass(frozen=True, slots=True)
class SetHold:
    """Record an operator's hold on the node or, if `until` is None, remove it."""

    node: str
    until: float | None


@dataclass(frozen=True, slots=True)
class Evict:
    """Ask the jobs on a drained node to move, as far as their owners allow. Repeated until it is empty."""

    node: str
    insist: bool = False
    """Whether an operator wants the node gone, so that even jobs which would lose work are asked."""


@dataclass(frozen=True, slots=True)
class Prepare:
    """Let a new node get what it awaits, such as its DaemonSet pods. It stays drained."""

    node: str


Change = SetDrainState | SetDown | Remove | SetFeatures | SetHold | Evict | Prepare
