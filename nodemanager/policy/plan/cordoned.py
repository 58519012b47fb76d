"""Keeps small jobs out of the spare room on dear nodes, where one could outlast the others and hold it all.

The scheduler gives any room to any job that fits, so such a node is closed once jobs have stopped coming to
it. It is opened for a job that is worth it, for one that can get no other node, and when it is empty.
"""

import math
from collections.abc import Iterable

from nodemanager.model.demand import Job, JobComponent, RunningJob, Shape
from nodemanager.model.fleet import Node
from nodemanager.model.wishlist import NodeCapacity
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.existing import Rooms
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.settings.schema import Policy

DEARER = 3.0
"""A node is too dear for a job if it costs over this many times the cheapest VM that could run that job."""


def close_after(node: Node, policy: Policy, market: OfferIndex) -> float | None:
    """None if the node is never closed. A scheduler that can move work needs no such help."""
    dear = node.record.price > DEARER * market.lowest_price
    return (
        policy.close_after
        if policy.close_after and dear and node.report and not node.report.evictable
        else None
    )


def busy_until(running: Iterable[RunningJob]) -> dict[str, float]:
    """For each node, the Unix time at which the last time limit of its jobs runs out."""
    ends: dict[str, float] = {}
    for job in running:
        for node in job.nodes if job.time_limit else ():
            ends[node] = max(ends.get(node, 0.0), job.started_at + (job.time_limit or 0))
    return ends


class ClosedRooms:
    """The closed nodes, within one plan. One that is opened for a job is then room for any."""

    def __init__(self, capacities: Iterable[NodeCapacity], market: OfferIndex, unix_time: float) -> None:
        closed = (berth for berth in capacities if berth.closed_until is not None)
        self._berths = sorted(closed, key=lambda berth: (berth.weight, berth.name))
        self._market, self._wall = market, unix_time
        self._in_vain: set[tuple[Shape, float | None, bool]] = set()

    def open_one(self, job: Job, rooms: Rooms, *, at_any_price: bool = False) -> bool:
        """Add to `rooms` the first that is of use to the job, if there is one."""
        if not self._berths or (demand := (job.shape, job.time_limit, at_any_price)) in self._in_vain:
            return False
        ends_by = self._wall + (job.time_limit or math.inf)
        for component in job.shape:
            offers = self._market.fitting(component)
            dearest = DEARER * offers[0].price if offers and not at_any_price else math.inf
            cpus, memory, _, _ = fit.least(component)
            for index, berth in enumerate(self._berths):
                if berth.free.memory_mib < memory or berth.free.cpus < cpus:
                    continue
                if (berth.price <= dearest or ends_by <= (berth.closed_until or 0)) and _fits(
                    component, berth
                ):
                    rooms.add(self._berths.pop(index))
                    return True
        self._in_vain.add(demand)
        return False


def _fits(component: JobComponent, berth: NodeCapacity) -> bool:
    if berth.name in component.excluded:
        return False
    allowed = (component.only is None or berth.name in component.only) and not fit.mismatch(
        component, berth.machine
    )
    return allowed and fit.times(fit.need(component, berth.machine), berth.free) > 0
