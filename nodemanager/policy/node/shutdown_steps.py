"""The steps of one node's exit: drain, confirm, condemn, terminate, remove."""

from enum import Enum, auto

from nodemanager.model.fleet import AGREEING, Cause, Exit, Node
from nodemanager.model.snapshot import Change, Mark, NodeReport, Remove, SetDown, SetMark, Vacate
from nodemanager.policy.node.timeouts import hands_off
from nodemanager.settings.schema import Policy


class Step(Enum):
    WAIT = auto()
    CONFIRM = auto()
    """It is closed and empty, or absent: ask the daemon whether it may still go."""
    TERMINATE = auto()
    DONE = auto()


def next_step(node: Node, leaving: Exit, policy: Policy) -> Step | Change:
    """From what was last read alone, so that an exit resumes from any point after a restart."""
    report = node.report
    if _vanished(node, leaving):
        if report is not None:
            return Remove(node.name) if report.empty else SetDown(node.name)
        if node.listed or node.overdue:
            return Step.DONE
    if report is not None and node.hold_request:
        return node.hold_request  # A release that the scheduler lacks would block the drain for ever.
    if report is not None and report.mark is Mark.FOREIGN and report.reason == leaving.overrides:
        return _mark(report, Mark.RETIRING)
    if hands_off(node, policy):
        return Step.WAIT
    if report is not None and (step := _close(node, report, leaving)):
        return step
    if not node.record.condemned:
        return Step.CONFIRM
    if report is not None and report.mark is not Mark.CONDEMNED:
        return _mark(report, Mark.CONDEMNED)
    return Step.TERMINATE


def may_terminate(node: Node) -> bool:
    """The first promise. It is tested against a fresh read before every attempt."""
    report = node.report
    closed_and_empty = report is None or (
        report.mark is Mark.CONDEMNED and report.empty and not report.settling
    )
    return closed_and_empty and node.record.condemned and node.held_until is None


def _vanished(node: Node, leaving: Exit) -> bool:
    if node.unlisted < AGREEING:
        return False
    return leaving.cause is Cause.LOST or (node.released and (node.report is None or node.report.empty))


def _close(node: Node, report: NodeReport, leaving: Exit) -> Step | Change | None:
    serving = report.mark in (Mark.OPEN, Mark.CLOSED)
    if leaving.cancellable and not node.record.condemned:
        if serving:
            return _mark(report, Mark.IDLE)
    elif serving or (report.mark is Mark.IDLE and not report.empty):
        return _mark(report, Mark.CONDEMNED if node.record.condemned else Mark.RETIRING)
    if report.empty:
        return Step.WAIT if report.settling else None
    lost = leaving.cause is Cause.LOST and node.lifeless >= AGREEING
    if lost or leaving.cause is Cause.FORCED or (leaving.cause is Cause.STUCK and not report.busy):
        return SetDown(node.name)
    if report.movable and not leaving.cancellable:
        return Vacate(node.name, leaving.by_operator)
    return Step.WAIT


def _mark(report: NodeReport, mark: Mark) -> SetMark:
    return SetMark(report.name, mark, report.mark, report.reason)
