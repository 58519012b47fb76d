"""`steer_jobs`: which nodes are worth a job's while, and to which offers the scheduler is to keep it.

Slurm gives a job any node that has room. A steered job gets only a node on which it is expected to cost less
than on a new VM, unless no VM can be had.
"""

from collections.abc import Iterable, Mapping

from nodemanager.model.capacity import Availability, NodeCapacity
from nodemanager.model.demand import Job, JobComponent
from nodemanager.model.machines import OfferKey
from nodemanager.model.wishlist import JobResult
from nodemanager.policy.plan.existing import FreeCapacity
from nodemanager.policy.plan.expected_cost import Costs, JobCosts

_NO_OFFERS: frozenset[OfferKey] = frozenset()


class NodeFilter:
    """Tells whether a node is worth taking, for the jobs that share their costs and their chosen offers."""

    def __init__(self, costs: Costs, job_costs: JobCosts, chosen: frozenset[OfferKey]) -> None:
        self._forecast, self._job_costs, self._chosen = costs.forecast, job_costs, chosen
        self._savings: dict[object, float] = {}

    def __call__(self, free: FreeCapacity) -> bool:
        node = free.node
        return node.place.offer in self._chosen or self.saving_on(node, [job for job, _ in free.jobs]) >= 0

    def saving_on(self, node: NodeCapacity, planned: Iterable[Job] = ()) -> float:
        """Return what the job saves on the node, beside the `planned` jobs. On a chosen offer it never loses.

        A choice must last from one plan to the next, or a VM that was bought for several jobs together would
        be too expensive for the first of them alone.
        """
        forecast = self._forecast
        busy_s = max([forecast.busy_s(node.name), *(forecast.run_time(job).mean_s for job in planned)])
        key = node.place, node.price, busy_s
        if key not in self._savings:
            saving = self._job_costs.saving_on(node, busy_s)
            self._savings[key] = max(saving, 0.0) if node.place.offer in self._chosen else saving
        return self._savings[key]


class Steering:
    """The choices of one plan."""

    def __init__(self, costs: Costs, chosen_before: Mapping[str, frozenset[OfferKey]]) -> None:
        self._costs, self._chosen = costs, dict(chosen_before)
        self.is_on = costs.offers.settings.steers_jobs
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
        return self._filters.get(key) or self._filters.setdefault(key, NodeFilter(self._costs, *key))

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
