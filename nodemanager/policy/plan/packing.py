"""Whether a larger size is better value for a one-node job, given the waiting jobs behind it.

The scheduler gives a new node to the waiting jobs in their order, each that still fits, and not to those that
would suit it best. So each size is judged by the jobs that it would really get.
"""

import heapq
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from nodemanager.model.demand import JobComponent
from nodemanager.model.machines import Machine, Offer, Resources
from nodemanager.policy.limits.ledger import LaunchOption
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.offer_index import OfferIndex

BULK_MARGIN = 1.1
"""How much better value a more expensive size must be, since one long job can keep all of it billed."""
FEWEST_SIZES, MOST_SIZES, JOBS_PER_SIZE = 6, 16, 50
"""How many sizes are tried, from the cheapest up. The largest pay only if many jobs keep them full."""
GOOD_VALUE = 0.97
"""The value at which no larger size is tried: the least that a VM's jobs could cost, over its price."""


class _LikeJobs:
    """The waiting jobs of one shape."""

    def __init__(self, component: JobComponent, least_cost: float) -> None:
        self.component, self.least_cost = component, least_cost
        self.jobs: deque[list[int]] = deque()
        """For each job, its position in the queue and its number of copies."""
        self.cpus, self.memory, devices, _ = fit.least(component)
        self.devices = fit.device_count(devices)
        self.needs: dict[int, Resources | None] = {}
        """A cache of what one job takes of a machine, by the machine's identity. None if it is unsuitable."""

    def remove(self, copies: int) -> None:
        while self.jobs and self.jobs[0][1] <= copies:
            copies -= self.jobs.popleft()[1]
        if self.jobs:
            self.jobs[0][1] -= copies


_NextJob = tuple[int, int, _LikeJobs]
"""A job's position in the queue, its index among the jobs of its shape, and those jobs."""
_Filling = dict[_LikeJobs, int]
"""The number of copies of each shape that one VM would get."""


def worth_trying(offer: Offer, cheaper: Iterable[Offer]) -> bool:
    """Return whether the offer has more of some resource than each of the cheaper ones."""
    has = offer.machine.capacity
    rivals = (other.machine.capacity for other in cheaper)
    as_large = (other for other in rivals if other.cpus >= has.cpus and other.memory_mib >= has.memory_mib)
    return not any(fit.times(Resources(has.cpus, has.memory_mib, has.devices), other) for other in as_large)


class Packer:
    """Fills imagined VMs from the backlog of one plan, to compare sizes."""

    def __init__(self, offers: OfferIndex, backlog: Iterable[tuple[int, JobComponent, int]]) -> None:
        """`backlog` is `Backlog.without_capacity`."""
        shapes: dict[JobComponent, _LikeJobs] = {}
        total = 0
        for position, component, copies in backlog:
            like = shapes.get(component)
            if like is None:
                like = shapes[component] = _LikeJobs(component, offers.least_cost(component))
            like.jobs.append([position, copies])
            total += copies
        self._sizes_tried = min(FEWEST_SIZES + total // JOBS_PER_SIZE, MOST_SIZES)
        self._firsts: list[_NextJob] = [
            (like.jobs[0][0], 0, like) for like in shapes.values() if like.least_cost
        ]
        """The first job of each shape that can be bought for, in the order of the queue."""

    def skip_to(self, position: int) -> None:
        """Forget the jobs before this position in the queue, which the planner has dealt with."""
        while self._firsts and self._firsts[0][0] < position:
            like = self._firsts[0][2]
            self._remove(like, like.jobs[0][1])

    def choose(
        self, component: JobComponent, best: LaunchOption, rest: Iterator[LaunchOption]
    ) -> LaunchOption:
        """Return the option of best value, and take the jobs that its VM would get out of the backlog.

        The options come in the order of `purchase.rank`. All fit the component and may be launched.
        """
        if not self._firsts or self._firsts[0][2].component != component:
            return best  # The job is not in the backlog: other jobs have taken the node that it was to get.
        best_filling: _Filling = {}
        to_beat = 0.0
        for option in islice(chain([best], rest), self._sizes_tried):
            filling, least_cost = self._fill(option.offer.machine)
            value = least_cost / option.offer.price
            if value > to_beat:
                best, best_filling, to_beat = option, filling, value * BULK_MARGIN
            if value >= GOOD_VALUE:
                break
        for like, copies in best_filling.items():
            self._remove(like, copies)
        return best

    def _fill(self, machine: Machine) -> tuple[_Filling, float]:
        """Return the jobs that the scheduler would put on the machine, and the least they could cost."""
        free, least_cost = machine.capacity, 0.0
        heap = self._firsts.copy()  # A sorted list is a heap.
        filling: _Filling = {}
        while heap:
            _, index, like = heapq.heappop(heap)
            if id(machine) not in like.needs:
                suits = not fit.mismatch(like.component, machine)
                like.needs[id(machine)] = fit.need(like.component, machine) if suits else None
            needed = like.needs[id(machine)]
            copies = min(fit.times(needed, free), like.jobs[index][1]) if needed else 0
            if not needed or not copies:
                heap = _still_fitting(heap, free)
                continue
            filling[like] = filling.get(like, 0) + copies
            least_cost += like.least_cost * copies
            if copies * needed.cpus >= free.cpus:
                break
            free = fit.minus(free, needed, copies)
            if index + 1 < len(like.jobs):
                heapq.heappush(heap, (like.jobs[index + 1][0], index + 1, like))
        return filling, least_cost

    def _remove(self, like: _LikeJobs, copies: int) -> None:
        del self._firsts[bisect_left(self._firsts, (like.jobs[0][0],))]
        like.remove(copies)
        if like.jobs:
            insort(self._firsts, (like.jobs[0][0], 0, like))


def _still_fitting(heap: list[_NextJob], free: Resources) -> list[_NextJob]:
    """Drop the shapes that are too large. Once one job has not fitted most will not, so this is quicker."""
    cpus, memory, devices = free.cpus, free.memory_mib, fit.device_count(free.devices)
    kept = []
    for entry in heap:
        like = entry[2]
        if like.cpus <= cpus and like.devices <= devices and like.memory <= memory:
            kept.append(entry)
    heapq.heapify(kept)
    return kept
