"""Replays a job history through the real daemon, on the modelled scheduler and cloud."""

import math
from collections.abc import Callable, Sequence

from nodemanager.model.demand import Job, Shape
from nodemanager.model.machines import OfferKey
from nodemanager.policy.offers import make_offers
from nodemanager.settings.schema import Settings
from nodemanager.simulator.fakes.cloud.spot import SpotMarket
from nodemanager.simulator.fakes.slurm.state import Attempt, Delays, JobState, Task
from nodemanager.simulator.replay.runs import MOST_ATTEMPTS, JobRun, Run, VmRun
from nodemanager.simulator.traces import TraceJob
from nodemanager.simulator.world import EPOCH, World

POLICY = "nodemanager"
_WARM_UP_S = 10.5
"""The daemon's head start on the first job. The half second puts whole seconds between polls, not on them."""
UNIX_SINCE = 6e8
"""The start time above which a trace is taken to count Unix seconds. Schedules and budgets then follow it."""
_DAY_S = 86400.0

Progress = Callable[[int], None]
"""A callback that is told, now and then, how many jobs have been submitted."""


def replay(
    jobs: Sequence[TraceJob],
    settings: Settings,
    boot_time_s: float,
    market: SpotMarket = SpotMarket(),  # noqa: B008 - a tuple, and so safe to share
    *,
    progress: Progress | None = None,
    delays: Delays | None = None,
) -> Run:
    """Run the jobs, which are in order of submission, and return what happened.

    The daemon learns of each job only from the modelled scheduler.
    """
    origin = jobs[0].submit - _WARM_UP_S if jobs else 0.0
    world = World(
        settings,
        market.seed,
        boot_time=boot_time_s,
        termination_time=0,
        delays=delays,
        epoch=origin if origin > UNIX_SINCE else EPOCH,
        market=market,
        has_journal=False,
    )
    world.scheduler.most_attempts = MOST_ATTEMPTS
    world.start()
    shapes: dict[Shape, Shape] = {}
    tasks: list[Task] = []
    for index, job in enumerate(jobs):
        if job.submit - origin > world.now:
            world.loop.run_until(job.submit - origin)
        shape = shapes.setdefault((job.part,), (job.part,))
        waiting = Job(str(index), shape, user=job.user, time_limit=job.time_limit)
        tasks += world.scheduler.submit(waiting, job.runtime)
        if progress and index % 100 == 0:
            progress(index)
    last_submit = world.now
    _run_to_end(world)
    world.kill()
    ends = [*(task.end for task in tasks), *(vm.terminated for vm in world.instances)]
    end = max(filter(None, [last_submit, *ends]), default=0.0)
    runs = [_job_run(job, task, origin) for job, task in zip(jobs, tasks, strict=True)]
    return Run(POLICY, runs, _vms(world, origin, end))


def _run_to_end(world: World) -> None:
    """Run until every job has ended or is stopped for good by a limit, and idle nodes have had time to go."""
    scheduler, settings = world.scheduler, world.settings
    policies = [pool.policy for pool in settings.pools.values()]
    timeout_s = (
        max(policy.boot_timeout for policy in policies) + (32 if settings.limits.budget else 1) * _DAY_S
    )
    progressed_mono, unfinished = world.now, scheduler.unfinished
    while scheduler.unfinished and world.loop.next_due() < math.inf:
        due = world.loop.next_due()
        if scheduler.unfinished != unfinished or scheduler.snapshot().running:
            progressed_mono, unfinished = due, scheduler.unfinished
        elif due > progressed_mono + timeout_s:
            break
        world.loop.run_until(due)
    graces = (0 if policy.idle_grace == "auto" else policy.idle_grace for policy in policies)
    delays = (policy.boot_timeout + policy.drain_grace + sum(policy.shutdown_windows) for policy in policies)
    polls = max(policy.consecutive_idle_count for policy in policies) * settings.scheduler.poll
    world.run_for(max(graces) + max(delays) + polls)


def _job_run(job: TraceJob, task: Task, origin: float) -> JobRun:
    lost = tuple(Attempt(start + origin, end + origin, nodes) for start, end, nodes in task.lost)
    if task.start is None or task.end is None:
        return JobRun(job, lost=lost)
    if task.outcome is JobState.NODE_FAIL:
        return JobRun(job, lost=(*lost, Attempt(task.start + origin, task.end + origin, task.nodes)))
    return JobRun(job, task.start + origin, task.nodes, lost)


def _vms(world: World, origin: float, end: float) -> list[VmRun]:
    """Return the life of each VM. One that `min_nodes` keeps is billed until the replay's end."""
    offers = {offer.key: offer for offer in make_offers(world.settings)}
    return [
        VmRun(
            each.name,
            offers[OfferKey(each.vm.pool, each.vm.size, each.vm.spot)],
            each.launched + origin,
            each.ready + origin if each.ready is not None and each.ready <= end else None,
            (end if each.terminated is None else each.terminated) + origin,
            each.was_reclaimed,
        )
        for each in world.instances
        if each.launched <= end
    ]
