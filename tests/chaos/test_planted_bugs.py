"""The checker can fail: each of these bugs, planted in the daemon, is caught as a breach of its promise."""

import math
from dataclasses import replace

import pytest

from nodemanager.core import clocks, events, machine, scale_down, view
from nodemanager.model.capacity import Availability
from nodemanager.model.errors import CloudError, SoldOut
from nodemanager.model.fleet import CONFIRMATIONS, Cause, Node, Shutdown
from nodemanager.model.snapshot import Condition, DrainState
from nodemanager.policy.limits import breaker, ledger
from nodemanager.policy.node import capacity, protection, repair, shutdown_steps, timeouts
from nodemanager.policy.plan import claims, funding
from tests.chaos.outcomes import BUDGET
from tests.chaos.simulation import PROGRESS, Simulation

MOST_SEEDS = 400
BUGS = []


def breaks(promise, *faults, first=0):
    """The faults that bring the bug out, and the first seed to try, keep the search for a seed short."""
    return lambda bug: BUGS.append(pytest.param(promise, faults, first, bug, id=f"{promise}: {bug.__name__}"))


def around(patch, owner, name, wrapper):
    """The wrapper gets the real function first."""
    real = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments: wrapper(real, *arguments))


@breaks(1)
def a_drained_node_is_taken_to_be_empty(patch):
    def emptied(node):
        return node._replace(report=node.report and node.report._replace(busy=False))

    around(patch, shutdown_steps, "next_step", lambda real, node, *rest: real(emptied(node), *rest))
    around(patch, scale_down, "may_terminate", lambda real, node, policy: real(emptied(node), policy))


@breaks(1, "operator_retires")
def a_drain_is_taken_to_stop_jobs_from_landing_at_once(patch):
    def settled(node):
        return node._replace(report=node.report and node.report._replace(recently_drained=False))

    around(patch, shutdown_steps, "next_step", lambda real, node, *rest: real(settled(node), *rest))
    around(patch, scale_down, "may_terminate", lambda real, node, policy: real(settled(node), policy))


@breaks(1, "listing_empty")
def a_node_is_set_down_with_no_second_witness(patch):
    def check_lost(real, node, *rest):
        if node.report and node.listings_not_running >= CONFIRMATIONS:
            return Shutdown(Cause.LOST, "planted")
        return real(node, *rest)

    def drain_and_empty(real, node, report, shutdown):
        silent = report._replace(responding=False)
        return real(node._replace(report=silent), silent, shutdown)

    around(patch, timeouts, "check_lost", check_lost)
    around(patch, shutdown_steps, "drain_and_empty", drain_and_empty)


@breaks(1, "node_stops_cleaning_up")
def pods_are_force_deleted_before_their_vm_is_terminated(patch):
    patch.setattr(shutdown_steps, "terminates_first", lambda node: False)


@breaks(2, "jobs_race_drains", first=25)
def demand_does_not_cancel_a_drain(patch):
    def why_stay(real, state, node):
        return real(replace(state, wishlist=replace(state.wishlist, claimed={})), node)

    around(patch, scale_down, "why_stay", why_stay)


@breaks(3)
def leaving_nodes_are_not_counted(patch):
    patch.setattr(ledger, "BILLED", ledger.BILLED - {Availability.LEAVING})


@breaks(3, "lost_reply", "late_launch", "listing_lag")
def an_unknown_outcome_is_taken_for_a_refusal(patch):
    def handle(real, state, event, now):
        if isinstance(event, events.LaunchAnswered) and type(event.outcome) is CloudError:
            event = replace(event, outcome=SoldOut("planted"))
        return real(state, event, now)

    around(patch, machine, "handle", handle)


@breaks(4, "ignored_termination")
def a_termination_is_tried_only_once(patch):
    patch.setattr(
        shutdown_steps, "next_attempt_mono", lambda timers, node: math.inf if timers.attempts else 0
    )


@breaks(4, "broken_image")
def a_boot_never_times_out(patch):
    around(patch, timeouts, "check_failed_boot", lambda real, node, *rest: node.report and real(node, *rest))


@breaks(5, "administrator_drains")
def every_foreign_drain_counts_as_a_broken_node(patch):
    def is_broken(real, report, policy):
        return report.drain_state is DrainState.EXTERNAL or real(report, policy)

    around(patch, protection, "is_broken", is_broken)
    around(patch, timeouts, "is_broken", is_broken)


