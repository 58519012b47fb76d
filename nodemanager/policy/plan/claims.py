"""Promise 10: a job that does not start has a bounded cost, whatever the scheduler says of it.

The planner's model of the scheduler is never complete. A job fails if it has ready nodes for `claim_timeout`,
or if it leaves a node unused that was kept for it. It then gets no node for a time that doubles.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial

from nodemanager.files.units import format_duration
from nodemanager.model.capacity import Availability
from nodemanager.model.caps import CapKind
from nodemanager.model.demand import Job, Shape, id_of
from nodemanager.model.differences import differences
from nodemanager.model.wishlist import JobVerdict, Verdict, Wishlist
from nodemanager.policy.limits.backoff import backoff_s
from nodemanager.policy.plan.charges import Charge, ClaimTimers, FirstBlocked, KeptNode
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.moves import plan_with_moves
from nodemanager.policy.plan.retry import plan_elsewhere
from nodemanager.settings.schema import Policy

LONGEST_BACKOFF_S = 6 * 3600.0
LONGEST_SHORTAGE_BACKOFF_S = 3600.0
CLAIM_TIMEOUT = "policy.claim_timeout"
_SHORTAGES = (CapKind.SOLD_OUT, CapKind.QUOTA)
_OFFERS_REMEMBERED = 3

_Likeness = tuple[Shape, str, float | None]
"""What jobs have in common if the scheduler treats them alike: their shape, user and time limit."""


def plan_with_claims(timers: ClaimTimers, inputs: PlanInput, now_mono: float) -> tuple[ClaimTimers, Wishlist]:
    """Plan, and time the plan's claims. If one of them ends, plan again without it."""
    if first := timers.first_blocked:
        inputs = replace(inputs, blocked_for_s={first.job_id: now_mono - first.since_mono})
    while True:
        plan = partial(plan_elsewhere, charges=timers.charges, backed_off=timers.backed_off(now_mono))
        wishlist = plan_with_moves(inputs, plan)
        review = ClaimReview(timers, wishlist, inputs, now_mono)
        timers = review.run()
        if not review.claims_ended:
            next_mono = min(timers.next_end_mono(now_mono), review.next_node_deadline_mono)
            if next_mono - now_mono < wishlist.review_in_s:
                wishlist = replace(wishlist, review_in_s=next_mono - now_mono)
            return timers, wishlist


