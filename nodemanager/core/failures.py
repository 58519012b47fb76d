"""Counts each boot and each shutdown for or against its size, and stores the back-offs that follow."""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

from nodemanager.core import clocks
from nodemanager.core.entries import NodeEntry, NodeFailure
from nodemanager.core.state import ClusterState, is_still_up
from nodemanager.model.capacity import Placement
from nodemanager.model.caps import Cap, Scope
from nodemanager.model.fleet import Cause, Node, Shutdown
from nodemanager.model.records import Kind
from nodemanager.model.snapshot import Condition
from nodemanager.model.vms import ReasonCode, VmState
from nodemanager.policy.limits.backoff import Backoff, Denials
from nodemanager.policy.limits.breaker import Breaker, Circuit

BACKOFFS = "backoffs"
"""The key of the journal's fact."""
RECENT_S = 1800.0
"""The time for which a node's failure is shown as a problem, unless a later VM of its size does well."""
_FAILURES_KEPT = 200
_ENDS_A_BOOT = (Cause.BOOT_FAILED, Cause.STOPPED, Cause.LOST, Cause.UNHEALTHY)
_RECLAIMS_SPOT = (Cause.INTERRUPTED, Cause.STOPPED, Cause.LOST)
_FAILURES = (*_ENDS_A_BOOT, Cause.STUCK_COMPLETING)


@dataclass(frozen=True, slots=True)
class _Stored:
    """The back-offs and breakers as the journal has them."""

    backoffs: list[Backoff] = field(default_factory=list)
    denials: list[Denials] = field(default_factory=list)
    circuits: dict[str, list[Circuit]] = field(default_factory=dict)
    failures: list[NodeFailure] = field(default_factory=list)
    revisions: dict[str, str] = field(default_factory=dict)
    """Each pool's launch settings. What was learned under others is dropped."""


def note_boot(state: ClusterState, node: Node, timed: bool) -> None:
    """Note that a node has joined. `timed` says that this daemon saw it boot, and can learn its boot time."""
    record = node.record
    state.good_boots = None
    if timed and record.pool in state.settings.pools:
        took_s = min(max(state.now.unix - record.launched_at, 0), state.policy_for(node).boot_timeout)
        state.store(state.learned.learn_boot_time(record.pool, took_s))
    if state.boot_breaker.succeeded(node.place):
        state.log(Kind.RECOVER, f"size {record.size} boots again", [node.name])
    state.failures = [
        failure
        for failure in state.failures
        if not failure.is_boot or failure.place != node.place or failure.at > record.launched_at + 1
    ]
    state.invalidate_plan()


def is_reclaim(node: Node, shutdown: Shutdown) -> bool:
    """Return whether the node is shut down because the cloud has taken its spot VM back."""
    if not (node.record.spot and node.vms and shutdown.cause in _RECLAIMS_SPOT):
        return False
    if node.reason_code is ReasonCode.RECLAIMED:
        return True
    if has_other_reason(node):
        return False
    # A cloud deletes the spot VMs that it reclaims. One that stops before it has joined has failed its boot.
    return node.record.ready_at is not None or all(vm.state is not VmState.STOPPED for vm in node.vms)


def has_other_reason(node: Node) -> bool:
    """Return whether the cloud has told why the node's VM stopped or ended, and that was no reclaim."""
    has_told = node.reason_code or node.cloud_says or node.terminated_by_cloud
    return bool(has_told) and node.reason_code is not ReasonCode.RECLAIMED


def note_refusal(state: ClusterState, place: Placement, code: ReasonCode, words: str, refused: int) -> str:
    """Back off after the cloud has refused so many VMs, at their launch or later, and return the reason."""
    policy, now_mono = state.settings.policy_of(place.pool), state.now.mono
    if code is ReasonCode.SOLD_OUT:
        return state.backoffs.sold_out(place, policy, now_mono, words)
    if code is ReasonCode.QUOTA:
        billed = state.under_quota[place.offer]
        return state.backoffs.quota(place, billed, refused, policy, now_mono, words)
    return state.backoffs.denied(place, words, now_mono)


