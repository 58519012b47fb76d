"""The projection's clock: plans, carries the plan out on projected nodes, and moves to the next event."""

import heapq
import math
from collections.abc import Callable, Iterator
from itertools import count
from statistics import fmean
from typing import NamedTuple

from nodemanager.core.view import View
from nodemanager.model.capacity import Availability, NodeCapacity
from nodemanager.model.demand import EndedJob, Job, RunningJob, busy_until
from nodemanager.model.machines import Resources
from nodemanager.model.wishlist import JobResult, Verdict, Wishlist
from nodemanager.policy.limits.budget import Spending, month_of
from nodemanager.policy.limits.ledger import LaunchOption
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.claims import plan_with_claims
from nodemanager.policy.plan.forecast import Forecast
from nodemanager.policy.plan.funding import Funding
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.min_nodes import min_nodes_at
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.queue_index import QueueIndex
from nodemanager.policy.run_times import RunTimes
from nodemanager.projection.doubts import doubtful_launches
from nodemanager.projection.durations import Durations
from nodemanager.projection.nodes import ProjectedNode, new_node, our_node, site_node
from nodemanager.projection.queue import ProjectedQueue, waiting_jobs

HORIZON_S = 40 * 86400.0
"""How far ahead a projection looks: into the next month, whose budget may let a job start."""
_STRIDE_GROWTH, _LONGEST_STRIDE = 2e-5, 0.2
"""Events count as close together within a share of the time played. It grows with each plan and each node."""
_LONGEST_QUIET_S = 3 * 3600.0
_FIRST_RANK = 2**48
"""Above the rank of every real launch, so that jobs claim the nodes that are really booting first."""


class Step(NamedTuple):
    """One plan of a projection, and the results in it that start jobs at that Unix time."""

    at: float
    wishlist: Wishlist
    started: list[JobResult]


