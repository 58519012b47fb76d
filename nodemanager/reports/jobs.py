"""The `explain` report for a job: why it waits, and when it should start."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from nodemanager.core.view import NodeView, View
from nodemanager.model.caps import BILLED, Cap, CapKind
from nodemanager.model.demand import Job, JobComponent, RunningJob
from nodemanager.model.wishlist import JobResult, JobVerdict, Verdict
from nodemanager.model.wording import counted
from nodemanager.reports import Report
from nodemanager.reports.job_costs import expectation
from nodemanager.reports.problems import end_of
from nodemanager.reports.sizes import sizes_considered
from nodemanager.reports.status import budget

_MAX_LISTED = 100


def explain_job(view: View, job_id: str) -> Report | None:
    """Return the report on a job, or None if the scheduler has no such job.

    The id of an array, or of a task that has not been split from it yet, gives the report on the whole array.
    """
    results, running = _find(view, job_id)
    if not results and not running:
        return None
    report = {
        "kind": "job",
        "id": job_id,
        "running": [job._asdict() for job in running[:_MAX_LISTED]],
        "running_count": len(running),
        "budget": budget(view),
        "stale": list(view.stale),
    }
    if not results:
        names = list(dict.fromkeys(name for job in running for name in job.nodes))
        verdict = {
            "verdict": "running",
            "reason": "it has started",
            "setting": "",
            "nodes": names[:_MAX_LISTED],
        }
        owner = {"user": running[0].user, "account": running[0].account}
        return report | verdict | owner | _where_it_went(view, running[0])
    nodes = {each.node.name: each for each in view.nodes}
    job, rows = results[0].job, _verdict_rows(view, results, nodes)
    used = [nodes[name].node.place.offer for each in results for name in each.verdict.nodes if name in nodes]
    has_nodes = any(each.verdict.kind.has_nodes for each in results)
    outlook = view.outlooks[job.id]._replace(job=job)
    return {
        **report,
        **rows[0],
        "user": job.user,
        "account": job.account,
        "submitted_at": job.submitted_at,
        "needs": [_needs(component) for component in job.shape],
        "rulings": rows,
        "sizes": sizes_considered(view, outlook, set(used), has_nodes),
        "expected": expectation(view, outlook),
        "steered": _steering(view, job.id),
    }


def _where_it_went(view: View, job: RunningJob) -> Report:
    """Return the sizes that a running job is on, and what was expected of it, if any plan saw it wait."""
    offers = {each.node.place.offer for each in view.nodes if each.node.name in job.nodes}
    outlook = view.outlooks.get(job.id) or view.outlooks.get(parent_of(job.id))
    return {
        "runs_on": [offer._asdict() for offer in sorted(offers)],
        "expected": expectation(view, outlook) if outlook else None,
    }


def _steering(view: View, job_id: str) -> Report | None:
    steering = view.snapshot.steered.get(job_id)
    return {"sizes": sorted(steering.sizes), "spot": steering.spot} if steering else None


def parent_of(job: str) -> str:
    """Return the id of the job that a task, a range of tasks, a component or a step belongs to."""
    match = re.fullmatch(r"(.+?)(?:_\d+|_\[.*\]|\+\d+)?(?:\.(?:\d+|batch|extern))?", job, re.DOTALL)
    return match[1] if match else job


def _find(view: View, job_id: str) -> tuple[list[JobResult], list[RunningJob]]:
    """Return the waiting and the running jobs with that id or, if there are none, with its parent's id."""

    def named(name: str, tasks_too: bool) -> tuple[list[JobResult], list[RunningJob]]:
        def matches(job: str) -> bool:
            return job == name or (tasks_too and job.startswith(f"{name}_") and parent_of(job) == name)

        results = [each for each in view.wishlist.results if matches(each.job.id)]
        return results, [job for job in view.snapshot.running if matches(job.id)]

    waiting, running = named(job_id, tasks_too=True)
    if waiting or running:
        return waiting, running
    return named(parent_of(job_id), tasks_too=not re.search(r"_\d+$", job_id))


def _verdict_rows(view: View, results: Sequence[JobResult], nodes: dict[str, NodeView]) -> list[Report]:
    """Group a job's tasks by verdict, and return a row for each group. The last in the queue comes first."""
    groups = defaultdict(list)
    for each in results:
        groups[each.verdict.kind, "" if each.verdict.nodes else each.verdict.reason].append(each)
    rows = []
    for members in reversed(groups.values()):
        job, _, verdict = members[0]
        names = tuple(dict.fromkeys(name for each in members for name in each.verdict.nodes))
        if len(names) > len(verdict.nodes):
            verdict = verdict._replace(reason=f"its tasks fit on {counted(len(names), 'node')}")
        starts_at, start = _expected_start(view, job, verdict._replace(nodes=names), nodes)
        count = sum(each.copies for each in members)
        estimate = {"nodes": names[:_MAX_LISTED], "count": count, "starts_at": starts_at, "start": start}
        stated = {"verdict": verdict.kind, "reason": verdict.reason, "setting": verdict.setting}
        rows.append(stated | estimate)
    return rows


