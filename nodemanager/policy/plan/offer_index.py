"""Which offers can run a job's component. purchase.py chooses among them."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from nodemanager.model.demand import JobComponent
from nodemanager.model.machines import Offer, Resources
from nodemanager.policy.limits.ledger import LaunchOption
from nodemanager.policy.plan import fit
from nodemanager.settings.schema import Settings

_COMPONENTS_KEPT = 5000

_Sized = list[tuple[float, int, Offer]]
"""Offers, each after its CPUs and its memory, which are quicker to compare there."""


class Summary(NamedTuple):
    """What holds for a component over all the offers that fit it."""

    cheapest: Offer | None
    """The offer with the lowest price for all its nodes, even if that has GPUs which it does not need."""
    on_demand_price: float
    """The lowest price for all its nodes on demand. It is infinite if they cannot be had on demand."""
    is_steered: bool
    """Whether a pool with `steer_jobs` has a size for it."""


class OfferIndex:
    """The offers, by priority and then by price. It outlives a plan, so each shape is matched only once."""

    def __init__(self, settings: Settings, offers: Sequence[Offer]) -> None:
        self.settings = settings
        self.offers = offers
        self.by_key = {offer.key: offer for offer in offers}
        self.lowest_price = min((offer.price for offer in offers), default=0.0)
        self.prepaid_pools = {offer.key.pool for offer in offers if offer.prepaid}
        self._zones = {name: pool.launch.zone_names() for name, pool in settings.pools.items()}
        self._single_threads = all(offer.machine.threads_per_core == 1 for offer in offers)
        self._fitting: dict[JobComponent, list[Offer]] = {}
        self._least_cost: dict[JobComponent, float] = {}
        self._least_price: dict[JobComponent, float] = {}
        self._summaries: dict[JobComponent, Summary] = {}
        self._matching: dict[JobComponent, tuple[_Sized, _Sized]] = {}
        self._why_none_fits: dict[JobComponent, str] = {}

    def options(self, offer: Offer, component: JobComponent | None = None) -> Iterator[LaunchOption]:
        """Yield one VM of the offer in each zone of its pool, or in each zone that suits the component."""
        zones: Sequence[str] = self._zones[offer.key.pool]
        if offer.zoned and component:
            zones = [zone for zone in zones if not fit.mismatch(component, offer.machine_in(zone))]
        return (LaunchOption(offer, zone) for zone in zones)

    def fitting(self, component: JobComponent) -> list[Offer]:
        """Return the offers that may be bought for the component. Those with GPUs are left out if it can
        run without."""
        component = _on_new_vms(component)
        offers = self._fitting.get(component)
        if offers is None:
            if len(self._fitting) > _COMPONENTS_KEPT:
                for cache in (
                    self._fitting,
                    self._least_cost,
                    self._least_price,
                    self._summaries,
                    self._matching,
                    self._why_none_fits,
                ):
                    cache.clear()
            offers = self._fitting[component] = self._find(component)
        return offers

    def fitting_with_gpus(self, component: JobComponent) -> list[Offer]:
        """Return every offer that could be one of the component's nodes."""
        _, with_gpus = self._candidates(_on_new_vms(component))
        return _large_enough(with_gpus, component)

    def for_no_job(self, pool: str) -> list[Offer]:
        """Return the pool's offers for `min_nodes`: those without GPUs, unless it has no others."""
        offers = [offer for offer in self.offers if offer.key.pool == pool]
        return [offer for offer in offers if not offer.machine.capacity.gpus] or offers

    def vms_needed(self, component: JobComponent, offer: Offer) -> int | None:
        """Return `fit.vms_needed` for an offer that fits, without its search where the answer is plain."""
        return fit.vms_needed(component, offer.machine) if component.task_groups else component.min_nodes

    def price_of_all(self, component: JobComponent, offer: Offer) -> float:
        """Return the price of enough VMs of an offer that fits, or infinity if no allowed number will do."""
        return round(offer.price * (self.vms_needed(component, offer) or math.inf), 9)

    def least_price_within_limit(self, component: JobComponent) -> float:
        """Return the lowest price of all the component's VMs. It is infinite if `max_nodes` is too low."""
        component = _on_new_vms(component)
        if component not in self._least_price:
            most = self.settings.limits.max_nodes
            needed = ((offer, self.vms_needed(component, offer)) for offer in self.fitting(component))
            prices = [offer.price * vms for offer, vms in needed if vms and vms <= most]
            self._least_price[component] = min(prices, default=math.inf)
        return self._least_price[component]

    def summary(self, component: JobComponent) -> Summary:
        component = _on_new_vms(component)
        summary = self._summaries.get(component)
        if summary is None:
            price, fitting = partial(self.price_of_all, component), self.fitting(component)
            summary = self._summaries[component] = Summary(
                min(self.fitting_with_gpus(component), key=price, default=None),
                min((price(offer) for offer in fitting if not offer.key.spot), default=math.inf),
                any(self.settings.pools[offer.key.pool].steer_jobs for offer in fitting),
            )
        return summary

    def least_cost(self, component: JobComponent) -> float:
        """Return the least that a one-node component can cost per hour, on a VM filled with its like."""
        component = _on_new_vms(component)
        best = self._least_cost.get(component)
        if best is None:
            best = self._least_cost[component] = _least_cost(component, self.fitting(component))
        return best

    def why_none_fits(self, component: JobComponent) -> str:
        """Return why no offer can run the component, naming the nearest."""
        component = _on_new_vms(component)
        if component not in self._why_none_fits:
            self._why_none_fits[component] = _why_none_fits(component, self.offers)
        return self._why_none_fits[component]

    def _find(self, component: JobComponent) -> list[Offer]:
        if component.only is not None:
            return []
        without_gpus, with_gpus = self._candidates(component)
        offers = _large_enough(without_gpus, component)
        if any(fit.vms_needed(component, offer.machine) for offer in offers):
            return offers
        return _large_enough(with_gpus, component)

    def _candidates(self, component: JobComponent) -> tuple[_Sized, _Sized]:
        """Return the offers without GPUs that match, and all that match. Some may still be too small.

        Components that differ only in CPUs and memory share the rest of the test, which is the slow half.
        """
        cpus, _, devices, detail = fit.least(component)
        if not self._single_threads or not fit.is_uniform(component) or detail:
            return self._match(component)
        smallest = Resources(min(cpus, 1), 0, devices)
        kind = component._replace(per_node=smallest, task_groups=(), min_cpus=0, memory_per_cpu_mib=0)
        if kind not in self._matching:
            self._matching[kind] = self._match(kind)
        return self._matching[kind]

    def _match(self, component: JobComponent) -> tuple[_Sized, _Sized]:
        without_gpus, with_gpus = [], []
        for offer in self.offers:
            if not fit.misfit(component, offer.machine):
                has = offer.machine.capacity
                with_gpus.append((has.cpus, has.memory_mib, offer))
                if not has.gpus:
                    without_gpus.append(with_gpus[-1])
        return without_gpus, with_gpus


