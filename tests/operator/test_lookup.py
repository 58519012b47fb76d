"""Looks up jobs that are new, running, ended, never ours, or unknown because the scheduler cannot be read."""

import threading

import pytest

from nodemanager.model.errors import InputError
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
