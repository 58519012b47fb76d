"""Looks up jobs that are new, running, ended, never ours, or unknown because the scheduler cannot be read."""

import threading
from dataclasses import replace

import pytest

from nodemanager.api import reuse
from nodemanager.api.job_log import JobLog
from nodemanager.api.lookup import Lookup
from nodemanager.journal import JournalReader
from nodemanager.model.demand import EndedJob
from nodemanager.model.errors import InputError
from nodemanager.reports.explanation import fields
from tests.support.worlds import SMALL, run_jobs


def test_a_job_that_ran_on_a_warm_node_is_known_long_after(site, command):
    node = site.run(30, name="1")
    [task] = site.world.submit(50, cpus=1, name="2", user="ada", account="physics")
    site.world.run_until(lambda: task.running)
    site.world.run_for(3600)
    site.serve_socket()

    report = site.ask("explain", subject="2")

    assert (report["verdict"], report["outcome"], report["nodes"]) == ("gone", "completed", [node])
    assert (report["user"], report["account"], report["on_our_nodes"]) == ("ada", "physics", True)
    assert report["seen_at"] == site.world.loop.epoch + task.end
    assert report["started_at"] == site.world.loop.epoch + task.start
    assert command(site, "explain", "2").out.startswith("Job 2 is no longer in the queue: it has completed.")
    assert site.ask("explain", subject="2.batch")["outcome"] == "completed"


def test_each_way_to_leave_the_queue_is_told_apart(site):
    site.world.add_static_node("login", cpus=1)
    run_jobs(site.world, name="1", cpus=1, runtime=0.1)
    run_jobs(site.world, name="2", fails=True)
    [held], [running] = (
        site.world.submit(name="3", not_ready="it is held"),
        site.world.submit(500, cpus=2, name="4"),
    )
    site.world.run_until(lambda: running.running)
    site.world.run_for(5)
    for task in (held, running):
        site.world.scheduler.cancel(task)
    site.world.run_for(600)

    assert [site.ask("explain", subject=job)["reason"] for job in "1234"] == [
        "it has completed; nodemanager did not boot its nodes",
        "it has failed",
        "it left the queue, and was not seen to run",
        "it ran, and has ended or was cancelled",
    ]


def test_a_job_on_the_sites_own_nodes_is_not_called_ours(site):
    site.world.add_static_node("login")
    site.run(name="1")
    report = site.ask("explain", subject="1")
    assert (report["verdict"], report["on_our_nodes"], report["expected"]) == ("running", False, None)


def test_an_array_has_only_its_own_tasks(make_site):
    site = make_site(max_nodes=1, sizes={"small": SMALL})
    tasks = site.world.submit(100, cpus=2, copies=30, name="12")
    site.world.run_until(lambda: tasks[1].running)
    site.world.run_for(5)

    verdicts = [site.ask("explain", subject=f"12_{index}")["verdict"] for index in (0, 1, 2, 29)]

    assert verdicts == ["gone", "running", "blocked", "blocked"]
    with pytest.raises(InputError, match="array 12 has no task 12_999"):
        site.ask("explain", subject="12_999")
    site.world.run_until(site.world.settled)
    assert (
        site.ask("explain", subject="12")["reason"]
        == "30 of its tasks were seen to run, and 0 of them to fail"
    )
    with pytest.raises(InputError):
        site.ask("explain", subject="12_999")


@pytest.mark.parametrize("outage_s", [3, 60])
def test_an_outage_is_named_in_every_answer(site, command, outage_s):
    site.run(name="1")
    site.world.scheduler.stop_controller()
    site.world.submit(name="2")
    site.world.run_for(outage_s)
    site.serve_socket()
    site.serve_http()

    new, running = command(site, "explain", "2"), command(site, "explain", "1")

    assert new.status == 0 and new.out.startswith(
        "The state of job 2 is unknown: the scheduler cannot be read"
    )
    assert running.out.startswith("Job 1 was, when last read, running")
    assert site.get("/api/v1/explain/2").json()["stale"] == ["the scheduler"]
    assert "the scheduler cannot be read" in site.get("/?explain=2").text


def test_a_job_that_was_just_submitted_is_waited_for(site):
    asked = threading.Event()
    view = site.handlers.view

    def let_time_pass():
        found = view()
        if asked.is_set():
            site.on_loop(lambda: site.world.run_for(1))
        asked.set()
        return found

    site.handlers._lookup._view = let_time_pass
    site.world.submit(name="1")

    def ask(subject):
        return site.meanwhile(lambda: site.handlers.answer("explain", {"subject": subject}, by=""))

    assert ask("1")["verdict"] == "booting"
    with pytest.raises(InputError, match="no node or job"):
        ask("2")


