"""A read-only copy of what the daemon knows, for `status`, `explain`, the page and the metrics."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nodemanager.core import failures, freshness, offers
from nodemanager.core.events import SCHEDULER
from nodemanager.core.state import ClusterState, NodeEntry, NodeFailure, Outlook, Problem
from nodemanager.model.capacity import NodeCapacity
from nodemanager.model.caps import Cap
from nodemanager.model.fleet import Node
from nodemanager.model.lease import Standby
from nodemanager.model.machines import Offer
from nodemanager.model.records import Pause
from nodemanager.model.snapshot import Snapshot
from nodemanager.model.times import Now
from nodemanager.model.vms import Vm
from nodemanager.model.wishlist import Wishlist
from nodemanager.policy.limits.budget import Spending
from nodemanager.policy.node.states import NodeState, state_of
from nodemanager.policy.plan.claims import CLAIM_TIMEOUT
from nodemanager.settings.schema import Settings


class NodeView(NamedTuple):
    """One node, with its state in words."""

    node: Node
    state: NodeState
    reason: str
    """Why the node is up, or why it is leaving, as a clause about it."""
    review_at: float | None
    """The time at which one of its timers next runs out. For an idle node, that is when it may go."""
    idle_since: float | None
    outdated: bool
    unused_since: float | None = None
    """The end of its last job or else its joining, if it has joined and has no job."""
    leaving_s: float | None = None
    """The time for which it has been empty and in a shutdown."""
    stalled: bool = False
    """Whether it is up, and yet jobs should not wait for it."""

    def unused_cost(self, now: float) -> float:
        """Return what its VM has cost since its last job or, if it has not joined, since its launch."""
        record = self.node.record
        since = self.unused_since if record.ready_at else record.launched_at
        return record.cost_between(since, now) if since is not None and self.node.vms else 0.0


class StuckJob(NamedTuple):
    """A waiting job that has lately had nodes and did not start."""

    id: str
    reason: str
    cost: float


@dataclass(frozen=True, slots=True)
class View:
    """The state at one moment. Nothing in it changes afterwards, so any thread may read it.

    Times are Unix seconds unless their names say otherwise.
    """

    at: float
    at_mono: float
    settings: Settings
    nodes: Sequence[NodeView]
    capacities: Sequence[NodeCapacity]
    """Our nodes as the caps count them."""
    snapshot: Snapshot
    wishlist: Wishlist
    offers: Sequence[Offer]
    caps: Sequence[Cap]
    pauses: Sequence[Pause]
    problems: Sequence[Problem]
    scheduler_stale: bool
    stale_clouds: Sequence[str]
    spending: Spending
    boot_times_s: Mapping[str, float]
    """Each pool's usual boot time."""
    counts: Mapping[str, int]
    """The numbers of events since the start."""
    failures: Sequence[NodeFailure]
    """The nodes that have failed lately."""
    stuck_jobs: Sequence[StuckJob]
    foreign_vms: Sequence[Vm] = ()
    """The listed VMs that are not ours."""
    outlooks: Mapping[str, Outlook] = field(default_factory=dict)
    """What was expected of the jobs that a plan has seen, by id."""
    standby: Standby | None = None
    """Why this daemon may not act, if it lacks the lease."""

    @property
    def stale(self) -> list[str]:
        """The names of the stale sources, for people to read: "the scheduler", "cloud aws"."""
        sources = [SCHEDULER, *self.stale_clouds] if self.scheduler_stale else self.stale_clouds
        return [freshness.source_name(source) for source in sources]

    @property
    def unexpectedly_stale(self) -> list[str]:
        """`stale`, without the scheduler while this daemon stands by for another, and so does not read it."""
        return self.stale[1:] if self.standby and self.standby.is_normal else self.stale


def build_view(state: ClusterState, now: Now) -> View:
    state.now = now
    capacities = state.capacities()
    return View(
        at=now.unix,
        at_mono=now.mono,
        settings=state.settings,
        nodes=[_node_view(state, entry) for entry in state.nodes.values()],
        capacities=capacities,
        snapshot=state.snapshot,
        wishlist=state.wishlist,
        offers=state.offers.offers,
        caps=offers.caps(state, offers.funding(state, capacities)),
        pauses=state.pauses,
        problems=freshness.open_problems(state),
        scheduler_stale=SCHEDULER in state.stale,
        stale_clouds=[cloud for cloud in state.stale if cloud is not None],
        spending=offers.spending(state),
        boot_times_s={pool: state.learned.boot_time_s(pool) for pool in state.settings.pools},
        counts=dict(state.counts),
        failures=failures.recent(state),
        stuck_jobs=_stuck_jobs(state),
        foreign_vms=[vms[0] for by_name in state.foreign_vms.values() for vms in by_name.values()],
        outlooks=state.outlooks.copy(),
    )


def _node_view(state: ClusterState, entry: NodeEntry) -> NodeView:
    node, assessed = entry.node, entry.assessed
    mono_to_unix = state.now.unix - state.now.mono
    reason, outdated = _reason(state, entry), state.is_outdated(node)
    if assessed is None:
        return NodeView(node, state_of(node), reason, None, None, outdated)
    timers, review_at = assessed.timers, None
    if assessed.assessment.review_in_s < math.inf and not node.shutdown:
        review_at = assessed.at_mono + assessed.assessment.review_in_s + mono_to_unix
    mono_to_unix += timers.stopped_s
    return NodeView(
        node,
        state_of(node),
        reason,
        review_at,
        idle_since=None if timers.idle_since is None else timers.idle_since + mono_to_unix,
        outdated=outdated,
        unused_since=None if timers.unused_since is None else timers.unused_since + mono_to_unix,
        leaving_s=timers.elapsed_s(timers.leaving_since, state.now.mono),
        stalled=assessed.assessment.stalled or node.name in state.repairs_paused_until_mono,
    )


def _stuck_jobs(state: ClusterState) -> list[StuckJob]:
    """Return the jobs that have failed, until some time after their back-offs have ended."""
    costs, since_mono = state.claims.costs(state.now.mono), state.now.mono - failures.RECENT_S
    return [
        StuckJob(job_id, charge.reason, costs[job_id])
        for job_id, charge in state.claims.charges.items()
        if charge.setting == CLAIM_TIMEOUT and charge.is_backed_off(since_mono)
    ]


def _reason(state: ClusterState, entry: NodeEntry) -> str:
    node, report = entry.node, entry.node.report
    if node.vm_is_gone and report and report.condition.is_reservation:
        return "its VM is gone, and the scheduler keeps the node until its reservation ends"
    if node.shutdown:
        return node.shutdown.reason
    if entry.assessed is None:
        return "the scheduler and the clouds have not all been read yet"
    assessment = entry.assessed.assessment
    if node.name in state.repairs_paused_until_mono:
        return f"{assessment.reason}, but policy.max_unhealthy stops repairs"
    claim = state.wishlist.claimed.get(node.name)
    if claim and not (report and (report.busy or report.awaits)):
        return claim.reason
    if assessment.cause and state.is_paused(node.record.pool):
        return f"{assessment.reason}, but its pool is paused"
    return assessment.reason
