"""Finds room for one job at a time: on nodes there are, on new VMs, or by giving idle nodes up."""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, tee

from nodemanager.model.demand import Job, JobComponent
from nodemanager.model.machines import Offer, OfferKey
from nodemanager.model.wishlist import Availability, JobVerdict, Launch, NodeCapacity, Verdict
from nodemanager.policy.limits.ledger import Cap, LaunchOption, Ledger
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.existing import Room, Rooms, single
from nodemanager.policy.plan.multinode import Layout, layouts, purchases
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.packing import Packer, worth_trying


@dataclass(slots=True)
class _Batch:
    """The new VMs of one offer in one zone, and what they have in common."""

    order: LaunchOption
    berth: NodeCapacity
    verdict: JobVerdict
    rooms: list[Room] = field(default_factory=list)
    ranks: list[int] = field(default_factory=list)


class Buyer:
    def __init__(
        self,
        market: OfferIndex,
        ours: Collection[NodeCapacity],
        others: Collection[NodeCapacity],
        caps: Sequence[Cap],
    ) -> None:
        self._market = market
        self._ours = ours
        self._others = others
        self._caps = caps
        self._bought: dict[tuple[OfferKey, str], _Batch] = {}
        self._shortlists: dict[tuple[JobComponent, frozenset[str]], Iterator[LaunchOption]] = {}
        self._any_price = dict.fromkeys(market.settings.pools, math.inf)
        self._dearest_later = self._any_price
        """If every spare node were given up. It only falls, so an old figure is merely too high."""
        self._may_ever_buy = True
        self.to_reclaim: dict[str, str] = {}
        self.wanted_later: set[str] = set()
        """Nodes that jobs further down the queue will claim, and so the last to be given up."""

    @cached_property
    def rooms(self) -> Rooms:
        return Rooms.of([*self._ours, *self._others])

    @cached_property
    def _ledger(self) -> Ledger:
        return Ledger(self._caps, self._ours)

    def launches(self) -> list[Launch]:
        return [
            Launch(each.order.offer, each.order.zone, [room.load for room in each.rooms], each.ranks.copy())
            for each in self._bought.values()
        ]

    def has_spare(self) -> bool:
        return bool(self._spare)

    def buy_one(
        self, component: JobComponent, too_soon: frozenset[str], packer: Callable[[], Packer]
    ) -> bool:
        """Add a VM for a one-node part if one may be launched now, in a pool that is not `too_soon`."""
        key = component, too_soon
        while self._may_ever_buy:
            # A shortlist is kept, and is found only as far as the packer has ever read it.
            self._shortlists[key], orders = tee(
                self._shortlists.get(key) or self._shortlist(component, too_soon)
            )
            if (cheapest := next(orders, None)) is None:
                return False
            if self.buy(packer().choose(component, cheapest, orders)):
                return True
            del self._shortlists[key]
        return False

    def buy_cheapest(self, pool: str, below: float) -> bool:
        """Add a VM for no job in particular, and one with GPUs only if the pool has no other kind."""
        offers = [offer for offer in self._market.offers if offer.key.pool == pool]
        plain = [offer for offer in offers if not offer.machine.capacity.gpus] or offers
        orders = (order for offer in plain if offer.price < below for order in self._market.orders(offer))
        return any(map(self.buy, orders))

    def buy(self, order: LaunchOption) -> bool:
        if not self._ledger.admit(order):
            return False
        self._add_room(order, Availability.PLANNED)
        return True

    def place_whole(self, job: Job, too_soon: frozenset[str]) -> JobVerdict | None:
        """Room for every part of one copy of the job, or for none. A one-node job has found none free."""
        if not self._may_ever_buy and single(job.shape):
            return None
        chosen = self._choose(
            job, too_soon, self._dearest(), lambda orders, _: not self._ledger.blocker(orders)
        )
        chosen = chosen or self._choose(
            job, too_soon, self._dearest_later, lambda orders, taken: self._donors(orders, taken) is not None
        )
        if chosen is None:
            self._dearest_later = self._dearest(list(self._unused(set())))
            self._may_ever_buy = any(price > 0 for price in self._dearest_later.values())
            return None
        orders = _orders(chosen)
        if not (cap := self._ledger.blocker(orders)):
            self._ledger.spend(orders)
            return ruling_for(self._occupy(job, chosen, Availability.PLANNED))
        donors = self._donors(orders, _rooms(chosen)) or []
        self._ledger.reserve(orders, [room.berth for room in donors])
        for room in donors:
            room.close()
            self.to_reclaim[room.berth.name] = job.id
        verdict = JobVerdict(
            Verdict.BLOCKED, f"{cap.reason}, so it waits for other nodes to go", (), cap.setting
        )
        for room in self._occupy(job, chosen, Availability.DEFERRED):
            if room.berth.availability == Availability.DEFERRED:
                room.verdict = verdict
        return verdict

    def _dearest(self, reclaimable: Sequence[NodeCapacity] | None = None) -> dict[str, float]:
        """At a limit, this saves trying every size of a long catalog for every shape of job."""
        pools = self._market.settings.pools
        return {name: self._ledger.dearest(pool.cloud, name, reclaimable) for name, pool in pools.items()}

    def _shortlist(self, component: JobComponent, too_soon: frozenset[str]) -> Iterator[LaunchOption]:
        """An order for each size that may be launched, from the pools of the best priority that has one."""
        found: list[Offer] = []
        for offer in self._market.within(component, self._dearest()):
            if found and self._market.priority(offer) < self._market.priority(found[0]):
                return
            if offer.key.pool in too_soon or not worth_trying(offer, found):
                continue
            if order := self._open_order(offer, component):
                found.append(offer)
                yield order

    def _open_order(self, offer: Offer, component: JobComponent) -> LaunchOption | None:
        return next((o for o in self._market.orders(offer, component) if not self._ledger.blocker([o])), None)

    def _choose(
        self,
        job: Job,
        too_soon: frozenset[str],
        dearest: Mapping[str, float],
        affordable: Callable[[list[LaunchOption], set[Room]], bool],
    ) -> list[Layout] | None:
        chosen: list[Layout] = []
        for component in job.shape:
            for layout in self._layouts(job, component, chosen, dearest):
                trial = [*chosen, layout]
                if not self._forbids(layout, too_soon) and affordable(_orders(trial), _rooms(trial)):
                    chosen = trial
                    break
            else:
                return None
        return chosen

    def _layouts(
        self, job: Job, component: JobComponent, chosen: list[Layout], dearest: Mapping[str, float]
    ) -> Iterable[Layout]:
        if single(job.shape):
            return purchases(component, self._market, dearest)
        return layouts(component, self.rooms, self._market, _rooms(chosen), dearest)

    def _forbids(self, layout: Layout, too_soon: frozenset[str]) -> Cap | None:
        if layout.order is None:
            return None
        pool = layout.order.offer.key.pool
        widest = self._market.settings.pools[pool].max_job_nodes
        if widest and layout.width > widest:
            setting = f"pools.{pool}.max_job_nodes"
            return Cap(f"it needs {layout.width} nodes and {setting} is {widest}", setting)
        if pool in too_soon:
            return Cap("policy.burst_after has it wait for a static node first", "policy.burst_after")
        return None

    def _donors(self, orders: list[LaunchOption], taken: set[Room]) -> list[Room] | None:
        donors = self._ledger.donors(orders, lambda: self._unused(taken))
        return None if donors is None else [self._spare[berth.name] for berth in donors]

    def _unused(self, taken: set[Room]) -> Iterator[NodeCapacity]:
        """The spare nodes that no job has claimed and that have not been given up."""
        rooms = self._in_order_of_giving
        while rooms and (rooms[0].load or rooms[0].berth.name in self.to_reclaim):
            rooms.popleft()
        return (
            r.berth for r in rooms if not r.load and r not in taken and r.berth.name not in self.to_reclaim
        )

    @cached_property
    def _spare(self) -> dict[str, Room]:
        return {room.berth.name: room for room in self.rooms.all if room.berth.reclaimable}

    @cached_property
    def _in_order_of_giving(self) -> deque[Room]:
        """Those already draining come first, so that one plan after another gives up the same nodes."""
        rooms, wanted = self._spare.values(), self.wanted_later
        return deque(
            sorted(rooms, key=lambda r: (-r.berth.availability, r.berth.name in wanted, -r.berth.price))
        )

    def _occupy(self, job: Job, chosen: list[Layout], availability: Availability) -> list[Room]:
        used = []
        for shares, spread, order in chosen:
            for room, needed in shares:
                room.take(needed, job)
                used.append(room)
            if order:
                machine, rest = order.offer.machine, spread.copy()
                for _ in range(order.vms):
                    used.append(self._add_room(order, availability))
                    used[-1].take(rest.add(machine, machine.capacity) or machine.capacity, job)
        return used

    def _add_room(self, order: LaunchOption, availability: Availability) -> Room:
        if availability != Availability.PLANNED:
            return self.rooms.add(_new_berth(order, availability))
        if (batch := self._bought.get(key := (order.offer.key, order.zone))) is None:
            berth = _new_berth(order, availability)
            batch = self._bought[key] = _Batch(order, berth, ruling_for([Room(berth, berth.free)]))
        batch.ranks.append(len(self.rooms.all))
        batch.rooms.append(room := self.rooms.add(batch.berth))
        room.verdict = batch.verdict
        return room

    def refusal(self, job: Job, too_soon: frozenset[str]) -> JobVerdict:
        """Why `place_whole` found nothing."""
        best: list[Layout] = []
        for component in job.shape:
            options = iter(self._layouts(job, component, best, self._any_price))
            if (first := next(options, None)) is None:
                return self._unbuyable(component)
            best.append(next((o for o in chain([first], options) if not self._forbids(o, too_soon)), first))
        caps = [*(self._forbids(layout, too_soon) for layout in best), self._ledger.blocker(_orders(best))]
        cap = next(filter(None, caps))
        return JobVerdict(Verdict.BLOCKED, cap.reason, (), cap.setting)

    def _unbuyable(self, component: JobComponent) -> JobVerdict:
        if component.only is not None:
            names = ", ".join(sorted(component.only))
            return JobVerdict(Verdict.NOT_READY, f"it asks for node {names}, which has no room for it")
        if could_run(component, [*self._others, *self._ours]):
            return JobVerdict(Verdict.NOT_READY, "no size can run it, so it waits for nodes that are there")
        return JobVerdict(Verdict.IMPOSSIBLE, self._market.why_none_fits(component))


