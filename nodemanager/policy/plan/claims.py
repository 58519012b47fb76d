"""`policy.claim_timeout`: a job that does not start on ready nodes stops keeping them, and buys no others.

The planner's model of the scheduler is never complete. This back-off bounds what its mistakes can cost.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from nodemanager.files.units import format_duration
from nodemanager.model.capacity import Availability
from nodemanager.model.caps import CapKind
from nodemanager.model.demand import Job, Shape
from nodemanager.model.times import Now
from nodemanager.model.wishlist import JobResult, JobVerdict, Verdict, Wishlist
from nodemanager.policy.limits.backoff import backoff_s
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.planner import plan
from nodemanager.settings.schema import Policy

LONGEST_BACKOFF_S = 6 * 3600.0
LONGEST_SHORTAGE_BACKOFF_S = 3600.0
_SHORTAGES = (CapKind.SOLD_OUT, CapKind.QUOTA)

_Likeness = tuple[Shape, str, float | None]
"""What jobs have in common if the scheduler treats them alike: their shape, user and time limit."""
PolicyOfNode = Callable[[str], Policy | None]
"""Gives the policy of one of our nodes that is ready, draining or booting, by its name."""


class ClaimBackoff(NamedTuple):
    """The time for which a job gets no node, after it failed to start."""

    until_mono: float
    attempts: int
    nodes: frozenset[str]
    """The nodes on which the job did not start. It does not claim them again."""
    verdict: JobVerdict


@dataclass(frozen=True, slots=True)
class ClaimTimers:
    """What is carried from one plan to the next. Every mapping is by job id."""

    deadlines_mono: Mapping[str, float] = field(default_factory=dict)
    """For each job that has capacity on ready nodes, the time by which it must have started."""
    backoffs: Mapping[str, ClaimBackoff] = field(default_factory=dict)
    queue: Mapping[str, Job] = field(default_factory=dict)
    """The whole queue, if any job has a deadline. The next plan then sees which jobs have left it."""
    partly_booted: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The nodes of each job that needs several and waits for some of them to boot."""

    def backed_off(self, now_mono: float) -> dict[str, JobVerdict]:
        return {
            job: backoff.verdict for job, backoff in self.backoffs.items() if backoff.until_mono > now_mono
        }

    def next_end_mono(self, now_mono: float) -> float:
        ends = (backoff.until_mono for backoff in self.backoffs.values() if backoff.until_mono > now_mono)
        return min([*self.deadlines_mono.values(), *ends], default=math.inf)

    def without_deadlines(self) -> "ClaimTimers":
        """Return these timers with every claim's clock restarted, as after stale data. Back-offs stay."""
        return ClaimTimers(backoffs=self.backoffs)


def plan_with_claims(timers: ClaimTimers, inputs: PlanInput, now_mono: float) -> tuple[ClaimTimers, Wishlist]:
    """Plan, and time the plan's claims. If one of them times out, plan again without that job."""
    settings, now = inputs.offers.settings, Now(now_mono, inputs.unix_time)

    @cache
    def pools() -> dict[str, str]:
        return {
            node.name: node.place.pool for node in inputs.ours if node.availability <= Availability.BOOTING
        }

    def policy_of_node(name: str) -> Policy | None:
        return settings.policy_of(pools()[name]) if name in pools() else None

    while True:
        backed_off = timers.backed_off(now_mono)
        wishlist = plan(replace(inputs, waiting=_avoiding_failed_nodes(inputs.waiting, timers)), backed_off)
        timers = update_claims(timers, wishlist.results, policy_of_node, settings.policy, now)
        if timers.backed_off(now_mono).keys() <= backed_off.keys():
            review_in_s = min(wishlist.review_in_s, timers.next_end_mono(now_mono) - now_mono)
            return timers, replace(wishlist, review_in_s=review_in_s)