def _expected_start(
    view: View, job: Job, verdict: JobVerdict, nodes: dict[str, NodeView]
) -> tuple[float | None, str]:
    """Return the expected start time, if there is one, and a clause that says what the start depends on."""
    if verdict.kind is Verdict.IMPOSSIBLE:
        return None, "never, unless the job asks for less or a pool gets a size that fits"
    if job.not_ready:
        return None, "when the scheduler lets it; more nodes would not help"
    if verdict.kind is Verdict.BLOCKED:
        return _start_when_blocked(view, job, verdict)
    if job.begin_at > view.at:
        return job.begin_at, "at its begin time"
    if verdict.kind is Verdict.NOT_READY:
        return None, "when the jobs ahead of it free enough resources"
    if verdict.kind is Verdict.STARTING:
        return view.at, "in the scheduler's next pass"
    records = [nodes[name].node.record for name in verdict.nodes if name in nodes]
    usual_boot_s = max(view.boot_times_s.values())
    ready = [each.launched_at + view.boot_times_s.get(each.pool, usual_boot_s) for each in records]
    ready_at = max(ready, default=view.at + usual_boot_s)
    if ready_at < view.at:
        return None, "when the boot ends, which is taking longer than usual; policy.boot_timeout is its limit"
    return ready_at, "when the boot ends, if it takes as long as usual"


def _start_when_blocked(view: View, job: Job, verdict: JobVerdict) -> tuple[float | None, str]:
    # The cap is looked up afresh, because it may have been lifted or prolonged since the plan.
    cap = next((cap for cap in view.caps if verdict.cap and cap.key == verdict.cap.key), None)
    if cap and (end := end_of(cap, view)):
        boot_s = max(view.boot_times_s.values())
        return end + boot_s, "one boot after that is lifted, if the launch then works"
    if verdict.cap and verdict.cap.kind is CapKind.PAUSE:
        return None, "one boot after `nodemanager resume`"
    if cap and cap.paces:
        return None, "one boot after the VMs that are booting have joined"
    if cap and cap.counts == BILLED:
        return _start_at_limit(view, job, cap)
    return None, f"when {verdict.setting} allows it" if verdict.setting else "one boot after that is fixed"


def _start_at_limit(view: View, job: Job, cap: Cap) -> tuple[float | None, str]:
    """Estimate the start at a limit: each blocked job in turn replaces one that reaches its time limit."""
    raised = f"once {cap.setting} is raised"
    ours = {each.node.name for each in view.nodes if cap.scope.covers(each.node.place)}
    if not ours:
        return None, raised
    before = takewhile(lambda each: each.job.id != job.id, view.wishlist.results)
    ahead = sum(each.copies for each in before if each.verdict.setting == cap.setting)
    running = (each for each in view.snapshot.running if not ours.isdisjoint(each.nodes))
    ends = sorted(each.started_at + (each.time_limit or math.inf) for each in running)
    turn = f"; {counted(ahead, 'blocked job')} ahead of it" if ahead else ""
    if ahead < len(ends) and ends[ahead] < math.inf:
        return max(ends[ahead], view.at), f"roughly, by the time limits of running jobs, or {raised}{turn}"
    return None, f"when running jobs end, or {raised}{turn}"


def _needs(component: JobComponent) -> str:
    """Describe what one component of a job asks for."""
    cpus, memory, devices, _ = component.per_node
    cpus = round(cpus, 3)
    each = [
        counted(max(cpus, component.min_cpus), "CPU") if cpus or component.min_cpus else "",
        f"{memory:,} MiB" if memory else "",
        f"{component.memory_per_cpu_mib:,} MiB a CPU" if component.memory_per_cpu_mib else "",
        *(f"{count} {name}" for name, count in devices),
        *(
            f"{counted(p.tasks, 'task')} of {counted(p.each.cpus, 'CPU')} in all"
            for p in component.task_groups
        ),
        "not shared" if component.all_cpus else "",
        " or ".join("&".join(sorted(wanted)) for wanted in component.features),
        f"in partition {' or '.join(sorted(component.partitions))}" if component.partitions else "",
    ]
    more = " or more" if component.max_nodes > component.min_nodes else ""
    return f"{counted(component.min_nodes, 'node')}{more}: {', '.join(filter(None, each))}"
