"""`limits.budget`: which nodes may go on taking jobs, and which VMs may be launched.

The scheduler gives an open node to any waiting job that fits, before the daemon can react. So a node stays
open, or a VM is launched, only if the money left pays for it until the longest time limit of those jobs.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from statistics import median_low
from typing import NamedTuple

from nodemanager.model.capacity import Availability, NodeCapacity
from nodemanager.model.caps import BILLED, Cap, CapKind
from nodemanager.model.demand import Job, JobComponent, Shape
from nodemanager.model.machines import Machine, OfferKey
from nodemanager.model.snapshot import Snapshot
from nodemanager.model.wishlist import Wishlist
from nodemanager.model.wording import money
from nodemanager.policy.limits.budget import Spending
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.existing import one_node_component
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.user_limit import beyond_limit

SETTING = "limits.budget"
SHUTDOWN_S = 60.0
"""The time for which a VM is expected to be billed after its last job."""
TOLERANCE = 0.02
"""The share of the budget by which open nodes may overdraw it, so that a VM is not ended as it joins."""
_REVIEW_SHARE = 0.005
_NEXT_MONTH_S = 31 * 86400.0


class _Period(NamedTuple):
    """This month's rest, or the next month, in seconds from now, with the money that is left for it."""

    start_s: float
    end_s: float
    left: float

    def hours(self, duration_s: float) -> float:
        """Return how much of the next `duration_s` seconds falls into this period."""
        return max(min(duration_s, self.end_s) - self.start_s, 0.0) / 3600