def note_shutdown(state: ClusterState, node: Node, shutdown: Shutdown) -> None:
    """Count the cause of a shutdown for or against the node's size, which may start a back-off."""
    record, place, cause = node.record, node.place, shutdown.cause
    policy, now_mono = state.policy_for(node), state.now.mono
    age_s = state.now.unix - record.launched_at
    is_young = age_s < 2 * policy.boot_timeout
    # Without this, `min_nodes` would buy one VM after another throughout a maintenance of all nodes.
    was_unusable = cause is Cause.IDLE and node.condition is not Condition.NORMAL
    backoff = None
    if not record.cloud:
        return
    if node.reason_code in (ReasonCode.SOLD_OUT, ReasonCode.QUOTA):
        backoff = note_refusal(state, place, node.reason_code, node.vms[0].reason, 1)
    elif record.reclaimed:
        # The state still has this node as it was before the reclaim.
        still_up = state.still_up[place] - is_still_up(state.nodes[node.name].node)
        backoff = state.backoffs.reclaimed(place, still_up, now_mono)
    elif record.ready_at is None and cause in _ENDS_A_BOOT:
        state.counts["boot_failures"] += 1
        _remember(state, node, shutdown)
        if node.reason_code is ReasonCode.DENIED:
            # Other offers are then tried at once. The breaker below lengthens the pause.
            state.log(Kind.PROBLEM, note_refusal(state, place, node.reason_code, node.vms[0].reason, 1))
        good_boots = partial(_good_boots, state)
        backoff = state.boot_breaker.failed(
            place, record.launched_at, now_mono - age_s, policy, now_mono, good_boots
        )
    elif cause in _FAILURES or was_unusable:
        if not was_unusable:
            _remember(state, node, shutdown)
        if (cause is Cause.UNHEALTHY and is_young) or (
            was_unusable and not state.nodes[node.name].was_usable
        ):
            backoff = state.health_breaker.failed(
                place, record.launched_at, now_mono - age_s, policy, now_mono
            )
    elif cause is Cause.IDLE:
        state.health_breaker.succeeded(place)
    if backoff:
        state.log(Kind.PROBLEM, backoff)


def note_listing(state: ClusterState, entry: NodeEntry) -> None:
    """Promise 11: stop launching in a cloud whose listings never show the VMs that it says it has started."""
    node, record = entry.node, entry.node.record
    if node.was_listed and entry.was_unlisted and state.listing_breaker.succeeded(node.place):
        state.log(Kind.RECOVER, f"cloud {record.cloud} lists new VMs again", [node.name])
        state.invalidate_plan()
    if node.vms and node.overdue and not node.was_listed and not entry.counted_as_unlisted:
        entry.counted_as_unlisted = True
        launched_at_mono = state.now.mono - (state.now.unix - record.launched_at)
        backoff = state.listing_breaker.failed(
            node.place, record.launched_at, launched_at_mono, state.policy_for(node), state.now.mono
        )
        if backoff:
            state.log(Kind.PROBLEM, backoff)
            state.invalidate_plan()
    entry.was_unlisted = not node.was_listed


def caps(state: ClusterState) -> list[Cap]:
    """Return the caps that follow from refused launches and from failed VMs."""
    now_mono = state.now.mono
    found = (
        state.backoffs.caps(now_mono)
        + [_with_last_failure(state, cap) for cap in state.boot_breaker.caps(now_mono)]
        + state.health_breaker.caps(now_mono)
    )
    for cap in state.listing_breaker.caps(now_mono):
        # The probe is not over when its node joins, but when a listing shows its VM.
        in_cloud = (node for node in state.all_nodes() if node.record.cloud == cap.scope.cloud)
        is_probing = cap.paces and any(not node.was_listed for node in in_cloud)
        found.append(replace(cap, ceiling=0, paces=False) if is_probing else cap)
    return found


