"""Jobs of several nodes get their VMs all or nothing, and reservations are filled first."""

import pytest

from nodemanager.model.errors import InputError
from nodemanager.model.snapshot import DrainState
from tests.support.worlds import (
    IMAGE,
    LARGE,
    ON_EC2,
    SMALL,
    decisions,
    drain_state,
    make_settings,
    run_jobs,
    started,
)

ONE_SIZE = {"small": SMALL}


def launches(world):
    """Return the number of VMs that each launch started."""
    tokens = [instance.vm.token for instance in world.instances]
    return sorted(tokens.count(token) for token in set(tokens))


def test_a_wide_job_gets_no_vm_until_it_can_have_all():
    world = started(sizes=ONE_SIZE)
    world.cloud.set_faults(stock=3)
    (task,) = world.submit(10, cpus=2, nodes=4)
    world.run_for(1000)
    assert not world.instances
    world.cloud.heal()
    world.run_until(lambda: task.end, timeout=400)
    assert launches(world) == [4]


def test_small_jobs_get_the_stock_that_is_too_little_for_a_wide_job():
    world = started(sizes=ONE_SIZE)
    world.cloud.set_faults(stock=3)
    world.submit(10, cpus=2, nodes=4)
    for _ in range(2):
        world.submit(10, cpus=2)
    world.run_for(15)
    assert launches(world) == [2]


def test_each_wide_job_has_one_launch_at_any_width():
    world = started(sizes=ONE_SIZE, max_nodes=300)
    for nodes in (130, 3):
        world.submit(10, cpus=2, nodes=nodes)
    world.submit(10, cpus=2, copies=110)
    world.run_for(15)
    assert launches(world) == [3, 10, 100, 130]


def test_a_launch_that_is_repeated_after_a_restart_is_still_all_or_nothing():
    world = started(sizes=ONE_SIZE)
    world.cloud.set_faults(lost_request=1, stock=3)
    world.submit(10, cpus=2, nodes=4)
    world.run_for(10)
    world.kill()
    world.cloud.set_faults(lost_request=0)
    world.start()
    world.run_for(30)
    assert (world.instances, world.cloud.fired["sold out"]) == ([], 1)


@pytest.mark.parametrize("fault", ["partial_launch", "error_state"])
def test_elsewhere_the_good_nodes_are_kept_while_the_rest_are_replaced(fault):
    world = started(sizes=ONE_SIZE, policy={"idle_grace": 5})
    world.cloud.set_faults(**{fault: 1 if fault == "partial_launch" else 0.3})
    (task,) = world.submit(10, cpus=2, nodes=6)
    world.run_until(lambda: world.instances)
    world.cloud.heal()
    world.run_until(lambda: task.running, timeout=600)
    assert len(launches(world)) > 1
    assert sorted(task.nodes) == sorted(each.name for each in world.instances if each.ready is not None)


def with_reservation(**reserved):
    launch = {**IMAGE, "reservation": "cr-0123456789abcdef0"}
    return {
        "clouds": ON_EC2,
        "pools": {
            "cpu": {"cloud": "site", "sizes": ONE_SIZE, "launch": IMAGE, "priority": 5},
            "reserved": {"cloud": "site", "sizes": {"large": LARGE}, "launch": launch, **reserved},
        },
    }


def test_a_reservation_is_filled_before_a_cheaper_pool_of_higher_priority():
    world = started(**with_reservation(max_nodes=1))
    tasks = [world.submit(500, cpus=2)[0] for _ in range(9)]
    world.run_until(lambda: all(task.running for task in tasks), timeout=400)
    assert sorted(each.vm.pool for each in world.instances) == ["cpu", "reserved"]
    assert "has a reservation, which is paid for" in decisions(world, "launch")[0].reason


def test_a_full_reservation_leaves_the_job_to_the_other_pools():
    world = started(**with_reservation())
    world.cloud.set_faults(sold_out={"large"})
    run_jobs(world, timeout=200)
    assert [each.vm.pool for each in world.instances] == ["cpu"]


def test_the_scheduler_fills_a_prepaid_node_first():
    settings = with_reservation(min_nodes=1)
    settings["pools"]["cpu"]["min_nodes"] = 1
    world = started(**settings)
    world.run_for(200)
    (name,) = run_jobs(world)
    assert world.cloud.find(name).vm.pool == "reserved"


def test_an_expensive_prepaid_node_is_not_cordoned():
    world = started(**with_reservation())
    (task,) = world.submit(5000, cpus=2)
    world.run_for(1000)
    assert drain_state(world, task.nodes[0]) is DrainState.OPEN


def test_a_reservation_cannot_be_spot():
    sizes = {"large": {**LARGE, "spot_price": 0.3}}
    with pytest.raises(InputError, match=r"(?s)pools\.reserved\.markets.*make another pool"):
        make_settings(**with_reservation(markets=["spot", "on_demand"], sizes=sizes))
