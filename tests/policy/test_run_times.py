"""What is learned about run times and about reclaim rates."""

import math

import pytest

from nodemanager.journal.shapes import check_fact
from nodemanager.model.demand import EndedJob, Job, RunningJob
from nodemanager.model.records import NodeRecord
from nodemanager.policy import run_times
from nodemanager.policy.offers import make_offers
from nodemanager.policy.reclaim_rates import HALF_LIFE_S, ReclaimHistory
from nodemanager.policy.run_times import Reclaimed, RunTimes
from tests.support.worlds import SMALL, SPOT_FIRST, make_settings

HOUR, DAY = 3600, 86400
NOW = 100.0 * DAY


def ended(lasted_s, count=12, user="ann", shape="a", limit=DAY, at=NOW):
    return [
        EndedJob(f"{user}{n}", ("n",), user, False, at - lasted_s, at, limit, shape) for n in range(count)
    ]


def running(age_s, number=0, user="ann"):
    return RunningJob(f"r{number}", ("n",), user, "", 1, NOW - age_s, DAY, "a")


def mean_s(learned, user="ann", shape="a", limit=DAY, reclaimed=Reclaimed()):  # noqa: B008
    return learned.estimate(Job("1", (), user=user, time_limit=limit, shape_key=shape), reclaimed, NOW).mean_s


def taught(*jobs):
    learned = RunTimes()
    for each in jobs:
        learned.learn(each)
    return learned


@pytest.mark.parametrize("other", [{"user": "bob"}, {"shape": "b"}, {"limit": DAY + 60}])
def test_run_times_are_told_apart_by_user_shape_and_time_limit(other):
    learned = taught(ended(100, 24), ended(10_000, 24, **other))
    assert mean_s(learned) < 600 and mean_s(learned, **other) > 9000
    assert mean_s(learned, user="new") == pytest.approx(5050, rel=0.01), "the site's jobs stand in"


def test_only_the_latest_jobs_count():
    assert mean_s(taught(ended(10_000, 100), ended(100, 48))) == pytest.approx(100)


def test_a_guess_follows_the_time_limit_up_to_a_day_and_no_estimate_passes_the_limit():
    assert mean_s(RunTimes(), limit=60) < 60 < mean_s(RunTimes()) == mean_s(RunTimes(), limit=125 * DAY)
    assert mean_s(taught(ended(DAY, 48)), limit=60) == pytest.approx(60)


@pytest.mark.parametrize(("age_s", "expected_s"), [(10, 100), (1000, (100 + 2000) / 2), (9000, 100)])
def test_running_jobs_count_as_twice_their_age_unless_they_are_young_or_from_long_ago(age_s, expected_s):
    learned = taught(ended(100, 48, at=NOW - 5000))
    for number in range(48):
        learned.started(running(age_s, number))
    assert mean_s(learned) == pytest.approx(expected_s)


def test_a_reclaimed_job_needs_longer_than_it_ran():
    learned = taught(ended(100, 48))
    assert mean_s(learned, reclaimed=Reclaimed(1, 50)) == pytest.approx(100)
    assert mean_s(learned, reclaimed=Reclaimed(1, 5000)) == 10_000


def test_what_is_stored_gives_the_same_estimates_and_is_bounded(monkeypatch):
    monkeypatch.setattr(run_times, "MOST_KINDS", 5)
    learned, stored = RunTimes(), {}
    for number in range(20):
        for fact in learned.learn(ended(100 * (number + 1), user=f"u\udcff{number}", at=NOW - 99 + number)):
            stored[fact.key] = fact.value
    stored = {key: value for key, value in stored.items() if value is not None}
    assert len(stored) == 5
    for key, value in stored.items():
        check_fact(key, value)
    for user in ("u\udcff0", "u\udcff15", "u\udcff19"):
        assert mean_s(RunTimes(stored), user) == pytest.approx(mean_s(learned, user))


SIZES = {
    name: {**SMALL, "spot_price": 0.03, "interruptions": share} for name, share in (("a", 0.025), ("b", 0.3))
}
OFFERS = {offer.key: offer for offer in make_offers(make_settings(**SPOT_FIRST | {"sizes": SIZES}))}


def vms(size, count, life_s, reclaimed, zone="", at=NOW):
    record = NodeRecord("n", "site", "cpu", size, 0.03, at - life_s, zone=zone, spot=True, vm_id="i")
    return [record._replace(ended_at=at, reclaimed=reclaimed)] * count


def per_day(records, size, zone="", live=()):
    rates = ReclaimHistory(records, NOW).rates(live, OFFERS, NOW)
    return DAY * rates.per_second(OFFERS["cpu", size, True], zone)


def test_rates_start_from_the_published_share_in_a_day():
    assert per_day([], "b") == pytest.approx(-math.log(0.7))
    assert per_day([], "a") == pytest.approx(-math.log(0.975))


def test_one_sizes_reclaims_set_its_own_rate_and_the_scale_of_the_others():
    seen = vms("b", 100, HOUR, reclaimed=True)
    assert per_day(seen, "b") == pytest.approx(24, rel=0.02)
    assert 30 * per_day([], "a") < per_day(seen, "a") < per_day(seen, "b") / 10


def test_a_wrong_ranking_is_corrected_and_live_vms_count():
    live = [record._replace(ended_at=None) for record in vms("b", 100, 10 * DAY, reclaimed=False)]
    seen = vms("a", 30, HOUR, reclaimed=True)
    assert per_day(seen, "b", live=live) < 0.01 < 1 < per_day(seen, "a", live=live)


def test_zones_are_told_apart_and_old_reclaims_fade():
    quiet = vms("b", 50, DAY, reclaimed=False, zone="y")
    assert per_day(vms("b", 20, HOUR, True, "x") + quiet, "b", "x") > 10 * per_day(quiet, "b", "y")
    old = vms("b", 20, HOUR, True, "x", at=NOW - 3 * HALF_LIFE_S)
    assert per_day(old + quiet, "b") < per_day(vms("b", 20, HOUR, True, "x") + quiet, "b") / 4


def test_a_stored_run_of_no_length_counts_as_a_second():
    facts = {f"{run_times.FACT_PREFIX}x": ["ann", "a", DAY, [[NOW - 1, 0.0]] * 12]}
    check_fact(*next(iter(facts.items())))
    assert mean_s(RunTimes(facts)) == pytest.approx(1)
