"""The rules about one node, as tables: values in, a decision out."""

import math
from random import Random

import pytest

from nodemanager.model.capacity import Availability
from nodemanager.model.fleet import CONFIRMATIONS, Cause, Shutdown
from nodemanager.model.snapshot import (
    DrainState,
    Evict,
    Prepare,
    Remove,
    SetDown,
    SetDrainState,
    SetFeatures,
    SetHold,
)
from nodemanager.model.vms import VmState
from nodemanager.model.wishlist import Claim
from nodemanager.policy.node.capacity import capacity_of
from nodemanager.policy.node.liveness import after_listing, after_probe
from nodemanager.policy.node.repair import cordon_change, desired_change, is_due
from nodemanager.policy.node.shutdown_steps import ShutdownTimers, Step, advance, may_terminate, next_step
from nodemanager.policy.node.timeouts import NodePolicy, assess
from nodemanager.policy.node.timers import NodeTimers, update_timers
from tests.support.values import EPOCH, NAME, OFFER, POLICY, UNLISTED, VM, at, node, report

OPEN, STARTUP, CORDONED, IDLE = DrainState.OPEN, DrainState.STARTUP, DrainState.CORDONED, DrainState.IDLE
RETIRING, TERMINATING, EXTERNAL = DrainState.RETIRING, DrainState.TERMINATING, DrainState.EXTERNAL
GRACE = 60
RULES = NodePolicy(POLICY, GRACE, OFFER)
BOOT = POLICY.boot_timeout
STOPPED = {"vms": (VM._replace(state=VmState.STOPPED),), "listings_not_running": CONFIRMATIONS}


def with_policy(**changes):
    return RULES._replace(policy=POLICY.model_copy(update=changes))


def table(**cases):
    return [pytest.param(*case, id=name) for name, case in cases.items()]


@pytest.mark.parametrize(
    ("seen", "rules", "after_s", "cause"),
    table(
        idle_within_its_grace=(node(report()), RULES, GRACE - 1, None),
        idle_past_its_grace=(node(report()), RULES, GRACE, Cause.IDLE),
        busy=(node(report(busy=True)), RULES, 10**6, None),
        held=(node(report(held_until=math.inf)), RULES, GRACE, None),
        drained_by_a_person=(node(report(EXTERNAL, reason="mine")), RULES, GRACE, None),
        drained_as_broken=(node(report(EXTERNAL, reason="Prolog error")), RULES, 0, Cause.UNHEALTHY),
        outside_a_window=(node(report()), with_policy(shutdown_windows=(100, 50)), 99, None),
        inside_a_window=(node(report()), with_policy(shutdown_windows=(100, 50)), 100, Cause.IDLE),
        booting=(node(joined=False), RULES, BOOT - 1, None),
        boot_timed_out=(node(joined=False), RULES, BOOT, Cause.BOOT_FAILED),
        refused=(node(report(STARTUP, invalid=True), joined=False), RULES, 0, Cause.BOOT_FAILED),
        too_old=(node(report(busy=True)), with_policy(max_age=500), 500, Cause.RETIRED),
        size_left_the_file=(node(report(busy=True)), RULES._replace(offer=None), 0, Cause.RETIRED),
        given_notice=(node(report(DrainState.INTERRUPTED, busy=True)), RULES, 0, Cause.INTERRUPTED),
        completing=(node(report(completing=True)), RULES, POLICY.completing_timeout - 1, None),
        stuck=(node(report(completing=True)), RULES, POLICY.completing_timeout, Cause.STUCK_COMPLETING),
        suspected=(node(report(busy=True), suspicion="it fails jobs"), RULES, 0, Cause.UNHEALTHY),
        stopped_and_empty=(node(report(), **STOPPED), RULES, 0, Cause.STOPPED),
        unlisted_but_answering=(node(report(busy=True), **UNLISTED), RULES, 10**6, None),
        unlisted_and_silent=(node(report(busy=True), failed_probes=2, **UNLISTED), RULES, 0, Cause.LOST),
        unlisted_and_briefly_unresponsive=(
            node(report(busy=True, responding=False), has_answered=False, **UNLISTED),
            RULES,
            59,
            None,
        ),
        unlisted_and_unresponsive=(
            node(report(busy=True, responding=False), has_answered=False, **UNLISTED),
            RULES,
            60,
            Cause.LOST,
        ),
    ),
)
def test_assess(seen, rules, after_s, cause):
    timers = update_timers(NodeTimers(), seen, 1, True, 0)
    assert assess(seen, timers, rules, at(after_s)).cause is cause


