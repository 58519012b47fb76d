"""Whether a larger size is better value for a one-node job, given the waiting jobs behind it.

The scheduler gives a new node to the waiting jobs in their order, each that still fits, and not to those that
would suit it best. So each size is judged by the jobs that it would really get, and by how long the last of
them is likely to keep it up.
"""

import heapq
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from nodemanager.model.demand import Job, JobComponent
from nodemanager.model.machines import Machine, Offer, Resources
from nodemanager.policy.limits.ledger import LaunchOption
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.expected_cost import Costs, JobCosts

BULK_MARGIN = 1.03
"""How much better value a more expensive size must be, since one long job can keep all of it billed."""
MOST_SIZES = 16
"""How many sizes are tried, from the cheapest up."""
GOOD_VALUE = 0.97
"""The value at which no larger size is tried: the least that a VM's jobs could cost, over its price."""
INDEPENDENCE = 0.15
"""Jobs that wait together tend to end together. Each further job on a VM counts as this share of one whose
run time is drawn afresh."""


class PackedVm(NamedTuple):
    """A VM to launch, and the waiting jobs that it is expected to get."""

    option: LaunchOption
    jobs: list[Job]


@dataclass(slots=True)
class _Waiting:
    """A job that has no capacity yet."""

    position: int
    """Its index in the queue."""
    job: Job
    copies: int
    mean_s: float
    """Its likely run time."""


class _LikeJobs:
    """The waiting jobs of one shape."""

    def __init__(self, component: JobComponent, least_cost: float) -> None:
        self.component, self.least_cost = component, least_cost
        self.jobs: deque[_Waiting] = deque()
        self.cpus, self.memory, devices, _ = fit.least(component)
        self.devices = fit.device_count(devices)
        self.needs: dict[int, Resources | None] = {}
        """A cache of what one job takes of a machine, by the machine's identity. None if it is unsuitable."""

    def remove(self, copies: int) -> None:
        while self.jobs and self.jobs[0].copies <= copies:
            copies -= self.jobs.popleft().copies
        if self.jobs:
            self.jobs[0].copies -= copies


_NextJob = tuple[int, int, _LikeJobs]
"""A job's position in the queue, its index among the jobs of its shape, and those jobs."""
_Filling = list[tuple[_LikeJobs, _Waiting, int]]
"""The jobs that one VM would get, each with its number of copies."""


def worth_trying(offer: Offer, cheaper: Iterable[Offer]) -> bool:
    """Return whether the offer has more of some resource than each of the cheaper ones."""
    has = offer.machine.capacity
    rivals = (other.machine.capacity for other in cheaper)
    as_large = (other for other in rivals if other.cpus >= has.cpus and other.memory_mib >= has.memory_mib)
    return not any(fit.times(Resources(has.cpus, has.memory_mib, has.devices), other) for other in as_large)


class Packer:
    """Fills imagined VMs from the backlog of one plan, to compare sizes."""

    def __init__(self, costs: Costs, backlog: Iterable[tuple[int, Job, int]]) -> None:
        """`backlog` is `Backlog.without_capacity`."""
        self._overhead_s = costs.overhead_s
        shapes: dict[JobComponent, _LikeJobs] = {}
        self._copies_left = 0
        for position, job, copies in backlog:
            (component,) = job.shape
            like = shapes.get(component)
            if like is None:
                like = shapes[component] = _LikeJobs(component, costs.offers.least_cost(component))
            if like.least_cost:
                like.jobs.append(_Waiting(position, job, copies, costs.forecast.run_time(job).mean_s))
                self._copies_left += copies
        self._firsts: list[_NextJob] = [
            (like.jobs[0].position, 0, like) for like in shapes.values() if like.jobs
        ]
        """The first job of each shape that can be bought for, in the order of the queue."""

    def skip_to(self, position: int) -> None:
        """Forget the jobs before this position in the queue, which the planner has dealt with."""
        while self._firsts and self._firsts[0][0] < position:
            like = self._firsts[0][2]
            self._remove(like, like.jobs[0].copies)

    def choose(self, costs: JobCosts, best: LaunchOption, rest: Iterator[LaunchOption]) -> PackedVm:
        """Return the option of best value, and take the jobs that its VM would get out of the backlog.

        The options come in the order of their rank. All fit the component and may be launched.
        """
        if not self._firsts or self._firsts[0][2].component != costs.component:
            # The job is not in the backlog: others have taken the node it was to get.
            return PackedVm(best, [])
        best_filling: _Filling = []
        to_beat = 0.0
        for option in islice(chain([best], rest), MOST_SIZES):
            filling = self._fill(option.offer.machine)
            count = sum([copies for _, _, copies in filling])
            value = self._value(filling, count, costs, option)
            if value > to_beat:
                best, best_filling, to_beat = option, filling, value * BULK_MARGIN
            if value >= GOOD_VALUE or count == self._copies_left:
                break
        for like, _, copies in best_filling:
            self._remove(like, copies)
        return PackedVm(best, [waiting.job for _, waiting, _ in best_filling])

    def _value(self, filling: _Filling, count: int, costs: JobCosts, option: LaunchOption) -> float:
        """Return the least that these jobs could cost, over what the VM is expected to cost."""
        overhead_s, run_time = self._overhead_s, costs.run_time
        least = sum([like.least_cost * copies * (each.mean_s + overhead_s) for like, each, copies in filling])
        last_end_s = max([each.mean_s for _, each, _ in filling], default=0.0)
        if run_time.is_learned and count > 1:
            last_end_s *= run_time.longest_of(1 + INDEPENDENCE * (count - 1)) / run_time.mean_s
        return least / (costs.rank(option).price * (last_end_s + overhead_s))

    def _fill(self, machine: Machine) -> _Filling:
        """Return the jobs that the scheduler would put on the machine."""
        free = machine.capacity
        heap = self._firsts.copy()  # A sorted list is a heap.
        filling: _Filling = []
        while heap:
            _, index, like = heapq.heappop(heap)
            if id(machine) not in like.needs:
                suits = not fit.mismatch(like.component, machine)
                like.needs[id(machine)] = fit.need(like.component, machine) if suits else None
            needed, waiting = like.needs[id(machine)], like.jobs[index]
            copies = min(fit.times(needed, free), waiting.copies) if needed else 0
            if not needed or not copies:
                heap = _still_fitting(heap, free)
                continue
            filling.append((like, waiting, copies))
            if copies * needed.cpus >= free.cpus:
                break
            free = fit.minus(free, needed, copies)
            if index + 1 < len(like.jobs):
                heapq.heappush(heap, (like.jobs[index + 1].position, index + 1, like))
        return filling

    def _remove(self, like: _LikeJobs, copies: int) -> None:
        del self._firsts[bisect_left(self._firsts, (like.jobs[0].position,))]
        like.remove(copies)
        self._copies_left -= copies
        if like.jobs:
            insort(self._firsts, (like.jobs[0].position, 0, like))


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
