"""`policy.launch_window`: delays a launch briefly while jobs of the same shape are ending or arriving.

Where jobs are ending, one may free a node well before a VM could boot. Where like jobs are arriving, a few
more may fill a size that is better value. A job on a quiet cluster is never delayed.
"""

from dataclasses import replace
from functools import cached_property

from nodemanager.model.capacity import Availability
from nodemanager.model.demand import JobComponent, Shape
from nodemanager.model.machines import Machine
from nodemanager.model.times import TIMER_SLACK_S
from nodemanager.model.wishlist import JobResult, JobVerdict, Launch, Verdict, Wishlist
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.offer_index import cost_when_full

_BULK_SAVING = 1.1
"""How much more a job must cost on the cheapest size than on the size of best value, to be worth a wait."""

_DELAYED = JobVerdict(
    Verdict.BLOCKED,
    "jobs of the same shape are arriving or ending, so policy.launch_window delays its VM",
    setting="policy.launch_window",
)


def apply_launch_window(wishlist: Wishlist, inputs: PlanInput) -> Wishlist:
    """Return the wishlist without the launches that are to wait. They keep their place under every limit."""
    if not wishlist.launches:
        return wishlist
    window = _Window(wishlist, inputs)
    launches, delayed_jobs, review_in_s = [], set[str](), wishlist.review_in_s
    for launch in wishlist.launches:
        if delay_s := window.delay_s(launch):
            delayed_jobs.update(job.id for load in launch.loads for job, _ in load)
            review_in_s = min(review_in_s, delay_s)
        else:
            launches.append(launch)
    if not delayed_jobs:
        return wishlist
    results = [_delayed(result) if result.job.id in delayed_jobs else result for result in wishlist.examined]
    return replace(wishlist, launches=launches, examined=results, review_in_s=review_in_s)


class _Window:
    """Works out each launch's delay, and looks through the queue and the ended jobs at most once."""

    def __init__(self, wishlist: Wishlist, inputs: PlanInput) -> None:
        self._wishlist, self._inputs = wishlist, inputs

    def delay_s(self, launch: Launch) -> float:
        """Return the delay. A size's VMs go together, once their oldest job has waited out the window."""
        window_s = self._inputs.offers.settings.pools[launch.offer.key.pool].policy.launch_window
        if not all(launch.loads):
            return 0.0
        first, _ = launch.loads[0][0]
        if first.submitted_at + window_s < self._inputs.unix_time:
            return 0.0
        jobs = [job for load in launch.loads for job, _ in load]
        if any(len(job.shape) > 1 or job.shape[0].min_nodes > 1 for job in jobs):
            return 0.0
        oldest = min(jobs, key=lambda job: job.submitted_at)
        left_s, component = oldest.submitted_at + window_s - self._inputs.unix_time, oldest.shape[0]
        if not TIMER_SLACK_S < left_s <= window_s + TIMER_SLACK_S:
            return 0.0
        if oldest.shape in self._shapes_awaiting_boots and self._is_cheaper_in_bulk(component):
            return left_s
        if any(not fit.misfit(component, machine) for machine in self._machines_with_ended_jobs):
            return left_s
        return 0.0

    def _is_cheaper_in_bulk(self, component: JobComponent) -> bool:
        offers = self._inputs.offers
        fitting = offers.fitting(component)
        if not fitting:
            return False
        return cost_when_full(component, fitting[0]) > _BULK_SAVING * offers.least_cost(component)

    @cached_property
    def _shapes_awaiting_boots(self) -> set[Shape]:
        results = self._wishlist.examined
        return {job.shape for job, _, verdict in results if verdict.kind is Verdict.BOOTING and verdict.nodes}

    @cached_property
    def _machines_with_ended_jobs(self) -> set[Machine]:
        """The machines of our ready nodes on which a job is cleaning up, or has ended within a boot time."""
        since = self._inputs.unix_time - self._inputs.boot_time_s
        names = {name for job in self._inputs.ended if job.ended_at > since for name in job.nodes}
        names.update(name for name, report in self._inputs.reports.items() if report.completing)
        nodes = filter(None, map(self._inputs.indexed_fleet().ours.get, names))
        return {node.machine for node in nodes if node.availability is Availability.READY}


def _delayed(result: JobResult) -> JobResult:
    """Change only a verdict that rests on a new VM. Other tasks of the same array may have a node."""
    on_new_vm = result.verdict.kind is Verdict.BOOTING and not result.verdict.nodes
    return result._replace(verdict=_DELAYED) if on_new_vm else result
