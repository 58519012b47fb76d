"""`limits.budget`: which nodes may go on taking jobs, and which VMs may be launched.

The scheduler gives an open node to any waiting job that fits, before the daemon can react. So a node stays
open, or a VM is launched, only if the money left pays for it until the longest time limit of those jobs.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import attrgetter, itemgetter
from statistics import median_low

from nodemanager.model.capacity import Availability, NodeCapacity
from nodemanager.model.caps import BILLED, Cap, CapKind
from nodemanager.model.demand import Job, JobComponent, RunningJob, Shape
from nodemanager.model.machines import Machine, OfferKey
from nodemanager.model.wishlist import Wishlist
from nodemanager.model.wording import money
from nodemanager.policy.limits.budget import Spending
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.existing import one_node_component
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.queue_index import QueueIndex
from nodemanager.policy.plan.user_limit import beyond_limit

SETTING = "limits.budget"
SHUTDOWN_S = 60.0
"""The time for which a VM is expected to be billed after its last job."""
TOLERANCE = 0.02
"""The share of the budget by which open nodes may overdraw it, so that a VM is not ended as it joins."""
_REVIEW_SHARE = 0.005
_NEXT_MONTH_S = 31 * 86400.0


_Amounts = tuple[float, float]
"""Money or hours: those of the rest of this month, and those of the next month."""
_THIS_MONTH, _NEXT_MONTH = 0, 1


class Funding:
    """What the budget allows at one moment. Its caps admit launches, and `unfunded` nodes must be drained."""

    def __init__(
        self,
        spending: Spending,
        offers: OfferIndex,
        queue: QueueIndex,
        running: Sequence[RunningJob],
        nodes: Sequence[NodeCapacity],
        boot_time_s: float,
        unix_time: float,
    ) -> None:
        self._offers, self._running, self._boot_time_s = offers, running, boot_time_s
        self._budget = budget = offers.settings.limits.budget or math.inf
        self._amount = money(budget, offers.settings.currency)
        self._nodes = [node for node in nodes if node.availability in BILLED]
        self._price = sum(node.price for node in self._nodes)
        self._is_spent = spending.spent + spending.committed >= budget
        self._month_left_s = spending.month.end - unix_time
        left = budget - spending.spent - spending.committed - self._price * SHUTDOWN_S / 3600
        self._left: _Amounts = left, budget - spending.committed_later
        self._hours_by_duration: dict[float, _Amounts] = {}
        self._longest_by_machine: dict[Machine, float] = {}
        self._shares: dict[OfferKey, float] = {}
        self._too_costly: dict[Shape, Job] = {}
        """The first job of each shape of several nodes that the money would not pay for. Such jobs must never
        find enough nodes."""
        self._ready_components: dict[JobComponent, float] = {}
        """The components of the other jobs that could start, each with its longest limit, longest first."""
        self._sort_waiting_jobs(queue, begin_by=unix_time + boot_time_s)
        self._funded_s: dict[str, float] = {}
        self._share_left = 1 - 1e-6
        self.unfunded = self._fund_nodes_with_room()

    @property
    def caps(self) -> list[Cap]:
        budget = f"{SETTING} ({self._amount})"
        if self._is_spent:
            reason = f"{SETTING} of {self._amount} is spent or committed for this month"
            return [Cap(CapKind.BUDGET_SPENT, reason, SETTING)]
        caps = []
        if self._too_costly:
            first = next(iter(self._too_costly.values()))
            reason = (
                f"what is left of {budget} would not pay for job {first.id} until its time "
                "limit, so too few nodes are started for that job to run"
            )
            caps.append(Cap(CapKind.BUDGET_WIDE, reason, SETTING, ceiling=self._share_left, cost=self._share))
        months = (
            (_THIS_MONTH, CapKind.BUDGET_LOW, ""),
            (_NEXT_MONTH, CapKind.BUDGET_NEXT_MONTH, " for next month"),
        )
        for month, kind, when in months:
            reason = (
                f"what is left of {budget}{when} would not pay for another VM until the longest time limit "
                "of the jobs that could take it"
            )
            cost = partial(self._cost_of_new_vm, month)
            caps.append(Cap(kind, reason, SETTING, ceiling=max(self._left[month], 0.0), cost=cost))
        return caps

    def withhold(self, nodes: Iterable[NodeCapacity]) -> list[NodeCapacity]:
        """Return the nodes for the planner, which must put no job on one that is unfunded."""
        return [
            node._replace(availability=Availability.UNAVAILABLE, reclaimable=False, cordoned=False)
            if node.name in self.unfunded
            else node
            for node in nodes
        ]

    def apply(self, wishlist: Wishlist) -> Wishlist:
        """Add to the plan the nodes that the budget drains, and the time at which the money may run out."""
        left = self._left
        for launch in wishlist.launches:
            price = launch.count * launch.offer.price
            left = _minus(left, self._costs(price, self._billed_s(launch.offer.machine)))
        unfunded, left = self._fund_other_nodes(wishlist, left)
        reason = f"what is left of {SETTING} ({self._amount}) would not pay for another job on it"
        to_drain = dict.fromkeys([*self.unfunded, *unfunded], reason) | dict(wishlist.to_drain)
        review_in_s = wishlist.review_in_s
        if self._price:
            to_spend = max(left[_THIS_MONTH], _REVIEW_SHARE * self._budget)
            review_in_s = min(review_in_s, to_spend / self._price * 3600)
        return replace(wishlist, to_drain=to_drain, review_in_s=review_in_s)

    def _fund_nodes_with_room(self) -> dict[str, None]:
        """Pay for the next job on each node that a waiting job could take now, ahead of any launch.

        Return the nodes that cannot be paid for.
        """
        unfunded: dict[str, None] = {}
        least = [fit.least(component) for component in self._ready_components]
        cpus = min((each.cpus for each in least), default=0)
        memory_mib = min((each.memory_mib for each in least), default=0)
        boot_costs = 0.0
        for node in self._open_nodes:
            has_room = node.free.cpus >= cpus and node.free.memory_mib >= memory_mib
            longest_s = self._longest_limit_s(node.machine) if has_room or not node.drainable else 0.0
            costs = self._costs(node.price, longest_s)
            share = self._share(node.place.offer) if self._too_costly else 0.0
            if node.drainable and (self._overdraws(costs, self._left) or share > self._share_left):
                unfunded[node.name] = None
                continue
            self._funded_s[node.name] = longest_s
            self._left, self._share_left = _minus(self._left, costs), self._share_left - share
            if node.availability is Availability.BOOTING:
                boot_costs += self._costs(node.price, self._boot_time_s)[_THIS_MONTH]
        self._left = _minus(self._left, (boot_costs, 0.0))
        return unfunded

    def _fund_other_nodes(self, wishlist: Wishlist, left: _Amounts) -> tuple[list[str], _Amounts]:
        """Pay for the next job on each node that no job claims: a waiting one, or one like those running.

        Return the nodes that cannot be paid for, and the money that is then left.
        """
        limits = [job.time_limit or 0.0 for job in self._running]
        usual_s = median_low(limits) if limits else 0.0
        unfunded = []
        # A node that `min_nodes` keeps is paid for first. Draining it would only move the claim to another.
        for node in sorted(self._open_nodes, key=lambda node: node.name not in wishlist.claimed):
            claim = wishlist.claimed.get(node.name)
            is_wanted = claim is not None and (claim.job_id is not None or node.unused)
            if is_wanted or node.name in self.unfunded or node.availability is Availability.BOOTING:
                continue
            needed = self._costs(node.price, max(usual_s, self._longest_limit_s(node.machine)))
            costs = _minus(needed, self._costs(node.price, self._funded_s[node.name]))
            is_finished = node.drained_for_limit and node.unused
            if node.drainable and (is_finished or (any(costs) and self._overdraws(costs, left))):
                unfunded.append(node.name)
            else:
                left = _minus(left, costs)
        return unfunded, left

    def _costs(self, price: float, duration_s: float) -> _Amounts:
        """Return what the next `duration_s` seconds cost at this price."""
        hours = self._hours_by_duration.get(duration_s)
        if hours is None:
            this_month_s = max(min(duration_s, self._month_left_s), 0.0)
            next_month_s = min(duration_s - this_month_s, _NEXT_MONTH_S)
            hours = self._hours_by_duration[duration_s] = this_month_s / 3600, next_month_s / 3600
        return price * hours[_THIS_MONTH], price * hours[_NEXT_MONTH]

    def _overdraws(self, costs: _Amounts, left: _Amounts) -> bool:
        margin = TOLERANCE * self._budget
        if costs[_THIS_MONTH] > left[_THIS_MONTH] + margin:
            return True
        return costs[_NEXT_MONTH] > 0 and costs[_NEXT_MONTH] > left[_NEXT_MONTH] + margin

    @cached_property
    def _open_nodes(self) -> list[NodeCapacity]:
        """The nodes that take jobs or soon could. Those that cannot be drained are paid for first."""
        nodes = [node for node in self._nodes if node.availability <= Availability.BOOTING]
        return sorted(nodes, key=attrgetter("drainable", "availability", "weight", "name"))

    def _sort_waiting_jobs(self, queue: QueueIndex, begin_by: float) -> None:
        longest: dict[Shape, float] = {}
        beyond = beyond_limit(queue, begin_by)
        ready = (group for group in queue.by_key.values() if not group.jobs[0].not_ready)
        firsts = [first for group in ready for first in group.first_of_each_time_limit()]
        for _, job in sorted(firsts, key=itemgetter(0)):
            if beyond and (job.user, job.shape) in beyond:
                continue
            if not job.time_limit or one_node_component(job.shape) or self._is_affordable(job):
                longest[job.shape] = max(longest.get(job.shape, 0.0), job.time_limit or 0.0)
            elif self._least_price(job) < math.inf:
                self._too_costly.setdefault(job.shape, job)
        for shape, limit_s in sorted(longest.items(), key=lambda each: -each[1]):
            for component in shape:
                self._ready_components.setdefault(component, limit_s)

    def _is_affordable(self, job: Job) -> bool:
        price, margin = self._least_price(job), TOLERANCE * self._budget
        if price == math.inf:
            return False
        costs = self._costs(price, job.time_limit or 0)
        return all(cost <= max(left, 0) + margin for cost, left in zip(costs, self._left, strict=True))

    def _least_price(self, job: Job) -> float:
        """Return the lowest price of all the job's VMs. It is infinite if `max_nodes` is too low."""
        return sum(self._offers.least_price_within_limit(component) for component in job.shape)

    def _longest_limit_s(self, machine: Machine) -> float:
        """Return the longest time limit among the waiting jobs that could run on this machine."""
        longest_s = self._longest_by_machine.get(machine)
        if longest_s is None:
            limits = self._ready_components.items()
            fitting = (limit_s for component, limit_s in limits if not fit.misfit(component, machine))
            longest_s = self._longest_by_machine[machine] = next(fitting, 0.0)
        return longest_s

    def _billed_s(self, machine: Machine) -> float:
        """Return the longest that a new VM could be billed for the first job that takes it."""
        return self._boot_time_s + self._longest_limit_s(machine) + SHUTDOWN_S

    def _cost_of_new_vm(self, month: int, key: OfferKey) -> float:
        offer = self._offers.by_key[key]
        return self._costs(offer.price, self._billed_s(offer.machine))[month]

    def _share(self, key: OfferKey) -> float:
        """Return the largest share that one VM of the offer is of the nodes which a too costly job needs."""
        offer = self._offers.by_key.get(key)
        if offer and key not in self._shares:
            widest = (max(shape, key=lambda each: each.min_nodes) for shape in self._too_costly)
            fitting = (each for each in widest if not fit.mismatch(each, offer.machine))
            counts = (fit.vms_needed(each, offer.machine) for each in fitting)
            self._shares[key] = max((1 / count for count in counts if count), default=0.0)
        return self._shares.get(key, 0.0)


def _minus(amounts: _Amounts, costs: _Amounts) -> _Amounts:
    return amounts[_THIS_MONTH] - costs[_THIS_MONTH], amounts[_NEXT_MONTH] - costs[_NEXT_MONTH]
