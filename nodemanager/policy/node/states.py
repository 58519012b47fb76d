"""The one word for a node's state that `status`, the page and the metrics show."""

from enum import StrEnum

from nodemanager.model.fleet import Node
from nodemanager.model.snapshot import Condition, DrainState


class NodeState(StrEnum):
    """A node's state as operators see it. docs/architecture.md describes each."""

    REQUESTED = "requested"
    BOOTING = "booting"
    IDLE = "idle"
    BUSY = "busy"
    DRAINING = "draining"
    TERMINATING = "terminating"
    LOST = "lost"
    DRAINED = "drained"
    """An administrator or the scheduler has drained the node."""
    UNKNOWN = "unknown"
    """The node has no job and is in an unusual state, such as a reservation or a reboot."""


def state_of(node: Node) -> NodeState:
    report = node.report
    if node.terminating:
        return NodeState.TERMINATING
    if node.missing:
        return NodeState.LOST
    if node.shutdown:
        return NodeState.DRAINING
    if report is None or report.drain_state is DrainState.STARTUP:
        return NodeState.BOOTING if node.vms or report else NodeState.REQUESTED
    if node.condition is not Condition.NORMAL and report.empty:
        return NodeState.UNKNOWN
    if report.drain_state is DrainState.EXTERNAL or report.down:
        return NodeState.DRAINED
    return NodeState.IDLE if report.empty else NodeState.BUSY