def test_a_timer_stands_still_while_data_is_stale():
    idle, timers = node(report()), NodeTimers()
    for now, fresh in [(0, True), (10, False)]:
        timers = update_timers(timers, idle, 1, fresh, now)
    assert assess(idle, timers, RULES, at(1000)).cause is None
    timers = update_timers(timers, idle, 1, True, 1000)
    assert assess(idle, timers, RULES, at(1000)).review_in_s == GRACE - 10


def test_a_job_between_two_reads_restarts_the_idle_timer():
    timers = update_timers(NodeTimers(), node(report()), 1, True, 0)
    timers = update_timers(timers, node(report(last_busy=EPOCH)), 7, True, 50)
    assert (timers.idle_since, timers.first_idle_poll) == (50, 7)


def set_state(to, seen, reason=""):
    return SetDrainState(NAME, to, seen, reason)


@pytest.mark.parametrize(
    ("leaving", "step"),
    table(
        idle=(node(report(), Cause.IDLE), set_state(IDLE, OPEN)),
        retired=(node(report(busy=True), Cause.RETIRED), set_state(RETIRING, OPEN)),
        drained_and_busy=(node(report(RETIRING, busy=True), Cause.RETIRED), Step.WAIT),
        drained_and_completing=(node(report(RETIRING, completing=True), Cause.RETIRED), Step.WAIT),
        just_drained=(node(report(IDLE, recently_drained=True), Cause.IDLE), Step.WAIT),
        evictable=(node(report(RETIRING, busy=True, evictable=True), Cause.RETIRED), Evict(NAME)),
        no_eviction_for_idleness=(node(report(IDLE, busy=True, evictable=True), Cause.IDLE), Step.WAIT),
        forced=(node(report(RETIRING, busy=True), Cause.FORCED), SetDown(NAME)),
        drained_and_empty=(node(report(IDLE), Cause.IDLE), Step.CONFIRM),
        never_joined=(node(None, Cause.BOOT_FAILED), Step.CONFIRM),
        held=(node(report(held_until=math.inf), Cause.RETIRED), Step.WAIT),
        drained_by_a_person=(node(report(EXTERNAL, reason="mine"), Cause.RETIRED), Step.WAIT),
        retired_in_spite_of_that=(
            node(report(EXTERNAL, reason="mine"), shutdown=Shutdown(Cause.RETIRED, "", overrides="mine")),
            set_state(RETIRING, EXTERNAL, "mine"),
        ),
        confirmed=(node(report(IDLE), Cause.IDLE, terminating=True), set_state(TERMINATING, IDLE)),
        read_back=(node(report(TERMINATING), Cause.IDLE, terminating=True), Step.TERMINATE),
        undrained_meanwhile=(node(report(), Cause.IDLE, terminating=True), set_state(TERMINATING, OPEN)),
        vm_gone=(node(report(TERMINATING), Cause.IDLE, termination_accepted=True, **UNLISTED), Remove(NAME)),
        lost_with_jobs=(
            node(report(DrainState.LOST, busy=True, responding=False), Cause.LOST, **UNLISTED),
            SetDown(NAME),
        ),
        unlisted_but_responding=(node(report(DrainState.LOST, busy=True), Cause.LOST, **UNLISTED), Step.WAIT),
        all_gone=(node(None, Cause.IDLE, termination_accepted=True, **UNLISTED), Step.DONE),
    ),
)
def test_next_step(leaving, step):
    assert next_step(leaving, leaving.shutdown, POLICY) == step


