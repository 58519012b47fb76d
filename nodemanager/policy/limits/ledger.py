"""Counts nodes and planned launches against the caps, and says which cap forbids a launch."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from nodemanager.model.capacity import Availability, NodeCapacity, Placement
from nodemanager.model.caps import BILLED, BOOTING, Cap, CapKind, Scope
from nodemanager.model.machines import Offer, OfferKey
from nodemanager.model.wording import money
from nodemanager.settings.schema import Limits, Pool, Settings

ROUNDING = 1e-7
"""The excess that is put down to floating point, so that ten VMs at 0.1 fit under a cap of 1.0."""

Charges = dict[int, float]
"""Amounts of caps' ceilings, by each cap's index in the ledger."""

Billing = tuple[Placement, Availability, float]
"""All by which a node counts against the caps: where it is, its availability and its price."""
billing_of = attrgetter("place", "availability", "price")


class LaunchOption(NamedTuple):
    """A launch that the planner is considering: some VMs of one offer in one zone."""

    offer: Offer
    zone: str
    vms: int = 1

    @property
    def place(self) -> Placement:
        key = self.offer.key
        return Placement(self.offer.cloud, key.pool, key.size, self.zone, key.spot)


def limit_caps(settings: Settings) -> list[Cap]:
    """Return the caps that the configuration file sets on nodes, price and concurrent boots."""
    limits = settings.limits
    # A pool's limit is named first: it is the one that lasts longer, as only that pool's nodes can lift it.
    sections: list[tuple[str, Scope, Limits | Pool]]
    sections = [(f"pools.{name}", Scope(pool=name), pool) for name, pool in settings.pools.items()]
    sections.append(("limits", Scope(), limits))
    caps = []
    for prefix, scope, section in sections:
        for key, in_price in (("max_nodes", False), ("max_price_per_hour", True)):
            ceiling = getattr(section, key)
            if ceiling is not None:
                setting = f"{prefix}.{key}"
                reason = f"{setting} is {money(ceiling, settings.currency) if in_price else ceiling}"
                caps.append(Cap(CapKind.LIMIT, reason, setting, scope, ceiling, in_price, BILLED))
    if ceiling := limits.max_booting:
        setting = "limits.max_booting"
        reason = f"{setting} is {ceiling}"
        caps.append(Cap(CapKind.LIMIT, reason, setting, ceiling=ceiling, counts=BOOTING, paces=True))
    return caps


class Ledger:
    """What is left under each cap: now, and later, once the nodes that are leaving have gone."""

    def __init__(self, caps: Sequence[Cap], nodes: Mapping[Billing, int]) -> None:
        self._caps = caps
        self._left_now = [cap.ceiling for cap in caps]
        self._left_later = list(self._left_now)
        self.reservations = 0
        """The number of calls of `reserve`. Nothing else can add to what is left."""
        self._by_size: dict[str | None, list[int]] = defaultdict(list)
        """The indexes of the caps, by the size in their scope. Each size of a catalog can have one."""
        for index, cap in enumerate(caps):
            self._by_size[cap.scope.size].append(index)
        self._covering: dict[Placement, list[int]] = {}
        """A cache of the indexes of the caps that cover each placement."""
        self._charges_of_one: dict[tuple[OfferKey, str], Charges] = {}
        """A cache of the charges for one VM, by offer and zone."""
        for (place, availability, price), count in nodes.items():
            for index, charge in self._charges_of_node(place, availability, price).items():
                self._left_now[index] -= count * charge
                if availability != Availability.LEAVING:
                    self._left_later[index] -= count * charge

    @classmethod
    def of(cls, caps: Sequence[Cap], nodes: Iterable[NodeCapacity]) -> "Ledger":
        return cls(caps, Counter(map(billing_of, nodes)))

    def blocker(self, options: Sequence[LaunchOption], refunds: Charges | None = None) -> Cap | None:
        """Return the first cap that forbids launching all these now, or that is reserved for another job.

        With `refunds`, test against the room that is left once the victims that give them have gone.
        """
        for index, charge in self._charges(options).items():
            if self._exceeds(index, charge, self._left(index, refunds)):
                return self._caps[index]
        return None

    def blockers(self, options: Sequence[LaunchOption]) -> list[Cap]:
        """Return every cap that forbids launching all these now."""
        return [
            self._caps[index]
            for index, charge in self._charges(options).items()
            if self._exceeds(index, charge, self._left(index, None))
        ]

    def admit(self, option: LaunchOption) -> bool:
        """Spend on one VM and return True, unless a cap forbids it. A large plan calls this very often."""
        charges, now, later = self._charges_of_vm(option).items(), self._left_now, self._left_later
        for index, charge in charges:
            if (charge > now[index] or charge > later[index]) and self.blocker([option]):
                return False
        for index, charge in charges:
            now[index] -= charge
            later[index] -= charge
        return True

    def spend(self, options: Sequence[LaunchOption]) -> None:
        for index, charge in self._charges(options).items():
            self._left_now[index] -= charge
            self._left_later[index] -= charge

    def reserve(self, options: Sequence[LaunchOption], victims: Iterable[NodeCapacity]) -> None:
        """Keep for these launches what the victims, and the nodes that are leaving already, will free."""
        self.reservations += 1
        for index, charge in self._charges(options).items():
            self._left_later[index] -= charge
        for node in victims:
            for index, refund in self.refunds(node).items():
                self._left_later[index] += refund

    def refunds(self, node: NodeCapacity) -> Charges:
        """Return what each cap gets back once this node has gone."""
        return self._charges_of_node(node.place, node.availability, node.price)

    def refunds_of_all(self, nodes: Iterable[NodeCapacity]) -> Charges:
        refunds: Charges = {}
        for billing, count in Counter(map(billing_of, nodes)).items():
            for index, charge in self._charges_of_node(*billing).items():
                refunds[index] = refunds.get(index, 0.0) + count * charge
        return refunds

    def excess(self, options: Sequence[LaunchOption]) -> Charges | None:
        """Return by how much the launches would exceed each cap, even once the leaving nodes have gone.

        Return None if they exceed a cap that shutting nodes down cannot satisfy, such as a pause.
        """
        excess = {}
        for index, charge in self._charges(options).items():
            if self._exceeds(index, charge, self._left_later[index]):
                if self._caps[index].counts != BILLED:
                    return None
                excess[index] = charge - self._left_later[index]
        return excess

    def max_price(self, cloud: str, pool: str, vms: int, refunds: Charges | None = None) -> float:
        """Return the highest price at which the caps on the whole pool allow so many more VMs in it."""
        highest = math.inf
        for index in self._indexes(Placement(cloud, pool)):
            cap, left = self._caps[index], self._left(index, refunds)
            if cap.cost or not cap.scope.spans_whole_pools:
                continue
            if cap.in_price:
                highest = min(highest, (left + ROUNDING) / vms)
            elif self._exceeds(index, vms, left):
                return 0.0
        return highest

    def _left(self, index: int, refunds: Charges | None) -> float:
        if refunds is None:
            return min(self._left_now[index], self._left_later[index])
        return self._left_later[index] + refunds.get(index, 0.0)

    def _exceeds(self, index: int, charge: float, left: float) -> bool:
        cap = self._caps[index]
        return charge > left + ROUNDING and not (cap.paces and math.isclose(left, cap.ceiling))

    def _indexes(self, place: Placement) -> list[int]:
        if place not in self._covering:
            indexes = sorted(self._by_size[None] + self._by_size[place.size])
            self._covering[place] = [index for index in indexes if self._caps[index].scope.covers(place)]
        return self._covering[place]

    def _charges_of_node(self, place: Placement, availability: Availability, price: float) -> Charges:
        caps = self._caps
        counting = (index for index in self._indexes(place) if availability in caps[index].counts)
        return {index: caps[index].charge(place.offer, price) for index in counting}

    def _charges(self, options: Sequence[LaunchOption]) -> Charges:
        charges: Charges = {}
        for option in options:
            for index, charge in self._charges_of_vm(option).items():
                charges[index] = charges.get(index, 0.0) + option.vms * charge
        return charges

    def _charges_of_vm(self, option: LaunchOption) -> Charges:
        offer = option.offer
        charges = self._charges_of_one.get((offer.key, option.zone))
        if charges is None:
            indexes = self._indexes(option.place)
            charges = {index: self._caps[index].charge(offer.key, offer.price) for index in indexes}
            self._charges_of_one[offer.key, option.zone] = charges
        return charges
