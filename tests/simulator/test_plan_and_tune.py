"""`plan --queue` and `tune`."""

from collections import Counter
from random import Random

import pytest
import yaml

from tests.simulator.histories import SIZES, job, write_config, write_trace


@pytest.fixture
def plan(cli, tmp_path):
    def run(rows, *options, **config):
        queue = tmp_path / "queue.csv"
        queue.write_text("cpus,memory_mib,gpus\n" + "".join(f"{c},{m},{g}\n" for c, m, g in rows))
        outcome = cli("plan", "--config", write_config(tmp_path, **config), "--queue", queue, *options)
        assert outcome.status == 0 and not (tmp_path / "called").exists()
        return outcome

    return run


def fleet(report):
    sizes = Counter()
    for launch in report["launches"]:
        sizes[launch["size"]] += launch["count"]
    return sizes


def test_a_plan_places_every_job_once_and_within_capacity(plan):
    random = Random(1)
    rows = [
        (random.choice([1, 2, 5]), random.choice([500, 3900, 20000]), int(n % 9 == 0)) for n in range(200)
    ]
    report = plan(rows, "--json", limits={"max_nodes": 200}).json
    placed = Counter()
    for launch in report["launches"]:
        size = SIZES[launch["size"]]
        has = {"cpus": size["cpus"], "memory_mib": 0.95 * size["memory"], "gpus": size.get("gpus", 0)}
        for resource, amount in has.items():
            assert sum(job[resource] * job["count"] for job in launch["jobs"]) <= amount
        for each in launch["jobs"]:
            placed[each["cpus"], each["memory_mib"], each["gpus"]] += each["count"] * launch["count"]
    assert placed == Counter(rows)
    price = sum(SIZES[size]["price"] * count for size, count in fleet(report).items())
    assert report["price_per_hour"] == pytest.approx(price) and report["seconds"] > 0


def test_a_plan_says_which_jobs_get_nothing_and_why(plan):
    out = plan([(2, 500, 0)] * 3 + [(99, 500, 0)], limits={"max_nodes": 2}).out
    assert "VMs to launch: 2, at 0.20 USD an hour" in out
    assert "1 blocked: limits.max_nodes is 2" in out and "1 impossible: no size can run it" in out


def sizes_at(small, large):
    return {"sizes": {"small": {"cpus": 4, "memory": 8192, "price": small}, "large": large}}


@pytest.mark.parametrize(("price", "expected"), [(0.3, {"large": 2}), (0.39, {"small": 8})])
def test_a_burst_gets_a_larger_size_only_if_it_is_clearly_better_value(plan, price, expected):
    pool = sizes_at(0.1, {"cpus": 12, "memory": 32768, "price": price})
    assert fleet(plan([(3, 500, 0)] * 8, "--json", pool=pool).json) == expected


def test_a_size_is_judged_by_the_jobs_that_it_would_get_in_the_queues_order(plan):
    """Four jobs of 3 CPUs would fill a large one, but the second job here takes its memory first."""
    pool = sizes_at(0.1, {"cpus": 12, "memory": 8192, "price": 0.3})
    rows = [(3, 500, 0), (1, 7000, 0), *[(3, 500, 0)] * 3]
    assert fleet(plan(rows, "--json", pool=pool).json) == {"small": 4}


@pytest.fixture
def tune(cli, tmp_path):
    trace = write_trace(tmp_path, [job(at, 10) for at in range(0, 3000, 300)])
    return lambda *options, **config: cli("tune", trace, "-c", write_config(tmp_path, **config), *options)


def test_tune_prints_settings_that_meet_the_wait_when_they_are_used(tune, cli, tmp_path):
    outcome = tune("--max-wait", "30s", "--out", tmp_path)
    assert outcome.status == 0 and "mean wait" in outcome.out
    assert (tmp_path / "tune.html").read_text().count("<circle") > 10
    config = write_config(tmp_path, **yaml.safe_load(outcome.out))
    assert cli("simulate", tmp_path / "trace.csv", "-c", config, "--json").json["mean_wait"] <= 30


def test_tune_chooses_the_cheapest_that_will_do_and_overrides_a_pools_own_keys(tune):
    report = tune("--max-wait", "2m", "--json", pool={"policy": {"idle_grace": 600}}).json
    [chosen] = [trial for trial in report["trials"] if trial["chosen"]]
    assert chosen["cost"] == min(trial["cost"] for trial in report["trials"]) and chosen["boots"] == 10
    assert report["settings"]["pools"]["cpu"]["policy"] == report["settings"]["policy"] == chosen["policy"]


def test_tune_fails_if_no_policy_is_quick_enough(tune):
    outcome = tune("--max-wait", "1s", "--first", "3", "--processes", "1")
    assert outcome.status == 1 and "this is the quickest" in outcome.err
