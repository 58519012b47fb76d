"""Decides which shutdowns begin, which are cancelled, and which VMs are terminated.

A node's monitor says that it may go (policy/node/timeouts.py). Here that is weighed against the plan: an idle
node that a job claims stays. Its shutdown actor then takes the steps of policy/node/shutdown_steps.py.
"""

import math
from collections import defaultdict

from nodemanager.core import failures, repairs
from nodemanager.core.actions import ReadSoon, TerminateVms
from nodemanager.core.events import NodeAssessed, NodeDrained, NodeGone, TerminationAccepted, TerminationDue
from nodemanager.core.state import ClusterState, set_member
from nodemanager.model.fleet import CONFIRMATIONS, Cause, Node, Shutdown
from nodemanager.model.records import Kind
from nodemanager.model.snapshot import DrainState
from nodemanager.model.wording import name_jobs
from nodemanager.policy.node.protection import protected_reason
from nodemanager.policy.node.shutdown_steps import may_terminate, terminates_first

_RESUMED_SHUTDOWNS = {
    DrainState.IDLE: Shutdown(Cause.IDLE, "it was drained as idle before the daemon restarted"),
    DrainState.LIMIT: Shutdown(Cause.LIMIT, "it was drained because of a limit before the daemon restarted"),
}
_BOOT_BATCH_S = 0.5
"""The wait after a failed boot. The VMs of one launch time out together, and the boot breaker should count
them all before any is replaced."""


def begin(state: ClusterState, node: Node, shutdown: Shutdown, jobs: tuple[str, ...] = ()) -> None:
    """Begin to shut a node down, or replace its shutdown by one that goes further."""
    if not node.leaving_for_good:
        state.counts[f"exit_{shutdown.cause}"] += 1
        if failures.is_reclaim(node, shutdown):
            node, state.rates_due_at_mono = _marked(node, reclaimed=True), state.now.mono
        failures.note_shutdown(state, node, shutdown)
    kind = Kind.DRAIN if node.report or shutdown.cancellable else Kind.PROBLEM
    reason = shutdown.reason
    if shutdown.cause is Cause.LOST:
        kind, jobs = Kind.LOST, tuple(state.jobs_on.get(node.name, ()))
        if jobs:
            reason += f"; {name_jobs(jobs)} will be requeued, or fail if that is not allowed"
    if jobs or not node.terminating:
        state.log(kind, reason, [node.name], jobs)
    state.put_node(node._replace(shutdown=shutdown))


def cancel(state: ClusterState, node: Node, reason: str) -> None:
    state.counts["drains_cancelled"] += 1
    state.log(Kind.CANCEL, reason, [node.name])
    state.put_node(_marked(node, reclaimed=False)._replace(shutdown=None))
    state.nodes[node.name].may_drain_at_mono = state.now.mono + state.settings.scheduler.poll


def follow_report(state: ClusterState, node: Node, is_first: bool) -> None:
    """Cancel or resume a shutdown because of the node alone, before its shutdown actor hears of it."""
    if node.shutdown and node.shutdown.cause is Cause.LOST and node.listings_not_running < CONFIRMATIONS:
        # If its termination had been decided, its monitor at once has that go on as an ordinary shutdown.
        cancel(state, node, "its VM is listed again")
    elif is_first and not node.shutdown and node.report and node.report.drain_state in _RESUMED_SHUTDOWNS:
        begin(state, node, _RESUMED_SHUTDOWNS[node.report.drain_state])


def note_assessment(state: ClusterState, event: NodeAssessed) -> None:
    cause = event.assessment.cause
    set_member(state.may_go, event.node.name, cause is not None and _goes_further(cause, event.node))


# The next four are called by `machine.reconcile`, and only while the wishlist is current.


def cancel_wanted(state: ClusterState) -> None:
    """Promise 2: cancel each drain for idleness or for room whose node should stay after all."""
    for name in list(state.cancellable):
        node = state.nodes[name].node
        if reason := why_stay(state, node):
            cancel(state, node, reason)