@pytest.mark.parametrize(
    ("seen", "terminating", "allowed"),
    table(
        drained_and_empty=(report(TERMINATING), True, True),
        absent=(None, True, True),
        not_decided=(report(TERMINATING), False, False),
        not_read_back=(report(IDLE), True, False),
        undrained=(report(), True, False),
        busy=(report(TERMINATING, busy=True), True, False),
        completing=(report(TERMINATING, completing=True), True, False),
        a_job_may_still_land=(report(TERMINATING, recently_drained=True), True, False),
        held=(report(TERMINATING, held_until=math.inf), True, False),
        not_dynamic=(report(TERMINATING, dynamic=False), True, False),
    ),
)
def test_may_terminate(seen, terminating, allowed):
    assert may_terminate(node(seen, terminating=terminating), POLICY) is allowed


def steps_at(leaving, times, **conditions):
    timers, steps = ShutdownTimers(), []
    for now in times:
        step, timers, _ = advance(timers, leaving, POLICY, now, Random(0), **conditions)
        steps.append(step)
    return steps


def test_a_shutdown_waits_for_its_drain_grace_its_back_off_a_pause_and_fresh_data():
    drained = node(report(IDLE), Cause.IDLE)
    assert steps_at(drained, [0, POLICY.drain_grace]) == [Step.WAIT, Step.CONFIRM]
    marked = node(report(TERMINATING), Cause.IDLE, terminating=True)
    assert steps_at(marked, [0, 2, 3, 6]) == [Step.TERMINATE, Step.WAIT, Step.TERMINATE, Step.WAIT]
    assert steps_at(marked, [0], paused=True) == steps_at(marked, [0], fresh=False) == [Step.WAIT]


FEATURES = OFFER.machine.features
STRIPPED = report(machine=OFFER.machine._replace(features=frozenset()))


@pytest.mark.parametrize(
    ("staying", "paused", "change"),
    table(
        in_order=(node(report()), False, None),
        joined=(node(report(STARTUP)), False, set_state(OPEN, STARTUP)),
        awaits_something=(node(report(STARTUP, awaits="its GPUs")), False, None),
        unprepared=(node(report(STARTUP, awaits="a label", unprepared=True)), False, Prepare(NAME)),
        terminating=(node(report(STARTUP), terminating=True), False, None),
        unlisted=(node(report(), **UNLISTED), False, set_state(DrainState.LOST, OPEN)),
        unlisted_while_paused=(node(report(), **UNLISTED), True, None),
        listed_again=(node(report(DrainState.LOST)), False, set_state(OPEN, DrainState.LOST)),
        hold_requested=(node(report(), hold_request=SetHold(NAME, 5.0)), False, SetHold(NAME, 5.0)),
        hold_over=(node(report(held_until=EPOCH)), False, SetHold(NAME, None)),
        features_wiped=(node(STRIPPED), False, SetFeatures(NAME, FEATURES, OFFER.weight)),
        drained_by_a_person=(node(STRIPPED._replace(drain_state=EXTERNAL)), False, None),
    ),
)
def test_desired_change(staying, paused, change):
    desired = desired_change(staying, OFFER, paused, at(0))
    assert (desired and desired.change) == change


@pytest.mark.parametrize(
    ("state", "may_cordon", "claim", "to"),
    [
        (OPEN, True, None, CORDONED),
        (OPEN, True, Claim("wanted", "1"), None),
        (OPEN, False, None, None),
        (CORDONED, True, None, None),
        (CORDONED, True, Claim("wanted", "1"), OPEN),
        (CORDONED, False, None, OPEN),
    ],
)
def test_cordon_change(state, may_cordon, claim, to):
    desired = cordon_change(node(report(state, busy=True)), may_cordon, claim)
    assert (desired and desired.change.drain_state) == to


