"""`simulate` and `tune` open with the cost, the saving and what to change, and hide nothing."""

import json
import re

import pytest
import yaml

from nodemanager import clouds
from nodemanager.model.wording import money
from tests.simulator.histories import SIZES, job, write_config, write_trace
from tests.simulator.test_real_histories import INPUTS

NEW_YEAR = 1_767_225_600
JOBS = [job(NEW_YEAR + at, 10) for at in range(0, 6000, 1200)]
SLOW = {"policy": {"idle_grace": "15m"}}


def text_of(page):
    return " ".join(re.sub(r"<[^>]*>", "", page).replace("&#39;", "'").split())


@pytest.fixture
def run(cli, tmp_path):
    trace = write_trace(tmp_path, JOBS)
    return lambda command, *options, **config: cli(
        command, trace, "-c", write_config(tmp_path, **config), *options
    )


def test_simulate_states_the_saving_against_a_baseline_unasked(simulate, run):
    summary, _, _, page = simulate(JOBS, currency="EUR")
    usual, best = summary["baselines"]
    saved = usual["cost"] - summary["cost"]
    assert [(each["usual"], each["best"]) for each in (usual, best)] == [(True, False), (False, True)]
    assert (summary["saving"]["amount"], summary["saving"]["share"]) == (saved, saved / usual["cost"])
    assert summary["saving"]["added_wait"] == summary["mean_wait"] - usual["mean_wait"]
    assert (summary["currency"], summary["period"]["seconds"], summary["warnings"]) == ("EUR", 4810, [])
    opening = f"5 jobs over 1h20m (2026-01-01) would cost {money(summary['cost'], 'EUR')}"
    printed = run("simulate", currency="EUR").out
    assert printed.startswith(opening)
    for text in (text_of(page), printed):
        assert opening in text and f"saves {money(saved, 'EUR')} ({saved / usual['cost']:.1%})" in text
        assert "as usually set (idle 5m)" in text and "at its best in hindsight" in text
        assert "USD" not in text and "Prices are those in config.yaml" in text


def test_baselines_can_be_declined(run):
    summary = run("simulate", "--baseline", "none", "--json", pool=SLOW).json
    assert (summary["baselines"], summary["saving"], summary["changes"]) == ([], None, [])


def test_simulate_names_the_line_that_makes_it_dearer_than_the_defaults(run, tmp_path):
    summary = run("simulate", "--json", pool=SLOW).json
    [change] = summary["changes"]
    assert (change["key"], change["old"], change["new"]) == ("pools.cpu.policy.idle_grace", "15m", "auto")
    assert "idle_grace: 15m" in (tmp_path / "config.yaml").read_text().splitlines()[change["line"] - 1]
    assert summary["saving"]["amount"] < 0 and re.search(r"costs .* more", summary["answer"])
    assert "Pool cpu has settings of its own: idle_grace: 15m." in summary["notes"]


def test_jobs_left_out_are_at_the_top_if_they_would_change_the_answer(simulate):
    summary, _, _, page = simulate([*JOBS, job(NEW_YEAR, 100, cpus=99)])
    [warning] = summary["warnings"]
    assert "1 job that no size fits, with 99.0% of the CPU hours" in warning
    assert text_of(page).index(warning) < text_of(page).index("Against")
    summary, *_ = simulate([job(0, 90000), job(1, 1, cpus=99)])
    assert not summary["warnings"] and "no size fits" in " ".join(summary["notes"])


def test_a_history_that_is_cut_short_gets_a_warning(cli, tmp_path):
    (trace := tmp_path / "jobs.txt").write_text((INPUTS / "bars-in-text.txt").read_text()[:-40])
    outcome = cli("simulate", trace, "-c", write_config(tmp_path), "--json")
    assert "1 row could not be read" in outcome.err and "jobs.txt:4" in outcome.json["warnings"][0]


