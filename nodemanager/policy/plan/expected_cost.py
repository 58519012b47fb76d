"""What a job is expected to cost on a new VM or on a node that is there, counting the work that may be lost.

docs/spot.md explains the sums. Costs here are for one of the job's nodes, in price per hour times seconds.
"""

import heapq
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

from nodemanager.model.capacity import NodeCapacity
from nodemanager.model.demand import Job, JobComponent
from nodemanager.model.machines import Offer, OfferKey
from nodemanager.policy.limits.ledger import LaunchOption
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.forecast import Forecast
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.run_times import RunTime

MOST_RECLAIMS = 5
"""The number of reclaims after which a job runs on demand, if it can."""
LOST_TIME_WEIGHT = 0.4
"""Lost work also delays the job's owner. That is charged at this share of the on-demand price."""
SHARE_WEIGHT = 0.5
"""Room on a node that stays up anyway could have gone to a later job. It is charged at this share of its
price."""
SHUTDOWN_S = 40.0
"""The time for which a VM is expected to be billed after its last job."""
_LONGEST_EXPONENT = 50.0


class Rank(NamedTuple):
    """What launches are sorted by. Lower is better, and the first field that differs decides."""

    minus_priority: int
    is_last_resort: bool
    """Whether the launch is on spot, and its job has been reclaimed too often."""
    price: float
    """The price for an hour of all the VMs. On spot it is raised by the expected cost of reclaims."""
    vms: int