def make_room(state: ClusterState) -> None:
    """Drain the nodes whose place under a limit the plan gives to a job, or that the budget has given up."""
    for name, job in state.wishlist.to_reclaim.items():
        node = state.nodes[name].node
        if _plan_may_drain(state, node):
            reason = f"it is idle, and must go so that a VM for job {job} fits under a limit"
            begin(state, node, Shutdown(Cause.MAKE_ROOM, reason), jobs=(job,))
    for name, reason in state.wishlist.to_drain.items():
        node = state.nodes[name].node
        if _plan_may_drain(state, node):
            begin(state, node, Shutdown(Cause.LIMIT, reason))


def begin_assessed(state: ClusterState) -> None:
    """Begin the shutdowns that monitors have found a cause for, unless something holds them back."""
    if not state.may_go and not state.repairs_paused_until_mono:
        return
    current = [assessed for assessed in _assessments(state) if state.is_current(assessed.node)]
    state.may_go = dict.fromkeys(assessed.node.name for assessed in current)
    repairs.pause_if_too_many(state, current)
    failed_boots = (each.at_mono for each in current if each.assessment.cause is Cause.BOOT_FAILED)
    batch_is_complete = state.now.mono >= min(failed_boots, default=0) + _BOOT_BATCH_S
    for assessed in current:
        node, cause = assessed.node, assessed.assessment.cause
        if cause is Cause.IDLE and not _is_unwanted(state, assessed):
            continue
        if cause is Cause.BOOT_FAILED and not batch_is_complete:
            continue
        if cause is Cause.RETIRED and state.needs_replacement(node):
            continue  # replacements.py retires it.
        if (
            cause
            and state.may_act_on(node)
            and state.repairs_paused_until_mono.get(node.name, 0) <= state.now.mono
        ):
            begin(state, node, Shutdown(cause, assessed.assessment.reason))


def commit_drained(state: ClusterState) -> None:
    """Decide to terminate each node that is drained and empty. From here on its shutdown is not cancelled."""
    drained, state.drained = state.drained, {}
    for node in drained.values():
        if node.shutdown and state.is_current(node) and state.may_act_on(node):
            shutdown = node.shutdown
            seen = "it is drained and empty" if node.report else "it is not in the scheduler"
            if terminates_first(node):
                seen = "its jobs are ended once its VM is gone"
            state.log(Kind.TERMINATE, f"{seen}; {shutdown.reason}", [node.name])
            if shutdown.cause is Cause.FORCED and not terminates_first(node):
                # `--force` covers only the jobs that were running when it was given. From here on, treat
                # this as a normal retirement.
                shutdown = shutdown._replace(cause=Cause.RETIRED)
            state.put_node(node._replace(record=node.record._replace(condemned=True), shutdown=shutdown))


def terminate_due(state: ClusterState) -> None:
    """Terminate the VMs that are due, if the read of the scheduler that has just arrived allows it."""
    names, state.termination_due = state.termination_due, {}
    due = [node for name in names if (node := state.node(name))]
    hidden = _with_listed_jobs(state, {node.name for node in due if node.report is None})
    by_cloud: dict[str, list[Node]] = defaultdict(list)
    for node in due:
        if node.name not in hidden and may_terminate(node, state.policy_for(node)) and state.may_act_on(node):
            by_cloud[node.record.cloud].append(node)
    for cloud, nodes in by_cloud.items():
        never_joined = (node for node in nodes if node.record.ready_at is None)
        consoles = frozenset(vm.id for node in never_joined for vm in node.vms)
        state.emit(TerminateVms(cloud, [vm for node in nodes for vm in node.vms], consoles))


def on_drained(state: ClusterState, event: NodeDrained) -> None:
    state.drained[event.node.name] = event.node


def on_termination_due(state: ClusterState, event: TerminationDue) -> None:
    state.termination_due[event.name] = None
    state.emit(ReadSoon())


def on_termination_accepted(state: ClusterState, event: TerminationAccepted) -> None:
    for vm in event.vms:
        if node := state.node(vm.name):
            state.put_node(node._replace(termination_accepted=True))


