"""Claims that lapse: a job that does not start on ready nodes stops keeping them, and buys no others.

The planner's model of the scheduler is never complete. This is what bounds the cost of its mistakes.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nodemanager.files.units import format_duration
from nodemanager.model.demand import Job, Shape
from nodemanager.model.wishlist import JobResult, JobVerdict, Verdict
from nodemanager.settings.schema import Policy

LONGEST_BACK_OFF = 6 * 3600.0
LONGEST_RETRY = 3600.0
_SHORTAGES = ("policy.sold_out_pause", "policy.quota_pause")

_Demand = tuple[Shape, str, float | None]


class Lapse(NamedTuple):
    until: float
    strikes: int
    nodes: frozenset[str]
    """Those on which it did not start. It does not claim them again."""
    verdict: JobVerdict


@dataclass(frozen=True, slots=True)
class Claims:
    """All by job id."""

    deadlines: Mapping[str, float] = field(default_factory=dict)
    lapses: Mapping[str, Lapse] = field(default_factory=dict)
    peers: Mapping[str, Job] = field(default_factory=dict)
    """The whole queue, if any job had room on a node that is up."""
    gathering: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The nodes of each job that needs several and waits for some to boot."""

    def barred(self, now: float) -> dict[str, JobVerdict]:
        return {job: lapse.verdict for job, lapse in self.lapses.items() if lapse.until > now}

    def review_at(self, now: float) -> float:
        back_offs = (lapse.until for lapse in self.lapses.values() if lapse.until > now)
        return min([*self.deadlines.values(), *back_offs], default=math.inf)

    def steer(self, waiting: Sequence[Job]) -> Sequence[Job]:
        """The queue, with each job kept off the nodes on which it failed to start."""
        if not self.lapses:
            return waiting
        return [
            _avoiding(job, self.lapses[job.id].nodes) if job.id in self.lapses else job for job in waiting
        ]


def review(
    claims: Claims,
    results: Sequence[JobResult],
    policy_on: Callable[[str], Policy | None],
    default: Policy,
    now: float,
    unix_time: float,
) -> Claims:
    """Start, restart or end each claim's clock. It restarts whenever a like job leaves the queue.

    `policy_on` gives the policy of a node of ours that is up or coming.
    """
    placed = [result for result in results if result.verdict.nodes]
    starting = [result for result in placed if result.verdict.kind is Verdict.STARTING]
    peers = {result.job.id: result.job for result in results} if starting or claims.lapses else {}
    moving = _moving(claims.peers, peers, {_demand(job) for job, _, _ in starting}) if starting else set()
    lapses = {job: lapse for job, lapse in claims.lapses.items() if job in peers}
    deadlines: dict[str, float] = {}
    stuck: dict[_Demand, Lapse] = {}
    for job, _, verdict in starting:
        timeout = (policy_on(verdict.nodes[0]) or default).claim_timeout
        deadline = None if _demand(job) in moving else claims.deadlines.get(job.id)
        if deadline is None:
            deadline = now + timeout + max(job.begin_at - unix_time, 0)
        if deadline > now:
            deadlines[job.id] = deadline
        else:
            lapses[job.id] = stuck[_demand(job)] = _lapse(lapses.get(job.id), verdict.nodes, timeout, now)
    # Like jobs that had no room would only take over the same nodes, and keep them in their turn.
    for job, _, verdict in results if stuck else ():
        if verdict.kind is not Verdict.BOOTING and job.id not in deadlines and _demand(job) in stuck:
            earlier = lapses.get(job.id)
            if earlier is None or earlier.until <= now:
                lapses[job.id] = stuck[_demand(job)]
    gathering = {
        job.id: verdict.nodes
        for job, _, verdict in placed
        if len(verdict.nodes) > 1 and verdict.kind is Verdict.BOOTING
    }
    for job, _, verdict in results if claims.gathering.keys() - gathering.keys() else ():
        if job.id in claims.gathering and job.id not in gathering and verdict.setting in _SHORTAGES:
            policy = next(filter(None, map(policy_on, claims.gathering[job.id])), None)
            if policy:
                lapses[job.id] = _abandoned(lapses.get(job.id), verdict, policy, now)
    return Claims(deadlines, lapses, peers if starting else {}, gathering)


def _abandoned(earlier: Lapse | None, verdict: JobVerdict, policy: Policy, now: float) -> Lapse:
    """The cloud gave a wide job only some of its VMs. Trying again at once would pay for them again."""
    strikes = earlier.strikes + 1 if earlier else 1
    pause = min(policy.sold_out_pause * 2 ** min(strikes - 1, 20), max(LONGEST_RETRY, policy.sold_out_pause))
    reason = (
        f"it got only some of its nodes, and is tried again after {format_duration(pause)}: {verdict.reason}"
    )
    return Lapse(
        now + pause, strikes, earlier.nodes if earlier else frozenset(), verdict._replace(reason=reason)
    )


def _demand(job: Job) -> _Demand:
    return job.shape, job.user, job.time_limit


def _moving(before: Mapping[str, Job], now: Mapping[str, Job], starting: set[_Demand]) -> set[_Demand]:
    """The demands of which some copies have left the queue, or have become one that has no room."""
    changed = [(job, later) for id, job in before.items() if (later := now.get(id)) is not job]
    return {
        _demand(job)
        for job, later in changed
        if later is None or later.copies < job.copies or _demand(later) not in starting
    }


def _lapse(earlier: Lapse | None, nodes: Sequence[str], timeout: float, now: float) -> Lapse:
    """A job that lapses on several nodes at once, as an array does, gets one strike."""
    if earlier and earlier.until > now:
        return earlier._replace(nodes=earlier.nodes.union(nodes))
    strikes = earlier.strikes + 1 if earlier else 1
    pause = min(timeout * 2 ** min(strikes, 20), max(LONGEST_BACK_OFF, timeout))
    reason = (
        f"it had room for policy.claim_timeout ({format_duration(timeout)}) and did not start, "
        f"so no node is kept or booted for it for {format_duration(pause)}"
    )
    failed_on = frozenset(nodes).union(earlier.nodes if earlier else ())
    return Lapse(
        now + pause, strikes, failed_on, JobVerdict(Verdict.BLOCKED, reason, (), "policy.claim_timeout")
    )


def _avoiding(job: Job, nodes: frozenset[str]) -> Job:
    parts = (
        component if component.only else component._replace(excluded=component.excluded | nodes)
        for component in job.shape
    )
    return job._replace(shape=tuple(parts))