@pytest.mark.parametrize(
    ("change", "seen", "due"),
    table(
        drain=(set_state(IDLE, OPEN), report(), True),
        drain_made=(set_state(IDLE, OPEN), report(IDLE), False),
        a_job_landed=(set_state(IDLE, OPEN), report(busy=True), False),
        held_meanwhile=(set_state(IDLE, OPEN), report(held_until=math.inf), False),
        retire_a_busy_node=(set_state(RETIRING, OPEN), report(busy=True), True),
        cordon_an_emptied_node=(set_state(CORDONED, OPEN), report(), False),
        same_reason=(set_state(RETIRING, EXTERNAL, "mine"), report(EXTERNAL, reason="mine"), True),
        another_reason=(set_state(RETIRING, EXTERNAL, "mine"), report(EXTERNAL, reason="yours"), False),
        node_absent=(Remove(NAME), None, False),
        static_node=(Remove(NAME), report(dynamic=False), False),
        remove_a_busy_node=(Remove(NAME), report(busy=True), False),
        down_a_busy_node=(SetDown(NAME), report(busy=True), True),
        down_an_empty_node=(SetDown(NAME), report(), False),
        features_lacking=(SetFeatures(NAME, FEATURES, OFFER.weight), STRIPPED, True),
        features_back=(SetFeatures(NAME, FEATURES, OFFER.weight), report(), False),
        hold_made=(SetHold(NAME, 5.0), report(held_until=5.0), False),
        evict=(Evict(NAME), report(RETIRING, busy=True), True),
        evict_from_an_undrained_node=(Evict(NAME), report(busy=True), False),
    ),
)
def test_is_due(change, seen, due):
    assert is_due(change, seen) is due


@pytest.mark.parametrize(
    ("seen", "conditions", "availability", "reclaimable"),
    table(
        idle=(node(report()), {}, Availability.READY, True),
        busy=(node(report(busy=True)), {}, Availability.READY, False),
        protected=(node(report()), {"protected": True}, Availability.READY, False),
        paused=(node(report()), {"paused": True}, Availability.READY, False),
        stale=(node(report()), {"fresh": False}, Availability.READY, False),
        stalled=(node(report(completing=True)), {"stalled": True}, Availability.UNAVAILABLE, False),
        draining=(node(report(IDLE), Cause.IDLE), {}, Availability.DRAINING, True),
        booting=(node(joined=False), {}, Availability.BOOTING, False),
        removed_after_joining=(node(), {}, Availability.UNAVAILABLE, False),
        unlisted=(node(report(), **UNLISTED), {}, Availability.UNAVAILABLE, False),
        retiring_and_busy=(
            node(report(RETIRING, busy=True), Cause.RETIRED),
            {},
            Availability.UNAVAILABLE,
            False,
        ),
        retiring_and_empty=(node(report(RETIRING), Cause.RETIRED), {}, Availability.LEAVING, False),
    ),
)
def test_capacity_of(seen, conditions, availability, reclaimable):
    capacity = capacity_of(seen, OFFER, **conditions)
    assert (capacity.availability, capacity.reclaimable) == (availability, reclaimable)


@pytest.mark.parametrize(
    ("listings", "expected"),
    table(
        running=([(0, VmState.RUNNING)], (0, 0, False)),
        missing_once=([(0, None)], (1, 1, False)),
        missing_for_under_a_minute=([(0, None), (30, None), (60, None)], (2, 2, False)),
        missing_for_longer=([(0, None), (61, None)], (2, 2, True)),
        back_again=([(0, None), (61, None), (90, VmState.RUNNING)], (0, 0, False)),
        stopped=([(0, VmState.STOPPED), (30, VmState.STOPPED)], (0, 2, False)),
    ),
)
def test_after_listing(listings, expected):
    seen = node(report())
    for began, state in listings:
        seen = after_listing(seen, (VM._replace(state=state),) if state else (), began)
    assert (seen.listings_missing, seen.listings_not_running, seen.overdue) == expected


def test_a_failed_probe_counts_only_while_the_vm_is_not_listed_as_running():
    assert after_probe(node(report()), False).failed_probes == 0
    assert after_probe(node(report(), **UNLISTED), False).failed_probes == 1
    assert after_probe(node(report(), failed_probes=1, **UNLISTED), True).failed_probes == 0
