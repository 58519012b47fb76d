"""Keeps the offers current, and lists the caps on launching."""

from collections.abc import Sequence

from nodemanager.core import failures
from nodemanager.core.events import SCHEDULER
from nodemanager.core.state import ClusterState
from nodemanager.model.capacity import NodeCapacity
from nodemanager.model.caps import Cap, CapKind, Scope
from nodemanager.model.records import NodeRecord, Pause
from nodemanager.policy.limits.budget import Spending
from nodemanager.policy.limits.ledger import limit_caps
from nodemanager.policy.offers import make_offers
from nodemanager.policy.plan.funding import Funding
from nodemanager.policy.plan.offer_index import OfferIndex


def rebuild(state: ClusterState) -> None:
    """Make the offers anew, and have the nodes of those that changed reviewed."""
    snapshot, before = state.snapshot, state.offers.by_key
    offers = make_offers(
        state.settings,
        state.learned.capacities,
        snapshot.partitions,
        snapshot.machines,
        state.dominators,
        state.bought,
    )
    state.offers, state.template_caps = OfferIndex(state.settings, offers), None
    changed = {o.key for o in offers if o != before.get(o.key) or o.zoned != before[o.key].zoned}
    for node in state.all_nodes():
        if (node.record.pool, node.record.size, node.record.spot) in changed:
            state.dirty[node.name] = None
    state.invalidate_plan()


def caps(state: ClusterState, funding: Funding | None) -> list[Cap]:
    """Return everything that stops or limits launches now."""
    found = [_pause_cap(pause) for pause in state.pauses]
    found += limit_caps(state.settings)
    found += failures.caps(state)
    if state.template_caps is None:
        state.template_caps = [] if state.dry_run else _template_caps(state)  # A dry run makes no templates.
    found += state.template_caps
    for cloud in state.stale:
        if cloud is not SCHEDULER:
            found.append(
                Cap(CapKind.STALE, f"cloud {cloud} has not been listed lately", scope=Scope(cloud=cloud))
            )
    return found + funding.caps if funding else found


def funding(state: ClusterState, nodes: Sequence[NodeCapacity]) -> Funding | None:
    """Return what the budget allows now, if there is a budget."""
    if not state.settings.limits.budget:
        return None
    boot_time_s = state.learned.longest_boot_time_s()
    queue, running = state.queue_index.update(state.snapshot.waiting), state.snapshot.running
    return Funding(spending(state), state.offers, queue, running, nodes, boot_time_s, state.now.unix)


def spending(state: ClusterState) -> Spending:
    own = state.monthly_cost.spending(state.all_nodes(), state.snapshot.running, state.now.unix)
    return own._replace(spent=max(own.spent + inherited_spend(state, own.month.start), 0.0))


def inherited_spend(state: ClusterState, month_start: float) -> float:
    """Return what earlier holders of the lease spent in that month, beyond what our own records count."""

    def latest(record: NodeRecord) -> NodeRecord:
        node = state.node(record.name)
        return node.record if node and node.record.cloud else state.ended.get(record.name, record)

    return state.inherited_spend.amount(month_start, latest)


def next_deadline_mono(state: ClusterState) -> float:
    """Return when sizes are next rechecked, or a cap that the wishlist had ends. That may be past."""
    end_mono = failures.next_end_mono(state, state.caps_read_at_mono)
    for pause in state.pauses:
        if pause.until:
            end_mono = min(end_mono, state.now.mono + pause.until - state.now.unix)
    return min(end_mono, state.size_recheck_at_mono) if state.snapshot.waiting else end_mono


def _template_caps(state: ClusterState) -> list[Cap]:
    found, partitions = [], state.snapshot.partitions
    for key, offer in state.offers.by_key.items():
        if key not in partitions and offer.dominator not in partitions:
            reason = f"size {key.size} of pool {key.pool} has no template node in the scheduler yet"
            scope = Scope(pool=key.pool, size=key.size, spot=key.spot)
            found.append(Cap(CapKind.NO_TEMPLATE, reason, scope=scope))
    return found


def _pause_cap(pause: Pause) -> Cap:
    reason = f"pool {pause.pool} is paused" if pause.pool else "nodemanager is paused"
    reason += f" by {pause.by}: {pause.reason}" if pause.reason else f" by {pause.by}"
    return Cap(CapKind.PAUSE, reason, "pause", Scope(pool=pause.pool))
