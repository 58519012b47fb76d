"""Failures that operators of other autoscalers have reported.

The job that lands just before a drain is in test_churn.py.
"""

import pytest

from nodemanager.model.snapshot import DrainState
from nodemanager.policy.node.states import NodeState
from nodemanager.simulator.world import World
from tests.support.worlds import (
    GRACE,
    LARGE,
    SMALL,
    drain_state,
    make_settings,
    run_jobs,
    sizes_bought,
    started,
)


def test_a_job_is_accepted_and_served_at_zero_nodes():
    world = started()
    assert {key.size for key in world.scheduler.snapshot().partitions} == {"small", "large"}
    run_jobs(world, cpus=16)
    assert sizes_bought(world) == ["large"]


def test_an_array_gets_all_its_nodes_in_the_first_cycle():
    world = started(max_nodes=400, sizes={"small": SMALL})
    world.submit(600, copies=1000)
    world.run_for(3)
    assert len(world.instances) == 400


def test_a_throttled_array_of_wide_tasks_buys_for_its_throttle():
    world = started(max_nodes=100)
    world.submit(300, cpus=2, nodes=10, copies=12, throttle=2)
    world.run_until(world.settled)
    assert len(world.instances) == 20


def test_a_three_node_job_buys_three_nodes():
    world = started()
    run_jobs(world, nodes=3)
    assert sizes_bought(world) == ["small"] * 3


def test_wide_jobs_that_each_fit_the_limit_are_served_in_turn():
    world = started(max_nodes=4)
    too_wide = world.submit(100, cpus=2, nodes=5)[0]
    run_jobs(world, 3, nodes=3)
    assert too_wide.start is None
    assert len(world.instances) == 3


def test_an_idle_small_node_goes_though_large_jobs_wait():
    world = started(limits={"max_price_per_hour": 1.5})
    (small,) = run_jobs(world)
    for _ in range(3):
        world.submit(5000, cpus=16)
    world.run_for(GRACE + 20)
    assert world.cloud.find(small).terminated


def test_a_node_at_its_gate_counts_as_coming():
    world = started()
    apply = world.scheduler.apply
    world.scheduler.apply = lambda changes, seen: None
    (task,) = world.submit(10)
    world.run_for(400)
    assert drain_state(world, world.alive[0].name) is DrainState.STARTUP
    world.scheduler.apply = apply
    world.run_until(lambda: task.end, timeout=30)
    assert len(world.instances) == 1


def test_vms_in_the_error_state_are_terminated_and_launching_recovers():
    world = started(max_nodes=1)
    world.cloud.set_faults(error_state=1)
    (task,) = world.submit(10)
    world.run_for(3000)
    world.cloud.heal()
    world.run_until(world.settled, timeout=7200)
    assert task.end
    assert len(world.instances) > 2


def test_a_sold_out_size_gives_way_to_the_next_cheapest_at_once():
    world = started(sizes={"small": SMALL, "medium": {**SMALL, "price": 0.2}, "large": LARGE})
    world.cloud.set_faults(sold_out={"small"})
    world.submit(10)
    world.run_for(2)
    assert sizes_bought(world) == ["medium"]


def test_a_vm_that_runs_on_while_the_scheduler_thinks_it_off_is_terminated():
    world = started(pool={"min_nodes": 1})
    world.run_for(200)
    (vm,) = world.alive
    world.scheduler.kill_agent(vm.name)
    world.run_for(450)
    assert vm.terminated


def test_a_death_between_the_launch_and_its_record_launches_nothing_twice():
    world = started()
    world.cloud.set_faults(listing_lag=200)
    world.hang("launch", after=50)
    (task,) = world.submit(10)
    world.run_until(lambda: world.instances)
    world.restart()
    world.run_until(world.settled)
    assert task.end
    assert len(world.instances) == 1


def test_a_new_vm_at_a_dead_ones_address_is_not_taken_for_it():
    world = started()
    read = world.scheduler.probe
    world.scheduler.probe = lambda nodes: {node.name for node in nodes} if world.alive else read(nodes)
    (dead,) = run_jobs(world)
    world.cloud.vanish(dead)
    (new,) = run_jobs(world, runtime=3000)
    assert [(each.node.name, each.state) for each in world.service.view().nodes] == [(new, NodeState.BUSY)]
    world.run_until(world.settled, timeout=200)


@pytest.mark.slow
def test_a_burst_of_a_thousand_leaks_nothing():
    world = started(max_nodes=1000, sizes={"small": SMALL})
    world.cloud.set_faults(lost_reply=0.3, throttled=0.2, partial_launch=0.3, listing_lag=45)
    world.submit(600, cpus=2, copies=1000)
    for _ in range(200):
        world.run_for(10)
        assert len(world.alive) <= 1000
    assert world.settled()
    assert not world.scheduler.snapshot().nodes


def test_a_changed_file_orphans_no_node():
    world = started()
    (task,) = world.submit(1000, cpus=2)
    world.run_until(lambda: task.running)
    world.restart(make_settings(pools={"renamed": {"cloud": "site", "sizes": {"large": LARGE}}}))
    world.run_until(world.settled, timeout=1100)
    assert not world.scheduler.killed


@pytest.mark.slow
def test_an_empty_queue_and_a_broken_image_cost_little_in_two_months():
    world = World(make_settings(sizes={"small": SMALL}, pool={"min_nodes": 5}))
    world.cloud.set_faults(broken_image=1)
    world.start()
    world.run_for(60 * 86400)
    assert world.bill() < 0.02 * (5 * SMALL["price"] * 60 * 24)


def test_a_node_stuck_completing_is_retired_once_nothing_else_runs_there():
    world = started(policy={"completing_timeout": 600})
    cancelled, other = world.submit(5000)[0], world.submit(2000)[0]
    world.run_until(lambda: other.running)
    world.scheduler.agents[other.nodes[0]].stuck = True
    world.scheduler.cancel(cancelled)
    world.run_for(2500)
    assert world.alive
    world.run_for(200)
    assert not world.alive
    assert not world.scheduler.killed
