"""The ways to give a part all its nodes in one pool and zone: from room there is, and from new VMs."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from nodemanager.model.demand import JobComponent
from nodemanager.model.machines import Resources
from nodemanager.policy.limits.ledger import LaunchOption
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.existing import Room, Rooms
from nodemanager.policy.plan.offer_index import OfferIndex


class Layout(NamedTuple):
    shares: list[tuple[Room, Resources]]
    spread: fit.Spread
    """As it stands after the shares."""
    order: LaunchOption | None = None

    @property
    def width(self) -> int:
        return len(self.shares) + (self.order.vms if self.order else 0)


def layouts(
    component: JobComponent,
    rooms: Rooms,
    market: OfferIndex,
    taken: Collection[Room],
    dearest: Mapping[str, float],
) -> list[Layout]:
    """Best first: those that buy nothing, then by the pool's priority, the price and the fewest VMs.

    `dearest` gives, for each pool, a price above which no size is worth looking at.
    """
    free: list[Layout] = []
    bought: list[tuple[Layout, LaunchOption]] = []
    for narrow in _alternatives(component):
        begun = {site: _gather(narrow, group) for site, group in _by_site(rooms.every(narrow), taken).items()}
        free += [layout for layout in begun.values() if layout.spread.complete]
        if not free:
            bought += _completions(narrow, begun, market, dearest)
    if free:
        return sorted(free, key=lambda layout: max(room.berth.availability for room, _ in layout.shares))
    bought.sort(key=lambda pair: _preference(pair[1], market))
    return [start._replace(order=order) for start, order in bought]


def purchases(component: JobComponent, market: OfferIndex, dearest: Mapping[str, float]) -> Iterator[Layout]:
    """The same for a one-node part that fits no room, found only as far as they are asked for."""
    each = (_completions(narrow, {}, market, dearest) for narrow in _alternatives(component))
    for start, order in heapq.merge(*each, key=lambda pair: _preference(pair[1], market)):
        yield start._replace(order=order)


def _alternatives(component: JobComponent) -> Iterator[JobComponent]:
    """All of a job's nodes are in one partition, and here they also meet its constraint in one way."""
    if len(component.partitions) < 2 and len(component.features) < 2:
        yield component
        return
    for partition in [frozenset({name}) for name in sorted(component.partitions)] or [frozenset()]:
        for features in component.features or (frozenset(),):
            yield component._replace(partitions=partition, features=(features,))


def _by_site(rooms: list[Room], taken: Collection[Room]) -> dict[tuple[str, str], list[Room]]:
    sites = defaultdict(list)
    for room in rooms:
        if room not in taken:
            sites[room.berth.place.pool, room.berth.place.zone].append(room)
    return sites


def _gather(component: JobComponent, rooms: list[Room]) -> Layout:
    in_order = _fill(component, rooms)
    if in_order.spread.complete or not component.task_groups:
        return in_order
    # Small rooms may have used up the number of nodes that the job allows.
    units_on = fit.Spread(component).units_on
    return _fill(
        component, sorted(rooms, key=lambda room: -sum(units_on(room.berth.machine, room.free) or ()))
    )


def _fill(component: JobComponent, rooms: list[Room]) -> Layout:
    spread, shares = fit.Spread(component), []
    for room in rooms:
        if spread.complete:
            break
        if needed := spread.add(room.berth.machine, room.free):
            shares.append((room, needed))
    return Layout(shares, spread)


def _completions(
    component: JobComponent,
    begun: dict[tuple[str, str], Layout],
    market: OfferIndex,
    dearest: Mapping[str, float],
) -> Iterator[tuple[Layout, LaunchOption]]:
    nothing = Layout([], fit.Spread(component))
    for offer in market.within(component, dearest):
        for order in market.orders(offer, component):
            for start in filter(None, (begun.get((offer.key.pool, order.zone)), nothing)):
                if vms := start.spread.more_needed(offer.machine):
                    yield start, order._replace(vms=vms)


def _preference(order: LaunchOption, market: OfferIndex) -> tuple[int, float, int]:
    return -market.priority(order.offer), round(order.offer.price * order.vms, 9), order.vms
