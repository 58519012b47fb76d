"""The list of problems in `status`: what is failing or blocking jobs, the most serious first."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from nodemanager.core.view import View
from nodemanager.model.caps import Cap, CapKind
from nodemanager.model.wishlist import Verdict
from nodemanager.model.wording import counted, some_of
from nodemanager.policy.node.states import NodeState
from nodemanager.reports import Report
from nodemanager.reports.queue import JobGroup

_MAX_PROBLEMS = 20
_NOTABLE_STATES = {
    NodeState.LOST: ("warning", "with no running VM"),
    NodeState.UNKNOWN: ("warning", "in a state that nodemanager leaves alone"),
    NodeState.DRAINED: ("warning", "drained by someone else, and billed"),
}


def problems(view: View, queue: Sequence[JobGroup]) -> list[Report]:
    found = [*_failures(view), *_blockers(view, queue), *_impossible(queue), *_notable_nodes(view)]
    return found[:_MAX_PROBLEMS]


def problem(level: str, message: str, **details: object) -> Report:
    return {"level": level, "message": message, "setting": "", "since": None, "until": None, **details}


def end_of(cap: Cap, view: View) -> float | None:
    """Return the Unix time at which the cap is lifted by itself, if that is known."""
    if cap.kind is CapKind.PAUSE:
        return next((pause.until for pause in view.pauses if pause.pool == cap.scope.pool), None)
    if cap.kind is CapKind.BUDGET_SPENT:
        return view.spending.month.end
    return view.at + cap.ends_at_mono - view.at_mono if cap.ends_at_mono < math.inf else None


def _failures(view: View) -> Iterator[Report]:
    if view.standby:
        yield problem("notice" if view.standby.is_normal else "error", view.standby.reason)
    for source in view.unexpectedly_stale:
        yield problem("error", f"data from {source} is stale, so whatever depends on it waits")
    for each in view.problems:
        yield problem("error", f"{each.topic} fails: {each.message}", since=each.since)


def _blockers(view: View, queue: Sequence[JobGroup]) -> Iterator[Report]:
    """Yield the caps that are problems, each with the jobs that it blocks, and then other blocked jobs."""
    caps = {cap.key: cap for cap in view.caps}
    # A denial caps both a size and its pool, with one reason. The two are shown as one problem.
    shown = {cap.reason: cap for cap in view.caps}
    jobs_by_reason: Counter[str] = Counter()
    others = []
    for group in queue:
        if group.verdict.cap and group.verdict.cap.key in caps:
            jobs_by_reason[caps[group.verdict.cap.key].reason] += group.copies
        elif group.verdict.kind is Verdict.BLOCKED:
            others.append(group)
    for reason, cap in shown.items():
        jobs = jobs_by_reason[reason]
        if jobs or _is_always_a_problem(cap, view):
            message = f"{counted(jobs, 'job')} blocked: {reason}" if jobs else reason
            yield problem("warning", message, setting=cap.setting, until=end_of(cap, view))
    for group in others:
        message = f"{counted(group.copies, 'job')} blocked: {group.reason}"
        yield problem("warning", message, setting=group.verdict.setting)


def _is_always_a_problem(cap: Cap, view: View) -> bool:
    """Return whether a cap is shown even while it blocks no job.

    A limit is not. Nor is a cap that follows from stale data, which is already listed as a problem.
    """
    if cap.kind is CapKind.STALE or (cap.kind is CapKind.NO_TEMPLATE and view.scheduler_stale):
        return False
    return cap.kind.is_backoff or cap.kind in (CapKind.BUDGET_SPENT, CapKind.PAUSE)


def _impossible(queue: Sequence[JobGroup]) -> Iterator[Report]:
    if groups := [group for group in queue if group.verdict.kind is Verdict.IMPOSSIBLE]:
        jobs, first = counted(sum(group.copies for group in groups), "job"), groups[0]
        yield problem(
            "warning", f"{jobs} can never run, such as job {first.results[0].job.id}: {first.reason}"
        )


def _notable_nodes(view: View) -> Iterator[Report]:
    """Yield the nodes that may need an operator: lost, unknown, drained, held and outdated ones."""
    names = defaultdict(list)
    for each in view.nodes:
        if each.state in _NOTABLE_STATES:
            names[_NOTABLE_STATES[each.state]].append(each.node.name)
        if each.node.hold_request or (each.node.report and each.node.report.held_until is not None):
            names["notice", "held by an operator, and billed"].append(each.node.name)
        if each.outdated:
            names["notice", "outdated, until `nodemanager retire --outdated`"].append(each.node.name)
    for (level, what), nodes in sorted(names.items(), reverse=True):
        yield problem(level, f"{counted(len(nodes), 'node')} {what}: {some_of(nodes, 2)}")
