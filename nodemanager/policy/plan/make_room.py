"""Decides which nodes are shut down so that a limit admits a job of higher priority."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

from nodemanager.model.capacity import NodeCapacity
from nodemanager.model.caps import Cap
from nodemanager.model.demand import Job
from nodemanager.policy.limits.ledger import ROUNDING, Charges, Ledger
from nodemanager.policy.plan import multinode
from nodemanager.policy.plan.allowed_offers import AllowedOffers
from nodemanager.policy.plan.existing import CapacityIndex
from nodemanager.policy.plan.multinode import Layout, launches_of, nodes_of
from nodemanager.policy.plan.purchase import Purchaser


class Room(NamedTuple):
    """How a blocked job would get under its limit."""

    layouts: list[Layout]
    caps: list[Cap]
    victims: list[NodeCapacity]
    """The nodes that would have to go."""


class RoomMaker:
    """Chooses victims during one plan, among the candidates that no job ahead has claimed."""

    def __init__(
        self,
        candidates: Iterable[NodeCapacity],
        capacity: CapacityIndex,
        purchaser: Purchaser,
        leaving: Collection[str],
    ) -> None:
        """`leaving` names the victims that the plan has already."""
        self._candidates = deque(candidates)
        self._best_first: deque[NodeCapacity] | None = None
        self._capacity, self._purchaser, self._leaving = capacity, purchaser, leaving
        self._allowed = AllowedOffers(purchaser.offers, purchaser.ledger, self._all_refunds())

    @property
    def has_candidates(self) -> bool:
        return any(self._unused(self._candidates))

    def choose(self, job: Job, too_soon: frozenset[str]) -> list[Layout] | None:
        """Return the best layouts for the job that the limits would admit once some candidates have gone."""
        has_refused = False

        def has_victims(layouts: list[Layout]) -> bool:
            nonlocal has_refused
            # Whether any choice of victims will do does not depend on their order.
            found = self._victims(layouts, self._candidates) is not None
            has_refused = has_refused or not found
            return found

        chosen = multinode.choose(job, self._capacity, self._purchaser, too_soon, self._allowed, has_victims)
        if has_refused:
            self._allowed.refunds = self._all_refunds()  # Jobs may have claimed some of the candidates.
        return chosen

    def room_for(self, layouts: list[Layout], order: Callable[[NodeCapacity], tuple[Any, ...]]) -> Room:
        """Return the caps on layouts that `choose` has returned, and the fewest victims that lift them.

        `order` sorts the best victims first. It is applied once in a plan.
        """
        if self._best_first is None:
            self._best_first = deque(sorted(self._candidates, key=order))
        caps = self._purchaser.ledger.blockers(launches_of(layouts))
        return Room(layouts, caps, self._victims(layouts, self._best_first) or [])

    def _victims(self, layouts: list[Layout], nodes: deque[NodeCapacity]) -> list[NodeCapacity] | None:
        ledger = self._purchaser.ledger
        excess = ledger.excess(launches_of(layouts))
        if excess is None:
            return None
        spared = {each.node.name for each in nodes_of(layouts)}
        return fewest_that_remove(excess, ledger, lambda: self._unused(nodes, spared))

    def _unused(self, nodes: deque[NodeCapacity], spared: Collection[str] = ()) -> Iterator[NodeCapacity]:
        while nodes and self._is_used(nodes[0]):
            nodes.popleft()
        return (node for node in nodes if node.name not in spared and not self._is_used(node))

    def _is_used(self, node: NodeCapacity) -> bool:
        return node.name in self._leaving or self._capacity.is_claimed(node.name)

    def _all_refunds(self) -> Charges:
        return self._purchaser.ledger.refunds_of_all(self._unused(self._candidates))


def fewest_that_remove(
    excess: Charges, ledger: Ledger, candidates: Callable[[], Iterable[NodeCapacity]]
) -> list[NodeCapacity] | None:
    """Return the fewest candidates whose going would remove the excess, or None if all would not.

    Among candidates that help equally, the first is taken.
    """
    victims: dict[str, NodeCapacity] = {}
    while excess:
        victim = _most_helpful((node for node in candidates() if node.name not in victims), excess, ledger)
        if victim is None:
            return None
        victims[victim.name] = victim
        refunds = ledger.refunds(victim)
        left = {cap: amount - refunds.get(cap, 0.0) for cap, amount in excess.items()}
        excess = {cap: amount for cap, amount in left.items() if amount > ROUNDING}
    return list(victims.values())


def _most_helpful(candidates: Iterable[NodeCapacity], excess: Charges, ledger: Ledger) -> NodeCapacity | None:
    """Return the first of the candidates that would remove the largest share of the excess."""
    best, most = None, 0.0
    seen = set()
    for candidate in candidates:
        if (candidate.place, candidate.price) in seen:
            continue
        seen.add((candidate.place, candidate.price))
        refunds = ledger.refunds(candidate)
        shares = (min(refunds.get(cap, 0.0) / amount, 1.0) for cap, amount in excess.items())
        relief = round(sum(shares), 9)  # Or the order in which prices were added would decide a tie.
        if relief == len(excess):
            return candidate
        if relief > most:
            best, most = candidate, relief
    return best
