"""A read-only copy of what the daemon knows, for `status`, `explain`, the page and the metrics."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nodemanager.core import freshness, offers
from nodemanager.core.events import SCHEDULER
from nodemanager.core.state import ClusterState, NodeEntry, Problem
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
    foreign_vms: Sequence[Vm] = ()
    """The listed VMs that are not ours."""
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
    return View(
        at=now.unix,
        at_mono=now.mono,
        settings=state.settings,
        nodes=[_node_view(state, entry) for entry in state.nodes.values()],
        capacities=[entry.capacity for entry in state.nodes.values() if entry.capacity],
        snapshot=state.snapshot,
        wishlist=state.wishlist,
        offers=state.offers.offers,
        caps=offers.caps(state),
        pauses=state.pauses,
        problems=freshness.open_problems(state),
        scheduler_stale=SCHEDULER in state.stale,
        stale_clouds=[cloud for cloud in state.stale if cloud is not None],
        spending=offers.spending(state),
        boot_times_s={pool: state.learned.boot_time_s(pool) for pool in state.settings.pools},
        counts=dict(state.counts),
        foreign_vms=[vms[0] for by_name in state.foreign_vms.values() for vms in by_name.values()],
    )


def _node_view(state: ClusterState, entry: NodeEntry) -> NodeView:
    node, assessed = entry.node, entry.assessed
    mono_to_unix = state.now.unix - state.now.mono
    review_at = idle_since = None
    if assessed and assessed.assessment.review_in_s < math.inf and not node.shutdown:
        review_at = assessed.at_mono + assessed.assessment.review_in_s + mono_to_unix
    if assessed and assessed.timers.idle_since is not None:
        idle_since = assessed.timers.idle_since + assessed.timers.stopped_s + mono_to_unix
    return NodeView(
        node, state_of(node), _reason(state, entry), review_at, idle_since, state.is_outdated(node)
    )


def _reason(state: ClusterState, entry: NodeEntry) -> str:
    node, report = entry.node, entry.node.report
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
