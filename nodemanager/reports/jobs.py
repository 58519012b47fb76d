"""The `explain` report for a job: why it waits, and when it should start."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from nodemanager.core.events import SCHEDULER
from nodemanager.core.freshness import source_name
from nodemanager.core.view import View
from nodemanager.model.demand import Job, JobComponent, RunningJob
from nodemanager.model.wishlist import JobResult
from nodemanager.model.wording import counted
from nodemanager.reports import Report
from nodemanager.reports.job_costs import expectation
from nodemanager.reports.sizes import sizes_considered
from nodemanager.reports.start_times import CpuLimit, StartTimes, no_cpu_limit
from nodemanager.reports.status import budget

_MAX_LISTED = 100


def explain_job(view: View, job_id: str, cpu_limit: CpuLimit = no_cpu_limit) -> Report | None:
    """Return the report on a job, or None if it was not in the queue at the last read.

    The id of an array gives the report on all its tasks, and that of a step the report on its job.
    """
    job_id = job_id if any(_find(view, job_id)[:2]) else job_of(job_id)
    waiting, running, rank = _find(view, job_id)
    if not waiting and not running:
        return None
    owner = (waiting or running)[0]
    report = {
        "kind": "job",
        "id": job_id,
        "user": owner.user,
        "account": owner.account,
        "running": [job._asdict() for job in running[:_MAX_LISTED]],
        "running_count": len(running),
        "budget": budget(view),
        "stale": stale_sources(view),
        "is_last_known": view.scheduler_unread,
    }
    if not waiting:
        return report | _where_it_went(view, running)
    ids = {job.id for job in waiting}
    results = view.wishlist.results_of(ids)
    if not results:
        reason = "it has only just been seen, and the daemon has not planned for it yet"
        return report | {
            "verdict": "new",
            "reason": reason,
            "setting": "",
            "submitted_at": waiting[0].submitted_at,
        }
    job, rows = results[0].job, _verdict_rows(view, results, rank, cpu_limit)
    offers = {each.node.name: each.node.place.offer for each in view.nodes}
    used = {offers[name] for each in results for name in each.verdict.nodes if name in offers}
    has_nodes = any(each.verdict.kind.has_nodes for each in results)
    outlook = view.outlooks[job.id]._replace(job=job)
    return {
        **report,
        **rows[0],
        "submitted_at": job.submitted_at,
        "needs": [_needs(component) for component in job.shape],
        "rulings": rows,
        "sizes": sizes_considered(view, outlook, used, has_nodes),
        "expected": expectation(view, outlook),
        "steered": _steering(view, job.id),
        "warning": _warning(view, [name for each in results for name in each.verdict.nodes]),
    }


def _warning(view: View, names: Sequence[str]) -> str:
    """Return the first warning about any of these nodes."""
    reports = filter(None, map(view.snapshot.nodes.get, names))
    return next((f"on {report.name}, {report.warning}" for report in reports if report.warning), "")


def is_in_queue(view: View, job_id: str) -> bool:
    return any(any(_find(view, name)[:2]) for name in {job_id, job_of(job_id)})


def stale_sources(view: View) -> list[str]:
    """Return the stale sources. For a job, the scheduler is stale from its first failed read."""
    if view.scheduler_unread and not view.scheduler_stale:
        return [source_name(SCHEDULER), *view.stale]
    return view.stale


def _where_it_went(view: View, running: Sequence[RunningJob]) -> Report:
    """Return the nodes and sizes that a job is on, and what was expected of it, if any plan saw it wait."""
    names, job = dict.fromkeys(name for job in running for name in job.nodes), running[0]
    offers = {each.node.place.offer for each in view.nodes if each.node.name in names}
    outlook = view.outlooks.get(job.id) or view.outlooks.get(parent_of(job.id))
    return {
        "verdict": "running",
        "reason": "it has started" if offers else "it has started on nodes that nodemanager did not boot",
        "setting": "",
        "nodes": list(names)[:_MAX_LISTED],
        "on_our_nodes": bool(offers),
        "started_at": min(job.started_at for job in running),
        "runs_on": [offer._asdict() for offer in sorted(offers)],
        "expected": expectation(view, outlook) if outlook and offers else None,
    }


def _steering(view: View, job_id: str) -> Report | None:
    steering = view.snapshot.steered.get(job_id)
    return {"sizes": sorted(steering.sizes), "spot": steering.spot} if steering else None


def parent_of(job: str) -> str:
    """Return the id of the job that a task, a range of tasks, a component or a step belongs to."""
    match = re.fullmatch(r"(.+?)(?:_\d+|_\[.*\]|\+\d+)?(?:\.(?:\d+|batch|extern))?", job, re.DOTALL)
    return match[1] if match else job


def job_of(name: str) -> str:
    """Return the id of the job that a step, a component or a range of tasks is of. A task is its own job."""
    task = re.fullmatch(r"(\d+_\d+)(?:\.\w+)?", name)
    return task[1] if task else parent_of(name)


def _find(view: View, job_id: str) -> tuple[list[Job], list[RunningJob], int | None]:
    """Return the waiting and the running jobs with that id, or the tasks of the array with that id.

    For one waiting task of an array, that is the array, and the number of its tasks that are ahead.
    """

    def matches(job: str) -> bool:
        return job == job_id or (job.startswith(f"{job_id}_") and parent_of(job) == job_id)

    waiting = [job for job in view.snapshot.waiting if matches(job.id)]
    running = [job for job in view.snapshot.running if matches(job.id)]
    if waiting or running:
        return waiting, running, None
    if task := re.fullmatch(r"(.+)_(\d{1,10})", job_id):
        rank = 0
        for job in (job for job in view.snapshot.waiting if job.id == task[1]):
            for indices in job.tasks:
                if int(task[2]) in indices:
                    return [job], [], rank + indices.index(int(task[2]))
                rank += len(indices)
    return [], [], None


def _verdict_rows(
    view: View, results: Sequence[JobResult], rank: int | None, cpu_limit: CpuLimit
) -> list[Report]:
    """Group a job's tasks by verdict, and return a row for each group. The last in the queue comes first.

    With `rank`, the only row is for the task that has so many of the others ahead of it.
    """
    groups: dict[object, list[JobResult]] = defaultdict(list)
    ranks: dict[object, int] = {}
    ahead: Counter[str] = Counter()
    for each in results:
        first = ahead[each.job.id]
        ahead[each.job.id] += each.copies
        if rank is None:
            key: object = each.verdict.kind, "" if each.verdict.nodes else each.verdict.reason
            groups[key].append(each)
            ranks.setdefault(key, first)
        elif first <= rank or not groups:
            groups, ranks = {rank: [each._replace(copies=1)]}, {rank: min(rank, ahead[each.job.id] - 1)}
    start_times: dict[str, StartTimes] = {}
    rows = []
    for key, members in reversed(groups.items()):
        job, _, verdict = members[0]
        names = tuple(dict.fromkeys(name for each in members for name in each.verdict.nodes))
        if len(names) > len(verdict.nodes):
            verdict = verdict._replace(reason=f"its tasks fit on {counted(len(names), 'node')}")
        times = start_times.setdefault(job.id, StartTimes(view, job, ranks[key] + 1, cpu_limit))
        rows.append(
            {
                "verdict": verdict.kind,
                "reason": verdict.reason,
                "setting": verdict.setting,
                "settings": verdict.settings,
                "nodes": names[:_MAX_LISTED],
                "count": sum(each.copies for each in members),
                **times.of(verdict, ranks[key]),
            }
        )
    return rows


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