class Funding:
    """What the budget allows at one moment. Its caps admit launches, and `unfunded` nodes must be drained."""

    def __init__(
        self,
        spending: Spending,
        offers: OfferIndex,
        snapshot: Snapshot,
        nodes: Sequence[NodeCapacity],
        boot_time_s: float,
        unix_time: float,
    ) -> None:
        self._offers, self._snapshot, self._boot_time_s = offers, snapshot, boot_time_s
        self._budget = budget = offers.settings.limits.budget or math.inf
        self._amount = money(budget, offers.settings.currency)
        self._nodes = [node for node in nodes if node.availability in BILLED]
        self._price = sum(node.price for node in self._nodes)
        self._is_spent = spending.spent + spending.committed >= budget
        month_s = spending.month.end - unix_time
        left = budget - spending.spent - spending.committed - self._price * SHUTDOWN_S / 3600
        self._periods = [
            _Period(0.0, month_s, left),
            _Period(month_s, month_s + _NEXT_MONTH_S, budget - spending.committed_later),
        ]
        self._longest_by_machine: dict[Machine, float] = {}
        self._shares: dict[OfferKey, float] = {}
        self._too_costly: list[Job] = []
        """The jobs of several nodes that the money would not pay for. They must never find enough nodes."""
        self._ready_components: dict[JobComponent, float] = {}
        """The components of the other jobs that could start, each with its longest limit, longest first."""
        self._sort_waiting_jobs(snapshot.waiting, begin_by=unix_time + boot_time_s)
        self._funded_s: dict[str, float] = {}
        self._left = [period.left for period in self._periods]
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
            reason = (
                f"what is left of {budget} would not pay for job {self._too_costly[0].id} until its time "
                "limit, so too few nodes are started for that job to run"
            )
            caps.append(Cap(CapKind.BUDGET_WIDE, reason, SETTING, ceiling=self._share_left, cost=self._share))
        months = ((CapKind.BUDGET_LOW, ""), (CapKind.BUDGET_NEXT_MONTH, " for next month"))
        for period, left, (kind, month) in zip(self._periods, self._left, months, strict=True):
            reason = (
                f"what is left of {budget}{month} would not pay for another VM until the longest time limit "
                "of the jobs that could take it"
            )
            cost = partial(self._cost_of_new_vm, period)
            caps.append(Cap(kind, reason, SETTING, ceiling=max(left, 0.0), cost=cost))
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
            costs = [launch.count * self._cost_of_new_vm(each, launch.offer.key) for each in self._periods]
            left = _minus(left, costs)
        unfunded, left = self._fund_other_nodes(wishlist, left)
        reason = f"what is left of {SETTING} ({self._amount}) would not pay for another job on it"
        to_drain = dict.fromkeys([*self.unfunded, *unfunded], reason) | dict(wishlist.to_drain)
        review_in_s = wishlist.review_in_s
        if self._price:
            review_in_s = min(review_in_s, max(left[0], _REVIEW_SHARE * self._budget) / self._price * 3600)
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
            costs = self._costs(node, longest_s)
            share = self._share(node.place.offer) if self._too_costly else 0.0
            if node.drainable and (self._overdraws(costs, self._left) or share > self._share_left):
                unfunded[node.name] = None
                continue
            self._funded_s[node.name] = longest_s
            self._left, self._share_left = _minus(self._left, costs), self._share_left - share
            if node.availability is Availability.BOOTING:
                boot_costs += self._costs(node, self._boot_time_s)[0]
        self._left = _minus(self._left, [boot_costs, 0.0])
        return unfunded

    def _fund_other_nodes(self, wishlist: Wishlist, left: list[float]) -> tuple[list[str], list[float]]:
        """Pay for the next job on each node that no job claims: a waiting one, or one like those running.

        Return the nodes that cannot be paid for, and the money that is then left.
        """
        limits = [job.time_limit or 0.0 for job in self._snapshot.running]
        usual_s = median_low(limits) if limits else 0.0
        unfunded = []
        # A node that `min_nodes` keeps is paid for first. Draining it would only move the claim to another.
        for node in sorted(self._open_nodes, key=lambda node: node.name not in wishlist.claimed):
            claim = wishlist.claimed.get(node.name)
            is_wanted = claim is not None and (claim.job_id is not None or node.unused)
            if is_wanted or node.name in self.unfunded or node.availability is Availability.BOOTING:
                continue
            needed = self._costs(node, max(usual_s, self._longest_limit_s(node.machine)))
            costs = _minus(needed, self._costs(node, self._funded_s[node.name]))
            is_finished = node.drained_for_limit and node.unused
            if node.drainable and (is_finished or (any(costs) and self._overdraws(costs, left))):
                unfunded.append(node.name)
            else:
                left = _minus(left, costs)
        return unfunded, left

    def _costs(self, node: NodeCapacity, duration_s: float) -> list[float]:
        return [node.price * period.hours(duration_s) for period in self._periods]

    def _overdraws(self, costs: list[float], left: list[float]) -> bool:
        margin = TOLERANCE * self._budget
        return costs[0] > left[0] + margin or costs[1] > max(left[1] + margin, 0.0)

    @cached_property
    def _open_nodes(self) -> list[NodeCapacity]:
        """The nodes that take jobs or soon could. Those that cannot be drained are paid for first."""
        nodes = [node for node in self._nodes if node.availability <= Availability.BOOTING]
        return sorted(nodes, key=lambda node: (node.drainable, node.availability, node.weight, node.name))

    def _sort_waiting_jobs(self, waiting: Sequence[Job], begin_by: float) -> None:
        longest: dict[Shape, float] = {}
        kinds = {
            (id(job.shape), job.user, job.time_limit): job for job in reversed(waiting) if not job.not_ready
        }
        in_order = list(reversed(kinds.values()))
        # A job that begins later takes time here too, so it counts, but after those that are planned for.
        soonest_first = sorted(in_order, key=lambda job: job.begin_at > begin_by)
        beyond = beyond_limit(soonest_first, begin_by=math.inf)
        for job in in_order:
            if beyond and (job.user, job.shape) in beyond:
                continue
            if not job.time_limit or one_node_component(job.shape) or self._is_affordable(job):
                longest[job.shape] = max(longest.get(job.shape, 0.0), job.time_limit or 0.0)
            elif self._least_price(job) < math.inf:
                self._too_costly.append(job)
        for shape, limit_s in sorted(longest.items(), key=lambda each: -each[1]):
            for component in shape:
                self._ready_components.setdefault(component, limit_s)

    def _is_affordable(self, job: Job) -> bool:
        price, margin = self._least_price(job), TOLERANCE * self._budget
        if price == math.inf:
            return False
        return all(
            price * each.hours(job.time_limit or 0) <= max(each.left, 0) + margin for each in self._periods
        )

    def _least_price(self, job: Job) -> float:
        """Return the lowest price of all the job's VMs. It is infinite if `max_nodes` is too low."""
        return sum(self._offers.least_price_within_limit(component) for component in job.shape)

    def _longest_limit_s(self, machine: Machine) -> float:
        """Return the longest time limit among the waiting jobs that could run on this machine."""
        if machine not in self._longest_by_machine:
            limits = self._ready_components.items()
            fitting = (limit_s for component, limit_s in limits if not fit.misfit(component, machine))
            self._longest_by_machine[machine] = next(fitting, 0.0)
        return self._longest_by_machine[machine]

    def _cost_of_new_vm(self, period: _Period, key: OfferKey) -> float:
        offer = self._offers.by_key[key]
        return offer.price * period.hours(
            self._boot_time_s + self._longest_limit_s(offer.machine) + SHUTDOWN_S
        )

    def _share(self, key: OfferKey) -> float:
        """Return the largest share that one VM of the offer is of the nodes which a too costly job needs."""
        offer = self._offers.by_key.get(key)
        if offer and key not in self._shares:
            widest = (max(job.shape, key=lambda each: each.min_nodes) for job in self._too_costly)
            fitting = (each for each in widest if not fit.mismatch(each, offer.machine))
            counts = (fit.vms_needed(each, offer.machine) for each in fitting)
            self._shares[key] = max((1 / count for count in counts if count), default=0.0)
        return self._shares.get(key, 0.0)


def _minus(amounts: list[float], costs: list[float]) -> list[float]:
    return [amount - cost for amount, cost in zip(amounts, costs, strict=True)]
