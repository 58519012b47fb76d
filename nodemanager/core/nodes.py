"""Reviews each changed node: notifies its monitor, requests scheduler changes, and updates its capacity."""

from nodemanager.core import clocks, failures, scale_down, scale_up, sizes
from nodemanager.core.actions import (
    Observe,
    Probe,
    SetDesiredChange,
    StartMonitor,
    StartShutdown,
    StopShutdown,
)
from nodemanager.core.entries import NodeEntry
from nodemanager.core.events import NodeAssessed
from nodemanager.core.state import ClusterState
from nodemanager.model.capacity import NodeCapacity
from nodemanager.model.demand import last_users
from nodemanager.model.fleet import CONFIRMATIONS, Node
from nodemanager.model.records import Kind
from nodemanager.model.snapshot import Condition, DrainState, NodeReport
from nodemanager.policy.node import repair
from nodemanager.policy.node.capacity import capacity_of
from nodemanager.policy.node.idle_grace import first_guess_s
from nodemanager.policy.node.protection import is_drained_by_others, protected_reason
from nodemanager.policy.node.timeouts import NodePolicy
from nodemanager.policy.plan.cordoned import cordon_after_s


def review_dirty(state: ClusterState) -> None:
    """Review every node that has changed, including those that change during this review."""
    _learn_sizes(state)
    to_probe = []
    while state.dirty:
        names, state.dirty = state.dirty, {}
        for name in names:
            entry = state.nodes[name]
            node = entry.node
            if not entry.has_monitor:
                _start_monitor(state, entry)
            _react_to_report(state, entry)
            failures.note_listing(state, entry)
            _note_end_of_billing(state, entry.node)
            if entry.node is not node:
                continue  # That changed the node, so it is dirty again.
            _notify_actors(state, entry)
            _update_capacity(state, entry)
            # An agent that has answered once can later show, by its silence, that its VM is gone.
            is_unprobed = not (node.has_answered or entry.has_answered or entry.probing)
            if node.report and is_unprobed and node.probes < CONFIRMATIONS:
                entry.probing = True
                to_probe.append(node.report)
    if to_probe:
        state.emit(Probe(to_probe))


def on_assessed(state: ClusterState, event: NodeAssessed) -> None:
    if state.is_current(event.node):
        entry = state.nodes[event.node.name]
        before, entry.assessed = entry.assessed, event
        if state.has_journal:
            clocks.store_timers(state, entry, event.timers)
        scale_down.note_assessment(state, event)
        _request_change(state, entry)
        if _for_planner(before) != _for_planner(event):
            _update_capacity(state, entry)


def apply_claims(state: ClusterState) -> None:
    """Uncordon the nodes that the plan has come to claim, and cordon those that it no longer claims."""
    before, claims = state.applied_claims, state.wishlist.claimed
    if claims is before:
        return
    state.applied_claims = claims
    for name in sorted(before.keys() ^ claims.keys()):
        entry = state.nodes.get(name)
        if (
            entry
            and entry.assessed
            and entry.assessed.assessment.may_cordon
            and entry.assessed.node is entry.node
        ):
            _request_change(state, entry)


def current_capacity(state: ClusterState, entry: NodeEntry) -> NodeCapacity:
    node = entry.node
    stalled, unneeded = _for_planner(entry.assessed)
    return capacity_of(
        node,
        state.offer_for(node),
        stalled=stalled,
        fresh=state.is_fresh(node.record.cloud),
        paused=state.is_paused(node.record.pool),
        protected=protected_reason(node, state.policy_for(node)) is not None,
        unneeded=unneeded,
    )


def _for_planner(assessed: NodeAssessed | None) -> tuple[bool, bool]:
    """Return all that a node's capacity takes from its monitor: whether it is stalled, and unneeded."""
    return (assessed.assessment.stalled, assessed.assessment.unneeded) if assessed else (False, False)


def _learn_sizes(state: ClusterState) -> None:
    """Learn each size's real CPUs and memory from newly joined nodes.

    The offers are rebuilt once per batch, because a restart can report hundreds of sizes.
    """
    learned = False
    for name in state.dirty:
        entry = state.nodes[name]
        if entry.node.report and entry.node.record.cloud and not entry.reviewed_report:
            learned |= sizes.learn_capacity(state, entry.node)
    if learned:
        sizes.publish_learned(state)


def _start_monitor(state: ClusterState, entry: NodeEntry) -> None:
    entry.has_monitor, entry.seen_booting = True, entry.node.report is None
    state.emit(StartMonitor(entry.node.name, clocks.first_timers(state, entry)))
    state.idle_history.wanted(entry.node.place.offer, state.now.mono)


def _react_to_report(state: ClusterState, entry: NodeEntry) -> None:
    """Act on what is new in the scheduler's report: someone else's drain, or the end of the boot."""
    node, before = entry.node, entry.reviewed_report
    # Until a listing has said in which cloud the node is, its report is not taken in.
    report = node.report if node.record.cloud else None
    if report or not node.report:
        entry.reviewed_report = report
    if report and report.drain_state is DrainState.OPEN and node.condition is Condition.NORMAL:
        entry.was_usable = True
    was_external = before is not None and before.drain_state is DrainState.EXTERNAL
    if report and not was_external and is_drained_by_others(report, state.policy_for(node)):
        reason = f"someone else drained it, so it is kept and its VM stays billed: {report.reason}"
        state.log(Kind.PROBLEM, reason, [node.name])
    if report and report.drain_state is DrainState.OPEN and node.record.ready_at is None:
        failures.note_boot(state, node, timed=entry.seen_booting)
        state.put_node(node._replace(record=node.record._replace(ready_at=state.now.unix)))
    else:
        scale_down.follow_report(state, node, is_first=report is not None and before is None)


