"""The waiting jobs in groups of like ones, kept from one plan to the next."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Sequence

from nodemanager.model.demand import Job, Shape, id_of
from nodemanager.model.differences import differences
from nodemanager.policy.plan import fit

_CLOSEST_RANKS = 1e-4
"""The jobs are ranked anew before two come closer than this."""


class Group:
    """The waiting jobs that differ in nothing by which the planner refuses a job."""

    __slots__ = ("jobs", "key", "least_memory", "ranks", "shape")

    def __init__(self, key: Hashable, shape: Shape) -> None:
        self.key = key
        self.shape = shape
        """Held so that no other object gets the identity which is in `key`."""
        self.least_memory = min([fit.least(component).memory_mib for component in shape], default=0)
        """The least that one of the jobs takes of a node."""
        self.jobs: list[Job] = []
        self.ranks: list[float] = []


class QueueIndex:
    """The queue's jobs by id and by group.

    A job's rank grows along the queue, like its position, but stays the same while other jobs come and go.
    """

    def __init__(self) -> None:
        self.jobs: Sequence[Job] = ()
        self.groups: list[Group] = []
        """The group of each job. The list is replaced and never changed, since a wishlist refers to it."""
        self.ranks: list[float] = []
        self.by_id: dict[str, Job] = {}
        self.by_key: dict[Hashable, Group] = {}

    def update(self, jobs: Sequence[Job]) -> "QueueIndex":
        """Take in the jobs that have come, gone, moved or changed since the last call."""
        if jobs is not self.jobs:
            if not self._apply(jobs, list(differences(self.jobs, jobs, id_of))):
                self._rebuild(jobs)
            self.jobs = jobs
        return self

    def shapes_beyond(self, most: int) -> set[tuple[str, Shape]]:
        """Return each user's shapes of ready jobs that come after so many others of that user's."""
        beyond: set[tuple[str, Shape]] = set()
        if len(self.by_key) <= most:
            return beyond
        within: dict[str, set[Shape]] = defaultdict(set)
        for group in sorted(self.by_key.values(), key=lambda group: group.ranks[0]):
            job = group.jobs[0]
            if job.not_ready or not job.user:
                continue
            if len(within[job.user]) < most:
                within[job.user].add(job.shape)
            elif job.shape not in within[job.user]:
                beyond.add((job.user, job.shape))
        return beyond

    def _apply(self, jobs: Sequence[Job], changes: list[tuple[slice, slice]]) -> bool:
        """Make the changes. Return False if starting again is quicker, or has become necessary."""
        if not changes:
            return True
        if 2 * sum(new.stop - new.start + old.stop - old.start for old, new in changes) > len(jobs):
            return False
        for old, _ in changes:
            for job, group, rank in zip(self.jobs[old], self.groups[old], self.ranks[old], strict=True):
                self._remove(job, group, rank)
        groups: list[Group] = []
        ranks: list[float] = []
        done = 0
        for old, new in changes:
            groups += self.groups[done : old.start]
            ranks += self.ranks[done : old.start]
            done, added = old.stop, jobs[new]
            after = ranks[-1] if ranks else min(self.ranks[:1], default=0.0) - len(added) - 1
            step = (self.ranks[done] - after) / (len(added) + 1) if done < len(self.ranks) else 1.0
            if step < _CLOSEST_RANKS:
                return False
            for number, job in enumerate(added, 1):
                ranks.append(after + number * step)
                groups.append(self._insert(job, ranks[-1]))
        self.groups, self.ranks = groups + self.groups[done:], ranks + self.ranks[done:]
        return len(self.by_id) == len(jobs)  # Otherwise two jobs share an id, and one may have been lost.

    def _rebuild(self, jobs: Sequence[Job]) -> None:
        self.by_key, self.ranks = {}, list(range(len(jobs)))
        self.by_id = dict(zip(map(id_of, jobs), jobs, strict=True))
        self.groups = list(map(self._group_of, jobs))
        for rank, job, group in zip(self.ranks, jobs, self.groups, strict=True):
            group.ranks.append(rank)
            group.jobs.append(job)

    def _group_of(self, job: Job) -> Group:
        # Like jobs mostly share one shape object, whose identity is far quicker to hash than its value.
        quotas = job.quotas and (job.quotas, job.copies)
        key = id(job.shape), job.not_ready, job.begin_at, job.user, job.account, job.steerable, quotas
        return self.by_key.get(key) or self.by_key.setdefault(key, Group(key, job.shape))

    def _insert(self, job: Job, rank: float) -> Group:
        self.by_id[job.id] = job
        group = self._group_of(job)
        place = bisect_left(group.ranks, rank)
        group.ranks.insert(place, rank)
        group.jobs.insert(place, job)
        return group

    def _remove(self, job: Job, group: Group, rank: float) -> None:
        self.by_id.pop(job.id, None)
        place = bisect_left(group.ranks, rank)
        del group.ranks[place], group.jobs[place]
        if not group.jobs:
            del self.by_key[group.key]
