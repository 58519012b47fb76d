"""The waiting jobs in groups of like ones, kept from one plan to the next.

Once a job has been refused, the rest of its group would be too. So a plan of a long queue looks at the jobs
that get nodes, and at one more of each group.
"""

from bisect import bisect_left
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from itertools import compress, count, islice

from nodemanager.model.demand import Job, id_of
from nodemanager.model.differences import differences

_CLOSEST_RANKS = 1e-4
_FEW = 8


class Group:
    """The waiting jobs that differ in nothing by which the planner refuses a job."""

    __slots__ = ("jobs", "key", "ranks", "shape")

    def __init__(self, key: Hashable, shape: object) -> None:
        self.key = key
        self.shape = shape
        """Held so that no other object gets the identity which is in `key`."""
        self.jobs: list[Job] = []
        self.ranks: list[float] = []


SINGLE = Group(None, None)
"""Stands in a walk for the group of each job that must be looked at by itself."""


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

    def positions_of(self, ids: Collection[str]) -> Iterable[int]:
        return compress(count(), map(ids.__contains__, map(id_of, self.jobs))) if ids else ()

    def _apply(self, jobs: Sequence[Job], changes: list[tuple[slice, slice]]) -> bool:
        """Make the changes. Return False if starting again is quicker, or has become necessary."""
        if not changes:
            return True
        if 2 * sum(new.stop - new.start + old.stop - old.start for old, new in changes) > len(jobs) + _FEW:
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
        key = id(job.shape), job.not_ready, job.begin_at, job.account, job.steerable, quotas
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


class Walk:
    """One pass along the queue, which leaves out the jobs of the groups that have been closed."""

    def __init__(self, queue: QueueIndex, singles: Collection[int]) -> None:
        """`singles` are the positions of the jobs that are never left out."""
        self.queue, self._singles = queue, singles
        self.groups = queue.groups.copy() if singles else queue.groups
        self.with_singles = {queue.groups[position] for position in singles}
        """The groups that are not all alike in this walk."""
        self._open = set(queue.by_key.values())
        for position in singles:
            self.groups[position] = SINGLE
            self._open.add(SINGLE)

    def again(self) -> "Walk":
        """Return another walk along the same queue, with every group open."""
        return Walk(self.queue, self._singles)

    def positions(self, start: int = 0) -> Iterator[int]:
        # The jobs that are left out cost no step of Python.
        is_open = map(self._open.__contains__, islice(self.groups, start, None))
        return compress(count(start), is_open)

    def close(self, group: Group) -> None:
        if group is not SINGLE:
            self._open.discard(group)

    def reopen(self, groups: Iterable[Group]) -> None:
        self._open.update(groups)
