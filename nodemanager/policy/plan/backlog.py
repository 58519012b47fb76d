"""A look at the rest of the queue, made once in a plan, on a copy of the free capacity."""

from bisect import bisect_left
from functools import cached_property
from typing import NamedTuple

from nodemanager.model.demand import Job
from nodemanager.model.topology import Domains
from nodemanager.policy.plan.existing import CapacityIndex
from nodemanager.policy.plan.queue_index import JobGroup
from nodemanager.policy.plan.readiness import Headroom, Readiness
from nodemanager.policy.plan.steering import Steering
from nodemanager.policy.plan.walk import Walk


class Unserved(NamedTuple):
    """Like jobs that would find no capacity, from `first` on. A job has only its copies that would not."""

    jobs: list[Job]
    sort_keys: list[float]
    first: int = 0


class Backlog:
    """What the one-node jobs from some position on would find if nothing were bought."""

    def __init__(
        self,
        capacity: CapacityIndex,
        headroom: Headroom,
        readiness: Readiness,
        steering: Steering,
        domains: Domains | None,
    ) -> None:
        self._capacity, self._headroom = capacity.copy(), Headroom(headroom.left)
        self._readiness, self._steering, self._domains = readiness, steering, domains
        self.without_capacity: list[Unserved] = []
        self._one_by_one: dict[JobGroup, Unserved] = {}

    def look_from(self, start: int, walk: Walk) -> None:
        queue = walk.queue
        for position in walk.positions(start):
            job, group, sort_key = queue.jobs[position], queue.groups[position], queue.sort_keys[position]
            copies = self._copies_that_could_run(job)
            if not copies:
                walk.close(walk.groups[position])
                continue
            left = self._claim(job, copies)
            if not left:
                continue
            is_like_the_rest = left == job.copies and not job.quotas and group not in walk.with_singles
            if is_like_the_rest and not self._has_room_for(job):
                self.without_capacity.append(
                    Unserved(group.jobs, group.sort_keys, bisect_left(group.sort_keys, sort_key))
                )
                walk.close(group)
            else:
                self._add(group, job._replace(copies=left), sort_key)

    @cached_property
    def wanted_nodes(self) -> set[str]:
        """The nodes that the other jobs would claim."""
        return {free.node.name for free in self._capacity.all if free.jobs}

    def _copies_that_could_run(self, job: Job) -> int:
        # A constrained job cannot simply fill another job's VM.
        if self._domains and self._domains.is_constrained(job):
            return 0
        if self._readiness.not_now(job) or not self._capacity.first_fit(job.shape):
            return 0
        if self._readiness.too_soon(job):
            return 0
        if not job.quotas:
            return job.copies
        copies, _ = self._headroom.allows(job)
        self._headroom.take(job, copies)
        return copies

    def _claim(self, job: Job, copies: int) -> int:
        """Put so many copies of the job on free capacity, and return how many are left."""
        search = self._capacity.first_fit(job.shape, self._steering.filter_if_steered(job))
        while copies and search and (found := search.claim(job, copies)):
            copies -= found[1]
        return copies

    def _has_room_for(self, job: Job) -> bool:
        """Return whether some node has room, although a steered job may not find it worth taking."""
        return self._steering.applies_to(job) and bool(self._capacity.every(job.shape[0], most=1))

    def _add(self, group: JobGroup, job: Job, sort_key: float) -> None:
        if group not in self._one_by_one:
            self._one_by_one[group] = Unserved([], [])
            self.without_capacity.append(self._one_by_one[group])
        self._one_by_one[group].jobs.append(job)
        self._one_by_one[group].sort_keys.append(sort_key)
