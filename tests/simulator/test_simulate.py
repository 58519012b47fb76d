"""`simulate`, judged by its files alone."""

import re

import pytest

from nodemanager.simulator.replay.figures import means, quick_reboots
from nodemanager.simulator.replay.runner import replay
from tests.simulator.histories import SIZES, check, job, mixed, peak, write_config, write_trace
from tests.support.worlds import make_settings


@pytest.mark.parametrize("max_nodes", [100, 4])
def test_the_files_tell_of_a_run_that_could_have_happened(simulate, max_nodes):
    jobs = mixed(120)
    summary, rows, nodes, _ = simulate(jobs, "--boot-time", "1m", limits={"max_nodes": max_nodes})

    assert list(rows[0]) == ["id", "submit", "start", "end", "nodes", "attempts"]
    assert list(nodes[0]) == [
        "name",
        "size",
        "price",
        "launched",
        "ready",
        "terminated",
        "market",
        "reclaimed",
    ]
    assert [(row["id"], float(row["submit"])) for row in rows] == [job[:2] for job in jobs]
    assert [float(r["end"]) - float(r["start"]) for r in rows] == pytest.approx([j.runtime for j in jobs])
    vms = {node["name"]: (node["size"], float(node["ready"]), float(node["terminated"])) for node in nodes}
    check(jobs, [(float(row["start"]), row["nodes"].split()) for row in rows], vms)
    lives = [(float(n["launched"]), float(n["terminated"]), SIZES[n["size"]]["price"]) for n in nodes]
    assert peak((launched, ended, 1) for launched, ended, _ in lives) == summary["peak_nodes"] <= max_nodes
    assert {round(float(node["ready"]) - float(node["launched"])) for node in nodes} == {60}

    cost = sum(price * max(ended - launched, 60) / 3600 for launched, ended, price in lives)
    wait = sum(float(row["start"]) - float(row["submit"]) for row in rows) / len(rows)
    assert (summary["cost"], summary["mean_wait"], summary["boots"]) == pytest.approx(
        (cost, wait, len(nodes))
    )
    assert 0 < summary["lower_bound"] < cost == pytest.approx(sum(summary["bill"].values()))


def test_the_bill_is_split_by_what_it_paid_for(simulate):
    summary, *_ = simulate([job(0, 3600, cpus=1)], policy={"idle_grace": 360})
    expected = {"work": 0.05, "lost_work": 0, "unused_room": 0.05, "boot": 0.0025, "idle": 0.01}
    assert summary["bill"] == pytest.approx(expected, abs=0.0003)


def test_jobs_that_cannot_run_are_counted_and_the_replay_still_ends(simulate):
    jobs = [job(0, 10), job(1, 10, cpus=99), job(2, 10, nodes=3), job(3, 10, cpus=9)]
    limits = {"max_nodes": 9, "max_price_per_hour": 0.5}
    summary, rows, nodes, page = simulate(jobs, limits=limits, pool={"max_job_nodes": 2, "min_nodes": 1})
    assert [bool(row["start"]) for row in rows] == [True, False, False, False]
    assert (summary["skipped"], summary["never_ran"]) == ({"fits no size": 1}, 2)
    assert [float(node["terminated"]) for node in nodes] == [float(rows[0]["end"])], (
        "min_nodes is billed so far"
    )
    assert "2 jobs never ran" in page


def test_a_trace_of_which_nothing_fits_costs_nothing(simulate):
    summary, *_ = simulate([job(0, 10, cpus=99)], "--baseline", "arvados")
    assert (summary["cost"], summary["boots"], summary["skipped"]) == (0, 0, {"fits no size": 1})


def test_the_report_stands_alone_and_text_stays_text(simulate, tmp_path):
    summary, rows, _, page = simulate([job(0, 10)._replace(id="=1+1")], "--baseline", "slurm-power-save")
    assert rows[0]["id"] == "'=1+1"
    assert not re.search(r"src=|href=|url\(|<script", page)
    assert page.count("<polyline") == 3 * (1 + len(summary["baselines"])) == 9


def test_a_name_in_the_report_is_escaped(cli, tmp_path):
    trace = write_trace(tmp_path, [job(0, 10)]).rename(tmp_path / "<b>.csv")
    assert "X BOUND" in cli("simulate", trace, "--config", write_config(tmp_path), "--out", tmp_path).out
    assert "Replay of &lt;b&gt;.csv" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("option", "value", "complaint"),
    [
        ("--boot-time", "soon", "such as 90s"),
        ("--boot-time", "1h", "policy.boot_timeout"),
        ("--reclaim-period", "0", "at least 10m"),
        ("--baseline", "mine", "name one of arvados"),
        ("--out", "/dev/null/out", "give another --out"),
    ],
)
def test_a_bad_option_is_refused(cli, tmp_path, option, value, complaint):
    outcome = cli("simulate", write_trace(tmp_path, [job(0, 9)]), "-c", write_config(tmp_path), option, value)
    assert (outcome.status, complaint in outcome.err) == (2, True)


def test_the_policy_sees_neither_runtimes_nor_the_future():
    jobs, settings = mixed(60), make_settings(sizes=SIZES, max_nodes=100, policy={"idle_grace": "auto"})
    run = replay(jobs, settings, 90)
    now = jobs[40].submit - 1
    ended = {each.id for each, start, *_ in run.jobs if start + each.runtime < now}
    other = [each if each.id in ended else each._replace(runtime=each.runtime + 9999) for each in jobs[:40]]

    def past(run):
        return [
            (vm.name, vm.offer.key, vm.launched, min(vm.terminated, now))
            for vm in run.vms
            if vm.launched < now
        ]

    assert len(ended) < 40 and len(past(run)) > 10
    assert past(replay([each for each in other if each.submit < now], settings, 90)) == past(run)


def test_churn_is_a_boot_soon_after_an_end():
    settings = make_settings(policy={"idle_grace": 10})
    run = replay([job(0, 10), job(150, 10), job(1000, 10)], settings, 90)
    assert (len(run.vms), quick_reboots(run.vms)) == (3, 1)


def test_a_chart_shows_the_mean_of_each_slot():
    assert means([(5, 20, 2), (0, 40, 1)], 0, 40, 4) == pytest.approx([2, 3, 1, 1])
