"""The values that the daemon's state holds for each node, launch, problem and job."""

from dataclasses import dataclass, field
from typing import NamedTuple

from nodemanager.core.events import NodeAssessed
from nodemanager.model.capacity import NodeCapacity, Placement
from nodemanager.model.demand import Job
from nodemanager.model.fleet import Node
from nodemanager.model.snapshot import Change, NodeReport, Snapshot
from nodemanager.model.vms import LaunchRequest
from nodemanager.policy.node.move_timers import MoveTimers
from nodemanager.policy.reclaim_rates import ReclaimRates
from nodemanager.policy.run_times import RunTime


class Counted(NamedTuple):
    """How a node counts in `still_up` and `under_quota`."""

    place: Placement
    is_still_up: bool
    is_under_quota: bool


@dataclass(slots=True)
class NodeEntry:
    """One of our nodes, and what the daemon has worked out about it."""

    node: Node
    """The node's present value. Change it only with `ClusterState.put_node`."""
    has_monitor: bool = False
    """Whether the node has been reviewed once, which starts its monitor actor."""
    has_shutdown_actor: bool = False
    """Whether its shutdown actor runs. That follows `node.shutdown` at the next review."""
    reviewed_report: NodeReport | None = None
    """The scheduler's report as of the last review, against which a change is noticed."""
    seen_booting: bool = False
    """Whether this daemon saw the node before it joined, so that its boot time is worth learning."""
    was_usable: bool = False
    """Whether this daemon has seen the node able to take jobs."""
    was_unlisted: bool = False
    """Whether no listing had shown its VM yet, as of the last review."""
    counted_as_unlisted: bool = False
    """Whether the listing breaker has been told that its VM never showed in a listing."""
    probing: bool = False
    """Whether the first probe of its agent is under way."""
    has_answered: bool = False
    """Whether its agent has answered while its VM ran. That decides nothing until the node changes, so only
    then is it put into `node`, which saves a review."""
    desired_change: Change | None = None
    """The change last asked of the scheduler for this node, while it is not being shut down."""
    assessed: NodeAssessed | None = None
    """Its monitor's latest word."""
    idle_grace_s: float | None = None
    """Its idle grace, which is fixed for as long as it stays idle."""
    may_drain_at_mono: float = 0.0
    """When a plan may drain it again, after a drain was cancelled. This keeps two plans that disagree from
    undoing each other in an endless loop."""
    capacity: NodeCapacity | None = None
    """What the planner is told about it. None until the first review."""
    stored_clocks: object = None
    """Its timers as the journal has them, if it has any."""
    counted: Counted | None = None
    move: MoveTimers = field(default_factory=MoveTimers)


@dataclass(slots=True)
class LaunchAttempt:
    """One launch request, from its stored intent until we stop calling the cloud for it."""

    request: LaunchRequest
    """The request, which every retry repeats unchanged."""
    place: Placement
    """Where its VMs are launched."""
    last_try_mono: float
    """The time of the last retry: half of `boot_timeout` after the first call. The other half lets a late
    VM appear in a listing."""
    may_have_started: bool = False
    """Whether some call may have started VMs. A later refusal does not prove that it did not."""
    tries: int = 0
    """The calls made so far."""


class Problem(NamedTuple):
    """A kind of call that is failing. The times are Unix seconds."""

    topic: str
    message: str
    since: float
    last_seen: float


class Outlook(NamedTuple):
    """What was expected of a job when its nodes were chosen."""

    job: Job
    run_time: RunTime
    rates: ReclaimRates
    had_nodes: bool


class Retirement(NamedTuple):
    """Why a node must go whose jobs need room elsewhere first."""

    reason: str
    most_nodes: int
    """The most nodes that may be emptied at one time, with this one."""


class JobCount(NamedTuple):
    """When each node's movable jobs were last counted and candidates were chosen, and from what."""

    at_mono: float
    snapshot: Snapshot
    revision: int
    holds_until_mono: float
    """The time at which a node could become a candidate although nothing has changed."""


class NodeFailure(NamedTuple):
    """A node that was shut down because it failed. The journal stores the fields by position."""

    node: str
    place: Placement
    is_boot: bool
    """Whether it failed before it had joined."""
    reason: str
    at: float
    cost: float
    """What a VM that never joined had cost by then."""
