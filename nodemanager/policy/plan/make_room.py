"""Decides which idle nodes are shut down so that a limit admits a job of higher priority."""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property

from nodemanager.model.capacity import NodeCapacity
from nodemanager.model.demand import Job
from nodemanager.policy.limits.ledger import ROUNDING, Charges, Ledger
from nodemanager.policy.plan import multinode
from nodemanager.policy.plan.existing import CapacityIndex, FreeCapacity, one_node_component
from nodemanager.policy.plan.multinode import Layout, launches_of, nodes_of
from nodemanager.policy.plan.purchase import Purchaser


class RoomMaker:
    """Chooses victims during one plan. A candidate is an idle node of ours that no job ahead has claimed."""

    def __init__(self, capacity: CapacityIndex, purchaser: Purchaser, to_reclaim: Collection[str]) -> None:
        """`to_reclaim` has the victims that the plan has chosen so far."""
        self._capacity, self._purchaser, self._to_reclaim = capacity, purchaser, to_reclaim
        self._reclaimable = [each for each in capacity.all if each.node.reclaimable]
        self.wanted_later: Collection[str] = ()
        """The nodes that jobs further down the queue will claim. They are the last to be chosen."""
        self._max_prices = dict.fromkeys(purchaser.offers.settings.pools, math.inf)
        """Per pool, the highest VM price that the limits would allow after removing all candidates. It is
        used only to skip offers, so a stale, higher value is safe."""

    @property
    def has_candidates(self) -> bool:
        while self._reclaimable and self._is_used(self._reclaimable[-1]):
            self._reclaimable.pop()
        return bool(self._reclaimable)

    def choose(self, job: Job, too_soon: frozenset[str]) -> list[Layout] | None:
        """Return the best layouts for the job that the limits would admit once some candidates have gone."""
        if one_node_component(job.shape) and not any(price > 0 for price in self._max_prices.values()):
            return None

        def has_victims(layouts: list[Layout]) -> bool:
            return self.victims(layouts) is not None

        chosen = multinode.choose(
            job, self._capacity, self._purchaser, too_soon, self._max_prices, has_victims
        )
        if chosen is None:
            self._max_prices = self._purchaser.max_prices([each.node for each in self._candidates(set())])
        return chosen

    def victims(self, layouts: list[Layout]) -> list[NodeCapacity] | None:
        """Return the fewest candidates whose going would admit the launches, or None if no choice would."""
        ledger, spared = self._purchaser.ledger, nodes_of(layouts)
        excess = ledger.excess(launches_of(layouts))
        if excess is None:
            return None
        return fewest_that_remove(excess, ledger, lambda: (each.node for each in self._candidates(spared)))

    def _candidates(self, spared: Collection[FreeCapacity]) -> Iterator[FreeCapacity]:
        nodes = self._in_order
        while nodes and self._is_used(nodes[0]):
            nodes.popleft()
        return (each for each in nodes if not self._is_used(each) and each not in spared)

    def _is_used(self, candidate: FreeCapacity) -> bool:
        return bool(candidate.jobs) or candidate.node.name in self._to_reclaim

    @cached_property
    def _in_order(self) -> deque[FreeCapacity]:
        """Draining nodes come first, so that one plan after another chooses the same victims. Then come the
        nodes that no job wants, and among equals the most expensive."""

        def order(candidate: FreeCapacity) -> tuple[int, bool, float]:
            node = candidate.node
            return -node.availability, node.name in self.wanted_later, -node.price

        return deque(sorted(self._reclaimable, key=order))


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