class Timeline:
    """The cluster as it would go on from a view. Iterate over `steps` once."""

    def __init__(self, view: View, asked: frozenset[str], *, by_time_limits: bool) -> None:
        """`asked` names the jobs whose verdicts each plan must have."""
        self._view, self.now = view, view.at
        self._offers = OfferIndex(view.settings, view.offers)
        self._run_times = RunTimes(view.run_times)
        self.durations = Durations(() if by_time_limits else self._run_times.ended())
        self._queue = ProjectedQueue(waiting_jobs(view), asked)
        self._timers, self._wishlist, self._spending = view.claims, view.wishlist, view.spending
        self._caps = [(cap, view.end_of(cap) or math.inf) for cap in view.caps if not cap.kind.is_budget]
        self._doubts = list(doubtful_launches(view))
        self._headroom = dict(view.snapshot.headroom)
        self._quotas_held = dict(view.snapshot.quotas_held)
        self._serial = count(_FIRST_RANK)
        self.nodes = {node.name: site_node(node, view) for node in view.others}
        capacities = {
            node.name: node for node in view.capacities if node.availability is not Availability.GONE
        }
        for each in view.nodes:
            if capacity := capacities.get(each.node.name):
                self._add_node(our_node(each, capacity, view))
        self._running: dict[str, RunningJob] = {}
        self._ends: list[tuple[float, str]] = []
        """A heap of the running jobs' ends, without those that nothing tells."""
        self._ended = list(view.snapshot.ended)
        for job in view.snapshot.running:
            self._run(job)
            for node in self._nodes_of(job):
                node.jobs[job.id] = job
        self._plans = self._plans_since_change = 0
        self.was_cut_short = self.jobs_ended = False

    @property
    def has_endless_jobs(self) -> bool:
        """Whether some running job has no time limit, and no like job has ended."""
        return len(self._running) > len(self._ends)

    def steps(self, must_stop: Callable[[], bool]) -> Iterator[Step]:
        """Yield each plan once it has been carried out, until nothing more would happen."""
        while True:
            wake_at = self._plan()
            started = self._start_jobs()
            self._launch()
            self._shut_down()
            has_changed = started or self._ended or self._wishlist.launches
            self._plans_since_change = 0 if has_changed else self._plans_since_change + 1
            yield Step(self.now, self._wishlist, started)
            wake_at = min(wake_at, *self._next_changes())
            if min(wake_at, self._ends[0][0] if self._ends else math.inf) > self._view.at + HORIZON_S:
                return
            if must_stop():
                self.was_cut_short = True
                return
            self._advance(wake_at)

    def _plan(self) -> float:
        """Make a plan as the daemon would now, and return when the daemon would next look at it."""
        view, now = self._view, self.now
        nodes = [node.capacity(now) for node in self.nodes.values()]
        ours = [node for node in nodes if node.place.pool]
        min_nodes, review_in_s = min_nodes_at(view.settings, now)
        is_this_month = now < view.spending.month.end
        caps = [cap for cap, end in self._caps if end > now]
        staying = {name for name, claim in self._wishlist.claimed.items() if claim.job_id is None}
        jobs_on = {name: node.jobs for name, node in self.nodes.items()}
        running, boot_time_s = list(self._running.values()), max(view.boot_times_s.values())
        while True:
            waiting, funding = self._queue.front(), None
            queue = QueueIndex().update(waiting)
            if view.settings.limits.budget:
                spending = self._with_commitments(running)
                funding = Funding(spending, self._offers, queue, running, ours, boot_time_s, now)
            inputs = PlanInput(
                offers=self._offers,
                waiting=waiting,
                caps=caps + funding.caps if funding else caps,
                ours=funding.withhold(ours) if funding else ours,
                others=[node for node in nodes if not node.place.pool],
                headroom=self._headroom,
                min_nodes=min_nodes,
                unix_time=now,
                boot_time_s=boot_time_s,
                ended=self._ended,
                running=running,
                funding=funding,
                spent_accounts=view.spent_accounts if is_this_month else {},
                forecast=Forecast(now, self._run_times, view.rates, {}, jobs_on, staying),
                steered=self._wishlist.steered,
                queue_index=queue,
            )
            timers, wishlist = plan_with_claims(self._timers, inputs, view.at_mono + now - view.at)
            if not self._queue.show_more(wishlist.results):
                break
        self._timers, self._wishlist = timers, wishlist
        if funding or inputs.spent_accounts:
            review_in_s = min(review_in_s, self._spending.month.end - now)
        # A budget that is nearly spent asks for a plan every few seconds, even if nothing comes of it.
        least_s = min(2.0 ** min(self._plans_since_change, 20), _LONGEST_QUIET_S) if funding else 0.0
        return now + min(review_in_s, max(wishlist.review_in_s, least_s))

    def _with_commitments(self, running: list[RunningJob]) -> Spending:
        month_end, committed, later = self._spending.month.end, 0.0, 0.0
        for name, end in busy_until(running).items():
            price = self.nodes[name].base.price / 3600 if name in self.nodes else 0.0
            committed += price * max(min(end, month_end) - self.now, 0)
            later += price * max(end - month_end, 0)
        return self._spending._replace(committed=committed, committed_later=later)

    def _start_jobs(self) -> list[JobResult]:
        results = self._wishlist.results
        started = [r for r in results if r.verdict.kind is Verdict.STARTING and r.job.begin_at <= self.now]
        for job, copies, verdict in started:
            self._queue.take(job.id, copies)
            for _ in range(copies):
                self._start(job, [self.nodes[name] for name in verdict.nodes])
        return started

    def _start(self, job: Job, nodes: list[ProjectedNode]) -> None:
        names, run_id = tuple(node.base.name for node in nodes), f"{job.id} {next(self._serial)}"
        run = RunningJob(run_id, names, job.user, job.account, 1, self.now, job.time_limit, job.shape_key)
        for node, needed in zip(nodes, _needs(job, nodes), strict=False):
            node.start(run, needed)
        self._quotas_held[run.id] = job.quotas
        self._add_headroom(run, -1)
        self._run(run)

    def _run(self, job: RunningJob) -> None:
        self._running[job.id] = job
        end = job.started_at + self.durations.of(job, self.now - job.started_at)
        if end < math.inf:
            heapq.heappush(self._ends, (max(end, self.now), job.id))

    def _launch(self) -> None:
        first_rank = next(self._serial)
        for launch in self._wishlist.launches:
            offer, machine = launch.offer, launch.offer.machine_in(launch.zone)
            place = LaunchOption(offer, launch.zone).place
            for rank in launch.ranks:
                name = f"a new {place.size} {next(self._serial)}"
                empty = NodeCapacity(
                    name, Availability.BOOTING, machine, machine.capacity, place, offer.price, offer.weight
                )
                node = new_node(empty, self._view, self.now)
                node.boot_rank = first_rank * 2**20 + rank
                self._add_node(node)

    def _add_node(self, node: ProjectedNode) -> None:
        self.nodes[node.base.name] = node
        if node.ready_at > self.now:
            doubts = (why for scope, why in self._doubts if scope.covers(node.base.place))
            node.doubt = next(doubts, node.doubt)

    def _shut_down(self) -> None:
        wishlist = self._wishlist
        for name, node in self.nodes.items():
            node.drained_for_limit = name in wishlist.to_drain or name in wishlist.to_reclaim
            if node.may_go_at(name in wishlist.claimed) <= self.now:
                node.left_at = self.now

    def _next_changes(self) -> Iterator[float]:
        """Yield the future times at which a cap ends, a job may begin, or a node joins, leaves or is gone."""
        times = [math.inf, *(end for _, end in self._caps)]
        times += [result.job.begin_at for result in self._wishlist.results]
        for name, node in self.nodes.items():
            goes_at = node.may_go_at(name in self._wishlist.claimed)
            times += [node.ready_at, node.kept_until, node.retires_at, goes_at, node.gone_at]
        return (at for at in times if at > self.now)

    def _advance(self, wake_at: float) -> None:
        """Move to the next event. Jobs that end close together end at the mean of their times.

        That keeps the number of plans small, and the time for which their nodes are busy the same in sum.
        """
        self._plans += 1
        share = min((self._plans + len(self.nodes)) * _STRIDE_GROWTH, _LONGEST_STRIDE)
        stride_s = max(share * (self.now - self._view.at), 1.0)
        ends: list[tuple[float, str]] = []
        until = min(wake_at, self._ends[0][0] if self._ends else math.inf) + stride_s
        while self._ends and self._ends[0][0] <= until:
            ends.append(heapq.heappop(self._ends))
        self._spend_until(
            max(fmean(end for end, _ in ends), self.now) if ends else max(wake_at, self.now + 1)
        )
        self._ended = [self._end(self._running.pop(job_id)) for _, job_id in ends]
        self.nodes = {name: node for name, node in self.nodes.items() if node.gone_at > self.now}

    def _spend_until(self, at: float) -> None:
        spending = self._spending
        if at >= spending.month.end:
            spending = Spending(0.0, 0.0, month_of(at, self._view.settings.timezone))
        price = sum(node.base.price for node in self.nodes.values())
        spent = spending.spent + price * (at - max(self.now, spending.month.start)) / 3600
        self._spending, self.now = spending._replace(spent=spent), at

    def _end(self, job: RunningJob) -> EndedJob:
        for node in self._nodes_of(job):
            if job.id in node.jobs:
                node.end(job, self.now)
        self._add_headroom(job, 1)
        self.jobs_ended = True
        return EndedJob(job.id, job.nodes, job.user, False, job.started_at, self.now)

    def _add_headroom(self, job: RunningJob, sign: int) -> None:
        for name, amount in self._quotas_held.get(job.id, ()):
            if name in self._headroom:
                self._headroom[name] += sign * amount

    def _nodes_of(self, job: RunningJob) -> list[ProjectedNode]:
        return [self.nodes[name] for name in job.nodes if name in self.nodes]


def _needs(job: Job, nodes: list[ProjectedNode]) -> Iterator[Resources]:
    """Yield what one copy of the job takes on each node. They come in the order of its components."""
    remaining = iter(nodes)
    for component in job.shape:
        spread = fit.Spread(component)
        while not spread.complete and (node := next(remaining, None)):
            machine = node.base.machine
            yield spread.add(machine, node.free) or fit.need(component, machine)
