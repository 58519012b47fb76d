"""Checks the metrics, the alert rules and the dashboard with the real promtool."""

import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from nodemanager.web.metrics import exposition
from tests.operator.rig import HTML, installed
from tests.support.prometheus import ALERTS, DASHBOARD
from tests.support.worlds import SMALL

ROOT = Path(__file__).parents[2]
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
QUERIES = [
    target["expr"] for panel in json.loads(DASHBOARD.read_text())["panels"] for target in panel["targets"]
]
STEP_S = 300


def promtool(*arguments, **options):
    done = subprocess.run([installed("promtool"), *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def scrape(site):
    families = text_string_to_metric_families(exposition(site.handlers.view()).decode())
    return {
        sample.name
        + "{"
        + ",".join(f'{key}="{value}"' for key, value in sample.labels.items())
        + "}": sample.value
        for family in families
        for sample in family.samples
        if sample.name.startswith("nodemanager_")
    }


@pytest.fixture
def troubled(make_site):
    site = make_site(max_nodes=1, limits={"budget": 500, "max_price_per_hour": 5})
    site.world.cloud.set_faults(sold_out={"small"})
    site.run(cpus=2, time_limit=3600, user=HTML)
    site.world.submit(cpus=16, copies=2, name=HTML)
    site.world.run_for(10)
    return site


def test_the_metrics_pass_promtool_and_have_the_right_values(troubled):
    troubled.serve_http()

    promtool("check", "metrics", input=troubled.get("metrics").text)

    values = scrape(troubled)
    assert values['nodemanager_nodes{pool="cpu",state="busy"}'] == values["nodemanager_launches_total{}"] == 1
    assert values['nodemanager_jobs_blocked{setting="limits.max_nodes"}'] == 2
    assert values['nodemanager_setbacks{pool="cpu",setting="policy.sold_out_pause"}'] == 1
    assert values["nodemanager_budget{}"] == 500
    assert values["nodemanager_budget_committed{}"] == pytest.approx(1, abs=0.01)


def test_more_nodes_and_users_add_no_series(make_site):
    site = make_site(max_nodes=50, sizes={"small": SMALL})
    before = scrape(site)
    for number in range(30):
        site.world.submit(500, cpus=2, user=f"user{number}")
    site.world.run_for(200)

    assert scrape(site).keys() == before.keys()


def test_rules_and_dashboard_are_valid_and_use_only_metrics_that_exist(troubled, tmp_path):
    as_rules = [{"record": f"panel_{number}", "expr": query} for number, query in enumerate(QUERIES)]
    (tmp_path / "panels.yaml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": as_rules}]}))

    promtool("check", "rules", ALERTS, tmp_path / "panels.yaml")

    used = set(re.findall(r"nodemanager_\w+", ALERTS.read_text() + DASHBOARD.read_text()))
    assert used <= {series.partition("{")[0] for series in scrape(troubled)}


def test_the_manual_has_every_metric_and_every_alert(troubled):
    operating, runbook = ((ROOT / "docs" / page).read_text() for page in ("operating.md", "runbook.md"))
    names = {series.partition("{")[0].removeprefix("nodemanager_") for series in scrape(troubled)}

    assert [name for name in names if f"`{name}`" not in operating] == []
    assert [rule["alert"] for rule in RULES if rule["alert"] not in runbook] == []


def _forgotten_hold(site):
    site.ask("hold", node=site.run(10))


def _broken_image(site):
    site.world.cloud.set_faults(broken_image=1)
    site.world.submit(cpus=2, copies=2)


@pytest.mark.parametrize(
    ("settings", "trouble", "minutes", "alerts"),
    [
        ({}, lambda site: site.run(600), 70, []),
        ({"pool": {"min_nodes": 2}}, lambda site: None, 70, []),
        ({}, _forgotten_hold, 70, ["SpendWithoutWork"]),
        ({}, _broken_image, 45, ["BootsFailing", "Problem"]),
        ({}, lambda site: site.world.scheduler.stop_controller(), 40, ["StaleData", "CallsFailing"]),
        ({"max_nodes": 0}, lambda site: site.world.submit(), 70, ["JobsBlocked"]),
        ({}, lambda site: site.world.submit(cpus=64), 40, ["JobsImpossible"]),
        ({"limits": {"budget": 1}}, lambda site: site.run(9000, time_limit=33000), 20, ["BudgetLow"]),
        ({}, lambda site: site.ask("pause"), 250, ["LeftPaused"]),
    ],
    ids=["a job", "min_nodes", "hold", "image", "controller", "limit", "impossible", "budget", "pause"],
)
def test_trouble_on_the_site_fires_its_alert_and_no_other(
    make_site, tmp_path, settings, trouble, minutes, alerts
):
    site, series = make_site(sizes={"small": SMALL}, **settings), defaultdict(dict)
    trouble(site)
    steps = range(minutes * 60 // STEP_S + 1)
    for step in steps:
        for name, value in {**scrape(site), 'up{job="nodemanager"}': 1}.items():
            series[name][step] = f"{value:f}"
        site.world.run_for(STEP_S)
    inputs = [
        {"series": name, "values": " ".join(at.get(step, "stale") for step in steps)}
        for name, at in series.items()
    ]

    assert_firing(tmp_path, inputs, minutes, alerts)


def test_a_daemon_that_is_not_scraped_fires_an_alert(tmp_path):
    assert_firing(tmp_path, [{"series": 'up{job="nodemanager"}', "values": "1 0 0 0"}], 15, ["Down"])


def assert_firing(folder, inputs, minutes, alerts):
    check = {
        "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": f"{minutes}m",
        "exp_samples": [{"labels": f'{{alertname="Nodemanager{name}"}}', "value": 1} for name in alerts],
    }
    test = {"interval": f"{STEP_S}s", "input_series": inputs, "promql_expr_test": [check]}
    suite = {"rule_files": [str(ALERTS)], "evaluation_interval": f"{STEP_S}s", "tests": [test]}
    (folder / "suite.yaml").write_text(yaml.safe_dump(suite))
    promtool("test", "rules", folder / "suite.yaml")
