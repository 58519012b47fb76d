"""Which offers could serve a part of a job."""

import math
from collections.abc import Iterator, Mapping, Sequence

from nodemanager.model.demand import JobComponent
from nodemanager.model.machines import Offer, Resources
from nodemanager.policy.limits.ledger import LaunchOption
from nodemanager.policy.plan import fit
from nodemanager.settings.schema import Settings

_PARTS_KEPT = 5000

_Sizes = list[tuple[float, int, Offer]]
"""Each offer, after its CPUs and memory."""


class OfferIndex:
    """The offers, in order of preference. It outlives a plan, so that each shape is matched only once."""

    def __init__(self, settings: Settings, offers: Sequence[Offer]) -> None:
        self.settings = settings
        self.offers = offers
        self.lowest_price = min((offer.price for offer in offers), default=0.0)
        self._zones = {name: pool.launch.zone_names() for name, pool in settings.pools.items()}
        self._fitting: dict[JobComponent, list[Offer]] = {}
        self._worth: dict[JobComponent, float] = {}
        self._candidates: dict[JobComponent, tuple[_Sizes, _Sizes]] = {}
        self._single_threads = all(offer.machine.threads_per_core == 1 for offer in offers)

    def priority(self, offer: Offer) -> int:
        return self.settings.pools[offer.key.pool].priority

    def orders(self, offer: Offer, component: JobComponent | None = None) -> Iterator[LaunchOption]:
        """One VM in each zone, or in each that would do for the part."""
        zones: Sequence[str] = self._zones[offer.key.pool]
        if offer.zoned and component:
            zones = [zone for zone in zones if not fit.mismatch(component, offer.machine_in(zone))]
        return (LaunchOption(offer, zone) for zone in zones)

    def fitting(self, component: JobComponent) -> list[Offer]:
        """Work that needs no GPU is offered none while another size can run it."""
        if (offers := self._fitting.get(component)) is None:
            if len(self._fitting) > _PARTS_KEPT:
                self._fitting.clear()
                self._worth.clear()
                self._candidates.clear()
            offers = self._fitting[component] = [] if component.only is not None else self._find(component)
        return offers

    def within(self, component: JobComponent, dearest: Mapping[str, float]) -> Iterator[Offer]:
        """Those that fit, and cost no more than is given for their pool."""
        offers = self.fitting(component) if max(dearest.values(), default=0) >= self.lowest_price else ()
        return (offer for offer in offers if offer.price <= dearest[offer.key.pool])

    def _find(self, component: JobComponent) -> list[Offer]:
        """Parts that differ only in CPUs and memory share the rest of the test, which is the slow half."""
        cpus, memory, devices, detail = fit.least(component)
        if self._single_threads and fit.is_uniform(component) and not detail:
            slight = Resources(min(cpus, 1), 0, devices)
            kind = component._replace(per_node=slight, task_groups=(), min_cpus=0, memory_per_cpu_mib=0)
            if kind not in self._candidates:
                self._candidates[kind] = self._sort_out(kind)
            candidates = self._candidates[kind]
        else:
            candidates = self._sort_out(component)
        for group in candidates:
            offers = [
                offer for has_cpus, has_memory, offer in group if has_cpus >= cpus and has_memory >= memory
            ]
            if any(fit.Spread(component).more_needed(offer.machine) for offer in offers):
                break
        return offers

    def _sort_out(self, component: JobComponent) -> tuple[_Sizes, _Sizes]:
        """The offers without GPUs that fit, and all that fit."""
        able = (offer for offer in self.offers if not fit.misfit(component, offer.machine))
        sizes = [(offer.machine.capacity.cpus, offer.machine.capacity.memory_mib, offer) for offer in able]
        return [size for size in sizes if not size[2].machine.capacity.gpus], sizes

    def worth(self, component: JobComponent) -> float:
        """The least that a one-node part can cost per hour: on a VM filled with its like."""
        if (best := self._worth.get(component)) is None:
            cpus, memory, _, _ = fit.least(component)
            best = math.inf
            for offer in self.fitting(component):
                has, price = offer.machine.capacity, offer.price
                if price * cpus <= best * has.cpus and price * memory <= best * (has.memory_mib or 1):
                    best = min(best, self.share(component, offer))
            best = self._worth[component] = best if best < math.inf else 0.0
        return best

    def share(self, component: JobComponent, offer: Offer) -> float:
        """What it costs per hour on such a VM of this offer, which it must fit."""
        return offer.price / fit.times(fit.need(component, offer.machine), offer.machine.capacity)

    def why_none_fits(self, component: JobComponent) -> str:
        matching = [offer for offer in self.offers if not fit.mismatch(component, offer.machine)]
        if not self.offers:
            return "no pool has a size"
        nearest = max(matching or self.offers, key=lambda offer: _share_met(component, offer))
        why = (
            fit.misfit(component, nearest.machine)
            or f"is too small for it to run on {component.max_nodes} nodes"
        )
        return f"no size can run it: the nearest, {nearest.key.size}, {why}"


def _share_met(component: JobComponent, offer: Offer) -> tuple[bool, float]:
    needed, has = fit.need(component, offer.machine), offer.machine.capacity
    shares = [has.cpus / needed.cpus, has.memory_mib / max(needed.memory_mib, 1)]
    shares += [dict(has.devices).get(name, 0) / max(count, 1) for name, count in needed.devices]
    return not component.partitions.isdisjoint(offer.machine.partitions), min(shares)