class JobCosts:
    """The expected costs of one component of the jobs that have one likely run time."""

    def __init__(
        self, component: JobComponent, reclaims: int, estimate: Callable[[], RunTime], costs: "Costs"
    ) -> None:
        """`estimate` is called only when needed, since offers on demand are ranked without a run time."""
        self.component, self.reclaims, self._estimate = component, reclaims, estimate
        self._offers, self._forecast, self._overhead_s = costs.offers, costs.forecast, costs.overhead_s
        self.must_leave_spot = reclaims >= MOST_RECLAIMS
        self._prices_with_risk: dict[tuple[OfferKey, str, int], float] = {}

    @cached_property
    def run_time(self) -> RunTime:
        return self._estimate()

    @property
    def billed_s(self) -> float:
        """The time for which a VM of the job's own is likely to be billed, if it is not reclaimed."""
        return self.run_time.mean_s + self._overhead_s

    def tier(self, offer: Offer) -> tuple[int, bool]:
        """Return the part of an offer's rank that no price can make up for."""
        return -offer.priority, self.must_leave_spot and offer.key.spot

    def rank(self, option: LaunchOption, nodes: int | None = None) -> Rank:
        """Rank a launch. `nodes` is the job's whole width, if it also has nodes that are there."""
        offer, zone, vms = option
        price = offer.price
        if offer.key.spot:
            key = offer.key, zone, nodes or vms
            if key not in self._prices_with_risk:
                self._prices_with_risk[key] = self._price_with_risk(offer, zone, nodes or vms)
            price = self._prices_with_risk[key]
        return Rank(*self.tier(offer), round(price * vms, 9), vms)

    def price_of_one(self, option: LaunchOption) -> float:
        """Return the price by which a launch of one VM is ranked."""
        return self.rank(option).price if option.offer.key.spot else option.offer.price

    def best_first(self, offers: Iterable[Offer]) -> Iterator[LaunchOption]:
        """Yield one VM of each offer in each zone, by rank. The offers come by priority and then by price.

        Risk only adds to a price, so few offers need be ranked in order to find the best.
        """
        waiting: list[tuple[Rank, int, int, LaunchOption]] = []
        for number, offer in enumerate(offers):
            if not waiting and not offer.key.spot:
                yield from self._offers.options(offer, self.component)
                continue
            at_best = Rank(-offer.priority, False, round(offer.price, 9), 1)
            while waiting and waiting[0][0] <= at_best:
                yield heapq.heappop(waiting)[-1]
            for zone_number, option in enumerate(self._offers.options(offer, self.component)):
                heapq.heappush(waiting, (self.rank(option), number, zone_number, option))
        yield from (entry[-1] for entry in sorted(waiting))

    def best_of(self, offers: Iterable[Offer]) -> LaunchOption | None:
        """Return the best launch of all the component's nodes, whatever the caps allow."""
        best: tuple[Rank, LaunchOption] | None = None
        for offer in offers:
            if best and best[0] <= Rank(-offer.priority, False, offer.price * self.component.min_nodes, 0):
                break
            if vms := self._offers.vms_needed(self.component, offer):
                for option in self._offers.options(offer, self.component):
                    rank = self.rank(option := option._replace(vms=vms))
                    if best is None or rank < best[0]:
                        best = rank, option
        return best[1] if best else None

    def total(self, option: LaunchOption) -> float:
        """Return the money that the component is expected to cost on these new VMs."""
        return self.rank(option).price * self.billed_s / 3600

    def risk(self, option: LaunchOption) -> float:
        """Return the chance that one of these VMs is reclaimed before the job has ended."""
        rate = self._forecast.rates.per_second(option.offer, option.zone) * option.vms
        return sum(chance * -math.expm1(-rate * seconds) for seconds, chance in self.run_time.chances)

    def saving_on(self, node: NodeCapacity, busy_s: float) -> float:
        """Return how much less the job would cost on this node than on a new VM. It may be negative.

        The job pays in full for the time by which it would keep the node up longer than `busy_s`.
        """
        offer = self._offers.by_key.get(node.place.offer)
        if self._new_vm is None or offer is None:
            return math.inf
        nodes, new_price, avoids_spot = self._new_vm
        if offer.key.spot and avoids_spot:
            return -math.inf
        rate = self._forecast.rates.per_second(offer, node.place.zone) * nodes
        discount = 1 - SHARE_WEIGHT * fit.share_of(self.component, node.machine)
        cost = 0.0
        for seconds, chance in self.run_time.chances:
            ran_s, shared_s = _until_reclaim_s(seconds, rate), _until_reclaim_s(min(seconds, busy_s), rate)
            here = node.price * (ran_s - discount * shared_s)
            if rate:
                risk = rate * ran_s
                here += self._delay_price(offer, nodes) * (ran_s - seconds * (1 - risk))
                here += risk * new_price * (seconds + self._overhead_s)
            cost += chance * here
        return new_price * self.billed_s - cost

    @cached_property
    def _new_vm(self) -> tuple[int, float, bool] | None:
        """Of the best launch: its VMs, the price of one with its risk, and whether spot is ruled out."""
        best = self.best_of(self._offers.fitting(self.component))
        if best is None:
            return None
        return best.vms, self.rank(best).price / best.vms, self.must_leave_spot and not best.offer.key.spot

    def _price_with_risk(self, offer: Offer, zone: str, nodes: int) -> float:
        """Return the on-demand price that would be as good for this job as the spot offer.

        After a reclaim the job either stays on spot until a run succeeds, or moves to on demand.
        """
        rate = self._forecast.rates.per_second(offer, zone) * nodes
        on_demand, delay_price = (
            max(self._on_demand_price / nodes, offer.price),
            self._delay_price(offer, nodes),
        )
        cost = 0.0
        for seconds, chance in self.run_time.chances:
            needed_s = seconds + self._overhead_s
            all_runs_s = math.expm1(min(rate * needed_s, _LONGEST_EXPONENT)) / rate
            staying = offer.price * all_runs_s + delay_price * (all_runs_s - needed_s)
            first_run_s = _until_reclaim_s(needed_s, rate)
            risk = rate * first_run_s
            lost_s = first_run_s - needed_s * (1 - risk)
            moving = offer.price * first_run_s + delay_price * lost_s + risk * on_demand * needed_s
            cost += chance * min(staying, moving)
        return max(cost / self.billed_s, offer.price)

    def _delay_price(self, offer: Offer, nodes: int) -> float:
        has_on_demand = self._on_demand_price < math.inf
        return LOST_TIME_WEIGHT * (self._on_demand_price / nodes if has_on_demand else offer.price)

    @cached_property
    def _on_demand_price(self) -> float:
        return self._offers.summary(self.component).on_demand_price


class Costs:
    """The JobCosts of one plan. Like jobs share one."""

    def __init__(self, offers: OfferIndex, forecast: Forecast, boot_time_s: float) -> None:
        self.offers, self.forecast = offers, forecast
        self.overhead_s = boot_time_s + SHUTDOWN_S
        self._of: dict[Hashable, JobCosts] = {}

    def of(self, job: Job, component: JobComponent) -> JobCosts:
        reclaimed = self.forecast.reclaims_of(job)
        key = component, job.user, job.shape_key, job.time_limit, reclaimed
        costs = self._of.get(key)
        if costs is None:
            estimate = partial(self.forecast.run_time, job)
            costs = self._of[key] = JobCosts(component, reclaimed.times, estimate, self)
        return costs


def _until_reclaim_s(seconds: float, rate: float) -> float:
    """Return the expected length of a run that ends after so many seconds, or earlier at a reclaim."""
    return -math.expm1(-rate * seconds) / rate if rate else seconds
