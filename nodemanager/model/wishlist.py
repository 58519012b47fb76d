"""What the planner is told about the fleet, and what it wishes for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import NamedTuple

from nodemanager.model.demand import Job
from nodemanager.model.machines import Machine, Offer, OfferKey, Resources


class Placement(NamedTuple):
    """Where a VM is or would be. A node that we did not boot has the empty place."""

    cloud: str = ""
    pool: str = ""
    size: str = ""
    zone: str = ""
    spot: bool = False

    @property
    def offer(self) -> OfferKey:
        return OfferKey(self.pool, self.size, self.spot)


class Availability(IntEnum):
    """How soon a node could take a job. Room is claimed in this order."""

    READY = 0
    DRAINING = 1
    """Drained for idleness, and can be taken back."""
    BOOTING = 2
    PLANNED = 3
    """To be launched by this plan."""
    DEFERRED = 4
    """To be launched when other nodes have gone."""
    LEAVING = 5
    """No room, and soon no longer counted against limits."""
    UNAVAILABLE = 6
    """No room, but counted against limits."""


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
    """It is ours, empty and not held, so it may be given up."""
    closed_until: float | None = None
    """Only for a busy node that we have closed: the Unix time by which its jobs' time limits run out."""


class Verdict(StrEnum):
    STARTING = "starting"
    BOOTING = "booting"
    BLOCKED = "blocked"
    NOT_READY = "not_ready"
    IMPOSSIBLE = "impossible"


class JobVerdict(NamedTuple):
    kind: Verdict
    reason: str
    """A clause about the job: "it has room on node x"."""
    nodes: tuple[str, ...] = ()
    setting: str = ""
    """The key in the file that blocks it, if one does."""


class JobResult(NamedTuple):
    """A ruling on some copies of a job. An array may have several."""

    job: Job
    copies: int
    verdict: JobVerdict


@dataclass(frozen=True, slots=True)
class Launch:
    offer: Offer
    zone: str
    loads: Sequence[Sequence[tuple[Job, int]]]
    """For each VM, the jobs that it is meant for and how many copies of each; none for `min_nodes`."""
    ranks: Sequence[int]
    """For each VM, its place in the order in which the plan filled its new VMs."""

    @property
    def count(self) -> int:
        return len(self.loads)


@dataclass(frozen=True, slots=True)
class Wishlist:
    launches: Sequence[Launch] = ()
    claimed: Mapping[str, str] = field(default_factory=dict)
    """Nodes to keep, and what keeps each: "job 12 is waiting for it"."""
    to_reclaim: Mapping[str, str] = field(default_factory=dict)
    """Idle nodes that must go, and the id of the job that needs their room under a limit."""
    results: Sequence[JobResult] = ()
    review_in: float = float("inf")
    """Seconds after which the same queue and fleet would be judged otherwise."""
