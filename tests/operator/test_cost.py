"""Checks `cost` against the modelled cloud's own bill, and tests the sampler that meters work."""

import csv
import io
import re
from random import Random
from typing import get_args

import pytest

from nodemanager.journal import JournalReader, SqliteJournal
from nodemanager.model.records import Sample, Series
from nodemanager.reports.cost import GroupBy
from nodemanager.reports.cost_table import rounded
from nodemanager.simulator.world import EPOCH
from tests.support.worlds import GPU, GRACE, LARGE, SPOT_FIRST

PARTS = ("work", "boot", "idle")
ONE_PER_SECOND = {"large": {**LARGE, "price": 3600}}
"""A size that costs one unit of money a second, so that costs can be read as times."""
INSTANT_TERMINATION = {"termination_time": 0}
POLLING_ERROR_S = 6


def rows(site, **arguments):
    return {row["name"]: row for row in site.ask("cost", **arguments)["rows"]}


def run_until_empty(site):
    site.world.run_until(site.world.settled)
    site.world.run_for(60)


def test_work_boot_and_idle_are_what_the_node_did(make_site):
    site = make_site(sizes=ONE_PER_SECOND, world=INSTANT_TERMINATION)
    site.run(1000)
    run_until_empty(site)

    total = site.ask("cost")["total"]

    assert total["work"] == pytest.approx(1000, abs=POLLING_ERROR_S)
    assert total["boot"] == pytest.approx(90, abs=POLLING_ERROR_S)
    assert GRACE < total["idle"] < GRACE + 30
    assert total["total"] == pytest.approx(site.world.bill(), abs=15)


def test_a_shared_node_is_split_by_cpus_and_its_boot_goes_to_the_first_job(make_site):
    site = make_site(sizes=ONE_PER_SECOND)
    site.world.submit(1000, cpus=3, user="ada", account="physics")
    site.world.submit(2000, cpus=1, user="bo", account="physics")
    run_until_empty(site)

    users, accounts = rows(site, by="user"), rows(site, by="account")

    assert users["ada"]["work"] == pytest.approx(750, abs=POLLING_ERROR_S)
    assert users["bo"]["work"] == pytest.approx(1250, abs=POLLING_ERROR_S)
    assert (users["ada"]["boot"] > 0, users["bo"]["boot"], users["bo"]["idle"]) == (True, 0, 0)
    assert users["(none)"]["total"] == users["(none)"]["idle"] > GRACE
    assert accounts["physics"]["work"] == pytest.approx(2000, abs=POLLING_ERROR_S)


def test_every_split_adds_up_to_the_same_total(make_site):
    site, random = make_site(world={"boot_time": lambda rng: rng.uniform(30, 200)}), Random(1)
    site.world.cloud.set_faults(broken_image=0.1)
    for _ in range(30):
        owner = {"user": random.choice("abc"), "account": random.choice("xy")}
        site.world.submit(
            random.uniform(1, 400), cpus=random.choice([1, 2, 8]), nodes=random.choice([1, 2]), **owner
        )
        site.world.run_for(random.uniform(0, 100))

    reports = [site.ask("cost", by=by) for by in get_args(GroupBy)]

    for report in reports:
        assert report["total"] == pytest.approx(reports[0]["total"], abs=1e-5)
        assert all(row[part] >= 0 for row in report["rows"] for part in PARTS)
        *table, (_, totals) = rounded(report)
        assert all(sum(cells[:3]) == pytest.approx(cells[3]) for _, cells in table)
        assert [sum(cells[column] for _, cells in table) for column in range(4)] == pytest.approx(totals)
    assert reports[0]["total"]["total"] == pytest.approx(site.ask("status")["budget"]["spent"], abs=1e-5)


def test_days_and_months_end_at_midnight_in_the_files_zone(make_site, command):
    site = make_site(sizes=ONE_PER_SECOND, timezone="Asia/Kolkata", world={"epoch": EPOCH - 6 * 3600})
    site.run(3000)
    run_until_empty(site)
    site.serve_socket()

    def work(*period):
        return command(site, "cost", "--json", *period).json["total"]["work"]

    assert work("--day", "2025-12-31") == work("--month", "2025-12") == work("--day", "yesterday")
    assert work("--day", "yesterday") == pytest.approx(1800 - 95, abs=POLLING_ERROR_S)
    assert work() == work("--day", "today") == pytest.approx(1200 + 95, abs=POLLING_ERROR_S)
    assert work("--since", "2025-12-01") == pytest.approx(3000, abs=POLLING_ERROR_S)
    assert work("--since", "2025-11-01", "--until", "2025-12-30") == work("--month", "2030-01") == 0
    for bad in (["--day", "2026-02-30"], ["--since", "2026-02-01"], ["--day", "today", "--month", "2026-01"]):
        assert command(site, "cost", *bad).status == 2


