"""The waiting jobs: in order for those who read the queue, and in groups of like jobs for the passes."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from nodemanager.model.demand import Job
from nodemanager.simulator.fakes.slurm.state import Submission


@dataclass(slots=True, eq=False)
class Group:
    """Jobs that may start and are alike: if the first finds no room, neither do the rest."""

    members: list[Submission] = field(default_factory=list)
    failed_at: int = -1
    """The last version of the room in which they did not fit."""


def _likeness(job: Job) -> Hashable:
    return job.shape, job.time_limit, job.quotas


def _rank(submission: Submission) -> tuple[int, int, int]:
    return submission.rank


class Queue:
    def __init__(self) -> None:
        self.groups: dict[Hashable, Group] = {}
        self._ranks: list[tuple[int, int, int]] = []
        self._views: list[Job] = []
        self._grouped: dict[Submission, Group] = {}
        self._jobs: tuple[Job, ...] | None = ()

    def jobs(self) -> tuple[Job, ...]:
        if self._jobs is None:
            self._jobs = tuple(self._views)
        return self._jobs

    def file(self, submission: Submission) -> None:
        """Enter it, bring it up to date, or take it out if none of its tasks waits."""
        view = submission.view() if submission.waiting else None
        at = bisect_left(self._ranks, submission.rank)
        old = slice(at, at + (self._ranks[at : at + 1] == [submission.rank]))
        if self._views[old] != (new := [view] if view else []):
            self._ranks[old], self._views[old] = [submission.rank] * len(new), new
            self._jobs = None
        ready = view is not None and not (view.not_ready or submission.deferred or submission.stalled)
        if ready and submission not in self._grouped:
            group = self._grouped[submission] = self.groups.setdefault(_likeness(submission.job), Group())
            insort(group.members, submission, key=_rank)
        elif not ready and submission in self._grouped:
            members = self._grouped.pop(submission).members
            del members[bisect_left(members, submission.rank, key=_rank)]
            if not members:
                del self.groups[_likeness(submission.job)]

    def in_turn(self) -> Iterator[tuple[Group, Submission]]:
        """By priority. A group comes up again only if its first job was started in its turn."""
        heap = [(group.members[0].rank, group) for group in self.groups.values()]
        heapq.heapify(heap)
        while heap:
            group = heapq.heappop(heap)[1]
            first = group.members[0]
            before = len(first.waiting)
            yield group, first
            if group.members and len(first.waiting) < before:
                heapq.heappush(heap, (group.members[0].rank, group))
