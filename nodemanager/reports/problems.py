"""What is wrong or in the way, the gravest first."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from nodemanager.core.view import View
from nodemanager.model.wishlist import Verdict
from nodemanager.policy.limits.ledger import Cap
from nodemanager.policy.node.capacity import NodeState
from nodemanager.reports import Report, counted, some_of

_MOST = 20
_SCHEDULER = "the scheduler"


def problems(view: View, queue: Sequence[Report]) -> list[Report]:
    found = [*_failures(view), *_obstacles(view, queue), *_impossible(queue), *_odd_nodes(view)]
    return found[:_MOST]


def problem(level: str, message: str, **details: object) -> Report:
    return {"level": level, "message": message, "setting": "", "since": None, "until": None, **details}


def end_of(cap: Cap, view: View) -> float | None:
    """When it is lifted by itself, if that is known."""
    if cap.setting == "pause":
        return next((pause.until for pause in view.pauses if pause.pool == cap.scope.pool), None)
    if is_spent_budget(cap):
        return view.spending.month.end
    return view.at + cap.ends_at_mono - view.monotonic if cap.ends_at_mono < float("inf") else None


def is_spent_budget(cap: Cap) -> bool:
    return cap.setting == "limits.budget" and not cap.in_price


def is_setback(cap: Cap) -> bool:
    """It follows from something that went wrong, and not from what the file or an operator asks."""
    return not cap.setting.startswith(("limits.", "pools.", "pause"))


def _failures(view: View) -> Iterator[Report]:
    for source in view.stale:
        yield problem("error", f"data from {source} is stale, so whatever depends on it waits")
    for each in view.problems:
        yield problem("error", f"{each.topic} fails: {each.message}", since=each.since)


def _obstacles(view: View, queue: Sequence[Report]) -> Iterator[Report]:
    """A limit is a problem only while it blocks a job; a setback or a pause always is."""
    blocked = [group for group in queue if group["verdict"] is Verdict.BLOCKED]
    for cap in {cap.reason: cap for cap in view.caps}.values():
        jobs = sum(group["count"] for group in blocked if _is_due_to(group, cap))
        blocked = [group for group in blocked if not _is_due_to(group, cap)]
        follows_from_staleness = not cap.setting and {_SCHEDULER, f"cloud {cap.scope.cloud}"} & {*view.stale}
        notable = is_setback(cap) or is_spent_budget(cap) or cap.setting == "pause"
        if jobs or (notable and not follows_from_staleness):
            message = f"{counted(jobs, 'job')} blocked: {cap.reason}" if jobs else cap.reason
            yield problem("warning", message, setting=cap.setting, until=end_of(cap, view))
    for group in blocked:
        message = f"{counted(group['count'], 'job')} blocked: {group['reason']}"
        yield problem("warning", message, setting=group["setting"])


def _is_due_to(group: Report, cap: Cap) -> bool:
    return bool(group["reason"] == cap.reason or group["reason"].startswith(f"{cap.reason}, "))


def _impossible(queue: Sequence[Report]) -> Iterator[Report]:
    if groups := [group for group in queue if group["verdict"] is Verdict.IMPOSSIBLE]:
        count, first = sum(group["count"] for group in groups), groups[0]
        message = f"{counted(count, 'job')} can never run, such as job {first['jobs'][0]}: {first['reason']}"
        yield problem("warning", message)


def _odd_nodes(view: View) -> Iterator[Report]:
    names = defaultdict(list)
    for each in view.nodes:
        if each.state in _ODD_STATES:
            names[_ODD_STATES[each.state]].append(each.node.name)
        if each.node.hold_request or (each.node.report and each.node.report.held_until is not None):
            names["notice", "held by an operator, and billed"].append(each.node.name)
        if each.outdated:
            names["notice", "outdated, until `nodemanager retire --outdated`"].append(each.node.name)
    for (level, what), nodes in sorted(names.items(), reverse=True):
        yield problem(level, f"{counted(len(nodes), 'node')} {what}: {some_of(nodes, 2)}")


_ODD_STATES = {
    NodeState.LOST: ("warning", "with no running VM"),
    NodeState.UNKNOWN: ("warning", "in a state that nodemanager leaves alone"),
    NodeState.DRAINED: ("warning", "drained by someone else, and billed"),
}
