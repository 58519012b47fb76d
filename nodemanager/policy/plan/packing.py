"""Which size to buy for a one-node job, given the jobs behind it that have no room either.

The scheduler gives a new node to the waiting jobs in their order, each that still fits, and not to those that
would suit it best. So each size is judged by the load that it would really get.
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
"""A dearer size must be this much better value, since one long job can keep all of it alive."""
FEWEST_SIZES, MOST_SIZES, JOBS_PER_SIZE = 6, 16, 50
"""How far up from the cheapest size to look. The largest pay only if many jobs keep them full."""
GOOD_VALUE = 0.97
"""Of a VM's price, the share that its jobs would cost anywhere. At this, no larger size is tried."""


class _Line:
    """The jobs of one shape: the place of each in the queue, and its copies."""

    def __init__(self, component: JobComponent, worth: float) -> None:
        self.component, self.worth = component, worth
        self.jobs: deque[list[int]] = deque()
        self.cpus, self.memory, devices, _ = fit.least(component)
        self.devices = fit.device_count(devices)
        self.needs: dict[int, Resources | None] = {}
        """By the identity of a machine; None where it will not do."""

    def remove(self, copies: int) -> None:
        while self.jobs and self.jobs[0][1] <= copies:
            copies -= self.jobs.popleft()[1]
        if self.jobs:
            self.jobs[0][1] -= copies


_Turn = tuple[int, int, _Line]
"""A job's place in the queue, and in its line."""
_Load = dict[_Line, int]


def worth_trying(offer: Offer, cheaper: Iterable[Offer]) -> bool:
    """It has more of something than each of those."""
    has = offer.machine.capacity
    rivals = (other.machine.capacity for other in cheaper)
    as_large = (other for other in rivals if other.cpus >= has.cpus and other.memory_mib >= has.memory_mib)
    return not any(fit.times(Resources(*has[:3]), other) for other in as_large)


class Packer:
    def __init__(self, market: OfferIndex, backlog: Iterable[tuple[int, JobComponent, int]]) -> None:
        """`backlog` has, in order, each job's place in the queue, its part and its copies without room."""
        lines: dict[JobComponent, _Line] = {}
        for place, component, copies in backlog:
            line = lines.get(component) or lines.setdefault(
                component, _Line(component, market.worth(component))
            )
            line.jobs.append([place, copies])
        jobs = sum(copies for line in lines.values() for _, copies in line.jobs)
        self._sizes_tried = min(FEWEST_SIZES + jobs // JOBS_PER_SIZE, MOST_SIZES)
        self._heads: list[_Turn] = [(line.jobs[0][0], 0, line) for line in lines.values() if line.worth]

    def reach(self, place: int) -> None:
        """The jobs before this place have been dealt with."""
        while self._heads and self._heads[0][0] < place:
            line = self._heads[0][2]
            self._remove(line, line.jobs[0][1])

    def choose(
        self, component: JobComponent, cheapest: LaunchOption, dearer: Iterator[LaunchOption]
    ) -> LaunchOption:
        """Of those that fit the part, may be launched and are `worth_trying`. The VM is taken as bought."""
        best, to_beat = cheapest, 0.0
        best_load: _Load = {}
        if not self._heads or self._heads[0][2].component != component:
            return best  # The job was expected to find room, and others have taken it.
        for order in islice(chain([cheapest], dearer), self._sizes_tried):
            load, worth = self._fill(order.offer.machine)
            value = worth / order.offer.price
            if value > to_beat:
                best, best_load, to_beat = order, load, value * BULK_MARGIN
            if value >= GOOD_VALUE:
                break
        for line, copies in best_load.items():
            self._remove(line, copies)
        return best

    def _fill(self, machine: Machine) -> tuple[_Load, float]:
        """The load that it would get, and what that is worth."""
        free, turns, worth = machine.capacity, self._heads.copy(), 0.0  # A sorted list is a heap.
        load: _Load = {}
        while turns:
            _, index, line = heapq.heappop(turns)
            if id(machine) not in line.needs:
                suits = not fit.mismatch(line.component, machine)
                line.needs[id(machine)] = fit.need(line.component, machine) if suits else None
            needed = line.needs[id(machine)]
            if not needed or not (copies := min(fit.times(needed, free), line.jobs[index][1])):
                turns = _still_fitting(turns, free)
                continue
            load[line] = load.get(line, 0) + copies
            worth += line.worth * copies
            if copies * needed.cpus >= free.cpus:
                break
            free = fit.minus(free, needed, copies)
            if index + 1 < len(line.jobs):
                heapq.heappush(turns, (line.jobs[index + 1][0], index + 1, line))
        return load, worth

    def _remove(self, line: _Line, copies: int) -> None:
        del self._heads[bisect_left(self._heads, (line.jobs[0][0],))]
        line.remove(copies)
        if line.jobs:
            insort(self._heads, (line.jobs[0][0], 0, line))


def _still_fitting(turns: list[_Turn], free: Resources) -> list[_Turn]:
    """Once one job has not fitted, most others will not, and dropping them together is far quicker."""
    cpus, memory, devices = free.cpus, free.memory_mib, fit.device_count(free.devices)
    turns = [
        t for t in turns if (line := t[2]).cpus <= cpus and line.devices <= devices and line.memory <= memory
    ]
    heapq.heapify(turns)
    return turns
