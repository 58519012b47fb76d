"""Asks for a new plan when the state has changed, and admits the plan's launches if it is still current."""

import math

from nodemanager.core import accounts, clocks, launches, moves, offers, running_jobs, steering
from nodemanager.core.actions import Annotate, RequestPlan, SetReviewTimer
from nodemanager.core.events import Planned
from nodemanager.core.state import ClusterState
from nodemanager.model.wishlist import JobNote, Wishlist
from nodemanager.policy.limits.ledger import LaunchOption, Ledger
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.min_nodes import min_nodes_at

_SOONEST_REVIEW_S = 0.01
LONG_PLAN = 5000
"""The number of jobs examined above which a plan takes about as long as a write and a read."""


def refresh_plan(state: ClusterState) -> None:
    """Request a plan in place of one that is out of date, unless one has been requested already."""
    if state.requested is not None:
        return
    until_mono = state.awaits_launches_until_mono
    if state.nothing_to_plan and not state.snapshot.waiting:
        state.wishlist_revision, state.caps_read_at_mono = state.revision, state.now.mono
    elif until_mono is not None and state.now.mono < until_mono and state.launches:
        state.emit(SetReviewTimer(until_mono))
    elif not state.awaits_undrain:
        state.awaits_launches_until_mono = None
        state.requested, state.caps_read_at_mono = _plan_input(state), state.now.mono
        state.emit(RequestPlan(state.revision, state.requested, state.claims))


def await_undrain(state: ClusterState) -> None:
    """Put a long plan off until the next read. A node that has joined is about to be undrained, which would
    make the plan out of date at once."""
    if state.may_await_undrain and not state.dry_run and len(state.wishlist.examined) > LONG_PLAN:
        state.awaits_undrain = True


def on_planned(state: ClusterState, event: Planned) -> None:
    """Accept the plan and begin its launches, or drop it whole if the state has changed meanwhile."""
    inputs, state.requested = state.requested, None
    assert inputs is not None
    clocks.keep_claims(state, event.claims)
    if event.revision != state.revision or state.dirty:
        return
    wishlist = event.wishlist
    _check_limits(wishlist, inputs)
    steering.request(state, wishlist)
    running_jobs.note_outlooks(state, wishlist, inputs)
    state.wishlist, state.wishlist_revision = wishlist, event.revision
    review_in_s = min(wishlist.review_in_s, state.calendar_review_in_s)
    state.review_at_mono = state.now.mono + max(review_in_s, _SOONEST_REVIEW_S)
    has_demand = bool(inputs.waiting or inputs.min_nodes or inputs.funding or wishlist.to_drain)
    has_demand = has_demand or bool(inputs.spent_accounts or inputs.moves)
    state.nothing_to_plan = not has_demand and review_in_s == math.inf
    if state.settings.scheduler.explain_to_users:
        state.emit(Annotate(_notes_for_users(wishlist)))
    moves.follow_plan(state, inputs.moves)
    launches.begin(state, wishlist.launches)


def _plan_input(state: ClusterState) -> PlanInput:
    snapshot, unix_time = state.snapshot, state.now.unix
    min_nodes, state.calendar_review_in_s = min_nodes_at(state.settings, unix_time)
    ours = state.capacities()
    if funding := offers.funding(state, ours):
        ours = funding.withhold(ours)
    state.spent_accounts = accounts.refusals(state)
    if funding or state.spent_accounts:
        month_left_s = state.monthly_cost.month(unix_time).end - unix_time
        state.calendar_review_in_s = min(state.calendar_review_in_s, month_left_s)
    return PlanInput(
        offers=state.offers,
        waiting=snapshot.waiting,
        caps=offers.caps(state, funding),
        ours=ours,
        others=list(state.others.values()),
        headroom=snapshot.headroom,
        min_nodes=min_nodes,
        unix_time=unix_time,
        boot_time_s=state.learned.longest_boot_time_s(),
        ended=snapshot.ended,
        reports=snapshot.nodes,
        running=snapshot.running,
        funding=funding,
        spent_accounts=state.spent_accounts,
        forecast=running_jobs.forecast(state),
        steered=state.wishlist.steered,
        topology=snapshot.topology,
        moves=moves.request(state),
        queue_index=state.queue_index,
        fleet_index=state.fleet_index,
    )


def _check_limits(wishlist: Wishlist, inputs: PlanInput) -> None:
    """Promise 3, checked once more: a planner bug must end the daemon before it spends money."""
    options = [LaunchOption(launch.offer, launch.zone, launch.count) for launch in wishlist.launches]
    if options and (cap := Ledger.of(inputs.caps, inputs.ours).blocker(options)):
        raise AssertionError(f"the plan would break a limit: {cap.reason}")


def _notes_for_users(wishlist: Wishlist) -> dict[str, JobNote]:
    """Return a note for each job. Few are written at each poll, so the jobs that get no node come first."""
    without_nodes: dict[str, JobNote] = {}
    with_nodes: dict[str, JobNote] = {}
    by_verdict: dict[int, JobNote] = {}  # Many jobs share one verdict, whose identity is quick to hash.
    for job, _, verdict in wishlist.each_result():
        if job.id not in with_nodes and job.id not in without_nodes:
            if id(verdict) not in by_verdict:
                by_verdict[id(verdict)] = JobNote(
                    verdict.kind, verdict.setting, f"{verdict.kind}: {verdict.reason}"
                )
            notes = with_nodes if verdict.kind.has_nodes else without_nodes
            notes[job.id] = by_verdict[id(verdict)]
    return without_nodes | with_nodes
