"""A read-only copy of what the daemon knows, for `status`, `explain`, the page and the metrics."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nodemanager.core import accounts, failures, freshness, offers
from nodemanager.core.entries import NodeEntry, NodeFailure, Outlook, Problem
from nodemanager.core.events import READING_THE_SCHEDULER, SCHEDULER
from nodemanager.core.state import ClusterState
from nodemanager.files.units import format_duration
from nodemanager.model.capacity import NodeCapacity
from nodemanager.model.caps import Cap, CapKind
from nodemanager.model.fleet import Node
from nodemanager.model.lease import Standby
from nodemanager.model.machines import Offer
from nodemanager.model.records import Pause
from nodemanager.model.snapshot import Snapshot
from nodemanager.model.times import Now
from nodemanager.model.vms import Vm
from nodemanager.model.wishlist import JobVerdict, Wishlist
from nodemanager.policy.limits.budget import Spending
from nodemanager.policy.node.states import NodeState, state_of
from nodemanager.policy.plan.charges import ClaimTimers
from nodemanager.policy.plan.claims import CLAIM_TIMEOUT
from nodemanager.policy.reclaim_rates import ReclaimRates
from nodemanager.settings.schema import Policy, Settings

LATE_BOOT_S = 120.0
"""A boot is overdue once it has taken twice as long as usual, and at least this much longer."""
LATE_TERMINATION_S = 120.0
"""The time after which an empty node that is leaving is overdue, if the cloud still runs its VM."""
SLOW_TERMINATION_S = 600.0
"""The same, if the cloud shows the VM as terminating."""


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
    idle_grace_s: float | None = None
    """The grace that was chosen when it fell idle, if it is idle."""
    replacement_obstacle: str = ""
    """Why it cannot be replaced although it must go, as a clause."""

    def termination_is_overdue(self, policy: Policy) -> bool:
        limit_s = SLOW_TERMINATION_S if self.node.listings_not_running else LATE_TERMINATION_S
        return self.leaving_s is not None and self.leaving_s > policy.drain_grace + limit_s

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
    account_spend: Mapping[str, float] = field(default_factory=dict)
    """What each account that has a budget has spent this month."""
    spent_accounts: Mapping[str, JobVerdict] = field(default_factory=dict)
    standby: Standby | None = None
    """Why this daemon may not act, if it lacks the lease."""
    poll: int = 0
    """The number of the scheduler's latest poll."""

    # What else a projection needs in order to plan as the daemon does.
    others: Sequence[NodeCapacity] = ()
    claims: ClaimTimers = field(default_factory=ClaimTimers)
    run_times: Mapping[str, Any] = field(default_factory=dict)
    """The journal's facts from which RunTimes is built."""
    rates: ReclaimRates = field(default_factory=lambda: ReclaimRates({}, {}))

    @property
    def scheduler_unread(self) -> bool:
        """Whether the queue may have changed unseen: the scheduler is stale, or its last read failed."""
        return self.scheduler_stale or any(each.topic == READING_THE_SCHEDULER for each in self.problems)

    def end_of(self, cap: Cap) -> float | None:
        """Return the Unix time at which the cap is lifted by itself, if that is known."""
        if cap.kind is CapKind.PAUSE:
            return next((pause.until for pause in self.pauses if pause.pool == cap.scope.pool), None)
        if cap.kind is CapKind.BUDGET_SPENT:
            return self.spending.month.end
        return self.at + cap.ends_at_mono - self.at_mono if cap.ends_at_mono < math.inf else None

    def boot_is_overdue(self, each: NodeView) -> bool:
        record = each.node.record
        if record.ready_at is not None or each.state not in (NodeState.REQUESTED, NodeState.BOOTING):
            return False
        usual_s = self.boot_times_s.get(record.pool, self.settings.policy.boot_timeout)
        return self.at - record.launched_at > usual_s + max(usual_s, LATE_BOOT_S)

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
        account_spend=accounts.spent(state),
        spent_accounts=state.spent_accounts,
        poll=state.poll,
        others=list(state.others.values()),
        claims=state.claims,
        run_times=state.run_times.stored.copy(),
        rates=state.rates,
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
        idle_grace_s=entry.idle_grace_s,
        replacement_obstacle=_replacement_obstacle(state, entry),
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
    if report and report.termination_awaits and node.shutdown and not node.termination_accepted:
        return f"{node.shutdown.reason}; its termination waits for {report.termination_awaits}"
    movable = state.movable(node.name)
    why_kept = movable.why_not_emptied or movable.why_not_now
    if node.shutdown:
        return f"{node.shutdown.reason}; {why_kept}" if why_kept else node.shutdown.reason
    if retirement := state.to_replace.get(node.name):
        obstacle = _replacement_obstacle(state, entry)
        awaited = "its replacement" if entry.move.is_under_way else "other nodes to be replaced first"
        return f"{retirement.reason}, but {obstacle or f'it waits for {awaited}'}"
    if node.name in state.consolidating and state.wishlist.consolidation:
        return f"{state.wishlist.consolidation.reason}, so it waits for its replacement"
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
    if not why_kept and entry.move.paused_until_mono > state.now.mono:
        pause = format_duration(math.ceil(entry.move.paused_until_mono - state.now.mono))
        why_kept = f"it is not consolidated for {pause}, since at the last try {entry.move.obstacle}"
    return f"{assessment.reason}; {why_kept}" if why_kept else assessment.reason


def _replacement_obstacle(state: ClusterState, entry: NodeEntry) -> str:
    if entry.node.name not in state.to_replace or entry.node.leaving_for_good:
        return ""
    return state.movable(entry.node.name).why_not_now or entry.move.obstacle
