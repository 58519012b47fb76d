"""Back-offs and the boot breaker: values in, caps out."""

from random import Random
from types import SimpleNamespace

import pytest

from nodemanager.model.capacity import Placement
from nodemanager.model.caps import CapKind, Scope
from nodemanager.policy.limits.backoff import Backoffs, backoff_s
from nodemanager.policy.limits.breaker import Breaker
from nodemanager.policy.plan.make_room import fewest_that_remove
from tests.support.values import POLICY

SMALL = Placement("site", "cpu", "small", "a")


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
    ("times", "still_up", "avoided"),
    [([0, 10], 0, False), ([0, 10, 20], 2, True), ([0, 10, 20], 3, False), ([0, 10, 1801], 0, False)],
)
def test_a_size_is_avoided_if_most_of_its_vms_are_reclaimed_within_half_an_hour(times, still_up, avoided):
    backoffs = Backoffs(Random(0))
    for now in times:
        backoffs.reclaimed(SMALL, still_up, now)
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


@pytest.mark.parametrize("excess", [0.3499999999999999, 0.35000000000000014])
def test_rounding_does_not_change_which_nodes_make_room(excess):
    prices = {"medium": 0.25, "small": 0.1, "later medium": 0.25}
    nodes = [SimpleNamespace(name=name, place=price, price=price) for name, price in prices.items()]
    ledger = SimpleNamespace(refunds=lambda node: {0: node.price})
    victims = fewest_that_remove({0: excess}, ledger, lambda: nodes)
    assert [node.name for node in victims] == ["medium", "small"]
