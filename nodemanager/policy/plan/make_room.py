"""Decides which idle nodes are shut down so that a limit admits a job of higher priority."""

import math
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from nodemanager.model.demand import Job
from nodemanager.policy.limits.ledger import ROUNDING, Charges
from nodemanager.policy.plan import multinode
from nodemanager.policy.plan.existing import CapacityIndex, FreeCapacity, one_node_component
from nodemanager.policy.plan.multinode import Layout, launches_of, nodes_of
from nodemanager.policy.plan.purchase import Purchaser


class RoomMaker:
    """Chooses victims during one plan. A candidate is an idle node of ours that no job ahead has claimed."""

    def __init__(self, capacity: CapacityIndex, purchaser: Purchaser, to_reclaim: dict[str, str]) -> None:
        """The victims are added to `to_reclaim`, each with the id of the job that it makes room for."""
        self._capacity, self._purchaser, self._to_reclaim = capacity, purchaser, to_reclaim
        self._reclaimable = [each for each in capacity.all if each.node.reclaimable]
        self.has_candidates = bool(self._reclaimable)
        self.wanted_later: Collection[str] = ()
        """The nodes that jobs further down the queue will claim. They are the last to be chosen."""
        self._max_prices = dict.fromkeys(purchaser.offers.settings.pools, math.inf)
        """Per pool, the highest VM price that the limits would allow after removing all candidates. It is
        used only to skip offers, so a stale, higher value is safe."""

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

    def reclaim_for(self, job: Job, layouts: list[Layout]) -> None:
        """Take the victims for these layouts out of the plan, and keep what they free for the job."""
        victims = self.victims(layouts) or []
        self._purchaser.ledger.reserve(launches_of(layouts), [victim.node for victim in victims])
        for victim in victims:
            victim.withdraw()
            self._to_reclaim[victim.node.name] = job.id

    def victims(self, layouts: list[Layout]) -> list[FreeCapacity] | None:
        """Return the fewest candidates whose going would admit the launches, or None if no choice would."""
        ledger = self._purchaser.ledger
        excess = ledger.excess(launches_of(layouts))
        if excess is None:
            return None
        victims, spared = [], nodes_of(layouts)
        while excess:
            victim = self._most_helpful(self._candidates(spared), excess)
            if victim is None:
                return None
            victims.append(victim)
            spared.add(victim)
            refunds = ledger.refunds(victim.node)
            left = {cap: amount - refunds.get(cap, 0.0) for cap, amount in excess.items()}
            excess = {cap: amount for cap, amount in left.items() if amount > ROUNDING}
        return victims

    def _most_helpful(self, candidates: Iterable[FreeCapacity], excess: Charges) -> FreeCapacity | None:
        """Return the first of the candidates that would remove the largest share of the excess."""
        best, most = None, 0.0
        for candidate in candidates:
            refunds = self._purchaser.ledger.refunds(candidate.node)
            relief = sum(min(refunds.get(cap, 0.0) / amount, 1.0) for cap, amount in excess.items())
            if relief == len(excess):
                return candidate
            if relief > most:
                best, most = candidate, relief
        return best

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
