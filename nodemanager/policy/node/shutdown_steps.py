"""The steps of one node's exit: drain, confirm, condemn, terminate, remove."""

from enum import Enum, auto

from nodemanager.model.fleet import CONFIRMATIONS, Cause, Node, Shutdown
from nodemanager.model.snapshot import Change, DrainState, Evict, NodeReport, Remove, SetDown, SetDrainState
from nodemanager.policy.node.timeouts import protected_reason
from nodemanager.settings.schema import Policy


class Step(Enum):
    WAIT = auto()
    CONFIRM = auto()
    """It is closed and empty, or absent: ask the daemon whether it may still go."""
    TERMINATE = auto()
    DONE = auto()


def next_step(node: Node, shutdown: Shutdown, policy: Policy) -> Step | Change:
    """From what was last read alone, so that an exit resumes from any point after a restart."""
    report = node.report
    if _vanished(node, shutdown):
        if report is not None:
            return Remove(node.name) if report.empty else SetDown(node.name)
        if node.listed or node.overdue:
            return Step.DONE
    if report is not None and node.hold_request:
        return node.hold_request  # A release that the scheduler lacks would block the drain for ever.
    if (
        report is not None
        and report.drain_state is DrainState.EXTERNAL
        and report.reason == shutdown.overrides
    ):
        return _mark(report, DrainState.RETIRING)
    if protected_reason(node, policy):
        return Step.WAIT
    if report is not None and (step := _close(node, report, shutdown)):
        return step
    if not node.record.condemned:
        return Step.CONFIRM
    if report is not None and report.drain_state is not DrainState.TERMINATING:
        return _mark(report, DrainState.TERMINATING)
    return Step.TERMINATE


def may_terminate(node: Node) -> bool:
    """The first promise. It is tested against a fresh read before every attempt."""
    report = node.report
    closed_and_empty = report is None or (
        report.drain_state is DrainState.TERMINATING and report.empty and not report.recently_drained
    )
    return closed_and_empty and node.record.condemned and node.held_until is None


def _vanished(node: Node, shutdown: Shutdown) -> bool:
    if node.listings_missing < CONFIRMATIONS:
        return False
    return shutdown.cause is Cause.LOST or (
        node.termination_accepted and (node.report is None or node.report.empty)
    )


def _close(node: Node, report: NodeReport, shutdown: Shutdown) -> Step | Change | None:
    serving = report.drain_state in (DrainState.OPEN, DrainState.CORDONED)
    if shutdown.cancellable and not node.record.condemned:
        if serving:
            return _mark(report, DrainState.IDLE)
    elif serving or (report.drain_state is DrainState.IDLE and not report.empty):
        return _mark(report, DrainState.TERMINATING if node.record.condemned else DrainState.RETIRING)
    if report.empty:
        return Step.WAIT if report.recently_drained else None
    lost = shutdown.cause is Cause.LOST and node.listings_not_running >= CONFIRMATIONS
    if (
        lost
        or shutdown.cause is Cause.FORCED
        or (shutdown.cause is Cause.STUCK_COMPLETING and not report.busy)
    ):
        return SetDown(node.name)
    if report.evictable and not shutdown.cancellable:
        return Evict(node.name, shutdown.by_operator)
    return Step.WAIT


def _mark(report: NodeReport, drain_state: DrainState) -> SetDrainState:
    return SetDrainState(report.name, drain_state, report.drain_state, report.reason)
