"""Promise 12: "Nothing is wrong" is earned, and each problem comes with its cost and its cure."""

import re

import pytest

from nodemanager.model.snapshot import Condition, Remove
from tests.support.worlds import LARGE, problems, run_jobs, started


def a_boot_hangs(world):
    world.cloud.set_faults(broken_image=1)
    world.submit()


def one_boot_fails(world):
    world.cloud.set_faults(invalid_node=1)
    world.submit()
    world.run_until(lambda: world.alive)
    world.run_until(lambda: world.scheduler.nodes)
    world.cloud.heal()


def a_termination_is_ignored(world):
    run_jobs(world)
    world.cloud.set_faults(ignored_termination=1)


def a_job_is_stuck(world):
    world.submit(obstacle="it is over a limit of its QOS")


def a_node_leaves_the_scheduler(world):
    (name,) = run_jobs(world)
    world.scheduler.apply([Remove(name)])


def a_node_is_in_an_unknown_state(world):
    (name,) = run_jobs(world)
    world.scheduler.set_condition(name, Condition.UNKNOWN)


def the_controller_stops(world):
    run_jobs(world)
    world.run_for(10)
    world.scheduler.stop_controller()


@pytest.mark.parametrize(
    ("trouble", "kind", "within_s"),
    [
        (a_boot_hangs, "boot_overdue", 220),
        (a_boot_hangs, "boot_failed", 920),
        (one_boot_fails, "boot_failed", 10),
        (a_termination_is_ignored, "termination_overdue", 200),
        (a_job_is_stuck, "job_stuck", 200),
        (a_node_leaves_the_scheduler, "node_unusable", 10),
        (a_node_is_in_an_unknown_state, "node_unusable", 10),
        (the_controller_stops, "stale", 40),
    ],
)
def test_trouble_shows_at_once_and_after_a_restart_with_its_cost_and_cure(trouble, kind, within_s):
    world = started(sizes={"large": LARGE})
    trouble(world)
    world.run_for(within_s)
    found = problems(world)[kind]
    assert 0 < found["cost"] <= world.bill() + 1e-6
    assert found["cure"]
    world.restart()
    world.run_for(5)
    assert kind in problems(world)


def test_ordinary_work_shows_no_problem():
    world = started(world={"termination_time": 200})
    for number in range(12):
        world.loop.call_later(number * 170, lambda: world.submit(100, cpus=2, copies=2))
    for _ in range(600):
        world.run_for(5)
        assert not problems(world)


def test_a_failed_boot_is_shown_until_a_later_vm_joins():
    world = started()
    one_boot_fails(world)
    world.run_for(60)
    assert "boot_failed" in problems(world)
    world.run_for(60)
    assert not problems(world)


def test_status_prints_the_cost_and_the_cure(make_site, command):
    site = make_site(sizes={"large": LARGE})
    site.serve_socket()
    a_termination_is_ignored(site.world)
    site.world.run_for(1800)
    first, *rest = command(site, "status").out.splitlines()
    assert first.startswith("ERROR: 1 node overdue for termination, and still billed: lab-")
    assert re.search(r"; cost so far 0\.\d+ USD; to mend it, see `nodemanager history NODE`", first)
    assert any("spent without a job" in line for line in rest)