class ClaimReview:
    """Compares one plan with the timers that the last one left, and charges the jobs that have failed."""

    def __init__(self, before: ClaimTimers, wishlist: Wishlist, inputs: PlanInput, now_mono: float) -> None:
        self._before, self._wishlist, self._inputs, self._now_mono = before, wishlist, inputs, now_mono
        fleet = inputs.indexed_fleet()
        self._nodes, self._unused, self._queue = fleet.ours, fleet.unused, inputs.indexed_queue().by_id
        self._placed = [result for result in wishlist.examined if result.verdict.nodes]
        starting = Verdict.STARTING
        self._starting = [result for result in self._placed if result.verdict.kind is starting]
        self._charges = {job_id: each for job_id, each in before.charges.items() if job_id in self._queue}
        self._deadlines: dict[str, float] = {}
        self._kept: dict[str, KeptNode] = {}
        self._failed: dict[_Likeness, Charge] = {}
        self.claims_ended = False
        """Whether the plan gives a job something that it may no longer have."""
        self.next_node_deadline_mono = math.inf

    def run(self) -> ClaimTimers:
        self._time_starting_jobs()
        self._follow_kept_nodes()
        self._charge_for_unused_nodes()
        self._time_ready_nodes()
        self._back_off_like_jobs()
        partly_booted = self._charge_for_shortages()
        first = self._before.first_blocked
        if first is None or first.job_id != self._wishlist.first_blocked:
            job_id = self._wishlist.first_blocked
            first = FirstBlocked(job_id, self._now_mono) if job_id else None
        queue = self._inputs.waiting if self._placed or self._kept else ()
        return ClaimTimers(self._deadlines, self._charges, self._kept, first, queue, partly_booted)

    def _time_starting_jobs(self) -> None:
        """Start, restart or end each job's clock. It restarts whenever a like job leaves the queue."""
        for job, _, verdict in self._starting:
            timeout_s = self._policy(verdict.nodes[0]).claim_timeout
            deadline = self._before.deadlines_mono.get(job.id)
            if deadline is None or _likeness(job) in self._progressing:
                deadline = self._now_mono + timeout_s + max(job.begin_at - self._inputs.unix_time, 0)
            if deadline > self._now_mono:
                self._deadlines[job.id] = deadline
            else:
                what = f"it did not start within {CLAIM_TIMEOUT} ({format_duration(timeout_s)}) on free nodes"
                self._fail(job, verdict.nodes, what)

    def _follow_kept_nodes(self) -> None:
        """Charge each claimed node that has no job to its claimant, until it gets one or is gone."""
        claimed, before = self._wishlist.claimed, self._before.kept
        for name, claim in claimed.items():
            node, earlier = self._nodes.get(name), before.get(name)
            if not (claim.job_id and node and (node.unused or node.availability is Availability.BOOTING)):
                continue
            is_same_job = earlier is not None and earlier.job_id == claim.job_id
            charged_from_mono = earlier.charged_from_mono if earlier and is_same_job else self._now_mono
            ready_since_mono = earlier.ready_since_mono if earlier else None
            self._kept[name] = KeptNode(claim.job_id, node.price, charged_from_mono, ready_since_mono)
        for name, earlier in before.items():
            if name not in claimed and earlier.job_id in self._queue and self._is_wasted(name):
                self._kept[name] = earlier._replace(ready_since_mono=None)

    def _charge_for_unused_nodes(self) -> None:
        """Charge the jobs that have left a ready node unused, and add up the nodes that they have lost."""
        left: dict[str, list[str]] = defaultdict(list)
        for name in filter(self._unused.__contains__, self._before.kept):
            earlier = self._before.kept[name]
            if (
                not earlier.given_up
                and earlier.job_id in self._queue
                and self._has_left(earlier.job_id, name)
            ):
                left[earlier.job_id].append(name)
        for job_id, names in left.items():
            charge = self._charges.get(job_id, Charge())
            if charge.forgiven or charge.failures:
                self._fail(self._queue[job_id], names, "it did not start on the nodes that came up for it")
            else:
                self._charges[job_id] = charge._replace(forgiven=True)
        for name, kept in self._kept.items():
            # The job's other booting nodes are part of the same try.
            if name not in self._wishlist.claimed and (kept.job_id in left or name in self._unused):
                self._kept[name] = kept._replace(given_up=True)
        for name, earlier in self._before.kept.items() if self._charges else ():
            kept_now, charged = self._kept.get(name), self._charges.get(earlier.job_id)
            if charged and (kept_now is None or kept_now.job_id != earlier.job_id):
                cost = charged.cost + earlier.cost(self._now_mono)
                self._charges[earlier.job_id] = charged._replace(cost=cost)

    def _has_left(self, job_id: str, name: str) -> bool:
        """Return whether the job leaves a ready node that it had claimed, and nothing else explains that."""
        claim, wishlist = self._wishlist.claimed.get(name), self._wishlist
        if claim and claim.job_id in (job_id, None):
            return False
        job, kinds = self._queue[job_id], self._verdict_kinds[job_id]
        if Verdict.STARTING in kinds or self._is_backed_off(job_id) or _likeness(job) in self._progressing:
            return False
        wants_other_nodes = not kinds.isdisjoint((Verdict.BOOTING, Verdict.BLOCKED))
        # A node that goes to another job excuses only a job that still wants one.
        if name in wishlist.to_drain or (
            wants_other_nodes and wishlist.to_reclaim.get(name, job_id) != job_id
        ):
            return False
        # A job of several nodes gives up good ones if the others are sold out, or must be in another zone.
        is_wide = len(job.shape) > 1 or job.shape[0].max_nodes > 1
        is_good = self._nodes[name].availability <= Availability.DRAINING
        return not (wants_other_nodes and (claim or (is_wide and is_good)))

    def _time_ready_nodes(self) -> None:
        """End the claims on a node that has run no job for `max_unused`, however the queue has moved."""
        for name in filter(self._unused.__contains__, self._kept):
            kept = self._kept[name]
            job_id = kept.job_id
            if name not in self._wishlist.claimed or self._is_backed_off(job_id):
                continue
            kinds = self._verdict_kinds[job_id]
            if Verdict.BOOTING in kinds and Verdict.STARTING not in kinds:
                self._kept[name] = kept._replace(ready_since_mono=None)  # The breaker bounds this wait.
                continue
            policy, charge = self._policy(name), self._charges.get(job_id, Charge())
            limit_s = max(policy.max_unused, 2 * policy.claim_timeout)
            if Verdict.STARTING not in kinds:
                limit_s = backoff_s(charge.long_waits, policy.max_unused, math.inf)
            since_mono = kept.ready_since_mono
            if since_mono is None or (since_mono + limit_s <= self._now_mono and name in self._just_used):
                since_mono = self._now_mono
            self._kept[name] = kept._replace(ready_since_mono=since_mono)
            if since_mono + limit_s > self._now_mono:
                self.next_node_deadline_mono = min(self.next_node_deadline_mono, since_mono + limit_s)
            elif Verdict.STARTING in kinds:
                what = f"no job started in {format_duration(limit_s)} on the node that was kept for it"
                self._fail(self._queue[job_id], [name], what)
            else:
                self._give_up_idle_nodes(job_id)

    def _give_up_idle_nodes(self, job_id: str) -> None:
        """Let go of the nodes of a job that waits at a limit. Next time it keeps them twice as long."""
        names = {name for name, kept in self._kept.items() if kept.job_id == job_id}
        charge = self._charges.get(job_id, Charge())
        if not names <= charge.nodes:
            self._charges[job_id] = charge._replace(
                nodes=charge.nodes | names, long_waits=charge.long_waits + 1
            )
            self.claims_ended = True

    def _fail(self, job: Job, names: Sequence[str], what: str) -> None:
        """Back a job off. An array that fails on several nodes at once has failed once."""
        charge = self._charges.get(job.id, Charge())
        failed_offers = (self._nodes[name].place.offer for name in names if name in self._nodes)
        offers = tuple(dict.fromkeys((*charge.offers, *failed_offers)))[-_OFFERS_REMEMBERED:]
        charge = charge._replace(nodes=charge.nodes.union(names), offers=offers)
        if not charge.is_backed_off(self._now_mono):
            pause_s = backoff_s(charge.failures + 1, self._policy(names[0]).claim_timeout, LONGEST_BACKOFF_S)
            charge = charge._replace(
                failures=charge.failures + 1,
                backoff_until_mono=self._now_mono + pause_s,
                reason=f"{what}, so no node is kept or booted for it for {format_duration(pause_s)}",
                setting=CLAIM_TIMEOUT,
            )
        self._charges[job.id] = self._failed[_likeness(job)] = charge
        self._deadlines.pop(job.id, None)
        self.claims_ended = True

    def _back_off_like_jobs(self) -> None:
        """Back off the like jobs that have no node. They would only take over the same nodes in turn."""
        if not self._failed:
            return
        have_nodes = {result.job.id for result in self._placed if result.verdict.kind is Verdict.BOOTING}
        have_nodes.update(self._deadlines)
        for job in self._queue.values():
            failed = self._failed.get(_likeness(job))
            if failed and job.id not in have_nodes and not self._is_backed_off(job.id):
                own = self._charges.get(job.id, Charge())
                failures = max(own.failures, failed.failures)
                self._charges[job.id] = failed._replace(cost=own.cost, failures=failures)

    def _charge_for_shortages(self) -> dict[str, tuple[str, ...]]:
        """Back off a wide job that got only some of its VMs. Trying again at once would pay for them again.

        Return the nodes of each job that still waits for some of its nodes to boot.
        """
        partly_booted = {
            job.id: verdict.nodes
            for job, _, verdict in self._placed
            if len(verdict.nodes) > 1 and verdict.kind is Verdict.BOOTING
        }
        if left_incomplete := self._before.partly_booted.keys() - partly_booted.keys():
            for job, _, verdict in self._wishlist.results_of(left_incomplete):
                if verdict.cap and verdict.cap.kind in _SHORTAGES:
                    self._back_off_after_shortage(job.id, verdict)
        return partly_booted

    def _back_off_after_shortage(self, job_id: str, blocked: JobVerdict) -> None:
        nodes = (self._nodes.get(name) for name in self._before.partly_booted[job_id])
        bought = [node for node in nodes if node and node.availability <= Availability.BOOTING]
        if not bought:
            return
        charge, first_s = self._charges.get(job_id, Charge()), self._policy(bought[0].name).sold_out_pause
        pause_s = backoff_s(charge.shortages, first_s, LONGEST_SHORTAGE_BACKOFF_S)
        what = f"it got only some of its nodes, and is tried again after {format_duration(pause_s)}"
        self._charges[job_id] = charge._replace(
            shortages=charge.shortages + 1,
            backoff_until_mono=self._now_mono + pause_s,
            reason=f"{what}: {blocked.reason}",
            setting=blocked.setting,
        )
        self.claims_ended = True

    def _is_backed_off(self, job_id: str) -> bool:
        return job_id in self._charges and self._charges[job_id].is_backed_off(self._now_mono)

    def _is_wasted(self, name: str) -> bool:
        """Return whether the node is billed and has no job: it boots, is unused, or is leaving."""
        node = self._nodes.get(name)
        comes_or_goes = (Availability.BOOTING, Availability.LEAVING)
        return node is not None and (node.unused or node.availability in comes_or_goes)

    def _policy(self, name: str) -> Policy:
        settings, node = self._inputs.offers.settings, self._nodes.get(name)
        return settings.policy_of(node.place.pool) if node else settings.policy

    @cached_property
    def _verdict_kinds(self) -> dict[str, set[Verdict]]:
        """The kinds of verdict on each job that an unused node is or was kept for."""
        kept = (each[name] for each in (self._before.kept, self._kept) for name in self._unused & each.keys())
        kinds: dict[str, set[Verdict]] = {each.job_id: set() for each in kept}
        for job, _, verdict in self._wishlist.results_of(kinds):
            kinds[job.id].add(verdict.kind)
        return kinds

    @cached_property
    def _just_used(self) -> Collection[str]:
        """The nodes on which a job has lately ended. It may have been too short for any poll to show it."""
        return {name for job in self._inputs.ended for name in job.nodes}

    @cached_property
    def _progressing(self) -> set[_Likeness]:
        """The kinds of job of which a copy has left the queue, or has changed, since the last plan."""
        progressing = set()
        for gone, _ in differences(self._before.queue, self._inputs.waiting, id_of):
            for job in self._before.queue[gone]:
                later = self._queue.get(job.id)
                if later is None or later.copies < job.copies or _likeness(later) != _likeness(job):
                    progressing.add(_likeness(job))
        return progressing


def _likeness(job: Job) -> _Likeness:
    return job.shape, job.user, job.time_limit
