"""Everything that can stop a launch, in one form: limits, pauses, back-offs and stale data."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from nodemanager.model.machines import Offer, OfferKey
from nodemanager.model.wishlist import Availability, NodeCapacity, Placement
from nodemanager.settings.schema import Limits, Pool, Settings

_SLACK = 1e-7  # Ten VMs at 0.1 fit under a cap of 1.0.
_billing = attrgetter("place", "availability", "price")


class Scope(NamedTuple):
    """A Place in which None stands for any."""

    cloud: str | None = None
    pool: str | None = None
    size: str | None = None
    zone: str | None = None
    spot: bool | None = None

    def covers(self, place: Placement) -> bool:
        return all(mine is None or mine == theirs for mine, theirs in zip(self, place, strict=True))


EVERYWHERE = Scope()


@dataclass(frozen=True, slots=True)
class Cap:
    reason: str
    """A clause: "limits.max_nodes allows 10 nodes"."""
    setting: str = ""
    scope: Scope = EVERYWHERE
    ceiling: float = 0.0
    in_price: bool = False
    """The ceiling is a price per hour, not a number of VMs."""
    counts: frozenset[Availability] = frozenset()
    """The nodes within its scope that count against it."""
    paces: bool = False
    """It only slows launches down, so it lets one job through whole when nothing counts against it."""
    ends_at_mono: float = math.inf
    """When it is lifted at the latest, on the monotonic clock."""

    def charge(self, price: float) -> float:
        return price if self.in_price else 1.0


BILLED = frozenset(Availability)
BOOTING = frozenset({Availability.BOOTING})


class LaunchOption(NamedTuple):
    offer: Offer
    zone: str
    vms: int = 1

    @property
    def place(self) -> Placement:
        key = self.offer.key
        return Placement(self.offer.cloud, key.pool, key.size, self.zone, key.spot)


def limit_caps(settings: Settings) -> list[Cap]:
    """Those that the file sets."""
    limits = settings.limits
    sections: list[tuple[str, Scope, Limits | Pool]] = [("limits", EVERYWHERE, limits)]
    sections += [(f"pools.{name}", Scope(pool=name), pool) for name, pool in settings.pools.items()]
    caps = []
    for prefix, scope, section in sections:
        for key, in_price in (("max_nodes", False), ("max_price_per_hour", True)):
            if (ceiling := getattr(section, key)) is not None:
                setting = f"{prefix}.{key}"
                caps.append(Cap(f"{setting} is {ceiling:g}", setting, scope, ceiling, in_price, BILLED))
    if limits.max_booting:
        reason = f"limits.max_booting is {limits.max_booting}"
        caps.append(Cap(reason, "limits.max_booting", ceiling=limits.max_booting, counts=BOOTING, paces=True))
    return caps


class Ledger:
    """What is left under each cap: now, and once the nodes that are leaving have gone."""

    def __init__(self, caps: Sequence[Cap], capacities: Iterable[NodeCapacity]) -> None:
        self._caps = caps
        self._covering: dict[Placement, list[int]] = {}
        self._single: dict[tuple[OfferKey, str], list[tuple[int, float]]] = {}
        self._now = [cap.ceiling for cap in caps]
        self._later = list(self._now)
        for (place, availability, price), count in Counter(map(_billing, capacities)).items():
            for index, charge in self._counted(place, availability, price):
                self._now[index] -= count * charge
                if availability != Availability.LEAVING:
                    self._later[index] -= count * charge

    def blocker(self, orders: Sequence[LaunchOption]) -> Cap | None:
        """The first cap that forbids launching all these now, or whose room is kept for another job."""
        for index, charge in self._charges(orders).items():
            if self._exceeds(index, charge, min(self._now[index], self._later[index])):
                return self._caps[index]
        return None

    def admit(self, order: LaunchOption) -> bool:
        """`spend` on one VM, unless there is a `blocker`. A large plan asks this thousands of times."""
        if (charges := self._single.get(key := (order.offer.key, order.zone))) is None:
            charges = self._single[key] = list(self._charges([order]).items())
        now, later = self._now, self._later
        for index, charge in charges:
            if (charge > now[index] or charge > later[index]) and self.blocker([order]):
                return False
        for index, charge in charges:
            now[index] -= charge
            later[index] -= charge
        return True

    def spend(self, orders: Sequence[LaunchOption]) -> None:
        for index, charge in self._charges(orders).items():
            self._now[index] -= charge
            self._later[index] -= charge

    def dearest(self, cloud: str, pool: str, reclaimable: Iterable[NodeCapacity] | None = None) -> float:
        """No VM of the pool may cost more: now, or else once the leaving and these nodes have gone."""
        indexes = [
            i for i in self._indexes(Placement(cloud, pool)) if self._caps[i].scope[2:] == EVERYWHERE[2:]
        ]
        left = {
            i: min(self._now[i], self._later[i]) if reclaimable is None else self._later[i] for i in indexes
        }
        for berth in reclaimable or ():
            for index, charge in self._counted(*_billing(berth)):
                if index in left:
                    left[index] += charge
        binding = [i for i in indexes if self._exceeds(i, math.inf if self._caps[i].in_price else 1, left[i])]
        return min((left[i] + _SLACK if self._caps[i].in_price else 0.0 for i in binding), default=math.inf)

    def donors(
        self, orders: Sequence[LaunchOption], reclaimable: Callable[[], Iterable[NodeCapacity]]
    ) -> list[NodeCapacity] | None:
        """The fewest of the spare nodes whose going would admit the orders; None if no choice would.

        Of nodes that help equally, the earlier is taken.
        """
        owed = {}
        for index, charge in self._charges(orders).items():
            if self._exceeds(index, charge, self._later[index]):
                if self._caps[index].counts != BILLED:
                    return None
                owed[index] = charge - self._later[index]
        chosen: dict[str, NodeCapacity] = {}
        while owed:
            best = self._most_helpful((berth for berth in reclaimable() if berth.name not in chosen), owed)
            if best is None:
                return None
            chosen[best.name], refunds = best, dict(self._counted(*_billing(best)))
            owed = {i: left for i, debt in owed.items() if (left := debt - refunds.get(i, 0.0)) > _SLACK}
        return list(chosen.values())

    def _most_helpful(
        self, capacities: Iterable[NodeCapacity], owed: dict[int, float]
    ) -> NodeCapacity | None:
        best, most = None, 0.0
        for berth in capacities:
            refunds = dict(self._counted(*_billing(berth)))
            relief = sum(min(refunds.get(index, 0.0) / debt, 1.0) for index, debt in owed.items())
            if relief == len(owed):
                return berth
            if relief > most:
                best, most = berth, relief
        return best

    def reserve(self, orders: Sequence[LaunchOption], donors: Iterable[NodeCapacity]) -> None:
        """Keep room for the orders, out of what the donors and the leaving nodes will free."""
        for index, charge in self._charges(orders).items():
            self._later[index] -= charge
        for berth in donors:
            for index, charge in self._counted(*_billing(berth)):
                self._later[index] += charge

    def _exceeds(self, index: int, charge: float, left: float) -> bool:
        cap = self._caps[index]
        return charge > left + _SLACK and not (cap.paces and math.isclose(left, cap.ceiling))

    def _indexes(self, place: Placement) -> list[int]:
        if place not in self._covering:
            self._covering[place] = [i for i, cap in enumerate(self._caps) if cap.scope.covers(place)]
        return self._covering[place]

    def _counted(self, place: Placement, availability: Availability, price: float) -> list[tuple[int, float]]:
        caps = self._caps
        return [(i, caps[i].charge(price)) for i in self._indexes(place) if availability in caps[i].counts]

    def _charges(self, orders: Sequence[LaunchOption]) -> dict[int, float]:
        charges: dict[int, float] = {}
        for order in orders:
            for index in self._indexes(order.place):
                charge = order.vms * self._caps[index].charge(order.offer.price)
                charges[index] = charges.get(index, 0.0) + charge
        return charges