def test_work_done_while_the_daemon_was_down_is_counted_once(make_site):
    site = make_site(sizes=ONE_PER_SECOND)
    site.run(2000)
    site.world.run_for(500)
    site.world.kill()
    site.world.run_for(1000)
    site.world.start()
    site.start_api()
    run_until_empty(site)

    assert site.ask("cost")["total"]["work"] == pytest.approx(2000, abs=POLLING_ERROR_S)
    busy = site.ask("trend", since="2h")["busy"]
    assert busy.count(None) == 1 and busy[busy.index(None) - 1] == busy[busy.index(None) + 1] == 1


def test_metering_goes_on_after_the_clock_was_far_ahead(make_site):
    site = make_site(sizes=ONE_PER_SECOND)
    site.run(500)
    run_until_empty(site)
    for step in (30 * 86400, -30 * 86400):
        site.world.loop.epoch += step
        site.world.run_for(60)
    site.run(500)
    run_until_empty(site)

    assert site.ask("cost", since="today")["total"]["work"] == pytest.approx(1000, abs=2 * POLLING_ERROR_S)


def test_the_table_says_whose_prices_these_are_and_needs_no_daemon(make_site, command, monkeypatch):
    site = make_site(sizes=ONE_PER_SECOND)
    site.run(100)
    run_until_empty(site)
    monkeypatch.setattr("time.time", site.world.loop.unix_time)

    outcome = command(site, "cost")

    assert f"{site.ask('cost')['total']['total']:.2f} USD\n" in outcome.out
    assert "configured prices, not the cloud's invoice" in outcome.out
    assert "The daemon is not running" in outcome.err


def test_names_stay_text_in_the_csv(site, command):
    for user in ("=1+1", "+1", "-1", "@SUM(A1)", " =2", "\t=3", 'a,"b"\n=4', "plain"):
        site.world.submit(100, cpus=2, user=user)
    run_until_empty(site)
    site.serve_socket()
    site.serve_http()

    text = command(site, "cost", "--by", "user", "--csv").out

    header, *table = csv.reader(io.StringIO(text))
    assert header == ["user", "work", "boot", "idle", "total"]
    expected = {"'=1+1", "'+1", "'-1", "'@SUM(A1)", "' =2", "\\t=3", 'a,"b"\\n=4', "plain", "(none)"}
    assert {row[0] for row in table} == expected
    assert site.get("api/v1/cost?by=user&format=csv").text == text


def test_old_samples_are_pruned(tmp_path):
    ages = (1, 40, 500)
    journal = SqliteJournal(tmp_path, 400 * 86400, lambda: EPOCH)
    values = {Series.FLEET: [0] * 7, Series.WORK: [EPOCH, []]}
    journal.write([Sample(series, EPOCH - age * 86400, values[series]) for series in Series for age in ages])
    journal.close()
    journal = SqliteJournal(tmp_path, 400 * 86400, lambda: EPOCH)
    journal.write([])
    journal.close()

    kept = {
        series: [(EPOCH - each.at) / 86400 for each in JournalReader(tmp_path).samples(series, 0, EPOCH)]
        for series in Series
    }

    assert kept == {Series.FLEET: [1], Series.WORK: [40, 1]}


def test_a_fault_in_the_sampler_stops_no_decision(site, monkeypatch, caplog):
    monkeypatch.setattr("nodemanager.api.sampler.work_done", lambda *_: 1 / 0)

    assert site.run()
    assert "sampling usage for `cost` and the charts failed" in caplog.text


def test_the_saving_on_spot_is_net_of_the_work_that_a_reclaim_destroyed(make_site, command):
    sizes = {"large": {**LARGE, "price": 3600, "spot_price": 900}}
    site = make_site(**SPOT_FIRST | {"sizes": sizes}, world=INSTANT_TERMINATION)
    assert site.ask("cost")["spot"] is None
    node = site.run(1000, nodes=2, time_limit=2000)
    site.world.run_for(600)
    site.world.cloud.reclaim(node, notice=0)
    run_until_empty(site)

    spot = site.ask("cost")["spot"]

    assert (spot["reclaims"], spot["discount"]) == (1, pytest.approx(3 * spot["cost"]))
    assert spot["cost"] == pytest.approx(site.world.bill(), rel=0.03)
    assert spot["lost_work"] == pytest.approx(2 * 630, abs=70), "on both nodes, until the requeue"
    assert spot["saved"] == pytest.approx(spot["discount"] - spot["lost_work"])
    site.serve_socket()
    assert f"spot has saved {spot['saved']:,.2f}" in command(site, "cost").out
    site.serve_http()
    assert f"spot has saved {spot['saved']:,.2f} USD, net of lost work" in site.get("/").text


