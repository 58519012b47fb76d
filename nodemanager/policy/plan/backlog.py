"""A look at the rest of the queue, made once in a plan, on a copy of the free capacity."""

from collections.abc import Iterable
from typing import NamedTuple

from nodemanager.model.demand import Job
from nodemanager.policy.plan.existing import CapacityIndex, FirstFit
from nodemanager.policy.plan.readiness import Headroom, Readiness
from nodemanager.policy.plan.steering import Steering


class Backlog(NamedTuple):
    """What the one-node jobs from some position on would find if nothing were bought."""

    without_capacity: list[tuple[int, Job, int]]
    """For each job that would find none: its position in the queue, the job and its copies left."""
    wanted_nodes: set[str]
    """The nodes that the other jobs would claim."""


def find_backlog(
    waiting: Iterable[tuple[int, Job]],
    capacity: CapacityIndex,
    headroom: Headroom,
    readiness: Readiness,
    steering: Steering,
) -> Backlog:
    """`waiting` has each job after its position in the queue."""
    capacity, headroom = capacity.copy(), Headroom(headroom.left)
    without_capacity = []
    exhausted: set[FirstFit] = set()
    for position, job in waiting:
        if (job.not_ready or job.begin_at or readiness.bars_some) and readiness.not_now(job):
            continue
        search = capacity.first_fit(job.shape, steering.filter_if_steered(job))
        if not search or (readiness.burst_after_s and readiness.too_soon(job)):
            continue
        left = job.copies
        if job.quotas:
            left, _ = headroom.allows(job)
            headroom.take(job, left)
        while left and search not in exhausted:
            if found := search.claim(job, left):
                left -= found[1]
            else:
                exhausted.add(search)
        if left:
            without_capacity.append((position, job, left))
    return Backlog(without_capacity, {free.node.name for free in capacity.all if free.jobs})