@breaks(5, "operator_holds")
def holds_are_ignored(patch):
    patch.setattr(Node, "held_until", None)
    around(
        patch, shutdown_steps, "next_step", lambda real, node, shutdown, p: real(node, _final(shutdown), p)
    )


def _final(shutdown):
    return shutdown._replace(cause=Cause.RETIRED) if shutdown.cancellable else shutdown


@breaks(6, "listing_fails")
def data_never_goes_stale(patch):
    def handle(real, state, event, now):
        if isinstance(event, events.WentStale):
            state.unheard.discard(event.source)
            event = events.Probed({})
        return real(state, event, now)

    around(patch, machine, "handle", handle)


@breaks(6, "wall_clock_steps", "daemon_restarts")
def the_boot_timeout_follows_the_wall_clock(patch):
    def check_failed_boot(real, node, rules, deadlines):
        late = deadlines.now.unix - node.record.launched_at > rules.policy.boot_timeout
        if late and node.vms and not node.report:
            return Shutdown(Cause.BOOT_FAILED, "planted")
        return real(node, rules, deadlines)

    around(patch, timeouts, "check_failed_boot", check_failed_boot)


@breaks(7, "daemon_restarts")
def vms_that_boot_across_a_restart_are_not_counted_on(patch):
    recalled = set()

    def recall(real, record, *rest):
        recalled.add(record.name)
        return real(record, *rest)

    around(patch, machine, "node_from_journal", recall)
    around(
        patch,
        capacity,
        "is_expected_to_join",
        lambda real, n, *rest: n.name not in recalled and real(n, *rest),
    )


@breaks(7, "operator_retires", "daemon_restarts")
def retirements_are_not_taken_up_again(patch):
    def retiring(node):
        return node.report and node.report.drain_state is DrainState.RETIRING and not node.record.condemned

    around(
        patch, timeouts, "check_already_leaving", lambda real, node: None if retiring(node) else real(node)
    )
    around(patch, repair, "may_undrain", lambda real, node, report: retiring(node) or real(node, report))


@breaks(9, "node_stays_in_a_strange_state", "unknown_vm_state", first=13)
def a_node_in_a_strange_state_is_left_alone(patch):
    def check_unused(real, node, *rest):
        return real(node, *rest) if node.condition is Condition.NORMAL else "it is left alone"

    around(patch, timeouts, "check_unused", check_unused)


@breaks(9, "node_stays_in_a_strange_state", "operator_reloads_again_and_again")
def a_restart_starts_the_clocks_again(patch):
    patch.setattr(clocks, "store_timers", lambda *_: None)


@breaks(10, "reason_flips")
def a_job_is_charged_only_while_its_reason_stays_the_same(patch):
    patch.setattr(claims.ClaimReview, "_has_left", lambda *_: False)


@breaks(10, "job_never_starts")
def a_restart_forgets_the_charges(patch):
    patch.setattr(clocks, "recover_claims", lambda _: None)


@breaks(11, "unlist", "listing_empty", "firewalled")
def a_vm_that_listings_lack_is_forgotten(patch):
    def only_the_node_is_left(real, node, shutdown, policy):
        return shutdown.cause is Cause.LOST or real(node, shutdown, policy)

    around(patch, shutdown_steps, "_only_the_node_is_left", only_the_node_is_left)


@breaks(12, "broken_image", first=24)
def a_boot_is_never_overdue(patch):
    patch.setattr(view, "LATE_BOOT_S", math.inf)


@breaks(12, "ignored_termination", first=116)
def a_termination_is_never_overdue(patch):
    patch.setattr(view, "LATE_TERMINATION_S", math.inf)


@breaks(BUDGET, "backlog_under_a_budget")
def the_budget_only_stops_launches(patch):
    patch.setattr(funding.Funding, "apply", lambda _, wishlist: wishlist)


@breaks(PROGRESS, "broken_image")
def the_boot_breaker_never_closes(patch):
    around(patch, breaker.Breaker, "caps", lambda real, self, now: real(self, -1.0))


@pytest.mark.parametrize(("promise", "faults", "first", "plant"), BUGS)
def test_the_checker_catches(promise, faults, first, plant, monkeypatch):
    plant(monkeypatch)
    for seed in range(first, first + MOST_SEEDS):
        if any(violation.promise == promise for violation in Simulation(seed, faults=faults).run()):
            monkeypatch.undo()
            assert not Simulation(seed, faults=faults).run(), "the seed fails without the bug too"
            return
    pytest.fail(f"{MOST_SEEDS} seeds did not catch it")
