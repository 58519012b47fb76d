"""Compares the times that `explain` states with what then happens on the modelled site."""

from random import Random

import pytest

from nodemanager.core.events import HoldNode, PausePools, RetireNode
from nodemanager.model.demand import EndedJob, RunningJob
from nodemanager.projection.durations import Durations
from nodemanager.reports.jobs import explain_job
from nodemanager.reports.nodes import explain_node
from tests.support.worlds import GPU, GRACE, LARGE, SMALL, report, run_jobs, started

HOUR = 3600
TWO_POOLS = {
    "cpu": {"cloud": "site", "sizes": {"small": SMALL}},
    "gpu": {"cloud": "site", "sizes": {"gpu": {**GPU, "price": 0.8}}, "max_nodes": 2},
}


def run(world, seconds, **job):
    """Start a job that runs until its time limit, and return its first node."""
    [task] = world.submit(seconds, **{"cpus": 2, "time_limit": seconds, **job})
    world.run_until(lambda: task.running)
    world.run_for(3)
    return task.nodes[0]


def told(world, task):
    world.run_for(5)
    return explain_job(world.service.view(), task.id)


def start_of(world, task):
    world.run_until(lambda: task.start is not None, 40 * 86400)
    return world.loop.epoch + task.start


def node_told(world, name):
    return explain_node(world.service.view(), name)


def departure_of(world, name):
    world.run_until(lambda: (found := report(world, name)) is None or found.drain_state == "terminating")
    return world.loop.unix_time()


def steer(world, command):
    world.service.steer(command)
    world.run_for(5)


def test_a_job_behind_two_limits_waits_for_the_longer_and_names_both():
    world = started(pools=TWO_POOLS, max_nodes=6)
    for _ in range(2):
        run(world, 8 * HOUR, cpus=4, gpus=1)
    for _ in range(4):
        run(world, HOUR / 2)
    [task] = world.submit(cpus=2, gpus=1)

    said = told(world, task)

    assert said["settings"] == ["pools.gpu.max_nodes", "limits.max_nodes"]
    assert said["reason"] == "pools.gpu.max_nodes is 2; limits.max_nodes is 6"
    assert said["start"] == "an estimate, by the jobs' time limits, if no new job goes ahead of it"
    assert said["starts_at"] == pytest.approx(start_of(world, task), abs=10)
    assert task.start > 8 * HOUR


def test_a_wide_job_waits_for_all_its_nodes():
    world = started(sizes={"small": SMALL}, max_nodes=4)
    for hours in (1, 2, 3, 4):
        run(world, hours * HOUR)
    [task] = world.submit(cpus=2, nodes=4)

    said = []
    while task.start is None:
        said.append(told(world, task)["starts_at"])
        world.run_for(HOUR / 2)

    assert len(said) > 7
    assert said == pytest.approx([start_of(world, task)] * len(said), abs=10)


def test_a_price_limit_needs_enough_nodes_to_go():
    world = started(pools=TWO_POOLS, limits={"max_price_per_hour": 1})
    for seconds in (600, 2 * HOUR, 3 * HOUR, 4 * HOUR):
        run(world, seconds)
    [task] = world.submit(cpus=2, gpus=1)

    assert told(world, task)["starts_at"] == pytest.approx(start_of(world, task), abs=60)
    assert task.start > 2 * HOUR


def test_each_task_of_an_array_gets_its_own_time():
    world = started(sizes={"small": SMALL}, max_nodes=2)
    tasks = world.submit(HOUR, cpus=1, copies=30, time_limit=HOUR, name="12")
    world.run_for(200)
    asked = [tasks[index] for index in (4, 7, 8, 29)]

    said = [told(world, task)["starts_at"] for task in asked]

    assert said == pytest.approx([start_of(world, task) for task in asked], abs=20)


def test_a_job_behind_many_others_and_behind_a_throttle():
    world = started(sizes={"small": SMALL}, max_nodes=20)
    throttled = world.submit(600, cpus=2, copies=9, time_limit=600, throttle=2)
    others = [world.submit(300, cpus=1, time_limit=300)[0] for _ in range(400)]
    world.run_for(200)

    said = [told(world, task)["starts_at"] for task in (throttled[-1], others[-1])]

    assert said == pytest.approx([start_of(world, throttled[-1]), start_of(world, others[-1])], abs=30)


