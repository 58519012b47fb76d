"""The core's entry points: build the state, and turn each event into actions.

An event only updates the state and, unless it was no news, queues a Reconcile. `reconcile` then decides
for all of them at once.
"""

from collections.abc import Callable
from random import Random
from typing import Any

from nodemanager.core import (
    accounts,
    catalog,
    clocks,
    commands,
    events,
    failures,
    freshness,
    launches,
    moves,
    nodes,
    observe,
    offers,
    repairs,
    running_jobs,
    scale_down,
    scale_up,
    sizes,
)
from nodemanager.core.actions import Action, ReconcileSoon, SetReviewTimer
from nodemanager.core.events import SCHEDULER, Event
from nodemanager.core.state import ClusterState
from nodemanager.model.ports import Joiner
from nodemanager.model.records import RecoveredState
from nodemanager.model.times import Now
from nodemanager.policy.dominance import dominators
from nodemanager.policy.learned_sizes import LearnedSizes
from nodemanager.policy.limits.backoff import Backoffs
from nodemanager.policy.limits.budget import MonthlyCost
from nodemanager.policy.limits.inherited import InheritedSpend
from nodemanager.policy.node.liveness import node_from_journal
from nodemanager.policy.offers import make_offers
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.reclaim_rates import ReclaimHistory
from nodemanager.policy.run_times import RunTimes
from nodemanager.settings.schema import Settings


def initial_state(
    settings: Settings,
    recovered: RecoveredState,
    joiner: Joiner,
    random: Random,
    now: Now,
    dry_run: bool = False,
    has_journal: bool = True,
) -> ClusterState:
    """Return the state of a daemon that has read its journal and nothing else. Send it Started first."""
    sources = [SCHEDULER, *settings.clouds]
    learned = LearnedSizes(settings, recovered.facts)
    ended = [record for record in recovered.nodes if record.ended_at is not None]
    state = ClusterState(
        settings=settings,
        dry_run=dry_run,
        has_journal=has_journal,
        joiner=joiner,
        random=random,
        journal_was_intact=bool(recovered.facts) and not recovered.lacks_vms,
        recovered_facts=recovered.facts,
        now=now,
        stale=dict.fromkeys(sources, False),
        unheard=set(sources),
        offers=OfferIndex(settings, make_offers(settings, learned.capacities)),
        dominators=dominators(settings),
        learned=learned,
        size_recheck_at_mono=now.mono + sizes.SIZE_RECHECK_S,
        backoffs=Backoffs(random),
        monthly_cost=MonthlyCost(settings.timezone, ended, now.unix),
        inherited_spend=InheritedSpend(recovered),
        run_times=RunTimes(recovered.facts),
        reclaim_history=ReclaimHistory(ended, now.unix),
    )
    for record in recovered.nodes:
        if record.ended_at is None:
            state.index_node(node_from_journal(record, settings, now))
    for record in sorted(ended, key=lambda record: record.ended_at or 0):
        state.remember_ended(record)
    commands.recover(state, recovered.facts)
    failures.recover(state)
    clocks.recover_claims(state)
    sizes.recover(state)
    repairs.recover(state)
    running_jobs.recover(state)
    catalog.recover(state)
    accounts.recover(state)
    return state


def handle(state: ClusterState, event: Event, now: Now) -> list[Action]:
    """Apply one event to the state, and return what must then be done, in order."""
    state.now, kind = now, type(event)
    if kind is events.Reconcile:
        state.reconcile_queued = False
        reconcile(state)
    else:
        if handler := _HANDLERS.get(kind):
            handler(state, event)
        else:
            assert isinstance(event, events.Command)
            commands.handle_command(state, event)
        if kind not in _ROUTINE or _has_something_to_decide(state):
            _reconcile_soon(state)
    actions, state.outbox = state.outbox, []
    return actions


def reconcile(state: ClusterState) -> None:
    """Act on all that has changed. This is the one place that fixes the order of the daemon's decisions."""
    if state.dirty and not state.unheard:
        catalog.note_bought(state)
        nodes.review_dirty(state)
        _reconcile_soon(state)  # That comes after the monitors' answers, which may change the plan.
        return
    if not state.unheard:
        commands.store_pending(state)
        _decide(state)
    if state.has_journal:
        failures.store(state)


def _decide(state: ClusterState) -> None:
    if SCHEDULER in state.stale:
        return
    if not state.plan_is_current:
        scale_up.refresh_plan(state)
        if not state.plan_is_current:
            return  # Planned will come, or another read, and queue another Reconcile.
    nodes.apply_claims(state)
    # Cancelling comes before committing, so that a drained node which is wanted again is never terminated.
    scale_down.cancel_wanted(state)
    scale_down.make_room(state)
    scale_down.begin_assessed(state)
    scale_down.commit_drained(state)
    commands.roll_out(state)
    moves.advance(state)
    sizes.recheck_sizes(state)
    if state.dirty or not state.plan_is_current:
        _reconcile_soon(state)
        return
    review_at_mono = min(
        state.review_at_mono,
        scale_down.next_deadline_mono(state),
        moves.next_deadline_mono(state),
        offers.next_deadline_mono(state),
    )
    state.emit(SetReviewTimer(review_at_mono))


def _has_something_to_decide(state: ClusterState) -> bool:
    """Return whether a Reconcile could do anything after one of the routine events."""
    return bool(state.dirty or state.may_go or state.snapshot.movable) or not state.plan_is_current


def _reconcile_soon(state: ClusterState) -> None:
    if not state.reconcile_queued:
        state.reconcile_queued = True
        state.emit(ReconcileSoon())


def _on_started(state: ClusterState, event: events.Started) -> None:
    launches.resume(state, event.records)
    commands.resume_pending(state)
    commands.expire_pauses(state)
    clocks.forget_ended_nodes(state)


def _on_scheduler_read(state: ClusterState, event: events.SchedulerRead) -> None:
    # A plan that has waited for this read does not wait for the next one too.
    state.may_await_undrain = not state.awaits_undrain
    state.awaits_undrain = False
    observe.on_scheduler_read(state, event)
    commands.confirm_holds(state)
    # Promise 1: VMs are terminated here and nowhere else, on a read that has just arrived.
    scale_down.terminate_due(state)


def _on_review_due(state: ClusterState, _: events.ReviewDue) -> None:
    commands.expire_pauses(state)
    state.invalidate_plan()


_ROUTINE = frozenset(
    {
        events.SchedulerRead,
        events.CloudListed,
        events.Probed,
        events.CallEnded,
        events.LaunchDue,
        events.TerminationDue,
    }
)
"""The events that often change nothing, such as a poll of a quiet cluster."""
_HANDLERS: dict[type[Event], Callable[[ClusterState, Any], None]] = {
    events.Started: _on_started,
    events.ReviewDue: _on_review_due,
    events.SchedulerRead: _on_scheduler_read,
    events.CloudListed: observe.on_cloud_listed,
    events.CatalogRead: catalog.on_read,
    events.Probed: observe.on_probed,
    events.WorkMetered: accounts.on_metered,
    events.WentStale: freshness.on_went_stale,
    events.CallEnded: freshness.on_call_ended,
    events.NodeAssessed: nodes.on_assessed,
    events.Planned: scale_up.on_planned,
    events.LaunchDue: launches.on_due,
    events.LaunchAnswered: launches.on_answered,
    events.NodeDrained: scale_down.on_drained,
    events.TerminationDue: scale_down.on_termination_due,
    events.TerminationAccepted: scale_down.on_termination_accepted,
    events.NodeGone: scale_down.on_gone,
}
