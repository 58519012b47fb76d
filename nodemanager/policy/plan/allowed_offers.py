"""Keeps the offers that the caps forbid out of a plan's searches, so that a blocked job costs little time."""

import math
from collections.abc import Iterator

from nodemanager.model.demand import JobComponent
from nodemanager.model.machines import Offer, OfferKey
from nodemanager.policy.limits.ledger import Charges, Ledger
from nodemanager.policy.plan.offer_index import OfferIndex


class AllowedOffers:
    """The offers that are worth trying. It only narrows a search, and the ledger still decides.

    An offer that has been forbidden is not tested again, until the ledger may have gained room.
    """

    def __init__(self, offers: OfferIndex, ledger: Ledger, refunds: Charges | None = None) -> None:
        """With `refunds`, test against the room that is left once the victims that give them have gone."""
        self._offers, self._ledger, self.refunds = offers, ledger, refunds
        self._forget()

    def _forget(self) -> None:
        self._reservations = self._ledger.reservations
        self._fewest_forbidden: dict[OfferKey, int] = {}
        """For each offer, the fewest VMs that have been found to exceed a cap."""
        self._fewest_forbidden_of_all = math.inf

    def for_component(self, component: JobComponent, vms: int, too_soon: frozenset[str]) -> Iterator[Offer]:
        """Yield the offers that fit the component, and of which the caps allow so many VMs in some zone.

        The pools in `too_soon` are left out, and those that do not take so wide a job.
        """
        if self._reservations != self._ledger.reservations:
            self._forget()
        if vms >= self._fewest_forbidden_of_all:
            return
        pools = self._offers.settings.pools
        max_prices = {
            name: self._ledger.max_price(pool.cloud, name, vms, self.refunds) for name, pool in pools.items()
        }
        if max(max_prices.values(), default=0) < self._offers.lowest_price:
            self._fewest_forbidden_of_all = vms
            return
        for name, pool in pools.items():
            if name in too_soon or component.min_nodes > (pool.max_job_nodes or math.inf):
                max_prices[name] = -math.inf
        fewest_forbidden = self._fewest_forbidden
        for offer in self._offers.fitting(component):
            if offer.price <= max_prices[offer.key.pool] and vms < fewest_forbidden.get(offer.key, math.inf):
                if self._allows(offer, vms):
                    yield offer
                else:
                    fewest_forbidden[offer.key] = vms

    def _allows(self, offer: Offer, vms: int) -> bool:
        options = (option._replace(vms=vms) for option in self._offers.options(offer))
        return any(not self._ledger.blocker([option], self.refunds) for option in options)
