"""Promise 5: which nodes we must not drain or terminate, whatever their timers say."""

from nodemanager.model.fleet import Node
from nodemanager.model.snapshot import DrainState, NodeReport
from nodemanager.settings.schema import Policy


def protected_reason(node: Node, policy: Policy) -> str | None:
    """Return why the node is not ours to drain or terminate, or None if it is."""
    report = node.report
    if node.held_until is not None:
        return "an operator holds it"
    if node.in_unknown_state or (report and (report.drain_state is DrainState.UNKNOWN or not report.dynamic)):
        return "it is in a state that nodemanager leaves alone"
    if report and is_drained_by_others(report, policy):
        return f"someone else drained it: {report.reason}"
    return None


def is_drained_by_others(report: NodeReport, policy: Policy) -> bool:
    """Return whether someone else has drained the node, for a Reason that does not mean that it is broken."""
    return report.drain_state is DrainState.EXTERNAL and not report.invalid and not is_broken(report, policy)


def is_broken(report: NodeReport, policy: Policy) -> bool:
    """Return whether the scheduler itself has taken the node out of service, so that it may be replaced."""
    if report.drain_state is DrainState.EXTERNAL:
        prefixes = tuple(reason.lower() for reason in policy.replace_drain_reasons)
        return report.reason.lower().startswith(prefixes)
    return report.down or report.invalid
