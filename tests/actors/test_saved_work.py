"""The daemon leaves some work out to save time. That must change nothing that it does."""

from unittest import mock

import pytest

from nodemanager.actors import wishlist
from nodemanager.core import scale_up
from nodemanager.model.errors import SchedulerError
from nodemanager.model.machines import size_feature
from tests.chaos.__main__ import history
from tests.chaos.simulation import Simulation
from tests.support.worlds import SMALL, started


def burst(**world):
    """Start a burst whose VMs join one after another, over several polls."""
    boot_times_s = iter(range(60, 1000, 4))
    site = started(sizes={"small": SMALL}, world={"boot_time": lambda *_: next(boot_times_s), **world})
    for _ in range(8):
        site.submit(600, cpus=2)
    return site


def plans_for_a_burst():
    with mock.patch.object(wishlist, "plan_with_claims", wraps=wishlist.plan_with_claims) as planned:
        site = burst(memory_scaling=0.9)
        site.run_until(site.settled)
    return planned.call_count, history(site)


def test_a_long_plan_waits_for_the_undrain_of_nodes_that_have_joined(monkeypatch):
    plans, outcome = plans_for_a_burst()
    monkeypatch.setattr(scale_up, "LONG_PLAN", 0)
    fewer_plans, same_outcome = plans_for_a_burst()
    assert fewer_plans < plans
    assert same_outcome == outcome


def test_a_long_plan_is_not_held_up_by_undrains_that_fail(monkeypatch):
    monkeypatch.setattr(scale_up, "LONG_PLAN", 0)
    site = burst()
    site.scheduler.apply = mock.Mock(side_effect=SchedulerError("no"))
    site.run_until(lambda: site.scheduler.apply.called)
    site.submit(600, cpus=2)
    site.run_for(site.settings.scheduler.poll + 1)
    assert len(site.instances) == 9


@pytest.mark.parametrize("seed", range(4))
def test_the_promises_hold_when_every_plan_counts_as_long(seed, monkeypatch):
    monkeypatch.setattr(scale_up, "LONG_PLAN", 0)
    assert Simulation(seed).run() == []


def test_a_daemon_without_a_journal_does_the_same_and_stores_nothing():
    with_journal, without = burst(), burst(has_journal=False)
    for site in (with_journal, without):
        site.run_until(site.settled)
    assert history(without) == history(with_journal)
    assert with_journal.journal.decisions
    assert not without.journal.decisions


def plans_while(happening):
    with mock.patch.object(wishlist, "plan_with_claims", wraps=wishlist.plan_with_claims) as planned:
        happening()
    return planned.call_count


def plans_when_all_nodes_fall_idle(count):
    site = started(sizes={"small": SMALL}, max_nodes=count)
    site.submit(cpus=999)  # With a job waiting, each change to the fleet calls for a plan.
    site.submit(600, cpus=2, copies=count)
    site.run_for(600)
    return plans_while(lambda: site.run_until(lambda: not site.alive))


def test_nodes_whose_timers_run_out_together_share_their_plans():
    assert plans_when_all_nodes_fall_idle(30) == plans_when_all_nodes_fall_idle(2)


def site_with_a_job_for_each_size(count):
    sizes = {f"s{n}": {"cpus": 2, "memory": "4GiB", "price": 0.1 + n / 100} for n in range(count)}
    site = started(sizes=sizes, max_nodes=count)
    for size in sizes:
        site.submit(features=[size_feature(size)])
    return site


def plans_when_every_launch_is_refused(count):
    site = site_with_a_job_for_each_size(count)
    site.cloud.set_faults(sold_out=[f"s{n}" for n in range(count)])
    plans = plans_while(lambda: site.run_for(10))
    assert site.cloud.fired["sold out"] == count
    return plans


def test_launches_that_are_refused_together_share_the_next_plan():
    assert plans_when_every_launch_is_refused(30) == plans_when_every_launch_is_refused(1)


def test_a_launch_that_hangs_delays_the_plan_after_a_refusal_by_only_a_second():
    site = site_with_a_job_for_each_size(3)
    site.hang("launch", before=100)
    site.cloud.set_faults(sold_out=["s1"])
    site.run_until(lambda: site.cloud.fired["sold out"])
    site.run_for(1.01)
    kinds = [result.verdict.kind for result in site.service.view().wishlist.results]
    assert kinds == ["booting", "blocked", "booting"]
