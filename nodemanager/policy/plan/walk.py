"""A pass along the queue that leaves out the jobs whose verdict is known already.

Once a job has been refused, the rest of its group would be too. So a plan of a long queue examines the jobs
that get nodes, and one more of each group.
"""

from collections.abc import Collection, Hashable, Iterator, Sized
from itertools import compress, count, islice

from nodemanager.model.wishlist import Gap, JobVerdict, PassedOver
from nodemanager.policy.plan.queue_index import JobGroup, QueueIndex

SINGLE = JobGroup(None, ())
"""Stands for the group of each job that must be examined by itself."""


class Walk:
    """One pass along the queue, which leaves out the jobs of the groups that have been closed."""

    def __init__(self, queue: QueueIndex, singles: Collection[int]) -> None:
        """`singles` are the positions of the jobs that are never left out."""
        self.queue, self.singles = queue, singles
        self.groups = queue.groups.copy() if singles else queue.groups
        self.with_singles = {queue.groups[position] for position in singles}
        """The groups whose jobs are not all alike in this walk."""
        self._open = {SINGLE, *queue.by_key.values()}
        for position in singles:
            self.groups[position] = SINGLE

    def positions(self, start: int = 0) -> Iterator[int]:
        # The jobs that are left out cost no step of Python.
        is_open = map(self._open.__contains__, islice(self.groups, start, None))
        return compress(count(start), is_open)

    def close(self, group: JobGroup) -> None:
        if group is not SINGLE:
            self._open.discard(group)


class PlannersWalk(Walk):
    """The walk in which jobs get their verdicts. It notes which verdict each job that it leaves out has."""

    def __init__(self, queue: QueueIndex, singles: Collection[int]) -> None:
        super().__init__(queue, singles)
        self._gaps: list[Gap] = []
        self._verdicts: dict[Hashable, JobVerdict] = {}
        self._closed_until_node: list[JobGroup] = []
        self._closed_until_headroom: list[JobGroup] = []

    def positions_to_examine(self, results: Sized) -> Iterator[int]:
        """Yield the position of each job to examine. The caller adds its results to `results`."""
        expected = 0
        for position in self.positions():
            if position > expected:
                self._note_gap(len(results), range(expected, position))
            expected = position + 1
            yield position
        if expected < len(self.groups):
            self._note_gap(len(results), range(expected, len(self.groups)))

    def passed_over(self) -> PassedOver:
        return PassedOver(self.queue.jobs, self.groups, self._gaps)

    def refuse_group(self, group: JobGroup, verdict: JobVerdict) -> None:
        """Give the rest of the group's jobs this verdict, without examining them."""
        self.close(group)
        self._verdicts[group] = verdict

    def refuse_group_for_now(self, group: JobGroup, verdict: JobVerdict, has_quotas: bool) -> None:
        """Give the group's jobs this verdict until a node is added or, with quotas, headroom is taken."""
        self.refuse_group(group, verdict)
        self._closed_until_node.append(group)
        if has_quotas:
            self._closed_until_headroom.append(group)

    def note_new_node(self) -> None:
        self._open.update(self._closed_until_node)
        self._closed_until_node.clear()

    def note_less_headroom(self) -> None:
        self._open.update(self._closed_until_headroom)
        self._closed_until_headroom.clear()

    def _note_gap(self, examined: int, positions: range) -> None:
        self._gaps.append(Gap(examined, positions, self._verdicts))
        self._verdicts = {}
