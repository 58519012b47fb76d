"""Promise 5: which nodes we must not drain or terminate, whatever their timers say."""

from nodemanager.model.fleet import Node
from nodemanager.model.snapshot import Condition, DrainState, NodeReport
from nodemanager.settings.schema import Policy


def protected_reason(node: Node, policy: Policy, *, despite_hold: bool = False) -> str | None:
    """Return why the node is not ours to drain or terminate, or None if it is."""
    report = node.report
    if node.held_until is not None and not despite_hold:
        return "an operator holds it"
    if report is None:
        return None
    if not report.dynamic:
        return "it is defined in the scheduler's own configuration"
    if is_drained_by_others(report, policy):
        return f"someone else drained it: {report.reason}"
    if report.condition is Condition.RESERVED and not node.leaving_for_good:
        return "it is in a reservation for work"
    return None


def is_drained_by_others(report: NodeReport, policy: Policy) -> bool:
    """Return whether a person has drained the node, for a Reason that does not mean that it is broken."""
    if report.drain_state is not DrainState.EXTERNAL or report.drained_by_scheduler:
        return False
    return not report.invalid and not is_broken(report, policy)


def is_broken(report: NodeReport, policy: Policy) -> bool:
    """Return whether the scheduler itself has taken the node out of service, so that it may be replaced."""
    if report.drain_state is DrainState.EXTERNAL:
        prefixes = tuple(reason.lower() for reason in policy.replace_drain_reasons)
        return report.reason.lower().startswith(prefixes)
    return report.down or report.invalid