def test_a_job_that_was_running_when_the_daemon_stopped_is_not_called_ended(site, command):
    site.run(name="1")
    site.world.run_for(60)
    site.world.kill()

    report = command(site, "explain", "1", "--json").json

    assert (report["verdict"], report["outcome"], report["live"]) == ("unknown", "running", False)


def test_a_step_or_a_component_gets_the_answer_for_its_own_job_under_that_name(make_site):
    site = make_site(max_nodes=1, sizes={"small": SMALL})
    site.world.submit(10, cpus=2, copies=2, name="12")
    site.run(name="13")
    site.world.run_for(5)

    reports = [site.ask("explain", subject=name) for name in ("12_1.batch", "12.0", "13.55", "13+7")]

    assert [report["id"] for report in reports] == ["12_1", "12", "13", "13"]
    assert reports[0]["reason"] == "it has completed"
    with pytest.raises(InputError):
        site.ask("explain", subject="12_7.batch")


def test_a_run_time_that_was_guessed_is_not_stated_as_of_now(site):
    site.run(5000, name="1", time_limit=6000)
    run_jobs(site.world, name="2")

    said = dict(fields(site.ask("explain", subject="1")))

    assert said["Run time"] == "about 32m30s was expected, a guess from before any job had run"


def test_each_group_of_an_arrays_tasks_has_its_own_time(make_site):
    site = make_site(max_nodes=1, sizes={"small": SMALL})
    site.world.submit(600, cpus=2, copies=5, throttle=1, time_limit=600, name="4")
    site.world.run_for(10)

    said = fields(site.ask("explain", subject="4"))

    [throttled, booting] = [text for label, text in said if label == "Tasks"]
    assert throttled.startswith("4 not ready: ") and "; the next should start 00:11:" in throttled
    assert booting.startswith("1 booting: ") and "; the next should start 00:01:" in booting
    assert (
        dict(said)["Starts"].startswith("00:11:")
        and "for the first of the 4 not ready" in dict(said)["Starts"]
    )


@pytest.mark.parametrize(("is_outage", "verdict"), [(False, "gone"), (True, "unknown")])
def test_only_a_fresh_queue_shows_that_a_job_left_while_no_daemon_ran(site, is_outage, verdict):
    site.run(100, name="1")
    site.world.run_for(60)
    site.world.kill()
    site.world.run_for(3600)
    run_jobs(site.world, name="2")  # The modelled Slurm forgets an ended job when another ends.
    if is_outage:
        site.world.scheduler.stop_controller()
    site.world.start()
    site.start_api()
    site.world.run_for(5)

    report = site.ask("explain", subject="1")

    assert (report["verdict"], report["outcome"]) == (verdict, "running")


@pytest.fixture
def slow_answers(monkeypatch):
    """Have views and reports reused, as on a large cluster, for as long as a test lasts."""
    monkeypatch.setattr(reuse, "_CHEAP_S", -1)
    monkeypatch.setattr(reuse, "_REUSE_FACTOR", 1e12)


@pytest.mark.usefixtures("slow_answers")
def test_a_job_that_is_newer_than_a_reused_view_is_not_called_gone(site):
    site.world.submit(cpus=2, name="1")
    assert site.ask("explain", subject="1")["verdict"] == "unknown"

    site.world.run_for(10)

    assert site.ask("explain", subject="1")["verdict"] == "unknown"


@pytest.mark.usefixtures("slow_answers")
def test_a_jobs_start_shows_although_its_report_is_reused(site):
    lookup = Lookup(site.world.loop, site.world.service.view, JournalReader(site.state_dir))
    site.world.submit(1000, cpus=2, name="1")
    verdicts = []
    for seconds in (10, 120):
        site.world.run_for(seconds)
        verdicts.append(lookup.explain(site.world.service.view(), "1")["verdict"])

    assert verdicts == ["booting", "running"]


def test_a_requeue_and_a_whole_run_between_two_samples_are_recorded(site):
    site.run(name="1")
    view, log = site.world.service.view(), JobLog()
    [first] = view.snapshot.running
    again = first._replace(started_at=view.at + 1)
    brief = EndedJob("2", first.nodes, "ada", True, view.at, view.at + 1)
    log.follow(view, view.at)

    later = replace(view, snapshot=replace(view.snapshot, running=[again], ended=[brief]))
    records = log.follow(later, view.at + 2)

    assert [(each.id, each.state, each.started_at) for each in (*records, *log.running())] == [
        ("1", "left", first.started_at),
        ("2", "failed", brief.started_at),
        ("1", "running", again.started_at),
    ]
