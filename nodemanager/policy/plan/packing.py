"""Whether a larger size is better value for a one-node job, given the waiting jobs behind it.

The scheduler gives a new node to the waiting jobs in their order, each that still fits, and not to those that
would suit it best. So each size is judged by the jobs that it would really get, and by how long the last of
them is likely to keep it up.
"""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice, tee
from typing import NamedTuple

from nodemanager.model.demand import Job, Shape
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
_MOST_GROUPS_OF_A_SHAPE = 8


class PackedVm(NamedTuple):
    """A VM to launch, and the waiting jobs that it is expected to get."""

    option: LaunchOption
    jobs: list[Job]


class Shortlist:
    """The launches among which a VM is chosen, best first. Each is worked out when it is first read."""

    def __init__(self, best: LaunchOption, rest: Iterator[LaunchOption]) -> None:
        self.best = best
        self._unread: Iterator[LaunchOption] = chain([best], rest)

    def __iter__(self) -> Iterator[LaunchOption]:
        self._unread, options = tee(self._unread)
        return options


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
        "sort_keys",
    )

    def __init__(self, unserved: Unserved, offers: OfferIndex) -> None:
        self.jobs, self.sort_keys, self.first = unserved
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
"""A job's sort key in the queue, its index among the like jobs, and those jobs."""
_Filling = list[tuple[_LikeJobs, Job, int]]
"""The jobs that one VM would get, each with its number of copies."""


def _few_of_each_shape(backlog: Iterable[Unserved]) -> Iterator[Unserved]:
    """Merge a shape's groups where it has many, as when each job has its own begin time. A VM is filled by
    looking at the first job of each."""
    by_shape: dict[Shape, list[Unserved]] = defaultdict(list)
    for each in backlog:
        by_shape[each.jobs[each.first].shape].append(each)
    for groups in by_shape.values():
        if len(groups) <= _MOST_GROUPS_OF_A_SHAPE:
            yield from groups
            continue
        job_at: dict[float, Job] = {}
        for jobs, sort_keys, first in groups:
            job_at.update(zip(sort_keys[first:], jobs[first:], strict=True))
        sort_keys = sorted(job_at)
        yield Unserved([job_at[key] for key in sort_keys], sort_keys)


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
        self._likes = [
            like for each in _few_of_each_shape(backlog) if (like := _LikeJobs(each, costs.offers)).least_cost
        ]
        self._firsts: list[_NextJob] = sorted(
            (like.sort_keys[like.first], like.first, like) for like in self._likes
        )
        """The first job of each shape that can be bought for, in the order of the queue."""
        self._jobs_left = sum(len(like.jobs) - like.first for like in self._likes)
        self._least_memory: dict[tuple[float, int], float] = {}
        """For free CPUs and devices, the least memory that any job which fits into them needs."""
        self._one_job_each: dict[Shortlist, LaunchOption] = {}
        """The choice from each shortlist on whose sizes no waiting job fits beside the first. Jobs only leave
        the backlog, so the same choice would be made again."""
        self._means_s: dict[str, float] = {}
        """A cache of the jobs' likely run times, by id."""

    def skip_to(self, sort_key: float) -> None:
        """Forget the jobs before this sort key in the queue, which the planner has dealt with."""
        while self._firsts and self._firsts[0][0] < sort_key:
            self._drop_first(self._firsts[0][2])

    def choose(self, costs: JobCosts, options: Shortlist) -> PackedVm:
        """Return the option of best value, and take the jobs that its VM would get out of the backlog.

        All the options fit the component and may be launched.
        """
        if not self._firsts or self._firsts[0][2].component != costs.component:
            # The job is not in the backlog: others have taken the node it was to get.
            return PackedVm(options.best, [])
        _, first, first_like = self._firsts[0]
        if options in self._one_job_each and first_like.jobs[first].copies == 1:
            self._drop_first(first_like)
            return PackedVm(self._one_job_each[options], [first_like.jobs[first]])
        best, best_filling, to_beat = options.best, _Filling(), 0.0
        takes_one_job = True
        for option in islice(options, MOST_SIZES):
            filling = self._fill(option.offer.machine)
            value = self._value(filling, costs, option)
            if value > to_beat:
                best, best_filling, to_beat = option, filling, value * BULK_MARGIN
            takes_one_job = takes_one_job and len(filling) == 1 and filling[0][2] == 1
            if value >= GOOD_VALUE or self._is_whole_backlog(filling):
                break
        if takes_one_job and first_like.jobs[first].copies == 1:
            self._one_job_each[options] = best
        jobs = []
        for like, job, copies in best_filling:
            jobs.append(job)
            like.copies_taken += copies
            if like.copies_taken == job.copies:
                self._drop_first(like)
        return PackedVm(best, jobs)

    def _is_whole_backlog(self, filling: _Filling) -> bool:
        if len(filling) < self._jobs_left:
            return False
        taken = sum(like.copies_taken for like in self._likes)
        return sum(copies for _, _, copies in filling) == sum(job.copies for _, job, _ in filling) - taken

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

    def _fill(self, machine: Machine) -> _Filling:
        """Return the jobs that the scheduler would put on the machine."""
        free = machine.capacity
        cpus, memory, devices = free.cpus, free.memory_mib, fit.device_count(free.devices)
        filling: _Filling = []
        in_order = self._firsts.copy()
        for _, index, like in in_order:
            if like.memory > memory or like.cpus > cpus or like.devices > devices:
                continue
            needed, job = like.needs.get(id(machine)) or like.need_on(machine), like.jobs[index]
            if not needed or needed.cpus > cpus or needed.memory_mib > memory:
                continue
            copies = job.copies - like.copies_taken if index == like.first else job.copies
            if copies > 1 or needed.devices or needed.detail:
                free = Resources(cpus, memory, free.devices, free.detail)
                copies = min(copies, fit.times(needed, free))
                if not copies:
                    continue
                free = fit.minus(free, needed, copies)
                devices -= copies * like.devices
            filling.append((like, job, copies))
            cpus, memory = cpus - copies * needed.cpus, memory - copies * needed.memory_mib
            if memory < (self._least_memory.get((cpus, devices)) or self._find_least_memory(cpus, devices)):
                break
            if index + 1 < len(like.jobs):
                # The next like job lands behind this one, where the loop has yet to come.
                insort(in_order, (like.sort_keys[index + 1], index + 1, like))
        return filling

    def _find_least_memory(self, cpus: float, devices: int) -> float:
        if (cpus, devices) not in self._least_memory:
            fitting = [like.memory for like in self._likes if like.cpus <= cpus and like.devices <= devices]
            self._least_memory[cpus, devices] = min(fitting, default=math.inf)
        return self._least_memory[cpus, devices]

    def _drop_first(self, like: _LikeJobs) -> None:
        firsts = self._firsts
        del firsts[0 if firsts[0][2] is like else bisect_left(firsts, (like.sort_keys[like.first],))]
        like.first += 1
        like.copies_taken = 0
        self._jobs_left -= 1
        if like.first < len(like.jobs):
            insort(firsts, (like.sort_keys[like.first], like.first, like))
