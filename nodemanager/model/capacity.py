"""What the planner is told about each node: where it is, what is free on it, and how soon."""

from enum import IntEnum
from typing import NamedTuple

from nodemanager.model.machines import Machine, OfferKey, Resources


class Placement(NamedTuple):
    """Where a VM is, or would be launched. Every field is empty for a node that we did not boot."""

    cloud: str = ""
    pool: str = ""
    size: str = ""
    zone: str = ""
    spot: bool = False

    @property
    def offer(self) -> OfferKey:
        return OfferKey(self.pool, self.size, self.spot)


class Availability(IntEnum):
    """How soon a node could take a job. Waiting jobs claim nodes in this order."""

    READY = 0
    DRAINING = 1
    """The node is drained because it was idle. A claim cancels the drain."""
    BOOTING = 2
    PLANNED = 3
    """The plan that is being made launches this VM."""
    DEFERRED = 4
    """This VM will be launched once other nodes have gone."""
    LEAVING = 5
    """The node takes no job, and will soon stop counting against the limits."""
    UNAVAILABLE = 6
    """The node takes no job, and still counts against the limits."""
    GONE = 7
    """The node's VM is gone, and only the scheduler's record of it is left."""


class NodeCapacity(NamedTuple):
    """A node as the planner sees it."""

    name: str
    availability: Availability
    machine: Machine
    free: Resources
    place: Placement = Placement()
    price: float = 0.0
    weight: int = 1
    reclaimable: bool = False
    """Whether the node is ours, empty and unprotected, so that it may be shut down to make room."""
    cordoned: bool = False
    """Whether the node is busy, and we have drained it because of `policy.close_after`."""
    drainable: bool = False
    """Whether the node is ours, unprotected and not paused, so that a plan may have it drained."""
    unused: bool = False
    """Whether the node is ours, has joined and has no job, whether or not it could take one."""
    reserved: bool = False
    """Whether the node is in a reservation for work."""
    drained_for_limit: bool = False
    """Whether an earlier plan has had the node drained because of the budget or a limit."""
    unneeded: bool = False
    """Whether the node has run only jobs of `scheduler.no_launch_partitions` for its idle grace."""
