"""The waiting jobs in groups of like ones, kept from one plan to the next."""

from bisect import bisect_left
from collections.abc import Hashable, Sequence

from nodemanager.model.demand import Job, Shape, id_of
from nodemanager.model.differences import differences
from nodemanager.policy.plan import fit

_CLOSEST_SORT_KEYS = 1e-4
"""The jobs get new sort keys before two come closer than this."""


class JobGroup:
    """The waiting jobs that differ in nothing by which the planner refuses a job."""

    __slots__ = ("by_time_limit", "jobs", "key", "least_memory", "shape", "sort_keys")

    def __init__(self, key: Hashable, shape: Shape) -> None:
        self.key = key
        self.shape = shape
        """Held so that no other object gets the identity which is in `key`."""
        self.least_memory = min([fit.least(component).memory_mib for component in shape], default=0)
        """The least that one of the jobs takes of a node."""
        self.jobs: list[Job] = []
        self.sort_keys: list[float] = []
        self.by_time_limit: list[tuple[float, Job]] | None = None
        """A cache of `first_of_each_time_limit`."""

    def first_of_each_time_limit(self) -> list[tuple[float, Job]]:
        """Return the sort key and the job, for the first job with each time limit."""
        if self.by_time_limit is None:
            last_first = zip(reversed(self.sort_keys), reversed(self.jobs), strict=True)
            self.by_time_limit = list({job.time_limit: (key, job) for key, job in last_first}.values())
        return self.by_time_limit


class QueueIndex:
    """The queue's jobs by id and by group.

    A job's sort key grows along the queue, like its position, but stays the same while others come and go.
    """

    def __init__(self) -> None:
        self.jobs: Sequence[Job] = ()
        self.groups: list[JobGroup] = []
        """The group of each job. The list is replaced and never changed, since a wishlist refers to it."""
        self.sort_keys: list[float] = []
        self.by_id: dict[str, Job] = {}
        self.by_key: dict[Hashable, JobGroup] = {}

    def update(self, jobs: Sequence[Job]) -> "QueueIndex":
        """Take in the jobs that have come, gone, moved or changed since the last call."""
        if jobs is not self.jobs:
            if not self._apply(jobs, list(differences(self.jobs, jobs, id_of))):
                self._rebuild(jobs)
            self.jobs = jobs
        return self

    def _apply(self, jobs: Sequence[Job], changes: list[tuple[slice, slice]]) -> bool:
        """Make the changes. Return False if starting again is quicker, or has become necessary."""
        if not changes:
            return True
        if 2 * sum(new.stop - new.start + old.stop - old.start for old, new in changes) > len(jobs):
            return False
        for old, _ in changes:
            for position in range(old.start, old.stop):
                self._remove(self.jobs[position], self.groups[position], self.sort_keys[position])
        groups: list[JobGroup] = []
        sort_keys: list[float] = []
        done = 0
        for old, new in changes:
            groups += self.groups[done : old.start]
            sort_keys += self.sort_keys[done : old.start]
            done, added = old.stop, jobs[new]
            after = sort_keys[-1] if sort_keys else min(self.sort_keys[:1], default=0.0) - len(added) - 1
            step = (self.sort_keys[done] - after) / (len(added) + 1) if done < len(self.sort_keys) else 1.0
            if step < _CLOSEST_SORT_KEYS:
                return False
            for number, job in enumerate(added, 1):
                sort_keys.append(after + number * step)
                groups.append(self._insert(job, sort_keys[-1]))
        self.groups, self.sort_keys = groups + self.groups[done:], sort_keys + self.sort_keys[done:]
        return len(self.by_id) == len(jobs)  # Otherwise two jobs share an id, and one may have been lost.

    def _rebuild(self, jobs: Sequence[Job]) -> None:
        self.by_key, self.sort_keys = {}, list(range(len(jobs)))
        self.by_id = dict(zip(map(id_of, jobs), jobs, strict=True))
        self.groups = list(map(self._group_of, jobs))
        for sort_key, job, group in zip(self.sort_keys, jobs, self.groups, strict=True):
            group.sort_keys.append(sort_key)
            group.jobs.append(job)

    def _group_of(self, job: Job) -> JobGroup:
        # Like jobs mostly share one shape object, whose identity is far quicker to hash than its value.
        quotas = job.quotas and (job.quotas, job.copies)
        key = id(job.shape), job.not_ready, job.begin_at, job.user, job.account, job.steerable, quotas
        return self.by_key.get(key) or self.by_key.setdefault(key, JobGroup(key, job.shape))

    def _insert(self, job: Job, sort_key: float) -> JobGroup:
        self.by_id[job.id] = job
        group = self._group_of(job)
        place = bisect_left(group.sort_keys, sort_key)
        group.sort_keys.insert(place, sort_key)
        group.jobs.insert(place, job)
        group.by_time_limit = None
        return group

    def _remove(self, job: Job, group: JobGroup, sort_key: float) -> None:
        self.by_id.pop(job.id, None)
        place = bisect_left(group.sort_keys, sort_key)
        del group.sort_keys[place], group.jobs[place]
        group.by_time_limit = None
        if not group.jobs:
            del self.by_key[group.key]
