"""Back-offs, the boot breaker, the budget's cap and claim timeouts: values in, caps out."""

from random import Random

import pytest

from nodemanager.model.capacity import Placement
from nodemanager.model.caps import CapKind, Scope
from nodemanager.model.demand import Job, JobComponent
from nodemanager.model.machines import Resources
from nodemanager.model.wishlist import JobResult, JobVerdict, Verdict
from nodemanager.policy.limits.backoff import Backoffs, backoff_s
from nodemanager.policy.limits.breaker import Breaker
from nodemanager.policy.limits.budget import Month, Spending, budget_cap
from nodemanager.policy.plan.claims import ClaimTimers, update_claims
from tests.support.values import POLICY, at

SMALL = Placement("site", "cpu", "small", "a")
SHAPE = (JobComponent(Resources(1)),)


@pytest.mark.parametrize(
    ("attempt", "first_s", "longest_s", "expected"),
    [(0, 5, 60, 5), (3, 5, 60, 40), (4, 5, 60, 60), (10**6, 5, 60, 60), (2, 100, 60, 100)],
)
def test_backoff_doubles_up_to_its_limit(attempt, first_s, longest_s, expected):
    assert backoff_s(attempt, first_s, longest_s) == expected
    assert 0.75 * expected <= backoff_s(attempt, first_s, longest_s, Random(0)) < expected


def summary(caps):
    return [(cap.kind, cap.scope, cap.ceiling) for cap in caps]


def test_a_sold_out_size_is_capped_in_its_zone_until_the_pause_ends():
    backoffs = Backoffs(Random(0))
    backoffs.sold_out(SMALL, POLICY, 0)
    assert summary(backoffs.caps(POLICY.sold_out_pause - 1)) == [(CapKind.SOLD_OUT, Scope(*SMALL), 0)]
    assert not backoffs.caps(POLICY.sold_out_pause)


def test_a_quota_halves_the_request_and_is_retried_soon_after_a_vm_has_gone():
    backoffs = Backoffs(Random(0))
    backoffs.quota(SMALL, billed=3, refused=10, policy=POLICY, now_mono=0)
    assert [cap.ceiling for cap in backoffs.caps(31)] == [8]
    backoffs.vm_gone("site")
    assert not backoffs.caps(31)


@pytest.mark.parametrize(
    ("times", "avoided"), [([0, 10], False), ([0, 10, 20], True), ([0, 10, 1801], False)]
)
def test_three_reclaims_within_half_an_hour_have_a_size_avoided(times, avoided):
    backoffs = Backoffs(Random(0))
    for now in times:
        backoffs.reclaimed(SMALL, now)
    assert bool(backoffs.caps(times[-1])) is avoided


def test_the_breaker_pauses_then_probes_then_doubles_and_a_success_ends_it():
    breaker, pause_s = Breaker("failed"), POLICY.boot_failure_pause
    tripped = [bool(breaker.failed(SMALL, 0, 0, POLICY, 100)) for _ in range(4)]
    assert tripped == [False, False, True, False]
    assert [cap.ceiling for cap in breaker.caps(100)] == [0]
    assert [cap.ceiling for cap in breaker.caps(100 + pause_s)] == [1]
    assert breaker.failed(SMALL, 1000, 1000, POLICY, 2000)
    assert breaker.next_end_mono(2000) == 2000 + 2 * pause_s
    assert breaker.succeeded(SMALL)
    assert not breaker.caps(2000)


@pytest.mark.parametrize(
    ("zones", "paused"), [("aaa", Scope(None, "cpu", None, "a", False)), ("aab", Scope(pool="cpu"))]
)
def test_three_failing_sizes_pause_their_zone_or_else_their_pool(zones, paused):
    breaker = Breaker("failed")
    for size, zone in zip("abc", zones, strict=True):
        breaker.failed(SMALL._replace(size=size, zone=zone), 0, 0, POLICY, 100)
    assert [cap.scope for cap in breaker.caps(100)] == [paused]


@pytest.mark.parametrize(
    ("good_launches", "trips"),
    [([], True), ([50] * 2, True), ([50] * 29, False), ([10] * 100, True)],
    ids=["none boot", "few boot", "most boot", "only earlier ones booted"],
)
def test_the_breaker_goes_by_the_share_of_boots_that_fail(good_launches, trips):
    breaker = Breaker("failed")
    for _ in range(3):
        breaker.failed(SMALL, 50, 50, POLICY, 1000, lambda _: good_launches)
    assert bool(breaker.caps(1000)) is trips


@pytest.mark.parametrize(
    ("spent", "committed", "idle_price", "kind", "ceiling"),
    [
        (0, 0, 0, CapKind.BUDGET_LOW, 10),
        (10, 4, 0, CapKind.BUDGET_LOW, 3),
        (10, 4, 1, CapKind.BUDGET_LOW, 2),
        (10, 10, 0, CapKind.BUDGET_SPENT, 0),
    ],
)
def test_the_budget_admits_what_it_can_pay_for_until_the_job_ends(
    spent, committed, idle_price, kind, ceiling
):
    spending = Spending(spent, committed, Month(0, 10**6), idle_price)
    cap = budget_cap(20, spending, [Job("1", SHAPE, time_limit=7000)], 200, 0)
    assert (cap.kind, cap.ceiling) == (kind, ceiling)


def claims_after(*plans):
    """Each plan is a time, and the ids of the jobs that have capacity on a ready node then."""
    timers = ClaimTimers()
    for now, ids in plans:
        verdict = JobVerdict(Verdict.STARTING, "", ("node",))
        results = [JobResult(Job(id, SHAPE), 1, verdict) for id in ids]
        timers = update_claims(timers, results, lambda _: POLICY, POLICY, at(now))
    return timers


TIMEOUT = POLICY.claim_timeout


@pytest.mark.parametrize(
    ("plans", "backed_off_until"),
    [
        ([(0, "a"), (TIMEOUT - 1, "a")], {}),
        ([(0, "a"), (TIMEOUT, "a")], {"a": 3 * TIMEOUT}),
        ([(0, "ab"), (TIMEOUT - 1, "b"), (TIMEOUT, "b")], {}),
        ([(0, "a"), (TIMEOUT, "a"), (3 * TIMEOUT, "a"), (4 * TIMEOUT, "a")], {"a": 8 * TIMEOUT}),
        ([(0, "a"), (TIMEOUT, "a"), (TIMEOUT + 1, "")], {}),
    ],
    ids=["in time", "timed out", "a like job started", "timed out twice", "left the queue"],
)
def test_a_claim_times_out_and_its_back_off_doubles(plans, backed_off_until):
    backoffs = claims_after(*plans).backoffs
    assert {job: backoff.until_mono for job, backoff in backoffs.items()} == backed_off_until
