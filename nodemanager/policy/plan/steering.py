"""`steer_jobs`: which nodes are worth a job's while, and to which offers the scheduler is to keep it.

Slurm gives a job any node that has room. A steered job gets only a node on which it is expected to cost less
than on a new VM, unless no VM can be had.
"""

from collections.abc import Iterable, Mapping

from nodemanager.model.capacity import Availability, NodeCapacity, Placement
from nodemanager.model.demand import Job, JobComponent
from nodemanager.model.machines import OfferKey
from nodemanager.model.wishlist import JobResult
from nodemanager.policy.plan.existing import FreeCapacity
from nodemanager.policy.plan.expected_cost import Costs, JobCosts
from nodemanager.policy.plan.forecast import Forecast

_NO_OFFERS: frozenset[OfferKey] = frozenset()


class NodeFilter:
    """Tells whether a node is worth taking, for the jobs that share their costs and their chosen offers."""

    def __init__(self, costs: JobCosts, chosen: frozenset[OfferKey], busy: "_BusyTimes") -> None:
        self._costs, self._chosen, self._busy = costs, chosen, busy
        self._too_short_s: dict[tuple[Placement, float], float] = {}
        """For nodes of one place and price, the longest stay that has been found not to make one worthwhile.
        The longer a node stays up anyway, the more a job saves on it."""

    def __call__(self, free: FreeCapacity) -> bool:
        node = free.node
        too_short_s = self._too_short_s.get((node.place, node.price))
        if too_short_s is None and node.place.offer in self._chosen:
            return True
        busy_s = self._busy.with_planned_jobs_s(free)
        if too_short_s is not None and busy_s <= too_short_s:
            return False
        if self._costs.saving_on(node, busy_s) >= 0:
            return True
        self._too_short_s[node.place, node.price] = busy_s
        return False

    def saving_on(self, node: NodeCapacity) -> float:
        """Return what the job saves on the node. On a chosen offer it never loses.

        A choice must last from one plan to the next, or a VM that was bought for several jobs together would
        be too expensive for the first of them alone.
        """
        saving = self._costs.saving_on(node, self._busy.forecast.busy_s(node.name))
        return max(saving, 0.0) if node.place.offer in self._chosen else saving


class _BusyTimes:
    """For how much longer each node is likely to stay up, with the jobs that the plan has put there."""

    def __init__(self, forecast: Forecast) -> None:
        self.forecast = forecast
        self._known: dict[FreeCapacity, tuple[int, float]] = {}
        """For each node, the number of planned jobs that have been counted, and the result."""

    def with_planned_jobs_s(self, free: FreeCapacity) -> float:
        counted, busy_s = self._known.get(free) or (0, self.forecast.busy_s(free.node.name))
        if counted < len(free.jobs):
            busy_s = max(busy_s, *(self.forecast.run_time(job).mean_s for job, _ in free.jobs[counted:]))
            self._known[free] = len(free.jobs), busy_s
        return busy_s


class Steering:
    """The choices of one plan."""

    def __init__(self, costs: Costs, chosen_before: Mapping[str, frozenset[OfferKey]]) -> None:
        self._costs, self._chosen = costs, dict(chosen_before)
        self.is_on = costs.offers.settings.steers_jobs
        self._busy = _BusyTimes(costs.forecast)
        self._filters: dict[tuple[JobCosts, frozenset[OfferKey]], NodeFilter] = {}

    def applies_to(self, job: Job) -> bool:
        """Return whether the job is steered. A heterogeneous one is not, as its parts need other sizes."""
        if not (self.is_on and job.steerable and len(job.shape) == 1):
            return False
        return self._costs.offers.summary(job.shape[0]).is_steered

    def filter_if_steered(self, job: Job) -> NodeFilter | None:
        return self.filter_for(job, job.shape[0]) if self.applies_to(job) else None

    def filter_for(self, job: Job, component: JobComponent) -> NodeFilter:
        key = self._costs.of(job, component), self._chosen.get(job.id, _NO_OFFERS)
        return self._filters.get(key) or self._filters.setdefault(key, NodeFilter(*key, self._busy))

    def choose(self, jobs: Iterable[Job], offer: OfferKey) -> None:
        """Note that a VM of this offer is bought for these jobs."""
        for job in filter(self.applies_to, jobs):
            self._chosen[job.id] = self._chosen.get(job.id, _NO_OFFERS) | {offer}

    def offers_by_job(
        self, nodes: Iterable[FreeCapacity], results: Iterable[JobResult]
    ) -> dict[str, frozenset[OfferKey]]:
        """Return the offers of each steered job's nodes.

        A job stays free if it is blocked, or if some of its nodes are the site's own.
        """
        placed = (job for job, _, verdict in results if verdict.kind.has_nodes)
        offers = {job.id: set[OfferKey]() for job in placed if self.applies_to(job)}
        for free in nodes:
            for job, _ in free.jobs:
                if job.id in offers and free.node.availability is not Availability.DEFERRED:
                    offers[job.id].add(free.node.place.offer)
        return {job_id: frozenset(keys) for job_id, keys in offers.items() if all(key.pool for key in keys)}