def test_like_jobs_that_have_ended_give_the_estimate_and_the_limits_a_second_one():
    world = started(sizes={"small": SMALL}, max_nodes=1)
    run_jobs(world, 3, runtime=1000, time_limit=10 * HOUR)
    world.submit(1000, cpus=2, time_limit=10 * HOUR)
    [task] = world.submit(cpus=2)

    said = told(world, task)

    assert "by the run times of earlier jobs" in said["start"]
    assert said["starts_at_by_limits"] == pytest.approx(world.loop.unix_time() + 10 * HOUR, abs=10)
    assert said["starts_at"] == pytest.approx(start_of(world, task), abs=10)


def test_a_job_waits_for_a_node_of_the_sites_own():
    world = started()
    world.add_static_node("big", cpus=64)
    run(world, HOUR, cpus=64)
    [task] = world.submit(cpus=64)

    assert told(world, task)["starts_at"] == pytest.approx(start_of(world, task), abs=10)


def test_a_job_in_back_off_is_told_of_its_next_try():
    world = started()
    [task] = world.submit(cpus=2, stalled=True)
    world.run_until(lambda: (said := told(world, task))["setting"] == "policy.claim_timeout" and said)

    said = told(world, task)
    world.run_until(lambda: told(world, task)["verdict"] == "starting")

    assert "by the end of its back-off" in said["start"]
    assert said["starts_at"] == pytest.approx(world.loop.unix_time(), abs=15)


def test_a_pause_a_begin_time_a_sell_out_and_the_budget_each_give_their_time():
    world = started()
    steer(world, PausePools(None, world.loop.unix_time() + HOUR, by="ops"))
    [paused] = world.submit(cpus=2)
    assert told(world, paused)["starts_at"] == pytest.approx(start_of(world, paused), abs=10)

    [later] = world.submit(cpus=2, begin_at=world.loop.unix_time() + 5 * HOUR)
    said = told(world, later)
    assert said["not_before"] == said["starts_at"] == pytest.approx(start_of(world, later), abs=10)

    world.cloud.set_faults(sold_out={"large"})
    [large] = world.submit(cpus=16)
    said = told(world, large)
    world.cloud.set_faults(sold_out=set())
    assert "if the cloud has a VM for it at the next try" in said["start"]
    assert said["starts_at"] == pytest.approx(start_of(world, large), abs=10)

    world = started(limits={"budget": 1}, sizes={"large": LARGE})
    run_jobs(world, runtime=2 * HOUR)
    world.run_until(world.settled)
    [unfunded] = world.submit(cpus=2)
    assert told(world, unfunded)["starts_at"] == pytest.approx(start_of(world, unfunded), abs=10)


def test_no_time_is_stated_for_long_while_the_image_is_broken():
    world = started(sizes={"small": SMALL})
    world.cloud.set_faults(broken_image=1.0)
    [task] = world.submit(cpus=2)
    world.run_for(130)

    for _ in range(120):
        said = told(world, task)
        assert said["starts_at"] is None and said["start"].startswith("unknown: "), (world.now, said["start"])
        world.run_for(25)


@pytest.mark.parametrize("fault", ["outage", "denied", "pause", "too long"])
def test_where_nobody_can_tell_the_start_is_unknown(fault):
    world = started(sizes={"small": SMALL}, max_nodes=1)
    if fault == "denied":
        world.cloud.set_faults(expired_credentials=True)
    elif fault == "pause":
        steer(world, PausePools(by="ops"))
    else:
        run(world, HOUR)
    [task] = world.submit(cpus=2)
    world.run_for(5)
    if fault == "outage":
        world.scheduler.stop_controller()
    world.run_for(5)

    said = explain_job(world.service.view(), task.id, lambda: lambda: fault == "too long")

    assert (said["starts_at"], said["start"][:7]) == (None, "unknown")


