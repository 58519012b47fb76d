"""`policy.make_room_after`: a limit does not starve the first job in the queue."""

import pytest

from nodemanager.core.events import HoldNode
from nodemanager.model.snapshot import DrainState
from tests.support.worlds import decisions, drain_state, started

HOUR = 3600
AFTER = 600


def busy_at_the_limit(limits_s=(3 * HOUR, HOUR, 2 * HOUR), **settings):
    """Each node runs a job with one of these time limits, and small jobs wait for all of them."""
    world = started(max_nodes=len(limits_s), **settings)
    running = [world.submit(limit_s, cpus=2, time_limit=limit_s)[0] for limit_s in limits_s]
    world.run_until(lambda: all(task.running for task in running))
    world.submit(HOUR, cpus=2, time_limit=HOUR, copies=200)
    return world, [task.nodes[0] for task in running]


def drained(world):
    return sorted(name for name in world.scheduler.nodes if drain_state(world, name) is not DrainState.OPEN)


@pytest.mark.parametrize("kubernetes", [False, True])
@pytest.mark.parametrize(("width", "victims"), [(1, [1]), (2, [1, 2])])
def test_the_fewest_nodes_that_are_free_soonest_are_drained_and_their_place_is_kept(
    width, victims, kubernetes
):
    world, nodes = busy_at_the_limit(world={"kubernetes": kubernetes})
    (top,) = world.submit(60, cpus=16, nodes=width, priority=9)
    world.run_for(AFTER - 10)
    assert not drained(world)
    world.run_for(30)
    assert drained(world) == sorted(nodes[index] for index in victims)
    world.run_until(lambda: top.running, timeout=width * HOUR)
    assert len(world.instances) == 3 + width
    assert not world.scheduler.killed
    assert not decisions(world, "cancel")


def test_restarts_change_nothing():
    world, _ = busy_at_the_limit()
    (top,) = world.submit(60, cpus=16, priority=9)
    for _ in range(20):
        world.run_for(200)
        world.restart()
    assert top.end
    assert not decisions(world, "cancel")


def test_the_drain_is_undone_when_the_job_leaves():
    world, _ = busy_at_the_limit()
    (top,) = world.submit(60, cpus=16, priority=9)
    world.run_until(lambda: drained(world))
    world.scheduler.cancel(top)
    world.run_for(20)
    assert not drained(world)


def test_a_held_node_is_not_taken():
    world, nodes = busy_at_the_limit()
    world.service.steer(HoldNode(nodes[1], by="ops"))
    world.submit(60, cpus=16, priority=9)
    world.run_for(AFTER + 20)
    assert drained(world) == [nodes[2]]


@pytest.mark.parametrize(
    ("job", "settings"),
    [
        ({"cpus": 16, "nodes": 4, "priority": 9}, {}),
        ({"cpus": 16, "priority": 9}, {"limits": {"max_price_per_hour": 0.9}}),
        ({"cpus": 16, "priority": -1}, {}),
        ({"cpus": 2, "priority": 9}, {}),
        ({"cpus": 16, "priority": 9, "not_ready": "it is held"}, {}),
    ],
    ids=["too wide", "too expensive", "not first", "the nodes will do", "held"],
)
def test_nothing_is_drained_unless_that_admits_the_first_job(job, settings):
    world, _ = busy_at_the_limit(**settings)
    world.submit(60, **job)
    world.run_for(4 * HOUR)
    assert not decisions(world, "drain")


def test_a_job_that_no_room_would_admit_does_not_stand_in_the_way_of_the_next():
    world, _ = busy_at_the_limit()
    world.submit(60, cpus=16, nodes=4, priority=9)
    (second,) = world.submit(60, cpus=16, priority=8)
    world.run_until(lambda: second.running, timeout=HOUR + 200)


@pytest.mark.parametrize("boot_time", [90.0, lambda draws: draws.uniform(40, 200)], ids=["even", "uneven"])
def test_a_job_that_needs_every_node_starts(boot_time):
    world, _ = busy_at_the_limit(world={"boot_time": boot_time})
    (top,) = world.submit(60, cpus=2, nodes=3, priority=9, time_limit=600)
    world.run_until(lambda: top.running, timeout=8 * HOUR)
