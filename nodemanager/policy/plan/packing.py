"""Whether a larger size is better value for a one-node job, given the waiting jobs behind it.

The scheduler gives a new node to the waiting jobs in their order, each that still fits, and not to those that
would suit it best. So each size is judged by the jobs that it would really get, and by how long the last of
them is likely to keep it up.
"""

import math
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from nodemanager.model.demand import Job
from nodemanager.model.machines import Machine, Offer, Resources
from nodemanager.policy.limits.ledger import LaunchOption
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.backlog import Unserved
from nodemanager.policy.plan.expected_cost import Costs, JobCosts
from nodemanager.policy.plan.offer_index import OfferIndex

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


class _LikeJobs:
    """Waiting jobs of one shape that have no capacity yet: those from `first` on."""

    __slots__ = (
        "component",
        "copies_taken",
        "cpus",
        "devices",
        "first",
        "jobs",
        "least_cost",
        "memory",
        "needs",
        "ranks",
    )

    def __init__(self, unserved: Unserved, offers: OfferIndex) -> None:
        self.jobs, self.ranks, self.first = unserved
        self.copies_taken = 0
        """The copies of the first job that have been given to VMs."""
        (self.component,) = self.jobs[self.first].shape
        self.least_cost = offers.least_cost(self.component)
        self.cpus, self.memory, devices, _ = fit.least(self.component)
        self.devices = fit.device_count(devices)
        self.needs: dict[int, Resources | None] = {}
        """A cache of what one job takes of a machine, by the machine's identity. None if it is unsuitable."""

    def need_on(self, machine: Machine) -> Resources | None:
        if id(machine) not in self.needs:
            suits = not fit.mismatch(self.component, machine)
            self.needs[id(machine)] = fit.need(self.component, machine) if suits else None
        return self.needs[id(machine)]


_NextJob = tuple[float, int, _LikeJobs]
"""A job's rank in the queue, its index among the like jobs, and those jobs."""
_Filling = list[tuple[_LikeJobs, Job, int]]
"""The jobs that one VM would get, each with its number of copies."""


def worth_trying(offer: Offer, cheaper: Iterable[Offer]) -> bool:
    """Return whether the offer has more of some resource than each of the cheaper ones."""
    has = offer.machine.capacity
    rivals = (other.machine.capacity for other in cheaper)
    as_large = (other for other in rivals if other.cpus >= has.cpus and other.memory_mib >= has.memory_mib)
    return not any(fit.times(Resources(has.cpus, has.memory_mib, has.devices), other) for other in as_large)


class Packer:
    """Fills imagined VMs from the backlog of one plan, to compare sizes."""

    def __init__(self, costs: Costs, backlog: Iterable[Unserved]) -> None:
        self._overhead_s, self._run_time = costs.overhead_s, costs.forecast.run_time
        self._likes = [like for each in backlog if (like := _LikeJobs(each, costs.offers)).least_cost]
        self._firsts: list[_NextJob] = sorted(
            (like.ranks[like.first], like.first, like) for like in self._likes
        )
        """The first job of each shape that can be bought for, in the order of the queue."""
        self._jobs_left = sum(len(like.jobs) - like.first for like in self._likes)
        self._least_memory: dict[tuple[float, int], float] = {}
        """For free CPUs and devices, the least memory that any job which fits into them needs."""
        self._means_s: dict[str, float] = {}
        """A cache of the jobs' likely run times, by id."""

    def skip_to(self, rank: float) -> None:
        """Forget the jobs before this rank in the queue, which the planner has dealt with."""
        while self._firsts and self._firsts[0][0] < rank:
            self._drop_first(self._firsts[0][2])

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
            filling, whole_jobs = self._fill(option.offer.machine)
            value = self._value(filling, costs, option)
            if value > to_beat:
                best, best_filling, to_beat = option, filling, value * BULK_MARGIN
            if value >= GOOD_VALUE or whole_jobs == self._jobs_left:
                break
        jobs = []
        for like, job, copies in best_filling:
            jobs.append(job)
            like.copies_taken += copies
            if like.copies_taken == job.copies:
                self._drop_first(like)
        return PackedVm(best, jobs)

    def _value(self, filling: _Filling, costs: JobCosts, option: LaunchOption) -> float:
        """Return the least that these jobs could cost, over what the VM is expected to cost."""
        overhead_s, run_time = self._overhead_s, costs.run_time
        least = last_end_s = 0.0
        count = 0
        for like, job, copies in filling:
            mean_s = self._means_s.get(job.id)
            if mean_s is None:
                mean_s = self._means_s[job.id] = self._run_time(job).mean_s
            least += like.least_cost * copies * (mean_s + overhead_s)
            count += copies
            if mean_s > last_end_s:
                last_end_s = mean_s
        if run_time.is_learned and count > 1:
            last_end_s *= run_time.longest_of(1 + INDEPENDENCE * (count - 1)) / run_time.mean_s
        return least / (costs.price_of_one(option) * (last_end_s + overhead_s))

    def _fill(self, machine: Machine) -> tuple[_Filling, int]:
        """Return the jobs that the scheduler would put on the machine, and how many of them fit whole."""
        free = machine.capacity
        cpus, memory, devices = free.cpus, free.memory_mib, fit.device_count(free.devices)
        filling: _Filling = []
        whole_jobs = 0
        in_order = self._firsts.copy()
        for _, index, like in in_order:
            if like.memory > memory or like.cpus > cpus or like.devices > devices:
                continue
            needed = like.needs.get(id(machine)) or like.need_on(machine)
            if not needed or not (copies := fit.times(needed, free)):
                continue
            job = like.jobs[index]
            waiting = job.copies - like.copies_taken if index == like.first else job.copies
            if copies >= waiting:
                copies = waiting
                whole_jobs += 1
            filling.append((like, job, copies))
            cpus, memory = cpus - copies * needed.cpus, memory - copies * needed.memory_mib
            devices -= copies * like.devices
            if memory < (self._least_memory.get((cpus, devices)) or self._find_least_memory(cpus, devices)):
                break
            free = fit.minus(free, needed, copies)
            if index + 1 < len(like.jobs):
                # The next like job lands behind this one, where the loop has yet to come.
                insort(in_order, (like.ranks[index + 1], index + 1, like))
        return filling, whole_jobs

    def _find_least_memory(self, cpus: float, devices: int) -> float:
        if (cpus, devices) not in self._least_memory:
            fitting = [like.memory for like in self._likes if like.cpus <= cpus and like.devices <= devices]
            self._least_memory[cpus, devices] = min(fitting, default=math.inf)
        return self._least_memory[cpus, devices]

    def _drop_first(self, like: _LikeJobs) -> None:
        firsts = self._firsts
        del firsts[0 if firsts[0][2] is like else bisect_left(firsts, (like.ranks[like.first],))]
        like.first += 1
        like.copies_taken = 0
        self._jobs_left -= 1
        if like.first < len(like.jobs):
            insort(firsts, (like.ranks[like.first], like.first, like))
