"""How often the clouds reclaim spot VMs, learned from the lives of our own.

A cloud publishes a share for each size (`interruptions`), but not the time in which it reclaims that share.
So that time is learned for each cloud, then a rate for each size, and then one for each zone. Each starts
from the one before, and moves to its own figure as its own VMs run or are reclaimed.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from nodemanager.model.capacity import Placement
from nodemanager.model.machines import Offer, OfferKey
from nodemanager.model.records import NodeRecord

FIRST_PERIOD_S = 86400.0
"""The time in which a size's `interruptions` are assumed to be reclaimed, until VMs have shown otherwise."""
UNSTATED_INTERRUPTIONS = 0.2
_FEWEST_INTERRUPTIONS = 0.005
"""A rate of zero could never be corrected."""
_CLOUD_DOUBT, _SIZE_DOUBT, _ZONE_DOUBT = 0.5, 1.0, 3.0
"""At each level, the number of reclaims that the starting rate counts as."""
HALF_LIFE_S = 14 * 86400.0
"""The time after which an ended VM counts half."""


class Tally(NamedTuple):
    """The reclaims among some VMs, and the seconds that those VMs ran together."""

    reclaims: float = 0.0
    ran_s: float = 0.0

    def plus(self, other: "Tally", weight: float = 1.0) -> "Tally":
        return Tally(self.reclaims + weight * other.reclaims, self.ran_s + weight * other.ran_s)

    def rate(self, starting_rate: float, doubt: float) -> float:
        """Return the mean of the rate's gamma posterior, or more if the reclaims plainly refute the start."""
        likely = (doubt + self.reclaims) / (doubt / starting_rate + self.ran_s)
        at_least = (self.reclaims - 2 * math.sqrt(self.reclaims)) / max(self.ran_s, 1.0)
        return max(likely, at_least)


class ReclaimRates:
    """The rates at one moment. They never change, so any thread may read them."""

    def __init__(self, tallies: Mapping[Placement, Tally], offers: Mapping[OfferKey, Offer]) -> None:
        self._clouds: dict[str, Tally] = defaultdict(Tally)
        self._sizes: dict[tuple[str, str], Tally] = defaultdict(Tally)
        self._zones: dict[tuple[str, str, str], Tally] = defaultdict(Tally)
        for place, tally in tallies.items():
            if offer := offers.get(place.offer):
                cloud, _, size, zone, _ = place
                expected = tally._replace(ran_s=tally.ran_s * _per_period(offer))
                self._clouds[cloud] = self._clouds[cloud].plus(expected)
                self._sizes[cloud, size] = self._sizes[cloud, size].plus(tally)
                self._zones[cloud, size, zone] = self._zones[cloud, size, zone].plus(tally)

    def per_second(self, offer: Offer, zone: str) -> float:
        """Return the rate at which one VM of the offer is reclaimed in that zone."""
        if not offer.key.spot:
            return 0.0
        cloud, size = offer.cloud, offer.key.size
        rate = self._clouds.get(cloud, _NONE).rate(1 / FIRST_PERIOD_S, _CLOUD_DOUBT) * _per_period(offer)
        if of_size := self._sizes.get((cloud, size)):
            rate = of_size.rate(rate, _SIZE_DOUBT)
            if zone:
                rate = self._zones.get((cloud, size, zone), _NONE).rate(rate, _ZONE_DOUBT)
        return rate


_NONE = Tally()


class ReclaimHistory:
    """The spot VMs that have ended. It is rebuilt from the journal's records, so it stores nothing itself."""

    def __init__(self, ended: Iterable[NodeRecord], unix_time: float) -> None:
        self._tallies: dict[Placement, Tally] = {}
        self._as_of = unix_time
        for record in ended:
            self.add_ended(record)

    def add_ended(self, record: NodeRecord) -> None:
        if record.ended_at is not None:
            _add(self._tallies, record, record.ended_at, _weight(self._as_of - record.ended_at))

    def rates(
        self, live: Iterable[NodeRecord], offers: Mapping[OfferKey, Offer], unix_time: float
    ) -> ReclaimRates:
        weight, self._as_of = _weight(unix_time - self._as_of), unix_time
        self._tallies = {place: _NONE.plus(tally, weight) for place, tally in self._tallies.items()}
        tallies = self._tallies.copy()
        for record in live:
            _add(tallies, record, record.ended_at or unix_time, 1.0)
        return ReclaimRates(tallies, offers)


def _add(tallies: dict[Placement, Tally], record: NodeRecord, until: float, weight: float) -> None:
    if record.spot and record.vm_id:
        place = Placement(record.cloud, record.pool, record.size, record.zone, spot=True)
        life = Tally(record.reclaimed, max(until - record.launched_at, 0.0))
        tallies[place] = tallies.get(place, _NONE).plus(life, weight)


def _weight(age_s: float) -> float:
    return math.pow(0.5, max(age_s, 0.0) / HALF_LIFE_S)


def _per_period(offer: Offer) -> float:
    """Return the rate at which the offer's published share is reclaimed in one period."""
    share = UNSTATED_INTERRUPTIONS if offer.interruptions is None else offer.interruptions
    return -math.log1p(-max(share, _FEWEST_INTERRUPTIONS))
