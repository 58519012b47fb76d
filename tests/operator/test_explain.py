"""Tests `explain` and `history` on the modelled site."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from nodemanager.model.errors import InputError
from nodemanager.reports import times
from tests.support.worlds import GPU, GRACE, LARGE, SMALL, run_jobs

MEDIUM = {"cpus": 8, "memory": "16GiB", "price": 0.4}


def outcomes(report):
    return {row["size"]: (row["outcome"], row["why"]) for row in report["sizes"]}


def test_each_size_gets_the_reason_for_which_it_lost(make_site):
    sizes = {"small": SMALL, "medium": MEDIUM, "large": LARGE, "gpu": GPU, "cheap": {**MEDIUM, "price": 0.3}}
    site = make_site(sizes=sizes)
    site.world.cloud.set_faults(sold_out={"cheap"})
    site.world.submit(cpus=4, name="7")
    site.world.run_for(10)

    report = site.ask("explain", subject="7")

    assert report["verdict"] == "booting"
    assert report["sizes"][0]["size"] == "medium"
    assert outcomes(report) == {
        "medium": ("chosen", "the job has capacity on a node of this size"),
        "cheap": (
            "blocked",
            "cheap of pool cpu is sold out, and is not tried for 3m: there is no capacity for cheap",
        ),
        "large": ("fits", "it would cost 1.00 USD an hour, against 0.40 USD on medium"),
        "gpu": ("fits", "its GPUs are kept for jobs that need them"),
        "small": ("unfit", "it has 2 CPUs, not 4"),
    }


def test_a_pool_of_higher_priority_and_a_job_too_wide_are_reasons_too(make_site):
    pools = {
        "first": {"cloud": "site", "sizes": {"large": LARGE}, "priority": 1},
        "second": {"cloud": "site", "sizes": {"small": SMALL}},
        "narrow": {"cloud": "site", "sizes": {"medium": MEDIUM}, "max_job_nodes": 1},
    }
    site = make_site(pools=pools)
    site.world.submit(cpus=2, nodes=2, name="7")
    site.world.run_for(10)

    found = outcomes(site.ask("explain", subject="7"))

    assert found["small"] == ("fits", "pool first has a higher priority")
    assert found["medium"] == ("blocked", "it needs 2 nodes and pools.narrow.max_job_nodes is 1")


def test_the_expected_start_follows_the_boot_time_that_was_seen(make_site):
    site = make_site(world={"boot_time": 200})
    run_jobs(site.world)
    site.world.run_until(site.world.settled)
    [task] = site.world.submit(cpus=2)
    site.world.run_for(20)

    promised = site.ask("explain", subject=task.id)["starts_at"]
    site.world.run_until(lambda: task.running)

    assert promised == pytest.approx(site.world.loop.unix_time(), abs=10)


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"max_nodes": 1}, "limits.max_nodes"),
        ({"limits": {"max_price_per_hour": 0.15}}, "limits.max_price_per_hour"),
        ({"pool": {"max_nodes": 1}}, "pools.cpu.max_nodes"),
    ],
)
def test_a_limit_is_named_by_its_key_and_the_start_follows_time_limits(make_site, command, settings, key):
    site = make_site(**settings)
    site.run(600, time_limit=600)
    [task], [behind] = site.world.submit(cpus=2), site.world.submit(cpus=2)
    site.world.run_for(5)
    site.serve_socket()

    report, later = site.ask("explain", subject=task.id), site.ask("explain", subject=behind.id)
    assert f"  Setting     {key}\n" in command(site, "explain", task.id).out
    site.world.run_until(lambda: task.running)

    assert (report["verdict"], report["setting"], outcomes(report)["small"][0]) == ("blocked", key, "blocked")
    assert report["starts_at"] == pytest.approx(site.world.loop.unix_time(), abs=10)
    assert later["starts_at"] is None and later["start"].startswith("unknown: it waits for jobs that have no")


def test_jobs_that_no_launch_helps_get_no_start_time(site):
    site.world.submit(cpus=64, name="huge")
    site.world.submit(not_ready="it is held", name="held")
    site.world.run_for(5)

    huge, held = (site.ask("explain", subject=job) for job in ("huge", "held"))

    assert (huge["verdict"], huge["starts_at"], huge["start"][:5]) == ("impossible", None, "never")
    assert {row["outcome"] for row in huge["sizes"]} == {"unfit"}
    assert (held["verdict"], held["reason"], held["starts_at"]) == ("not_ready", "it is held", None)


def test_an_array_is_explained_whole_and_task_by_task(make_site):
    site = make_site(max_nodes=2, sizes={"small": SMALL})
    tasks = site.world.submit(1000, cpus=2, copies=5, name="12")
    site.world.submit(cpus=2, name="120")
    site.world.run_until(lambda: sum(task.running for task in tasks) == 2)
    site.world.run_for(5)

    whole = site.ask("explain", subject="12")

    assert (whole["verdict"], whole["count"], whole["running_count"]) == ("blocked", 3, 2)
    assert site.ask("explain", subject=whole["running"][0]["id"])["verdict"] == "running"
    for spelling in ("12_4", "12_[2-4]", "12+0"):
        assert site.ask("explain", subject=spelling)["verdict"] == "blocked"


def test_a_node_says_what_it_was_booted_for_what_keeps_it_and_when_it_may_go(site):
    node = site.run(100, name="7", user="ada", time_limit=500)

    busy = site.ask("explain", subject=node)
    site.world.run_for(110)
    idle = site.ask("explain", subject=node)
    site.world.run_until(lambda: site.ask("explain", subject=node)["state"] != "idle")
    drained_at = site.world.loop.unix_time()
    site.world.run_until(lambda: not site.ask("status")["nodes"])

    assert (busy["booted_for"], busy["user"], [job["id"] for job in busy["jobs"]]) == ("7", "ada", ["7"])
    assert busy["goes_at"] == busy["jobs"][0]["started_at"] + 500 + GRACE
    assert "policy.idle_grace" in idle["reason"]
    assert idle["goes_at"] == pytest.approx(drained_at, abs=3) == idle["idle_since"] + GRACE
    assert site.ask("explain", subject=node)["state"] == "gone"
    assert site.ask("explain", subject="7")["verdict"] == "gone"


def test_min_nodes_a_hold_and_a_pause_each_keep_a_node_and_say_so(make_site):
    site = make_site(pool={"min_nodes": 1})
    site.world.add_static_node("login", cpus=1)
    site.world.run_for(600)
    node = site.world.alive[0].name

    assert site.ask("explain", subject=node)["goes"] == "not while pools.cpu.min_nodes is 1"
    site.ask("pause", until="1h")
    assert site.ask("explain", subject=node)["not_before"] == site.world.loop.unix_time() + 3600
    site.ask("hold", node=node)
    assert "release" in site.ask("explain", subject=node)["goes"]
    assert site.ask("explain", subject="login")["state"] == "not ours"


def test_history_lists_the_decisions_on_a_node_a_job_and_a_period(site, command):
    [first] = run_jobs(site.world, name="7")
    site.world.run_for(3600)
    [second] = run_jobs(site.world, name="8_1")

    def listed(*arguments):
        decisions = command(site, "history", "--json", *arguments).json["decisions"]
        return [(each["kind"], *each["nodes"]) for each in decisions if each["kind"] != "learn"]

    site.serve_socket()
    life = [(kind, first) for kind in ("launch", "open", "drain", "terminate", "gone")]
    assert listed(first) == listed("7") == listed("--until", "30m") == life
    assert (
        listed("8") == listed("8_1") == listed("--since", "00:30") == [("launch", second), ("open", second)]
    )
    assert listed("--kind", "launch", "--limit", "1") == [("launch", second)]
    assert "no size that fits job 7 costs less" in command(site, "history", first).out
    assert command(site, "history", "9").status == command(site, "history", "--since", "soon").status == 2


BERLIN = ZoneInfo("Europe/Berlin")
EVE_OF_SUMMER_TIME = datetime(2026, 3, 28, 12, tzinfo=BERLIN).timestamp()


@pytest.mark.parametrize(
    ("text", "ahead", "hours"),
    [
        ("2h", True, 2),
        ("2h", False, -2),
        ("13:00", True, 1),
        ("13:00", False, -23),
        ("8:00", True, 19),
        ("2026-03-28T15:00", True, 3),
        ("2026-03-28 15:00Z", True, 4),
        (str(EVE_OF_SUMMER_TIME + 3600), False, 1),
    ],
)
def test_times_are_read_in_the_files_zone(text, ahead, hours):
    assert times.moment(text, EVE_OF_SUMMER_TIME, BERLIN, ahead=ahead) - EVE_OF_SUMMER_TIME == hours * 3600


@pytest.mark.parametrize("text", ["", "soon", "25:00", "-5", "nan", "1e400", "9999-12-31", "0001-01-01"])
def test_text_that_is_not_a_time_is_refused(text):
    with pytest.raises(InputError):
        times.moment(text, EVE_OF_SUMMER_TIME, BERLIN, ahead=True)
