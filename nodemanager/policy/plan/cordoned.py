"""`policy.close_after`: keeps small jobs off expensive nodes, where one could keep the whole VM billed.

The scheduler gives free resources to any job that fits, so such a node is cordoned once jobs have stopped
coming to it. It is uncordoned for a job that is worth it, for one that can get no other node, and when empty.
"""

import math

from nodemanager.model.capacity import NodeCapacity
from nodemanager.model.demand import Job, JobComponent, Shape
from nodemanager.model.fleet import Node
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.existing import CapacityIndex
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.settings.schema import Policy

MAX_PRICE_RATIO = 3.0
"""A node is too expensive for a job if it costs over this many times the cheapest VM that could run it."""


def cordon_after_s(node: Node, policy: Policy, offers: OfferIndex) -> float | None:
    """Return how long after its last new job the node is cordoned, or None if it never is.

    A scheduler that can evict jobs needs no such help.
    """
    expensive = node.record.price > MAX_PRICE_RATIO * offers.lowest_price
    if policy.close_after and expensive and node.report and not node.report.evictable:
        return policy.close_after
    return None


class CordonedNodes:
    """The cordoned nodes during one plan. A node that is uncordoned for one job is then free for any."""

    def __init__(self, inputs: PlanInput) -> None:
        cordoned = (node for node in inputs.ours if node.cordoned_until is not None)
        self._nodes = sorted(cordoned, key=lambda node: (node.weight, node.name))
        self._offers, self._unix_time = inputs.offers, inputs.unix_time
        self._found_nothing: set[tuple[Shape, float | None, bool]] = set()

    def uncordon_one(self, job: Job, capacity: CapacityIndex, *, at_any_price: bool = False) -> bool:
        """Add to `capacity` the first cordoned node that suits the job. Return False if there is none."""
        if not self._nodes:
            return False
        search = job.shape, job.time_limit, at_any_price
        if search in self._found_nothing:
            return False
        job_ends_at = self._unix_time + (job.time_limit or math.inf)
        for component in job.shape:
            offers = self._offers.fitting(component)
            max_price = MAX_PRICE_RATIO * offers[0].price if offers and not at_any_price else math.inf
            cpus, memory, _, _ = fit.least(component)
            for index, node in enumerate(self._nodes):
                if node.free.memory_mib < memory or node.free.cpus < cpus:
                    continue
                worth_it = node.price <= max_price or job_ends_at <= (node.cordoned_until or 0)
                if worth_it and _fits(component, node):
                    capacity.add(self._nodes.pop(index))
                    return True
        self._found_nothing.add(search)
        return False


def _fits(component: JobComponent, node: NodeCapacity) -> bool:
    if not fit.allows_node(component, node.name) or fit.mismatch(component, node.machine):
        return False
    return fit.times(fit.need(component, node.machine), node.free) > 0