def test_the_longest_reason_to_stay_gives_a_nodes_time():
    world = started(sizes={"small": SMALL})
    long_job, short_job = run(world, 10 * HOUR), run(world, 600)
    steer(world, HoldNode(long_job, 600, by="ops"))
    steer(world, HoldNode(short_job, HOUR, by="ops"))

    first, second = node_told(world, short_job), node_told(world, long_job)

    assert "by the end of its hold" in first["goes"] and "by the jobs' time limits" in second["goes"]
    assert first["not_before"] == first["goes_at"] == pytest.approx(departure_of(world, short_job), abs=10)
    assert second["goes_at"] == pytest.approx(departure_of(world, long_job), abs=10)


def test_a_busy_node_that_min_nodes_or_a_person_keeps_gets_no_time():
    world = started(sizes={"small": SMALL}, pool={"min_nodes": 1})
    kept = run(world, 600)
    assert (node_told(world, kept)["goes_at"], node_told(world, kept)["goes"]) == (
        None,
        "not while pools.cpu.min_nodes is 1",
    )

    drained = run(world, 600)
    world.scheduler.drain(drained, "bad disk")
    world.run_for(5)
    said = node_told(world, drained)
    assert said["goes_at"] is None and "resumed in the scheduler" in said["goes"]


@pytest.mark.parametrize(
    ("settings", "waiting", "at_least_s"),
    [
        ({}, 3, 4 * 600 + GRACE),
        ({"policy": {"shutdown_windows": ["50m", "10m"]}}, 0, 3000),
        ({"policy": {"max_age": "20m"}}, 5, 1200),
        ({"pool": {"schedule": [{"when": "thu 00:00-02:00", "min_nodes": 1}]}}, 0, 2 * HOUR),
    ],
)
def test_a_nodes_time_counts_the_queue_the_windows_its_age_and_the_schedule(settings, waiting, at_least_s):
    world = started(sizes={"small": SMALL}, max_nodes=1, **settings)
    node = run(world, 600)
    for _ in range(waiting):
        world.submit(600, cpus=2, time_limit=600)
    world.run_for(5)

    assert node_told(world, node)["goes_at"] == pytest.approx(departure_of(world, node), abs=15)
    assert world.now >= at_least_s


@pytest.mark.parametrize("seed", range(4))
def test_no_bound_is_passed_whatever_is_submitted_meanwhile(seed):
    random, world = Random(seed), started(max_nodes=4, limits={"max_price_per_hour": 2.2})
    tasks, earliest_starts, earliest_ends, held = [], [], [], set()
    for _ in range(25):
        limit_s = random.uniform(60, 3000)
        begin_at = world.loop.unix_time() + random.choice([0, 0, 2000])
        shape = {"cpus": random.choice([1, 2, 8]), "nodes": random.choice([1, 1, 2])}
        options = {"time_limit": limit_s, "begin_at": begin_at, "priority": random.randrange(3)}
        tasks += world.submit(random.uniform(0.1, 1) * limit_s, **shape, **options)
        world.run_for(random.uniform(5, 300))
        earliest_starts.append(
            (tasks[-1], told(world, tasks[-1]).get("not_before"))
            if tasks[-1].end is None
            else (tasks[-1], None)
        )
        busy = [each.node.name for each in world.service.view().nodes if each.state == "busy"]
        for name in set(busy[:1]) - held:
            held.add(name)
            steer(world, HoldNode(name, random.uniform(100, 5000), by="ops"))
            earliest_ends.append((name, node_told(world, name)["not_before"]))
    world.run_until(world.settled)
    world.run_for(120)

    starts = [(world.loop.epoch + task.start, bound) for task, bound in earliest_starts if bound]
    ends = [(world.journal.nodes[name].ended_at, bound) for name, bound in earliest_ends]
    assert starts and ends
    assert all(happened >= bound for happened, bound in starts + ends)


