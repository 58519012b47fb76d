"""The steps of one node's shutdown, and promise 1: no running job is killed.

A node is drained, read back as empty, confirmed by the daemon, marked as terminating, terminated, and at last
removed from the scheduler. The daemon and `doctor --boot` both end their VMs by these functions.
"""

import math
from enum import Enum, auto
from random import Random
from typing import NamedTuple

from nodemanager.model.fleet import CONFIRMATIONS, Cause, Node, Shutdown
from nodemanager.model.snapshot import Change, DrainState, Evict, NodeReport, Remove, SetDown, SetDrainState
from nodemanager.policy.limits.backoff import backoff_s
from nodemanager.policy.node.protection import protected_reason
from nodemanager.settings.schema import Policy

REMINDER_S = 120.0
"""The time between calls to terminate a VM that the cloud has accepted, but still lists as terminating."""

_CANCELLABLE_DRAINS = {
    Cause.IDLE: DrainState.IDLE,
    Cause.MAKE_ROOM: DrainState.IDLE,
    Cause.LIMIT: DrainState.LIMIT,
    Cause.CONSOLIDATED: DrainState.UNDERUSED,
}


class Step(Enum):
    """A step of a shutdown that is not a change in the scheduler."""

    WAIT = auto()
    CONFIRM = auto()
    """The node is drained and empty, or absent. Ask the daemon whether it may still go."""
    TERMINATE = auto()
    DONE = auto()


class ShutdownTimers(NamedTuple):
    """The waits of one shutdown: `drain_grace`, and the back-off between attempts to terminate."""

    drained_at_mono: float | None = None
    attempts: int = 0
    attempted_at_mono: float = -math.inf
    retry_at_mono: float = -math.inf


def may_terminate(node: Node, policy: Policy) -> bool:
    """Return whether the VM can be terminated without killing a job. Ask on a fresh read, every time."""
    report = node.report
    if not node.terminating:
        return False
    if protected_reason(node, policy):
        return terminates_first(node) and _is_lost(node)
    if report is None:
        return True
    if report.drain_state is not DrainState.TERMINATING or report.recently_drained:
        return False
    return report.empty or terminates_first(node)


def terminates_first(node: Node) -> bool:
    """Return whether the VM is terminated while the scheduler still lists jobs on it, which are ended after.

    Kubernetes starts a force-deleted pod again at once, so on a VM that still ran there would be two of it.
    """
    report, shutdown = node.report, node.shutdown
    if report is None or shutdown is None or not report.evictable or report.empty:
        return False
    # An unreachable node cannot confirm that the pods which were told to stop have done so.
    cannot_finish = not report.busy and not report.responding and node.leaving_for_good
    return cannot_finish or _jobs_are_given_up(node, report, shutdown)


def next_step(node: Node, shutdown: Shutdown, policy: Policy) -> Step | Change:
    """Return what to do next. Only the last read matters, so a shutdown resumes after a restart."""
    report = node.report
    if _only_the_node_is_left(node, shutdown, policy):
        if terminates_first(node) and node.vms and not node.termination_accepted:
            return Step.TERMINATE if node.terminating else Step.CONFIRM
        if report is not None:
            return Remove(node.name) if report.empty else SetDown(node.name)
        if node.was_listed or node.overdue:
            return Step.DONE
    if report is not None and node.hold_request:
        return node.hold_request  # A release that the scheduler lacks would block the drain for ever.
    if (
        report is not None
        and report.drain_state is DrainState.EXTERNAL
        and report.reason == shutdown.overrides
    ):
        return _set_state(report, DrainState.RETIRING)
    if protected_reason(node, policy):
        return Step.WAIT
    if report is not None and (step := drain_and_empty(node, report, shutdown)):
        return step
    if not node.terminating:
        return Step.CONFIRM
    if report is not None and report.drain_state is not DrainState.TERMINATING:
        return _set_state(report, DrainState.TERMINATING)
    return Step.WAIT if report is not None and report.termination_awaits else Step.TERMINATE