def update_claims(
    timers: ClaimTimers, results: Sequence[JobResult], policy_of_node: PolicyOfNode, default: Policy, now: Now
) -> ClaimTimers:
    """Start, restart or end each claim's clock. It restarts whenever a like job leaves the queue."""
    placed = [result for result in results if result.verdict.nodes]
    starting = [result for result in placed if result.verdict.kind is Verdict.STARTING]
    queue = {result.job.id: result.job for result in results} if starting or timers.backoffs else {}
    progressing = _progressing(timers.queue, queue, starting)
    backoffs = {job: backoff for job, backoff in timers.backoffs.items() if job in queue}
    deadlines: dict[str, float] = {}
    timed_out: dict[_Likeness, ClaimBackoff] = {}
    for job, _, verdict in starting:
        timeout_s = (policy_of_node(verdict.nodes[0]) or default).claim_timeout
        deadline = None if _likeness(job) in progressing else timers.deadlines_mono.get(job.id)
        if deadline is None:
            deadline = now.mono + timeout_s + max(job.begin_at - now.unix, 0)
        if deadline > now.mono:
            deadlines[job.id] = deadline
        else:
            backoffs[job.id] = _after_timeout(backoffs.get(job.id), verdict.nodes, timeout_s, now.mono)
            timed_out[_likeness(job)] = backoffs[job.id]
    if timed_out:
        # Like jobs that had no node would only take over the same nodes, and keep them in their turn.
        for job, _, verdict in results:
            has_nodes = verdict.kind is Verdict.BOOTING or job.id in deadlines
            is_backed_off = job.id in backoffs and backoffs[job.id].until_mono > now.mono
            if not has_nodes and not is_backed_off and _likeness(job) in timed_out:
                backoffs[job.id] = timed_out[_likeness(job)]
    partly_booted = {
        job.id: verdict.nodes
        for job, _, verdict in placed
        if len(verdict.nodes) > 1 and verdict.kind is Verdict.BOOTING
    }
    if left_incomplete := timers.partly_booted.keys() - partly_booted.keys():
        for job, _, verdict in results:
            if job.id in left_incomplete and verdict.cap and verdict.cap.kind in _SHORTAGES:
                policies = (policy_of_node(name) for name in timers.partly_booted[job.id])
                if policy := next(filter(None, policies), None):
                    backoffs[job.id] = _after_shortage(backoffs.get(job.id), verdict, policy, now.mono)
    return ClaimTimers(deadlines, backoffs, queue if starting else {}, partly_booted)


def _likeness(job: Job) -> _Likeness:
    return job.shape, job.user, job.time_limit


def _progressing(
    before: Mapping[str, Job], queue: Mapping[str, Job], starting: Sequence[JobResult]
) -> set[_Likeness]:
    """Return the kinds of job of which a copy has left the queue, or has changed into one with no node."""
    if not starting:
        return set()
    have_nodes = {_likeness(result.job) for result in starting}
    progressing = set()
    for job_id, job in before.items():
        later = queue.get(job_id)
        if later is not job and (
            later is None or later.copies < job.copies or _likeness(later) not in have_nodes
        ):
            progressing.add(_likeness(job))
    return progressing


def _after_timeout(
    earlier: ClaimBackoff | None, nodes: Sequence[str], timeout_s: float, now_mono: float
) -> ClaimBackoff:
    """Back a job off. An array that times out on several nodes at once counts as one attempt."""
    failed_on = earlier.nodes.union(nodes) if earlier else frozenset(nodes)
    if earlier and earlier.until_mono > now_mono:
        return earlier._replace(nodes=failed_on)
    attempts = earlier.attempts + 1 if earlier else 1
    pause_s = backoff_s(attempts, timeout_s, LONGEST_BACKOFF_S)
    reason = (
        f"it did not start within policy.claim_timeout ({format_duration(timeout_s)}) on free nodes, "
        f"so no node is kept or booted for it for {format_duration(pause_s)}"
    )
    verdict = JobVerdict(Verdict.BLOCKED, reason, setting="policy.claim_timeout")
    return ClaimBackoff(now_mono + pause_s, attempts, failed_on, verdict)


def _after_shortage(
    earlier: ClaimBackoff | None, blocked: JobVerdict, policy: Policy, now_mono: float
) -> ClaimBackoff:
    """Back off a wide job that got only some of its VMs. Trying again at once would pay for them again."""
    attempts = earlier.attempts + 1 if earlier else 1
    pause_s = backoff_s(attempts - 1, policy.sold_out_pause, LONGEST_SHORTAGE_BACKOFF_S)
    reason = f"it got only some of its nodes, and is tried again after {format_duration(pause_s)}"
    verdict = JobVerdict(Verdict.BLOCKED, f"{reason}: {blocked.reason}", setting=blocked.setting)
    return ClaimBackoff(now_mono + pause_s, attempts, earlier.nodes if earlier else frozenset(), verdict)


def _avoiding_failed_nodes(waiting: Sequence[Job], timers: ClaimTimers) -> Sequence[Job]:
    """Return the queue with each job kept off the nodes on which it has failed to start."""
    if not timers.backoffs:
        return waiting
    jobs = []
    for job in waiting:
        if backoff := timers.backoffs.get(job.id):
            shape = (
                each if each.only else each._replace(excluded=each.excluded | backoff.nodes)
                for each in job.shape
            )
            job = job._replace(shape=tuple(shape))
        jobs.append(job)
    return jobs
