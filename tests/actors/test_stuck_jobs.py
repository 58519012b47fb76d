"""Promise 10: a job that does not start has a bounded cost, whatever the scheduler says of it in between."""

from itertools import pairwise

import pytest

from nodemanager.model.demand import JobComponent
from nodemanager.model.machines import Resources
from nodemanager.model.snapshot import Condition
from tests.support.worlds import GPU, LARGE, SMALL, problems, sizes_bought, started

HOUR = 3600
DAY = 24 * HOUR


def reason_flips(world, **job):
    return world.submit(obstacle="a reservation is in its way", **job)


def reason_says_nothing(world, **job):
    return world.submit(stalled=True, **job)


def nodes_join_a_maintenance(world, **job):
    world.scheduler.condition_of_new_nodes = Condition.MAINTENANCE
    return world.submit(**job)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "policy", "restart_every_s"),
    [
        ({}, {}, DAY),
        ({}, {"idle_grace": 0, "drain_grace": 0}, DAY),
        ({}, {"drain_grace": 60}, DAY),
        ({}, {}, 280),
        ({"nodes": 3}, {}, DAY),
        ({"copies": 3, "cpus": 2}, {}, DAY),
    ],
    ids=["one", "no grace", "slow drain", "restarts", "wide", "array"],
)
@pytest.mark.parametrize("submit", [reason_flips, reason_says_nothing, nodes_join_a_maintenance])
def test_a_day_of_a_job_that_never_starts_costs_little(submit, job, policy, restart_every_s):
    world = started(sizes={"small": SMALL}, policy=policy)
    submit(world, **job)
    while world.now < DAY:
        world.run_for(restart_every_s)
        world.restart()
    width = 3 if job else 1
    assert len(world.instances) <= 12 * width
    assert world.bill() <= 0.07 * 24 * SMALL["price"] * width


@pytest.mark.parametrize("submit", [reason_flips, reason_says_nothing])
def test_the_wait_doubles_up_to_six_hours_and_the_job_is_shown_with_its_cost(submit):
    world = started(sizes={"small": SMALL})
    submit(world)
    world.run_until(lambda: "job_stuck" in problems(world), timeout=500)
    world.run_for(2 * DAY)
    world.run_until(lambda: not world.alive)
    launches = [vm.launched for vm in world.instances]
    gaps = [later - earlier for earlier, later in pairwise(launches)]
    expected = [min(600 * 2**turn, 6 * HOUR) for turn in range(len(gaps))]
    assert gaps == pytest.approx(expected, abs=450)
    assert problems(world)["job_stuck"]["cost"] == pytest.approx(
        world.service.view().spending.spent, rel=0.05
    )


def test_the_charge_ends_when_the_job_leaves_the_queue():
    world = started()
    (task,) = reason_flips(world)
    world.run_for(HOUR)
    world.scheduler.cancel(task)
    (other,) = world.submit()
    world.run_until(lambda: other.end, timeout=200)
    assert not problems(world)


def test_a_job_that_is_held_while_its_vm_boots_is_not_backed_off():
    world = started()
    (task,) = world.submit()
    world.run_for(30)
    world.scheduler.hold(task)
    world.run_for(200)
    assert not problems(world)
    world.scheduler.release(task)
    world.run_until(lambda: task.end, timeout=200)


@pytest.mark.slow
@pytest.mark.parametrize("fault", [{"sold_out": {"small"}}, {"quota": 0}])
def test_a_sell_out_is_not_the_jobs_failure(fault):
    world = started(sizes={"small": SMALL})
    world.cloud.set_faults(**fault)
    (task,) = world.submit()
    world.run_for(DAY)
    assert "job_stuck" not in problems(world)
    world.cloud.heal()
    world.run_until(lambda: task.end, timeout=500)


def test_another_size_is_tried_first_but_no_gpu():
    world = started(sizes={"small": SMALL, "large": LARGE, "gpu": GPU})
    reason_says_nothing(world)
    world.run_until(lambda: len(world.instances) == 3)
    assert [vm.vm.size for vm in world.instances] == ["small", "large", "small"]


def test_the_same_size_is_tried_if_the_other_cannot_be_had():
    world = started(limits={"max_price_per_hour": 0.5})
    reason_says_nothing(world)
    world.run_until(lambda: len(world.instances) == 2, timeout=HOUR)
    assert sizes_bought(world) == ["small", "small"]


def test_each_of_its_other_partitions_is_tried_first():
    pools = {
        name: {
            "cloud": "site",
            "sizes": {"small": {**SMALL, "price": price}, "large": LARGE},
            "features": [name],
        }
        for name, price in (("a", 0.1), ("b", 2.0), ("c", 3.0))
    }
    world = started(pools=pools, world={"partitions": {name: name for name in pools}})
    reason_flips(world, shape=(JobComponent(Resources(1), partitions=frozenset(pools)),))
    world.run_until(lambda: len(world.instances) == 3)
    assert sorted(vm.vm.pool for vm in world.instances) == ["a", "b", "c"]


def test_a_queue_that_moves_elsewhere_does_not_keep_a_useless_node_for_ever():
    world = started(max_nodes=1, sizes={"small": SMALL})
    world.add_static_node("static", cpus=2)
    world.submit(100, cpus=2, shape=(JobComponent(Resources(2, 500)),), copies=1000)
    world.run_until(lambda: world.alive and world.alive[0].ready)
    (vm,) = world.alive
    world.scheduler.shun(vm.name)
    world.run_until(lambda: vm.terminated, timeout=2200)
