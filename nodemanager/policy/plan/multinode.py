"""The ways to give a part all its nodes in one pool and zone: from room there is, and from new VMs."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from nodemanager.model.demand import Part
from nodemanager.model.machines import Resources
from nodemanager.policy.limits.ledger import Order
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.existing import Room, Rooms
from nodemanager.policy.plan.offer_index import Market


class Layout(NamedTuple):
    shares: list[tuple[Room, Resources]]
    spread: fit.Spread
    """As it stands after the shares."""
    order: Order | None = None

    @property
    def width(self) -> int:
        return len(self.shares) + (self.order.vms if self.order else 0)


def layouts(
    part: Part, rooms: Rooms, market: Market, taken: Collection[Room], dearest: Mapping[str, float]
) -> list[Layout]:
    """Best first: those that buy nothing, then by the pool's priority, the price and the fewest VMs.

    `dearest` gives, for each pool, a price above which no size is worth looking at.
    """
    free: list[Layout] = []
    bought: list[tuple[Layout, Order]] = []
    for narrow in _alternatives(part):
        begun = {site: _gather(narrow, group) for site, group in _by_site(rooms.every(narrow), taken).items()}
        free += [layout for layout in begun.values() if layout.spread.complete]
        if not free:
            bought += _completions(narrow, begun, market, dearest)
    if free:
        return sorted(free, key=lambda layout: max(room.berth.standing for room, _ in layout.shares))
    bought.sort(key=lambda pair: _preference(pair[1], market))
    return [start._replace(order=order) for start, order in bought]


def purchases(part: Part, market: Market, dearest: Mapping[str, float]) -> Iterator[Layout]:
    """The same for a one-node part that fits no room, found only as far as they are asked for."""
    each = (_completions(narrow, {}, market, dearest) for narrow in _alternatives(part))
    for start, order in heapq.merge(*each, key=lambda pair: _preference(pair[1], market)):
        yield start._replace(order=order)


def _alternatives(part: Part) -> Iterator[Part]:
    """All of a job's nodes are in one partition, and here they also meet its constraint in one way."""
    if len(part.partitions) < 2 and len(part.features) < 2:
        yield part
        return
    for partition in [frozenset({name}) for name in sorted(part.partitions)] or [frozenset()]:
        for features in part.features or (frozenset(),):
            yield part._replace(partitions=partition, features=(features,))


def _by_site(rooms: list[Room], taken: Collection[Room]) -> dict[tuple[str, str], list[Room]]:
    sites = defaultdict(list)
    for room in rooms:
        if room not in taken:
            sites[room.berth.place.pool, room.berth.place.zone].append(room)
    return sites


def _gather(part: Part, rooms: list[Room]) -> Layout:
    in_order = _fill(part, rooms)
    if in_order.spread.complete or not part.portions:
        return in_order
    # Small rooms may have used up the number of nodes that the job allows.
    units_on = fit.Spread(part).units_on
    return _fill(part, sorted(rooms, key=lambda room: -sum(units_on(room.berth.machine, room.free) or ())))


def _fill(part: Part, rooms: list[Room]) -> Layout:
    spread, shares = fit.Spread(part), []
    for room in rooms:
        if spread.complete:
            break
        if needed := spread.add(room.berth.machine, room.free):
            shares.append((room, needed))
    return Layout(shares, spread)


def _completions(
    part: Part, begun: dict[tuple[str, str], Layout], market: Market, dearest: Mapping[str, float]
) -> Iterator[tuple[Layout, Order]]:
    nothing = Layout([], fit.Spread(part))
    for offer in market.within(part, dearest):
        for order in market.orders(offer, part):
            for start in filter(None, (begun.get((offer.key.pool, order.zone)), nothing)):
                if vms := start.spread.more_needed(offer.machine):
                    yield start, order._replace(vms=vms)


def _preference(order: Order, market: Market) -> tuple[int, float, int]:
    return -market.priority(order.offer), round(order.offer.price * order.vms, 9), order.vms
