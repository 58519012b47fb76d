"""Everything that the planner is told."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nodemanager.model.capacity import NodeCapacity
from nodemanager.model.caps import Cap
from nodemanager.model.demand import EndedJob, Job, RunningJob
from nodemanager.model.machines import OfferKey
from nodemanager.model.moves import MoveRequest
from nodemanager.model.snapshot import NodeReport
from nodemanager.model.topology import Topology
from nodemanager.model.wishlist import JobVerdict
from nodemanager.policy.plan.fleet_index import FleetIndex
from nodemanager.policy.plan.forecast import Forecast
from nodemanager.policy.plan.funding import Funding
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.queue_index import QueueIndex


@dataclass(frozen=True, slots=True)
class PlanInput:
    """The queue, the fleet, what can be bought, and what stands in the way. No list may be changed later."""

    offers: OfferIndex
    waiting: Sequence[Job]
    caps: Sequence[Cap] = ()
    ours: Sequence[NodeCapacity] = ()
    """Our nodes: one for every VM that is or may be billed."""
    others: Sequence[NodeCapacity] = ()
    """The scheduler's nodes that we did not boot."""
    headroom: Mapping[str, float] = field(default_factory=dict)
    """What running jobs leave of the scheduler's own limits, as in the Snapshot."""
    min_nodes: Mapping[str, int] = field(default_factory=dict)
    """Each pool's `min_nodes` at this time of the week."""
    unix_time: float = 0.0
    boot_time_s: float = 0.0
    ended: Sequence[EndedJob] = ()
    """The jobs that ended lately, which the launch window looks at."""
    reports: Mapping[str, NodeReport] = field(default_factory=dict)
    """The scheduler's nodes, in which the launch window sees the jobs that have ended and are cleaning up."""
    running: Sequence[RunningJob] = ()
    blocked_for_s: Mapping[str, float] = field(default_factory=dict)
    """For the last plan's `first_blocked`, the time for which it has been that."""
    funding: Funding | None = None
    """What the budget allows, if there is one. Its caps are among `caps`."""
    spent_accounts: Mapping[str, JobVerdict] = field(default_factory=dict)
    """The accounts that have spent their budget, each with the verdict on its jobs."""
    forecast: Forecast = field(default_factory=Forecast)
    steered: Mapping[str, frozenset[OfferKey]] = field(default_factory=dict)
    """The last plan's `Wishlist.steered`."""
    topology: Topology | None = None
    moves: MoveRequest | None = None
    queue_index: QueueIndex = field(default_factory=QueueIndex)
    fleet_index: FleetIndex = field(default_factory=FleetIndex)
    """The indexes that an earlier plan has left, if any. They save time, and change no result."""

    def indexed_queue(self) -> QueueIndex:
        """Bring the index up to date with these inputs, and return it."""
        return self.queue_index.update(self.waiting)

    def indexed_fleet(self) -> FleetIndex:
        """Bring the index up to date with these inputs, and return it."""
        return self.fleet_index.update(self.ours, self.others)
