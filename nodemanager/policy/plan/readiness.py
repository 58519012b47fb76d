"""Which waiting jobs may claim nodes now: going by holds, begin times, quotas, budgets and `burst_after`."""

import math
from collections.abc import Iterator, Mapping

from nodemanager.model.capacity import Availability
from nodemanager.model.demand import Job, Shape, positions_of
from nodemanager.model.times import TIMER_SLACK_S
from nodemanager.model.wishlist import JobVerdict, Verdict
from nodemanager.policy.plan.empty_nodes import EmptyNodes
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.queue_index import QueueIndex
from nodemanager.policy.plan.user_limit import BEYOND_LIMIT, beyond_limit

_NO_POOLS: frozenset[str] = frozenset()
_BEGINS_LATER = JobVerdict(Verdict.NOT_READY, "its begin time is further off than a VM takes to boot")


class Readiness:
    """Answers whether a job must still wait, and remembers when the first such wait ends."""

    def __init__(self, inputs: PlanInput, queue: QueueIndex, backed_off: Mapping[str, JobVerdict]) -> None:
        self._inputs, self._queue = inputs, queue
        self._beyond_limit = beyond_limit(queue, inputs.unix_time + inputs.boot_time_s)
        self._backed_off = backed_off
        pools = inputs.offers.settings.pools
        self.burst_after_s = {name: p.policy.burst_after for name, p in pools.items() if p.policy.burst_after}
        self.review_in_s = math.inf
        self._static_nodes = EmptyNodes(n for n in inputs.others if n.availability is Availability.READY)
        self._fits_static_nodes: dict[Shape, bool] = {}

    def singles(self) -> Iterator[int]:
        """Yield the positions of the jobs that may have to wait when the rest of their group need not."""
        yield from positions_of(self._backed_off, self._queue.jobs)
        if self.burst_after_s:
            since = self._inputs.unix_time - max(self.burst_after_s.values()) - TIMER_SLACK_S
            yield from [
                position for position, job in enumerate(self._queue.jobs) if job.submitted_at >= since
            ]

    def not_now(self, job: Job) -> JobVerdict | None:
        """Return the verdict on a job that may neither keep nor buy a node at this time."""
        if job.not_ready:
            return JobVerdict(Verdict.NOT_READY, job.not_ready)
        if job.account in self._inputs.spent_accounts:
            return self._inputs.spent_accounts[job.account]
        early_s = job.begin_at - self._inputs.boot_time_s - self._inputs.unix_time
        if early_s > 0:
            self.review_in_s = min(self.review_in_s, early_s)
            return _BEGINS_LATER
        if self._beyond_limit and (job.user, job.shape) in self._beyond_limit:
            return BEYOND_LIMIT
        return self._backed_off.get(job.id)

    def too_soon(self, job: Job) -> frozenset[str]:
        """Return the pools whose `burst_after` still has this job wait for a static node."""
        if not self.burst_after_s:
            return _NO_POOLS
        waited_s = self._inputs.unix_time - max(job.submitted_at, job.begin_at)
        left_s = {pool: delay - waited_s for pool, delay in self.burst_after_s.items() if delay > waited_s}
        if not left_s or not self._could_run_on_static_nodes(job.shape):
            return _NO_POOLS
        self.review_in_s = min(self.review_in_s, *left_s.values())
        return frozenset(left_s)

    def has_waited_for_room(self, job: Job) -> bool:
        """Return whether the job has been the first blocked one for `make_room_after`."""
        limit_s = self._inputs.offers.settings.policy.make_room_after
        left_s = limit_s - self._inputs.blocked_for_s.get(job.id, 0.0)
        if left_s > TIMER_SLACK_S:
            self.review_in_s = min(self.review_in_s, left_s)
        return left_s <= TIMER_SLACK_S

    def _could_run_on_static_nodes(self, shape: Shape) -> bool:
        if shape not in self._fits_static_nodes:
            self._fits_static_nodes[shape] = all(map(self._static_nodes.could_run, shape))
        return self._fits_static_nodes[shape]


class Headroom:
    """What is left under the scheduler's own limits, such as a QOS or a licence, as jobs are placed."""

    def __init__(self, left: Mapping[str, float]) -> None:
        self.left = dict(left)

    def allows(self, job: Job) -> tuple[int, str]:
        """Return how many copies of the job could run, and the name of the limit that stops the others."""
        copies, tightest = job.copies, ""
        for name, each in job.quotas:
            if each > 0 and self.left.get(name, math.inf) < each * copies:
                copies, tightest = max(int(self.left[name] // each), 0), name
        return copies, tightest

    def take(self, job: Job, copies: int) -> None:
        for name, each in job.quotas:
            if name in self.left:
                self.left[name] -= each * copies
