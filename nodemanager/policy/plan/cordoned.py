"""`policy.close_after`: keeps small jobs off expensive nodes, where one could keep the whole VM billed.

The scheduler gives free resources to any job that fits, so such a node is cordoned once jobs have stopped
coming to it. It is uncordoned for a job that is expected to cost less there than on a new VM, for one that
can get no other node, and when empty.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from operator import itemgetter

from nodemanager.model.capacity import NodeCapacity
from nodemanager.model.demand import Job, JobComponent
from nodemanager.model.fleet import Node
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.steering import NodeFilter, Steering
from nodemanager.settings.schema import Policy

MAX_PRICE_RATIO = 3.0
"""A node is expensive if it costs over this many times the cheapest VM."""
_MOST_COMPARED = 32
"""The most worthwhile nodes that are compared for one job. It bounds the work in a large fleet."""


def cordon_after_s(node: Node, policy: Policy, offers: OfferIndex) -> float | None:
    """Return how long after its last new job the node is cordoned, or None if it never is.

    With `steer_jobs` every spot node is, or a new job could take it before its risk has been weighed. A
    scheduler that can evict jobs needs no such help, and emptying a prepaid node saves nothing.
    """
    expensive = node.record.price > MAX_PRICE_RATIO * offers.lowest_price
    if node.record.pool in offers.prepaid_pools:
        return None
    pool = offers.settings.pools.get(node.record.pool)
    risky = node.record.spot and pool is not None and pool.steer_jobs
    if policy.close_after and (expensive or risky) and node.report and not node.report.evictable:
        return policy.close_after
    return None


class CordonedNodes:
    """The cordoned nodes during one plan. A node that is uncordoned for one job is then free for any."""

    def __init__(self, nodes: Iterable[NodeCapacity], steering: Steering) -> None:
        self._nodes, self._steering = list(nodes), steering
        self._found_nothing: set[tuple[NodeFilter, bool]] = set()
        self._most_memory: dict[float, int] = {}
        """For each number of free CPUs, the most free memory that a node had beside them."""
        for node in self._nodes:
            cpus, memory, _, _ = node.free
            if memory > self._most_memory.get(cpus, -1):
                self._most_memory[cpus] = memory

    def take_best(self, job: Job, at_any_price: bool) -> NodeCapacity | None:
        """Remove and return the node on which the job costs least, if any will do."""
        for component in filter(self._may_fit, job.shape):
            node_filter = self._steering.filter_for(job, component)
            if (node_filter, at_any_price) in self._found_nothing:
                continue
            savings = ((node_filter.saving_on(node), node) for node in self._with_room(component))
            worthwhile = (each for each in savings if at_any_price or each[0] >= 0)
            best = max(islice(worthwhile, _MOST_COMPARED), key=itemgetter(0), default=None)
            if best:
                self._nodes.remove(best[1])
                return best[1]
            self._found_nothing.add((node_filter, at_any_price))
        return None

    def _may_fit(self, component: JobComponent) -> bool:
        cpus, memory, _, _ = fit.least(component)
        return any(free >= cpus and most >= memory for free, most in self._most_memory.items())

    def _with_room(self, component: JobComponent) -> Iterator[NodeCapacity]:
        cpus, memory, _, _ = fit.least(component)
        for node in self._nodes:
            if node.free.memory_mib >= memory and node.free.cpus >= cpus and _fits(component, node):
                yield node


def _fits(component: JobComponent, node: NodeCapacity) -> bool:
    if not fit.allows_node(component, node.name) or fit.mismatch(component, node.machine):
        return False
    return fit.times(fit.need(component, node.machine), node.free) > 0