def test_tasks_are_spread_over_as_many_nodes_as_the_sizes_need(cli, tmp_path):
    cli("simulate", INPUTS / "tasks-over-nodes.txt", "-c", write_config(tmp_path), "--out", tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["skipped"] == {} and {"size": "large", "boots": 16}.items() <= summary["sizes"][0].items()


def test_tune_takes_a_pools_own_setting_for_the_present(run):
    report = run("tune", "--json", pool=SLOW).json
    [present] = [trial for trial in report["trials"] if trial["present"]]
    [chosen] = [trial for trial in report["trials"] if trial["chosen"]]
    assert present["policy"]["idle_grace"] == "900s"
    assert present["cost"] == run("simulate", "--json", pool=SLOW).json["cost"]
    assert report["saving"]["amount"] == present["cost"] - chosen["cost"] > 0
    assert [change["key"] for change in report["changes"]] == ["pools.cpu.policy.idle_grace"]
    assert report["baselines"] and report["currency"] == "USD"


def test_tune_replays_pools_that_differ_as_they_are(run):
    pools = {
        "cpu": {"cloud": "site", "sizes": {"small": SIZES["small"]}, **SLOW},
        "gpu": {"cloud": "site", "sizes": {"gpu": SIZES["gpu"]}},
    }
    report = run("tune", "--json", pools=pools).json
    [present] = [trial for trial in report["trials"] if trial["present"]]
    assert present["cost"] == run("simulate", "--json", pools=pools).json["cost"]


def test_tune_hides_no_missed_target_higher_cost_or_cut(run, tmp_path):
    outcome = run("tune", "--max-wait", "1s", "--first", "3", "--out", tmp_path)
    assert yaml.safe_load(outcome.out)["policy"]
    for text in (outcome.out, text_of((tmp_path / "tune.html").read_text())):
        top = text[: text.index("Against")]
        assert "target is missed" in top and "more than the present" in top and "first 3 of 5 jobs" in top
        assert "chosen" not in text


@pytest.mark.parametrize(
    ("cloud", "region"), [("aws", "eu-west-1"), ("gce", "europe-west1"), ("azure", None)]
)
def test_a_clouds_name_will_do_for_a_configuration(cli, cloud, region):
    options = ["--cloud", cloud, *(["--region", region] if region else [])]
    summary = cli("simulate", INPUTS / "tasks-over-nodes.txt", *options, "--json").json
    assert summary["cost"] > 10 and (summary["skipped"], summary["warnings"]) == ({}, [])
    assert re.search(rf"USD an hour.* list of 20.* in {region or 'eastus'}", summary["prices"][0])


def test_the_lines_printed_for_a_cloud_give_the_same_cost_in_a_file(cli, tmp_path):
    trace = INPUTS / "gres-column.txt"
    printed = cli("simulate", trace, "--cloud", "ec2").out
    keys = yaml.safe_load(printed.split("these keys:\n")[1].split("\n\n")[0])
    starter = yaml.safe_load(clouds.provider("ec2").example.read_text()) | {"state_dir": str(tmp_path)}
    starter["pools"]["cpu"] |= keys["pools"]["cpu"]
    (config := tmp_path / "config.yaml").write_text(yaml.safe_dump(starter | {"limits": {"max_nodes": 9}}))
    cost = cli("simulate", trace, "-c", config, "--json").json["cost"]
    assert cost > 0 and f"would cost {money(cost, 'USD')}" in printed


def test_tune_takes_a_clouds_name_too(cli):
    outcome = cli("tune", INPUTS / "no-jobid.txt", "--cloud", "gcp")
    assert outcome.status == 0 and "Libcloud's list" in outcome.out


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ([], "as in --cloud ec2"),
        (["--cloud", "openstack"], "name one of azure, ec2, gce"),
        (["--cloud", "ec2", "--region", "moon-1"], "none for 'moon-1'"),
        (["--cloud", "ec2", "-c", "config.yaml"], "not both"),
        (["--region", "eastus"], "needs --cloud"),
    ],
)
def test_a_cloud_that_cannot_be_used_is_refused(cli, monkeypatch, tmp_path, options, complaint):
    monkeypatch.setenv("NODEMANAGER_CONFIG", str(tmp_path / "absent.yaml"))
    outcome = cli("simulate", INPUTS / "no-jobid.txt", *options)
    assert outcome.status == 2 and complaint in outcome.err


def test_plan_and_check_name_the_currency_and_a_column_that_is_not_read(cli, tmp_path):
    config = write_config(tmp_path, currency="CHF")
    (queue := tmp_path / "queue.csv").write_text("cpus,memory_mib,nodes\n2,500,4\n")
    plan = cli("plan", "-c", config, "--queue", queue)
    assert plan.out.count("0.10 CHF") == 2 and "column 'nodes' is not read" in plan.err
    assert cli("plan", "-c", config, "--queue", queue, "--json").json["currency"] == "CHF"
    assert "0.10 CHF to 1.50 CHF" in cli("check", "-c", config).out


def test_a_clouds_name_does_not_hide_that_a_saving_may_be_chance(cli):
    report = cli("tune", INPUTS / "gres-column.txt", "--cloud", "ec2", "--json").json
    assert 0 < report["saving"]["share"] < 0.02 and "may be chance" in report["answer"]


def test_settings_that_run_no_job_are_not_advised(cli):
    printed = cli("simulate", INPUTS / "gres-column.txt", "--cloud", "gce").out
    assert "there is no answer" in printed and "Mend what the warnings name" in printed
    assert "nodemanager init" not in printed
