"""Tests `limits.account_budgets` on the modelled site. A VM costs one unit of money a second."""

import pytest

from nodemanager.simulator.world import EPOCH
from tests.support.worlds import SMALL, make_settings

SETTINGS = {"sizes": {"small": {**SMALL, "price": 3600}}, "limits": {"account_budgets": {"Physics": 1000}}}
SETTING = "limits.account_budgets.physics"


def spend_it(site):
    site.run(1000, account="physics")
    site.world.run_until(site.world.settled)


def test_past_its_budget_an_accounts_jobs_buy_nothing_until_the_next_month(make_site):
    site = make_site(**SETTINGS, world={"epoch": EPOCH - 7200})
    spend_it(site)
    [blocked], [other] = (
        site.world.submit(cpus=2, account="physics"),
        site.world.submit(100, cpus=2, account="art"),
    )
    site.world.run_for(10)

    report, status = site.ask("explain", subject=blocked.id), site.ask("status")
    spent = {row["name"]: row["total"] for row in site.ask("cost", by="account")["rows"]}

    assert (report["verdict"], report["setting"]) == ("blocked", SETTING)
    assert report["reason"] == f"{SETTING} of 1,000.00 USD is spent for this month"
    assert site.ask("explain", subject=other.id)["verdict"] == "booting"
    assert status["account_budgets"] == [
        {"account": "physics", "limit": 1000, "spent": pytest.approx(spent["physics"])}
    ]
    assert [problem["setting"] for problem in status["problems"]] == [SETTING]
    assert len(site.world.alive) == 1


def test_the_next_month_lets_the_jobs_start_when_they_were_told(make_site):
    site = make_site(**SETTINGS, world={"epoch": EPOCH - 7200})
    spend_it(site)
    [task] = site.world.submit(cpus=2, account="physics")
    site.world.run_for(10)

    told = site.ask("explain", subject=task.id)
    site.world.run_until(lambda: task.running)

    assert "in the next month" in told["start"]
    assert site.world.loop.unix_time() == pytest.approx(EPOCH + 90, abs=10) == told["starts_at"]


def test_a_queue_of_such_jobs_does_not_keep_a_node(make_site):
    site = make_site(**SETTINGS, max_nodes=1)
    tasks = site.world.submit(300, cpus=1, copies=100, account="physics")

    site.world.run_for(6000)

    assert not site.world.alive and not site.world.scheduler.killed
    assert sum(task.end is not None for task in tasks) == 8
    assert len(site.world.instances) == 1


def test_a_node_that_others_use_stays_open(make_site):
    site = make_site(**SETTINGS)
    spend_it(site)
    node = site.run(5000, cpus=1, account="art")

    assert site.run(100, cpus=1, account="physics") == node
    assert site.ask("explain", subject=node)["state"] == "busy"


@pytest.mark.parametrize("days_later", [0, 1])
def test_a_budget_that_is_set_in_the_middle_of_a_month_counts_what_was_spent(make_site, days_later):
    site = make_site(sizes=SETTINGS["sizes"])
    spend_it(site)
    site.world.run_for(60)
    site.world.kill()
    site.world.run_for(days_later * 86400)
    [task] = site.world.submit(cpus=2, account="physics")

    site.world.start(make_settings(**SETTINGS))
    site.world.run_for(5)
    site.start_api()
    site.world.run_for(300)

    assert site.ask("explain", subject=task.id)["setting"] == SETTING
    assert len(site.world.instances) == 1


def test_such_jobs_do_not_make_another_accounts_vm_larger(make_site):
    sizes = {"small": {**SMALL, "price": 3600}, "large": {"cpus": 16, "memory": "64GiB", "price": 14400}}
    site = make_site(**SETTINGS | {"sizes": sizes}, policy={"launch_window": 0})
    spend_it(site)
    site.world.submit(cpus=2, account="art")
    site.world.submit(cpus=2, copies=7, account="physics")

    site.world.run_for(10)

    assert [each.vm.size for each in site.world.alive] == ["small"]


def test_a_boot_counts_while_its_vm_is_still_up(make_site):
    site = make_site(**SETTINGS)
    site.world.submit(cpus=2, account="physics")
    site.world.run_for(80)

    assert site.ask("status")["account_budgets"][0]["spent"] == pytest.approx(80, abs=5)