def cost_when_full(component: JobComponent, offer: Offer) -> float:
    """Return what a one-node component costs per hour on a VM of this offer that is filled with its like."""
    return offer.price / fit.times(fit.need(component, offer.machine), offer.machine.capacity)


def _on_new_vms(component: JobComponent) -> JobComponent:
    """Return the component without its excluded nodes, so that it shares its offers with like ones."""
    return component._replace(excluded=frozenset()) if component.excluded else component


def _least_cost(component: JobComponent, offers: Sequence[Offer]) -> float:
    cpus, memory, _, _ = fit.least(component)
    best = math.inf
    for offer in offers:
        price, has = offer.price, offer.machine.capacity
        if price * cpus < best * has.cpus and price * memory <= best * (has.memory_mib or 1):
            best = min(best, cost_when_full(component, offer))
    return best if best < math.inf else 0.0


def _large_enough(offers: _Sized, component: JobComponent) -> list[Offer]:
    cpus, memory, _, _ = fit.least(component)
    return [offer for has_cpus, has_memory, offer in offers if has_cpus >= cpus and has_memory >= memory]


def _why_none_fits(component: JobComponent, offers: Sequence[Offer]) -> str:
    if not offers:
        return "no pool has a size"
    matching = [offer for offer in offers if not fit.mismatch(component, offer.machine)]
    nearest = max(matching or offers, key=lambda offer: _nearness(component, offer))
    why = (
        fit.misfit(component, nearest.machine) or f"is too small for it to run on {component.max_nodes} nodes"
    )
    return f"no size can run it: the nearest, {nearest.key.size}, {why}"


def _nearness(component: JobComponent, offer: Offer) -> tuple[bool, float]:
    """Return whether the offer is in the job's partition, and the least share of a need that it meets."""
    needed, has = fit.need(component, offer.machine), offer.machine.capacity
    shares = [has.cpus / needed.cpus, has.memory_mib / max(needed.memory_mib, 1)]
    shares += [dict(has.devices).get(name, 0) / max(count, 1) for name, count in needed.devices]
    return not component.partitions.isdisjoint(offer.machine.partitions), min(shares)
