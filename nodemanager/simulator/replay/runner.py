"""Replays a job history through the real daemon, on the modelled scheduler and cloud."""

import math
from collections.abc import Callable, Sequence

from nodemanager.journal import MemoryJournal
from nodemanager.model.demand import Job, Shape
from nodemanager.model.machines import OfferKey
from nodemanager.model.records import Entry
from nodemanager.policy.offers import make_offers
from nodemanager.settings.schema import Settings
from nodemanager.simulator.fakes.slurm.state import Delays, Task
from nodemanager.simulator.replay.runs import JobRun, Run, VmRun
from nodemanager.simulator.traces import TraceJob
from nodemanager.simulator.world import EPOCH, World

POLICY = "nodemanager"
_WARM_UP = 10.5
"""The daemon is up before the first job comes. Whole seconds then fall between its polls, not on them."""
_UNIX_SINCE = 6e8
"""A trace whose clock starts later than this counts Unix seconds, so schedules and budgets follow it."""
_DAY = 86400.0

Progress = Callable[[int], None]
"""Told now and then how many jobs have been submitted."""


class _NoJournal(MemoryJournal):
    """Nothing restarts during a replay, and the history would be most of its memory."""

    def write(self, entries: Sequence[Entry]) -> None: ...


def replay(
    jobs: Sequence[TraceJob],
    settings: Settings,
    boot_time: float,
    *,
    progress: Progress | None = None,
    delays: Delays | None = None,
) -> Run:
    """`jobs` are in order of submission. The daemon learns of each only from the modelled scheduler."""
    origin = jobs[0].submit - _WARM_UP if jobs else 0.0
    world = World(
        settings,
        boot_time=boot_time,
        termination_time=0,
        delays=delays,
        epoch=origin if origin > _UNIX_SINCE else EPOCH,
    )
    world.journal = _NoJournal()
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
    _run_out(world)
    world.kill()
    ends = [*(task.end for task in tasks), *(vm.terminated for vm in world.instances)]
    end = max(filter(None, [last_submit, *ends]), default=0.0)
    runs = [
        JobRun(job) if task.start is None else JobRun(job, task.start + origin, task.nodes)
        for job, task in zip(jobs, tasks, strict=True)
    ]
    return Run(POLICY, runs, _vms(world, origin, end))


def _run_out(world: World) -> None:
    """Until the jobs have ended, or are stopped for good by a limit, and idle nodes have had time to go."""
    scheduler, settings = world.scheduler, world.settings
    policies = [pool.policy for pool in settings.pools.values()]
    patience = max(policy.boot_timeout for policy in policies) + (32 if settings.limits.budget else 1) * _DAY
    progressed_at, unfinished = world.now, scheduler.unfinished
    while scheduler.unfinished and (due := world.loop.next_due()) < math.inf:
        if scheduler.unfinished != unfinished or scheduler.snapshot().running:
            progressed_at, unfinished = due, scheduler.unfinished
        elif due > progressed_at + patience:
            break
        world.loop.run_until(due)
    graces = (0 if policy.idle_grace == "auto" else policy.idle_grace for policy in policies)
    delays = (policy.boot_timeout + policy.drain_grace + sum(policy.shutdown_windows) for policy in policies)
    polls = max(policy.consecutive_idle_count for policy in policies) * settings.scheduler.poll
    world.run_for(max(graces) + max(delays) + polls)


def _vms(world: World, origin: float, end: float) -> list[VmRun]:
    """Those that `min_nodes` keeps are billed until the replay's end."""
    offers = {offer.key: offer for offer in make_offers(world.settings)}
    return [
        VmRun(
            each.name,
            offers[OfferKey(each.vm.pool, each.vm.size, each.vm.spot)],
            each.launched + origin,
            each.ready + origin if each.ready is not None and each.ready <= end else None,
            (end if each.terminated is None else each.terminated) + origin,
        )
        for each in world.instances
        if each.launched <= end
    ]
