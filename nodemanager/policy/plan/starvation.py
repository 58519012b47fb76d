"""`policy.make_room_after`: drains busy nodes, so that a limit does not starve the first job in the queue.

Without it, the jobs behind would keep every node busy, and the VM that the first job needs would never fit.
"""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from nodemanager.model.capacity import Availability, NodeCapacity
from nodemanager.model.caps import Cap
from nodemanager.model.demand import Job
from nodemanager.policy.plan import multinode
from nodemanager.policy.plan.existing import CapacityIndex, could_run
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.make_room import fewest_that_remove
from nodemanager.policy.plan.multinode import Layout, launches_of, nodes_of
from nodemanager.policy.plan.purchase import Purchaser

_Candidates = Callable[[Collection[str]], Iterator[NodeCapacity]]
"""Yields the nodes that may be drained, apart from those that it is told to spare."""


class Room(NamedTuple):
    """How the first blocked job would get under its limit."""

    layouts: list[Layout]
    caps: list[Cap]
    victims: list[NodeCapacity]
    """The nodes that would have to go."""


class BusyNodes:
    """Chooses, once in a plan, the nodes to drain for a job: the fewest, and those that are free soonest."""

    def __init__(
        self, inputs: PlanInput, capacity: CapacityIndex, purchaser: Purchaser, leaving: Collection[str]
    ) -> None:
        """`leaving` names the nodes that the plan already shuts down for jobs further up the queue."""
        self._inputs, self._capacity, self._purchaser, self._leaving = inputs, capacity, purchaser, leaving
        self._max_prices: dict[str, float] | None = None
        """Per pool, the highest VM price that draining could admit. It is found once a choice has failed, and
        used only to skip offers, so a stale, higher value is safe."""

    def choose(self, job: Job, too_soon: frozenset[str]) -> list[Layout] | None:
        """Return the best layouts that the limits would admit once some nodes have gone, if any would."""

        def has_victims(layouts: list[Layout]) -> bool:
            return self._victims(layouts, self._unordered) is not None

        if next(self._unordered(()), None) is None:
            return None
        max_prices = self._max_prices or dict.fromkeys(self._inputs.offers.settings.pools, math.inf)
        layouts = multinode.choose(job, self._capacity, self._purchaser, too_soon, max_prices, has_victims)
        if layouts is None and self._max_prices is None:
            self._max_prices = self._purchaser.max_prices(list(self._unordered(())))
        return layouts if layouts and self._purchaser.ledger.blocker(launches_of(layouts)) else None

    def room_for(self, layouts: list[Layout]) -> Room:
        caps = self._purchaser.ledger.blockers(launches_of(layouts))
        return Room(layouts, caps, self._victims(layouts, self._best_first) or [])

    def nodes_will_do(self, job: Job, room: Room) -> bool:
        """Return whether nodes that are up will be free for the job by the time that the victims are.

        The scheduler keeps such nodes for its first job, so none need be drained.
        """
        victims_free_at = max((self._free_at(node) for node in room.victims), default=0.0)
        free_by_then = [
            node
            for node in (*self._inputs.ours, *self._inputs.others)
            if node.availability <= Availability.DRAINING and self._free_at(node) <= victims_free_at
        ]
        return len(job.shape) == 1 and could_run(job.shape[0], free_by_then)

    def _victims(self, layouts: list[Layout], candidates: _Candidates) -> list[NodeCapacity] | None:
        ledger = self._purchaser.ledger
        excess = ledger.excess(launches_of(layouts))
        if excess is None:
            return None
        spared = {each.node.name for each in nodes_of(layouts)}
        return fewest_that_remove(excess, ledger, lambda: candidates(spared))

    def _unordered(self, spared: Collection[str]) -> Iterator[NodeCapacity]:
        """Yield the candidates without sorting them. Whether any choice will do does not depend on order."""
        nodes = self._inputs.indexed_fleet().drainable.values()
        return (node for node in nodes if node.name not in spared and not self._is_used(node))

    def _best_first(self, spared: Collection[str]) -> Iterator[NodeCapacity]:
        nodes = self._in_order
        while nodes and self._is_used(nodes[0]):
            nodes.popleft()
        return (node for node in nodes if node.name not in spared and not self._is_used(node))

    def _is_used(self, node: NodeCapacity) -> bool:
        return node.name in self._leaving or self._capacity.is_claimed(node.name)

    def _free_at(self, node: NodeCapacity) -> float:
        return self._job_ends.get(node.name, 0.0)

    @cached_property
    def _job_ends(self) -> dict[str, float]:
        """For each busy node, when its last time limit runs out. A job without one never ends."""
        ends: dict[str, float] = {}
        for job in self._inputs.running:
            end = job.started_at + (job.time_limit or math.inf)
            for name in job.nodes:
                if end > ends.get(name, 0.0):
                    ends[name] = end
        return ends

    @cached_property
    def _in_order(self) -> deque[NodeCapacity]:
        """The nodes that may be drained. Those drained already come first, so that the choice is stable."""
        nodes = [n for n in self._inputs.ours if n.drainable and n.availability <= Availability.DRAINING]
        nodes.sort(key=lambda n: (not n.unused, not n.drained_for_limit, self._free_at(n), -n.price))
        return deque(nodes)