def drain_and_empty(node: Node, report: NodeReport, shutdown: Shutdown) -> Step | Change | None:
    """Return the next step toward a node that is drained and has no job, or None if it is so already."""
    takes_jobs = report.drain_state in (DrainState.OPEN, DrainState.CORDONED)
    if shutdown.cancellable and not node.terminating:
        # The drain state says what may be evicted, so one left from a cancelled drain will not do.
        is_left_over = report.drain_state in (DrainState.IDLE, DrainState.LIMIT)
        if takes_jobs or (is_left_over and shutdown.cause is Cause.CONSOLIDATED):
            return _set_state(report, _CANCELLABLE_DRAINS[shutdown.cause])
        if shutdown.awaits_its_turn:
            return Step.WAIT
    elif takes_jobs or (report.drain_state in _CANCELLABLE_DRAINS.values() and not report.empty):
        return _set_state(report, DrainState.TERMINATING if node.terminating else DrainState.RETIRING)
    if report.empty or terminates_first(node):
        return Step.WAIT if report.recently_drained else None
    if _jobs_are_given_up(node, report, shutdown):
        return SetDown(node.name)
    if report.evictable and (not shutdown.cancellable or shutdown.cause is Cause.CONSOLIDATED):
        return Evict(node.name, shutdown.by_operator)
    return Step.WAIT


class Progress(NamedTuple):
    """The result of `advance`."""

    step: Step | Change
    timers: ShutdownTimers
    wake_at_mono: float = math.inf


def advance(
    timers: ShutdownTimers,
    node: Node,
    policy: Policy,
    now_mono: float,
    random: Random,
    *,
    fresh: bool = True,
    paused: bool = False,
) -> Progress:
    """Return the step that is due now: `next_step`, unless stale data, a pause or a timer holds it back."""
    assert node.shutdown is not None
    step = next_step(node, node.shutdown, policy)
    if not fresh or (paused and step is not Step.DONE):
        step = Step.WAIT
    if step is Step.CONFIRM:
        drained_at_mono = now_mono if timers.drained_at_mono is None else timers.drained_at_mono
        timers = timers._replace(drained_at_mono=drained_at_mono)
        has_grace = node.shutdown.cause in (Cause.IDLE, Cause.CONSOLIDATED)
        due = drained_at_mono + (policy.drain_grace if has_grace else 0)
        return Progress(Step.WAIT, timers, due) if now_mono < due else Progress(step, timers)
    timers = timers._replace(drained_at_mono=None)
    if step is not Step.TERMINATE:
        return Progress(step, timers)
    if not node.vms:
        return Progress(Step.WAIT, timers)
    if now_mono < next_attempt_mono(timers, node):
        step = Step.WAIT
    else:
        retry_at_mono = now_mono + backoff_s(timers.attempts, 3, 60, random)
        timers = ShutdownTimers(None, timers.attempts + 1, now_mono, retry_at_mono)
    return Progress(step, timers, next_attempt_mono(timers, node))


def next_attempt_mono(timers: ShutdownTimers, node: Node) -> float:
    """Return when to call the cloud again: soon if it shows the VM running, and seldom if it is going."""
    going = node.termination_accepted and node.listings_not_running
    return timers.attempted_at_mono + REMINDER_S if going else timers.retry_at_mono


def _only_the_node_is_left(node: Node, shutdown: Shutdown, policy: Policy) -> bool:
    """Return whether the next step is to remove the node from the scheduler, or to forget it.

    Promise 11: a listing can be wrong, so a VM whose id we know is terminated before it is forgotten.
    """
    report = node.report
    if node.listings_missing < CONFIRMATIONS:
        return False
    if shutdown.cause is not Cause.LOST:
        return node.termination_accepted and (report is None or report.empty or terminates_first(node))
    if node.termination_accepted or not node.vms:
        return True
    # A hold or a person's drain is never overwritten. Such a node is removed first, and then its VM.
    # It may have joined since its VM was given up, so its agent must be silent too.
    if report is None or protected_reason(node, policy) is None:
        return False
    return node.failed_probes >= CONFIRMATIONS or not report.responding


def _jobs_are_given_up(node: Node, report: NodeReport, shutdown: Shutdown) -> bool:
    """Return whether the shutdown need not wait for the node's jobs to end."""
    only_completing = shutdown.cause is Cause.STUCK_COMPLETING and not report.busy
    return _is_lost(node) or only_completing or shutdown.cause is Cause.FORCED


def _is_lost(node: Node) -> bool:
    """Return whether the VM is not listed as running, and its agent is silent too.

    A job can land on a node that was given up while empty, on the word of the listings alone.
    """
    if node.report is None or node.shutdown is None or node.shutdown.cause is not Cause.LOST:
        return False
    silent = (node.has_answered and node.failed_probes >= CONFIRMATIONS) or not node.report.responding
    return node.listings_not_running >= CONFIRMATIONS and silent


def _set_state(report: NodeReport, state: DrainState) -> SetDrainState:
    return SetDrainState(report.name, state, report.drain_state, report.reason)
