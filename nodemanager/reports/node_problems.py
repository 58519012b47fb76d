"""The problems that follow from the nodes' clocks: failures, passed deadlines, and nodes that have none."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from nodemanager.core.entries import NodeFailure
from nodemanager.core.view import NodeView, View
from nodemanager.model.snapshot import Condition
from nodemanager.model.wording import counted, some_of
from nodemanager.policy.node.states import NodeState
from nodemanager.reports import Report
from nodemanager.reports.problem import ProblemKind, problem


class _Trouble(NamedTuple):
    """What some nodes have in common. `what` completes "3 nodes"."""

    level: str
    kind: ProblemKind
    what: str
    cure: str
    quotes_reason: bool = False


_TERMINATION_OVERDUE = _Trouble(
    "error",
    ProblemKind.TERMINATION_OVERDUE,
    "overdue for termination, and still billed",
    "see `nodemanager history NODE`, and look in the cloud for termination protection or a lock",
)
_BOOT_OVERDUE = _Trouble(
    "warning",
    ProblemKind.BOOT_OVERDUE,
    "taking much longer than usual to join",
    "read the VM's console before policy.boot_timeout ends it",
)
_LOST = _Trouble(
    "warning", ProblemKind.NODE_LOST, "with no running VM", "look for the VM in the cloud, or run `doctor`"
)
_DRAINED = _Trouble(
    "warning",
    ProblemKind.NODE_DRAINED,
    "drained by someone else, and billed",
    "resume it in the scheduler, or run `nodemanager retire NODE`",
)
_UNUSABLE = _Trouble(
    "warning",
    ProblemKind.NODE_UNUSABLE,
    "billed and unable to take jobs",
    "put it back in service in the scheduler, or run `nodemanager retire NODE`",
    quotes_reason=True,
)
_UNREACHABLE = _Trouble(
    "warning",
    ProblemKind.NODE_UNUSABLE,
    "billed and not responding to the scheduler",
    "look at its network and its kubelet, or run `nodemanager retire NODE --force`",
)
_REPLACEMENT_BLOCKED = _Trouble(
    "warning",
    ProblemKind.REPLACEMENT_BLOCKED,
    "due to go, with jobs that cannot be moved",
    "lift what stops them, or run `nodemanager retire NODE`, which does not wait for a replacement",
    quotes_reason=True,
)
_RESERVED = _Trouble(
    "notice",
    ProblemKind.NODE_RESERVED,
    "without a job in a reservation, and billed",
    "end the reservation, or run `nodemanager retire NODE`",
)
_HELD = _Trouble(
    "notice", ProblemKind.NODE_HELD, "held by an operator, and billed", "run `nodemanager release NODE`"
)
_OUTDATED = _Trouble("notice", ProblemKind.NODE_OUTDATED, "outdated", "run `nodemanager retire --outdated`")


def node_problems(view: View) -> Iterator[Report]:
    yield from _failures(view)
    members: dict[_Trouble, list[NodeView]] = defaultdict(list)
    for each in view.nodes:
        if trouble := _trouble(each, view):
            members[trouble].append(each)
        if each.node.held_until is not None:
            members[_HELD].append(each)
        if each.outdated:
            members[_OUTDATED].append(each)
    for trouble, nodes in members.items():
        names = some_of([each.node.name for each in nodes], 2)
        message = f"{counted(len(nodes), 'node')} {trouble.what}: {names}"
        if trouble.quotes_reason:
            message += f"; {nodes[0].reason}"
        cost = 0.0 if trouble is _OUTDATED else sum(each.unused_cost(view.at) for each in nodes)
        yield problem(trouble.level, trouble.kind, message, cost=cost, cure=trouble.cure)


def problem_of(each: NodeView, view: View) -> ProblemKind | None:
    """Return the kind of problem that the node's state is, if it is one."""
    trouble = _trouble(each, view)
    return trouble.kind if trouble else None


def _trouble(each: NodeView, view: View) -> _Trouble | None:
    node, policy = each.node, view.settings.policy_of(each.node.record.pool)
    if node.vm_is_gone:
        return None
    if each.termination_is_overdue(policy) and not any(p.covers(node.record.pool) for p in view.pauses):
        return _TERMINATION_OVERDUE
    if each.state is NodeState.LOST:
        return _LOST
    # Slurm calls a node not responding for some seconds after every undrain. Kubernetes means it.
    if node.report and node.report.evictable and not node.report.responding and not node.terminating:
        return _UNREACHABLE
    if each.replacement_obstacle:
        return _REPLACEMENT_BLOCKED
    if each.state is NodeState.DRAINED:
        return _DRAINED
    if each.state is NodeState.UNKNOWN:
        return _RESERVED if node.condition is Condition.RESERVED else _UNUSABLE
    is_still_billed = each.leaving_s is not None and not node.termination_accepted
    if is_still_billed and node.condition is not Condition.NORMAL:
        return _UNUSABLE
    if each.state in (NodeState.REQUESTED, NodeState.BOOTING):
        if node.record.ready_at is not None:
            return _UNUSABLE
        if view.boot_is_overdue(each):
            return _BOOT_OVERDUE
    return _UNUSABLE if each.stalled and not node.shutdown else None


def _failures(view: View) -> Iterator[Report]:
    """Yield one problem for the recent failed boots of each pool, and one for its other failed nodes."""
    groups: dict[tuple[str, bool], list[NodeFailure]] = defaultdict(list)
    for failure in view.failures:
        groups[failure.place.pool, failure.is_boot].append(failure)
    for (pool, is_boot), failures in groups.items():
        kind, what = ProblemKind.NODE_FAILED, "failed lately"
        cure = "see `nodemanager history NODE`"
        if is_boot:
            kind, what = ProblemKind.BOOT_FAILED, "failed to boot"
            cure = "read its console in the log, or run `nodemanager doctor --boot`"
        latest = failures[-1]
        message = f"{counted(len(failures), 'VM')} of pool {pool} {what}; {latest.node}: {latest.reason}"
        cost = sum(failure.cost for failure in failures)
        yield problem("warning", kind, message, since=failures[0].at, cost=cost, cure=cure)