def on_gone(state: ClusterState, event: NodeGone) -> None:
    node = event.node
    if state.is_current(node):
        record = state.drop_node(node.name)
        state.monthly_cost.add_ended(record)
        state.reclaim_history.add_ended(record)
        state.backoffs.vm_gone(node.record.cloud)
        reason = (
            "its VM is gone"
            if node.vms
            else "no VM exists for this node; it no longer counts against the limits"
        )
        state.log(Kind.GONE, reason, [node.name])


def next_deadline_mono(state: ClusterState) -> float:
    """Return when a shutdown that is being held back is next due."""
    wishlist = state.wishlist
    if not (state.may_go or state.repairs_paused_until_mono or wishlist.to_reclaim or wishlist.to_drain):
        return math.inf
    deadlines = list(state.repairs_paused_until_mono.values())
    for name in (*wishlist.to_reclaim, *wishlist.to_drain):
        deadlines.append(state.nodes[name].may_drain_at_mono)
    for assessed in _assessments(state):
        if assessed.assessment.cause is Cause.BOOT_FAILED:
            deadlines.append(assessed.at_mono + _BOOT_BATCH_S)
    return min((deadline for deadline in deadlines if deadline > state.now.mono), default=math.inf)


def why_stay(state: ClusterState, node: Node) -> str | None:
    """Return why a cancellable shutdown should be cancelled, or None if it should go on."""
    assert node.shutdown is not None
    cause, wishlist = node.shutdown.cause, state.wishlist
    if cause is Cause.CONSOLIDATED:
        return None if node.name in state.consolidating else state.nodes[node.name].move.obstacle
    if node.report and not node.report.empty and cause is not Cause.LIMIT:
        return "a job started on it before the drain"
    if state.is_paused(node.record.pool):
        return "its pool is paused"
    if node.name not in wishlist.to_drain:
        if claim := wishlist.claimed.get(node.name):
            return claim.reason
        if cause is not Cause.IDLE and node.name not in wishlist.to_reclaim:
            return "it no longer has to go because of a limit"
    return protected_reason(node, state.policy_for(node))


def _marked(node: Node, *, reclaimed: bool) -> Node:
    return node._replace(record=node.record._replace(reclaimed=reclaimed))


def _is_unwanted(state: ClusterState, assessed: NodeAssessed) -> bool:
    """Return whether an idle node is unclaimed, and has been idle in `consecutive_idle_count` polls."""
    polls_idle = state.poll - assessed.timers.first_idle_poll + 1
    enough_polls = polls_idle >= state.policy_for(assessed.node).consecutive_idle_count
    return enough_polls and assessed.node.name not in state.wishlist.claimed


def _with_listed_jobs(state: ClusterState, names: set[str]) -> set[str]:
    """Return those of these nodes that have a job. The list of nodes can hide one, as in state FUTURE."""
    if not names:
        return names
    return {name for job in state.snapshot.running for name in job.nodes if name in names}


def _plan_may_drain(state: ClusterState, node: Node) -> bool:
    is_due = state.now.mono >= state.nodes[node.name].may_drain_at_mono
    return is_due and not node.shutdown and state.may_act_on(node)


def _assessments(state: ClusterState) -> list[NodeAssessed]:
    return [assessed for name in state.may_go if (assessed := state.nodes[name].assessed)]


def _goes_further(cause: Cause, node: Node) -> bool:
    """Return whether a shutdown for this cause would do more than the node's present one, if it has one.

    It does more if it cannot be cancelled, or if it clears the node of its jobs.
    """
    if node.shutdown is None:
        return True
    if node.only_awaits_the_cloud or (
        node.terminating and node.termination_accepted and terminates_first(node)
    ):
        return False
    if cause in (Cause.LOST, Cause.STUCK_COMPLETING):
        return node.shutdown.cause not in (cause, Cause.LOST)
    return not node.leaving_for_good and cause is not Cause.IDLE