def test_a_job_pays_by_the_resource_of_which_it_takes_most(make_site):
    site = make_site(sizes={"gpu": {**GPU, "price": 3600}})
    site.world.submit(700, cpus=1, memory_mib=12000, gpus=1, name="1")
    site.world.submit(700, cpus=3, name="2")
    run_until_empty(site)
    site.world.submit(1000, cpus=1, memory_mib=int(0.75 * 0.95 * 16384), name="3")
    site.world.submit(1000, cpus=1, name="4")
    run_until_empty(site)

    work = {name: row["work"] for name, row in rows(site, by="job").items()}

    assert work == pytest.approx({"1": 400, "2": 300, "3": 750, "4": 250, "(none)": 0}, abs=POLLING_ERROR_S)


def test_a_jobs_cost_is_split_at_midnight_and_survives_a_restart(make_site):
    site = make_site(sizes=ONE_PER_SECOND, world={"epoch": EPOCH - 1000})
    site.run(3000, name="12", copies=2, cpus=8)
    site.world.run_for(1500)
    while_running = rows(site, by="job", since="2025-12-31", until="today")["12"]["work"]
    site.world.kill()
    site.world.run_for(500)
    site.world.start()
    site.start_api()
    run_until_empty(site)

    before, after = (rows(site, by="job", since=day)["12"] for day in ("yesterday", "today"))

    assert while_running == pytest.approx(1500, abs=POLLING_ERROR_S)
    assert (before["work"], before["boot"]) == pytest.approx((905, 90), abs=POLLING_ERROR_S)
    assert (after["work"], after["boot"]) == pytest.approx((2095, 0), abs=30)
    assert site.ask("explain", subject="12_1")["cost"] == pytest.approx(1500, abs=30)


def test_totals_by_day_and_month_and_the_forecast(make_site, command):
    two_days_before_the_year = {"epoch": EPOCH - 2 * 86400}
    site = make_site(
        sizes={"small": {**LARGE, "price": 1}}, pool={"min_nodes": 1}, world=two_days_before_the_year
    )
    site.world.kill()
    site.world.start()  # The sampler is left behind, so that days pass quickly.
    site.world.run_for(3.5 * 86400)
    site.start_api()
    site.serve_socket()

    spend, by_day = site.ask("spend"), rows(site, by="day", since="2020-01-01", until="today")

    days = {"2025-12-30": 24, "2025-12-31": 24, "2026-01-01": 24, "2026-01-02": 12}
    assert {day["name"]: day["total"] for day in spend["days"]} == pytest.approx(days, abs=0.01)
    assert {name: row["total"] for name, row in by_day.items()} == pytest.approx(days, abs=0.01)
    months = {month["name"]: month["total"] for month in spend["months"]}
    assert months == pytest.approx({"2025-12": 48, "2026-01": 36}, abs=0.01)
    assert spend["forecast"]["amount"] == pytest.approx(31 * 24, abs=0.1)
    assert "Forecast: about 744.00 USD for the month, going by the last 3d12h." in command(site, "cost").out
    assert site.ask("cost", since="2025-12")["forecast"] is None


def test_the_budget_caps_the_forecast_and_running_jobs_are_its_floor(make_site):
    site = make_site(sizes={"large": LARGE}, limits={"budget": 100})
    site.run(50 * 3600, time_limit=50 * 3600)
    site.world.run_for(3600)
    forecast = site.ask("cost")["forecast"]
    assert forecast["amount"] == 100
    assert forecast["budget_runs_out_at"] == pytest.approx(EPOCH + 100 * 3600, abs=60)


def test_every_amount_that_a_person_reads_names_the_currency(make_site, command):
    limits = {"budget": 2.5e7, "max_price_per_hour": 0.1, "account_budgets": {"lab": 1234.5}}
    site = make_site(currency="EUR", limits=limits)
    node = site.run(name="1")
    site.world.submit(cpus=2, name="2")
    site.world.run_for(100)
    site.serve_socket()
    site.serve_http()

    texts = [
        command(site, *words).out
        for words in (["status"], ["explain", "2"], ["explain", node], ["cost"], ["history"])
    ]
    texts += [re.sub(r"<[^>]*>", "", site.get(path).text) for path in ("/", "/?explain=2")]

    for text in texts:
        assert " EUR" in text
        assert not re.findall(r"\d\.\d+(?![\d%s]| EUR)", text), text
    assert "25,000,000.00 EUR" in texts[0] and "1,234.50 EUR" in texts[0]
    status = command(site, "status", "--json").json
    assert (status["currency"], status["price_per_hour"]) == ("EUR", 0.1)