def next_end_mono(state: ClusterState, after_mono: float) -> float:
    end_mono = state.backoffs.next_end_mono(after_mono)
    for breaker in _breakers(state).values():
        if breaker.circuits:
            end_mono = min(end_mono, breaker.next_end_mono(after_mono))
    return end_mono


def allow_probes(state: ClusterState) -> None:
    """Let one VM be tried wherever launches are paused or denied, since an operator may have mended that."""
    state.backoffs.end_denials()
    for breaker in _breakers(state).values():
        breaker.allow_probes(state.now.mono)


def recent(state: ClusterState) -> list[NodeFailure]:
    return [failure for failure in state.failures if abs(state.now.unix - failure.at) < RECENT_S]


def store(state: ClusterState) -> None:
    """Store the back-offs and breakers if they have changed."""
    present = _Stored(
        state.backoffs.in_force(state.now.mono),
        list(state.backoffs.denials.values()),
        {name: list(each.circuits.values()) for name, each in _breakers(state).items() if each.circuits},
        state.failures,
    )
    if present != (state.stored_backoffs or _Stored()):
        state.stored_backoffs = deepcopy(present)
        revisions = {pool: state.learned.revision(pool) for pool in state.settings.pools}
        state.store(clocks.stamped(state, BACKOFFS, replace(present, revisions=revisions)))


def recover(state: ClusterState) -> None:
    """Take over an earlier daemon's back-offs, for the pools whose launch settings are still the same."""
    recalled = clocks.recall(state, BACKOFFS, _Stored)
    if recalled is None:
        return
    stored, shift_s = recalled
    state.stored_backoffs = stored

    def still_holds(scope: Scope | Placement) -> bool:
        if scope.pool is None:
            return scope.cloud in state.settings.clouds
        return stored.revisions.get(scope.pool) == state.learned.revision(scope.pool)

    backoffs = [each for each in stored.backoffs if still_holds(each.cap.scope)]
    state.backoffs.restore(backoffs, [each for each in stored.denials if still_holds(each.scope)], shift_s)
    for name, breaker in _breakers(state).items():
        breaker.restore([each for each in stored.circuits.get(name, ()) if still_holds(each.scope)], shift_s)
    state.failures = [failure for failure in stored.failures if still_holds(failure.place)]


def _with_last_failure(state: ClusterState, cap: Cap) -> Cap:
    """Add to a breaker's cap why the last boot failed, so that a waiting job's owner learns it too."""
    for failure in reversed(state.failures):
        if failure.is_boot and cap.scope.covers(failure.place):
            return replace(cap, reason=f"{cap.reason}; the last was {failure.node}, as {failure.reason}")
    return cap


def _breakers(state: ClusterState) -> dict[str, Breaker]:
    return {"boot": state.boot_breaker, "health": state.health_breaker, "listing": state.listing_breaker}


def _good_boots(state: ClusterState, scope: Scope) -> Iterator[float]:
    if state.good_boots is None:
        state.good_boots = defaultdict(list)
        for record in (*state.ended.values(), *(node.record for node in state.all_nodes())):
            if record.ready_at is not None:
                place = Placement(record.cloud, record.pool, record.size, record.zone, record.spot)
                state.good_boots[place].append(record.launched_at)
    return chain.from_iterable(times for place, times in state.good_boots.items() if scope.covers(place))


def _remember(state: ClusterState, node: Node, shutdown: Shutdown) -> None:
    record = node.record
    is_boot = record.ready_at is None
    cost = record.cost_between(record.launched_at, state.now.unix) if is_boot and node.vms else 0.0
    failure = NodeFailure(node.name, node.place, is_boot, shutdown.reason, state.now.unix, cost)
    state.failures = [*recent(state)[-_FAILURES_KEPT:], failure]
