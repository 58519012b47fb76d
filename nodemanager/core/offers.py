"""Keeps the offers current, learns from boots and failures, and lists the caps on launching."""

import math

from nodemanager.core.events import SCHEDULER
from nodemanager.core.state import ClusterState
from nodemanager.model.caps import Cap, CapKind, Scope
from nodemanager.model.fleet import Cause, Node
from nodemanager.model.records import Kind, NodeRecord, Pause
from nodemanager.policy.limits.budget import Spending, budget_cap
from nodemanager.policy.limits.ledger import limit_caps
from nodemanager.policy.offers import make_offers
from nodemanager.policy.plan.offer_index import OfferIndex

_ENDS_A_BOOT = (Cause.BOOT_FAILED, Cause.STOPPED, Cause.LOST, Cause.UNHEALTHY)
_RECLAIMS_SPOT = (Cause.INTERRUPTED, Cause.STOPPED, Cause.LOST)


def rebuild(state: ClusterState) -> None:
    """Make the offers anew, and have the nodes of those that changed reviewed."""
    snapshot, before = state.snapshot, state.offers.by_key
    offers = make_offers(state.settings, state.learned.capacities, snapshot.partitions, snapshot.machines)
    state.offers = OfferIndex(state.settings, offers)
    changed = {o.key for o in offers if o != before.get(o.key) or o.zoned != before[o.key].zoned}
    for node in state.all_nodes():
        if (node.record.pool, node.record.size, node.record.spot) in changed:
            state.dirty[node.name] = None
    state.invalidate_plan()


def note_boot(state: ClusterState, node: Node, timed: bool) -> None:
    """Note that a node has joined. `timed` says that this daemon saw it boot, and can learn its boot time."""
    record = node.record
    if timed and record.pool in state.settings.pools:
        took_s = min(max(state.now.unix - record.launched_at, 0), state.policy_for(node).boot_timeout)
        state.store(state.learned.learn_boot_time(record.pool, took_s))
    if state.boot_breaker.succeeded(node.place):
        state.log(Kind.RECOVER, f"size {record.size} boots again", [node.name])
    state.invalidate_plan()


def note_shutdown(state: ClusterState, node: Node, cause: Cause) -> None:
    """Count the cause of a shutdown for or against the node's size, which may start a back-off."""
    record, place, policy, now_mono = node.record, node.place, state.policy_for(node), state.now.mono
    age_s = state.now.unix - record.launched_at
    backoff = None
    if not record.cloud:
        return
    if any(vm.sold_out for vm in node.vms):
        backoff = state.backoffs.sold_out(place, policy, now_mono)
    elif record.ready_at is None and cause in _ENDS_A_BOOT:
        state.counts["boot_failures"] += 1
        backoff = state.boot_breaker.failed(place, now_mono - age_s, policy, now_mono)
    elif record.spot and cause in _RECLAIMS_SPOT:
        backoff = state.backoffs.reclaimed(place, now_mono)
    elif cause is Cause.UNHEALTHY and age_s < 2 * policy.boot_timeout:
        backoff = state.health_breaker.failed(place, now_mono - age_s, policy, now_mono)
    elif cause is Cause.IDLE:
        state.health_breaker.succeeded(place)
    if backoff:
        state.log(Kind.PROBLEM, backoff)


def caps(state: ClusterState) -> list[Cap]:
    """Return everything that stops or limits launches now. A job is told of the first cap that stops it."""
    now = state.now
    found = [_pause_cap(pause) for pause in state.pauses]
    found += limit_caps(state.settings)
    for timed in (state.backoffs, state.boot_breaker, state.health_breaker):
        found += timed.caps(now.mono)
    for key in state.offers.by_key:
        if key not in state.snapshot.partitions and not state.dry_run:  # A dry run makes no templates.
            reason = f"size {key.size} of pool {key.pool} has no template node in the scheduler yet"
            found.append(
                Cap(CapKind.NO_TEMPLATE, reason, scope=Scope(pool=key.pool, size=key.size, spot=key.spot))
            )
    for cloud in state.stale:
        if cloud is not SCHEDULER:
            found.append(
                Cap(CapKind.STALE, f"cloud {cloud} has not been listed lately", scope=Scope(cloud=cloud))
            )
    if budget := state.settings.limits.budget:
        boot_time_s = state.learned.longest_boot_time_s()
        found.append(budget_cap(budget, spending(state), state.snapshot.waiting, boot_time_s, now.unix))
    return found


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
    ends = [state.now.mono + pause.until - state.now.unix for pause in state.pauses if pause.until]
    for timed in (state.backoffs, state.boot_breaker, state.health_breaker):
        ends.append(timed.next_end_mono(state.caps_read_at_mono))
    if state.snapshot.waiting:
        ends.append(state.size_recheck_at_mono)
    return min(ends, default=math.inf)


def _pause_cap(pause: Pause) -> Cap:
    reason = f"pool {pause.pool} is paused" if pause.pool else "nodemanager is paused"
    reason += f" by {pause.by}: {pause.reason}" if pause.reason else f" by {pause.by}"
    return Cap(CapKind.PAUSE, reason, "pause", Scope(pool=pause.pool))