def _note_end_of_billing(state: ClusterState, node: Node) -> None:
    """End the record of a VM that is gone while the scheduler keeps its node, or reopen it if it is back."""
    if node.record.ended_at is None:
        if node.vm_is_gone and node.terminating and node.report:
            state.put_node(node._replace(record=node.record._replace(ended_at=state.now.unix)))
    elif not node.vm_is_gone:
        state.put_node(node._replace(record=node.record._replace(ended_at=None)))


def _notify_actors(state: ClusterState, entry: NodeEntry) -> None:
    node, policy = entry.node, state.policy_for(entry.node)
    if (node.shutdown is not None) != entry.has_shutdown_actor:
        entry.has_shutdown_actor = node.shutdown is not None
        state.emit(StartShutdown(node.name) if node.shutdown else StopShutdown(node.name))
        # Changes are requested either here or by the shutdown actor, so the other's last request is void.
        entry.desired_change = None
        state.emit(SetDesiredChange(node.name, None))
    offer = state.offer_for(node)
    rules = NodePolicy(policy, _idle_grace_s(state, entry), offer, cordon_after_s(node, policy, state.offers))
    fresh, paused = state.is_fresh(node.record.cloud), state.is_paused(node.record.pool)
    state.emit(Observe(node, rules, state.poll, fresh, paused))


def _idle_grace_s(state: ClusterState, entry: NodeEntry) -> float:
    """Choose the node's grace when it falls idle, and tell the idle history when that begins and ends."""
    node, report, now_mono = entry.node, entry.node.report, state.now.mono
    if report is None:
        return entry.idle_grace_s or 0.0
    is_in_service = report.drain_state in (DrainState.OPEN, DrainState.IDLE)
    if entry.idle_grace_s is None and report.empty and (is_in_service or report.drained_by_scheduler):
        if state.last_users is None:
            state.last_users = last_users(state.snapshot.ended)
        user = state.last_users.get(node.name, "")
        entry.idle_grace_s = _choose_grace_s(state, node, user)
        state.idle_history.fell_idle(node.place.offer, user, now_mono)
    elif entry.idle_grace_s is not None and not report.empty:
        entry.idle_grace_s = None
        state.idle_history.wanted(node.place.offer, now_mono, _share_needed(state, node, report))
    if entry.idle_grace_s is None and report.drain_state is DrainState.STARTUP:
        return first_guess_s(state.policy_for(node), state.learned.boot_time_s(node.record.pool))
    if entry.idle_grace_s is None and (report.empty or report.runs_only_no_launch_jobs):
        return _choose_grace_s(state, node, user="")
    return entry.idle_grace_s or 0.0


def _share_needed(state: ClusterState, node: Node, report: NodeReport) -> float:
    """Return roughly what a VM for just the node's jobs would cost, as a share of this one's price."""
    has, free = report.machine.capacity, report.free
    pairs = (free.cpus, has.cpus), (free.memory_mib, has.memory_mib), (free.gpus, has.gpus)
    used = max((1 - left / whole for left, whole in pairs if whole), default=1.0)
    return min(max(used, state.offers.lowest_price / node.record.price if node.record.price else 1.0), 1.0)


def _choose_grace_s(state: ClusterState, node: Node, user: str) -> float:
    policy, boot_time_s = state.policy_for(node), state.learned.boot_time_s(node.record.pool)
    is_between_steps = bool(user) and not state.jobs_of_user[user]
    return state.idle_history.grace_s(
        policy, node.place.offer, user, boot_time_s, state.now.mono, is_between_steps
    )


def _request_change(state: ClusterState, entry: NodeEntry) -> None:
    """Ask the scheduler for the change that a staying node needs, if that differs from the last request."""
    node = entry.node
    if node.shutdown:
        return
    if not node.report and node.held_until is not None and state.now.has_reached(node.held_until):
        # The scheduler does not have the node yet, so the hold exists only here.
        state.log(Kind.COMMAND, "its hold has ended", [node.name])
        state.put_node(node._replace(hold_request=None))
    paused = state.is_paused(node.record.pool)
    desired = repair.desired_change(node, state.offer_for(node), paused, state.now)
    if desired is None and entry.assessed:
        may_cordon = entry.assessed.assessment.may_cordon and not paused
        desired = repair.cordon_change(node, may_cordon, state.applied_claims.get(node.name))
    change = desired.change if desired else None
    if change != entry.desired_change:
        entry.desired_change = change
        state.emit(SetDesiredChange(node.name, change))
        if desired and desired.kind:
            state.log(desired.kind, desired.reason, [node.name])
            if desired.kind is Kind.OPEN:
                scale_up.await_undrain(state)


def _update_capacity(state: ClusterState, entry: NodeEntry) -> None:
    capacity = current_capacity(state, entry)
    if capacity != entry.capacity:
        entry.capacity = capacity
        if capacity.unneeded:
            state.nothing_to_plan = False
        state.invalidate_plan()
