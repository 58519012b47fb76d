"""The modelled scheduler's waiting jobs."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from nodemanager.model.demand import Job
from nodemanager.simulator.fakes.slurm.state import Submission


@dataclass(slots=True, eq=False)
class Group:
    """Identical jobs that are ready to start. If the first does not fit, neither do the others."""

    members: list[Submission] = field(default_factory=list)
    failed_version: int = -1
    """The last version of the node index in which these jobs did not fit."""


def _group_key(job: Job) -> Hashable:
    return job.shape, job.time_limit, job.quotas


def _rank(submission: Submission) -> tuple[int, int, int]:
    return submission.rank


class ModelQueue:
    """The waiting jobs, kept twice: in priority order for reads, and in groups for the scheduling passes."""

    def __init__(self) -> None:
        self.groups: dict[Hashable, Group] = {}
        self.submissions: dict[Submission, None] = {}
        self._ranks: list[tuple[int, int, int]] = []
        self._views: list[Job] = []
        self._grouped: dict[Submission, Group] = {}
        self._jobs: tuple[Job, ...] | None = ()

    def jobs(self) -> tuple[Job, ...]:
        if self._jobs is None:
            self._jobs = tuple(self._views)
        return self._jobs

    def file(self, submission: Submission) -> None:
        """Add a submission, bring it up to date, or remove it if none of its tasks waits."""
        view = submission.view() if submission.waiting else None
        at = bisect_left(self._ranks, submission.rank)
        is_filed = self._ranks[at : at + 1] == [submission.rank]
        old = slice(at, at + 1 if is_filed else at)
        ranks, views = ([submission.rank], [view]) if view else ([], [])
        if self._views[old] != views:
            self._ranks[old], self._views[old] = ranks, views
            self._jobs = None
        if view:
            self.submissions[submission] = None
        else:
            self.submissions.pop(submission, None)
        ready = view is not None and not (view.not_ready or submission.deferred or submission.stalled)
        if ready and submission not in self._grouped:
            group = self._grouped[submission] = self.groups.setdefault(_group_key(submission.job), Group())
            insort(group.members, submission, key=_rank)
        elif not ready:
            self.ungroup(submission)

    def ungroup(self, submission: Submission) -> None:
        """Take a submission out of its group. That must be done before its shape changes."""
        if submission in self._grouped:
            members = self._grouped.pop(submission).members
            del members[bisect_left(members, submission.rank, key=_rank)]
            if not members:
                del self.groups[_group_key(submission.job)]

    def in_turn(self) -> Iterator[tuple[Group, Submission]]:
        """Yield each group's first job, by priority. A group comes up again only if that job was started."""
        heap = [(group.members[0].rank, group) for group in self.groups.values()]
        heapq.heapify(heap)
        while heap:
            group = heapq.heappop(heap)[1]
            first = group.members[0]
            before = len(first.waiting)
            yield group, first
            if group.members and len(first.waiting) < before:
                heapq.heappush(heap, (group.members[0].rank, group))