def _new_berth(order: LaunchOption, availability: Availability) -> NodeCapacity:
    machine = order.offer.machine_in(order.zone)
    return NodeCapacity("", availability, machine, machine.capacity, order.place)


def could_run(component: JobComponent, capacities: Collection[NodeCapacity]) -> bool:
    """Whether these nodes, once empty, would do."""
    cpus, memory, _, _ = fit.least(component)
    large = (b for b in capacities if (has := b.machine.capacity).cpus >= cpus and has.memory_mib >= memory)
    empty = Rooms([Room(berth, berth.machine.capacity) for berth in large])
    spread = fit.Spread(component)
    for room in sorted(empty.every(component), key=lambda room: room.free[:3], reverse=True):
        if spread.add(room.berth.machine, room.free) and spread.complete:
            return True
    return False


def ruling_for(rooms: Sequence[Room]) -> JobVerdict:
    last = rooms[0] if len(rooms) == 1 else max(rooms, key=lambda room: room.berth.availability)
    if last.berth.availability == Availability.DEFERRED and last.verdict:
        return last.verdict
    names = tuple(room.berth.name for room in rooms if room.berth.name)
    first = last.berth.name or f"a new {last.berth.place.size}"
    where = first if len(rooms) == 1 else f"{first} and {len(rooms) - 1} more"
    if last.berth.availability <= Availability.DRAINING:
        return JobVerdict(Verdict.STARTING, f"it has room on {where}", names)
    return JobVerdict(Verdict.BOOTING, f"it has room on {where}, still booting", names)


def _orders(chosen: Sequence[Layout]) -> list[LaunchOption]:
    return [layout.order for layout in chosen if layout.order]


def _rooms(chosen: Sequence[Layout]) -> set[Room]:
    return {room for layout in chosen for room, _ in layout.shares}
