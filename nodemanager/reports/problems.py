"""Promise 12: the one list of problems, for `status`, the page, the metrics and the alerts.

"Nothing is wrong" is said only while this list is empty. The most serious problems come first.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from nodemanager.core.freshness import source_name
from nodemanager.core.view import View
from nodemanager.model.caps import Cap, CapKind, Scope
from nodemanager.model.wishlist import Verdict
from nodemanager.model.wording import counted
from nodemanager.policy.plan.claims import CLAIM_TIMEOUT
from nodemanager.reports import Report
from nodemanager.reports.node_problems import node_problems
from nodemanager.reports.problem import LEVELS, ProblemKind, problem
from nodemanager.reports.queue import VerdictGroup

_BACKOFF_CURES = {
    CapKind.SOLD_OUT: "add sizes, zones or markets to the pool",
    CapKind.RECLAIMED: "add sizes, zones or markets to the pool",
    CapKind.QUOTA: "raise the quota in the cloud",
    CapKind.DENIED: "run `nodemanager doctor`, and then `nodemanager reload`",
    CapKind.BREAKER: "run `nodemanager doctor --boot`, and `nodemanager reload` once that passes",
    CapKind.NO_TEMPLATE: "run `nodemanager doctor`",
}


def problems(view: View, queue: Sequence[VerdictGroup]) -> list[Report]:
    found = [
        *_failures(view),
        *_stuck_jobs(view),
        *_blockers(view, queue),
        *_impossible(queue),
        *node_problems(view),
    ]
    return sorted(found, key=lambda each: LEVELS.index(each["level"]))


def _failures(view: View) -> Iterator[Report]:
    if view.standby:
        yield problem(
            "notice" if view.standby.is_normal else "error", ProblemKind.STANDBY, view.standby.reason
        )
    clouds: dict[str, str | None] = {source_name(cloud): cloud for cloud in view.stale_clouds}
    for source in view.unexpectedly_stale:
        message = f"data from {source} is stale, so whatever depends on it waits"
        cost = _unused_cost(view, Scope(clouds.get(source)))
        yield problem("error", ProblemKind.STALE, message, cost=cost, cure="run `nodemanager doctor`")
    for each in view.problems:
        yield problem(
            "error", ProblemKind.CALL_FAILING, f"{each.topic} fails: {each.message}", since=each.since
        )


def _stuck_jobs(view: View) -> Iterator[Report]:
    if stuck := view.stuck_jobs:
        worst = max(stuck, key=lambda job: job.cost)
        message = f"{counted(len(stuck), 'job')} stuck, such as job {worst.id}: {worst.reason}"
        cure = f"look in `scontrol show job {worst.id}` for a reservation, limit or partition that bars it"
        if view.settings.scheduler.type != "slurm":
            cure = "look in the pod's events for what keeps it off the nodes"
        cost = sum(job.cost for job in stuck)
        yield problem("warning", ProblemKind.JOB_STUCK, message, setting=CLAIM_TIMEOUT, cost=cost, cure=cure)


def _blockers(view: View, queue: Sequence[VerdictGroup]) -> Iterator[Report]:
    """Yield the caps that are problems, each with the jobs that it blocks, and then other blocked jobs."""
    caps = {cap.key: cap for cap in view.caps}
    # A denial caps both a size and its pool, with one reason. The two are shown as one problem.
    shown = {cap.reason: cap for cap in view.caps}
    jobs_by_reason: Counter[str] = Counter()
    others = []
    for group in queue:
        if reasons := {caps[cap.key].reason for cap in group.verdict.caps if cap.key in caps}:
            jobs_by_reason.update(dict.fromkeys(reasons, group.copies))
        elif group.verdict.kind is Verdict.BLOCKED and group.verdict.setting != CLAIM_TIMEOUT:
            others.append(group)
    for reason, cap in shown.items():
        jobs = jobs_by_reason[reason]
        if jobs or _is_always_a_problem(cap, view):
            message = f"{counted(jobs, 'job')} blocked: {reason}" if jobs else reason
            yield _cap_problem(cap, message, view)
    for group in others:
        message = f"{counted(group.copies, 'job')} blocked: {group.reason}"
        yield problem("warning", ProblemKind.JOBS_BLOCKED, message, setting=group.verdict.setting)


def _cap_problem(cap: Cap, message: str, view: View) -> Report:
    kind, cost, cure = ProblemKind.JOBS_BLOCKED, 0.0, ""
    if cap.kind is CapKind.PAUSE:
        kind, cost, cure = ProblemKind.PAUSED, _unused_cost(view, cap.scope), "run `nodemanager resume`"
    elif cap.kind.is_backoff:
        kind, cure = ProblemKind.BACKOFF, _BACKOFF_CURES.get(cap.kind, "")
    return problem(
        "warning", kind, message, setting=cap.setting, until=view.end_of(cap), cost=cost, cure=cure
    )


def _unused_cost(view: View, scope: Scope) -> float:
    return sum(each.unused_cost(view.at) for each in view.nodes if scope.covers(each.node.place))


def _is_always_a_problem(cap: Cap, view: View) -> bool:
    """Return whether a cap is shown even while it blocks no job.

    A limit is not. Nor is a cap that follows from stale data, which is already listed as a problem.
    """
    if cap.kind is CapKind.STALE or (cap.kind is CapKind.NO_TEMPLATE and view.scheduler_stale):
        return False
    return cap.kind.is_backoff or cap.kind in (CapKind.BUDGET_SPENT, CapKind.PAUSE)


def _impossible(queue: Sequence[VerdictGroup]) -> Iterator[Report]:
    if groups := [group for group in queue if group.verdict.kind is Verdict.IMPOSSIBLE]:
        jobs, first = counted(sum(group.copies for group in groups), "job"), groups[0]
        message = f"{jobs} can never run, such as job {first.jobs[0].id}: {first.reason}"
        yield problem("warning", ProblemKind.JOBS_IMPOSSIBLE, message)