@pytest.mark.parametrize(("earlier_jobs", "expected_s"), [(3, 8 * HOUR), (12, 2 * HOUR)])
def test_a_users_other_jobs_count_once_there_are_enough_of_them(earlier_jobs, expected_s):
    world = started(sizes={"small": SMALL}, max_nodes=1)
    run_jobs(world, earlier_jobs, runtime=100, cpus=1, time_limit=400)
    run(world, 8 * HOUR)
    [task] = world.submit(cpus=2)

    assert told(world, task)["starts_at"] == pytest.approx(world.loop.unix_time() + expected_s, abs=15)


def test_a_pause_that_has_no_end_is_not_what_a_time_rests_on():
    world = started(sizes={"small": SMALL}, max_nodes=1)
    run(world, 600)
    steer(world, PausePools(by="ops"))
    [task], [too_wide] = world.submit(cpus=2, time_limit=60), world.submit(cpus=2, nodes=2)

    said = told(world, task)

    assert told(world, too_wide)["start"] == "unknown: not before `nodemanager resume`"
    assert said["start"] == "an estimate, by the jobs' time limits, if no new job goes ahead of it"
    assert said["starts_at"] == pytest.approx(start_of(world, task), abs=10)


@pytest.mark.parametrize("cause", ["drained", "held", "stuck"])
def test_a_node_that_keeps_its_place_within_a_limit_is_named(cause):
    world = started(max_nodes=1)
    node = run(world, 60)
    if cause == "drained":
        world.scheduler.drain(node, "bad disk")
    elif cause == "held":
        steer(world, HoldNode(node, None, by="ops"))
    else:
        world.cloud.set_faults(ignored_termination=1.0)
    [task] = world.submit(cpus=16)
    world.run_for(900)

    assert told(world, task)["start"].endswith(
        f"a change to limits.max_nodes, unless it is enough that {node} goes; "
        f"`nodemanager explain {node}` says what keeps it up"
    )


def test_a_begin_time_beyond_the_projection_is_not_called_a_lack_of_room():
    world = started()
    [task] = world.submit(cpus=2, begin_at=world.loop.unix_time() + 50 * 86400)

    assert told(world, task)["start"] == "unknown: its begin time is more than 40d away"


def test_a_node_gets_no_time_from_the_first_failed_read_of_the_scheduler():
    world = started()
    node = run(world, 600)
    world.scheduler.stop_controller()
    world.run_for(4)

    said = node_told(world, node)

    assert (said["goes_at"], said["goes"]) == (None, "unknown, until the scheduler can be read again")


def test_an_overdue_boot_casts_doubt_on_the_next_launch_too():
    world = started(sizes={"small": SMALL})
    world.cloud.set_faults(broken_image=1.0)
    world.submit(cpus=2)
    world.run_for(230)
    [task] = world.submit(cpus=2)

    assert told(world, task)["start"] == "unknown: a VM of pool cpu is taking far too long to boot"


def test_a_job_that_ends_frees_only_its_own_part_of_a_node():
    world = started(sizes={"small": SMALL}, max_nodes=1, policy={"make_room_after": "9h"})
    for seconds in (600, HOUR):
        run(world, seconds, cpus=1)
    [task] = world.submit(cpus=2)

    assert told(world, task)["starts_at"] == pytest.approx(start_of(world, task), abs=10)
    assert task.start > HOUR


def test_a_retired_node_goes_with_its_last_job():
    world = started(sizes={"small": SMALL}, policy={"max_unused": "2h"})
    node = run(world, 600)
    steer(world, RetireNode(node, by="ops"))

    assert node_told(world, node)["goes_at"] == pytest.approx(departure_of(world, node), abs=10)


@pytest.mark.parametrize(("age_s", "expected_s"), [(0, 200), (250, 900), (1000, 2000), (3000, HOUR)])
def test_a_running_job_is_compared_only_with_like_jobs_that_ran_longer(age_s, expected_s):
    ended = [EndedJob("", (), "ada", False, 0, seconds, HOUR, "shape") for seconds in (100, 200, 900)]
    job = RunningJob("1", (), "ada", "", 1, 0, HOUR, "shape")

    assert Durations(ended).of(job, age_s) == pytest.approx(expected_s)
