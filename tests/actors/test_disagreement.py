"""What the daemon does when a node joins with other CPUs, devices or features than the file says."""

import pytest

from tests.support.worlds import GPU, SMALL, decisions, report, run_jobs, sizes_bought, started, verdicts

HOUR = 3600
WITH_GPUS = {"small": SMALL, "gpu": {**GPU, "price": 2.0}}


def started_with(dial, **settings):
    """Return a world with a running daemon, in which every VM has the fault that `dial` names."""
    world = started(**settings)
    world.cloud.set_faults(**{dial: 1})
    return world


def test_a_job_that_a_size_turns_out_too_small_for_gets_a_larger_one():
    world = started_with("fewer_cpus")
    [node] = run_jobs(world, cpus=2)
    assert world.cloud.find(node).vm.size == "large"
    assert sizes_bought(world) == ["large", "small"]
    assert "size small has 1 CPUs" in decisions(world, "learn")[0].reason
    world.run_until(world.settled, HOUR)


def test_the_smaller_figure_is_planned_with_even_after_a_restart():
    world = started_with("fewer_cpus", sizes={"small": SMALL})
    run_jobs(world, cpus=1)
    world.run_until(world.settled, HOUR)
    world.restart()
    world.submit(HOUR, cpus=1, copies=4)
    world.run_for(10)
    assert len(world.alive) == 4


def test_a_job_that_no_size_can_run_after_all_is_told_why_and_buys_no_more():
    world = started_with("fewer_cpus", sizes={"small": SMALL})
    [task] = world.submit(10, cpus=2)
    world.run_for(HOUR / 2)
    assert "has 1 CPUs, not 2" in verdicts(world, task)[0].reason
    assert (len(world.instances), world.alive) == (1, [])


def test_one_vm_with_too_few_cpus_does_not_rule_its_size_out_for_good():
    world = started_with("fewer_cpus", sizes={"small": SMALL})
    [task] = world.submit(10, cpus=2)
    world.run_for(HOUR / 2)
    world.cloud.heal()
    world.run_for(48 * HOUR)
    assert task.outcome == "completed"


@pytest.mark.parametrize("restarts", [False, True], ids=["one daemon", "restarts"])
def test_a_size_that_really_is_smaller_is_tried_again_ever_more_seldom(restarts):
    world = started_with("fewer_cpus", sizes={"small": SMALL})
    world.submit(10, cpus=2)
    for _ in range(12):
        world.run_for(2 * HOUR)
        if restarts:
            world.restart()
    assert len(world.instances) == 5


def test_extra_cpus_are_learned_so_that_fewer_vms_are_bought():
    world = started_with("more_cpus", sizes={"small": SMALL})
    run_jobs(world)
    world.run_until(world.settled, HOUR)
    tasks = world.submit(HOUR, cpus=2, copies=4)
    world.run_for(200)
    assert all(task.running for task in tasks)
    assert len(world.alive) == 2


def test_a_size_that_loses_its_extra_cpus_is_learned_again():
    world = started_with("more_cpus", sizes={"small": SMALL})
    run_jobs(world)
    world.run_until(world.settled, HOUR)
    world.cloud.heal()
    tasks = world.submit(HOUR, cpus=2, copies=4)
    world.run_for(300)
    assert all(task.running for task in tasks)
    assert len(world.alive) == 4
    assert "size small has 2 CPUs" in decisions(world, "learn")[-1].reason


def test_a_node_without_its_gpu_is_replaced_and_then_shut_down():
    world = started_with("missing_gpu", sizes=WITH_GPUS)
    [task] = world.submit(HOUR, gpus=1)
    world.run_until(lambda: world.instances)
    world.cloud.heal()
    world.run_for(600)
    faulty, sound = world.instances
    assert (task.nodes, world.alive) == ((sound.name,), [sound])
    assert faulty.terminated is not None


def test_a_size_that_never_has_its_gpu_is_not_bought_over_and_over():
    world = started_with("missing_gpu", sizes=WITH_GPUS)
    world.submit(10, gpus=1)
    world.run_for(2 * HOUR)
    assert len(world.instances) < 20


def test_a_missing_feature_is_restored_and_no_second_vm_is_bought():
    world = started_with("missing_feature", pool={"features": ["fast"]})
    [node] = run_jobs(world, features=["fast"])
    assert "fast" in report(world, node).machine.features
    assert [decision.nodes for decision in decisions(world, "repair")] == [(node,)]
    assert len(world.instances) == 1


def test_a_node_returns_to_the_partition_that_its_missing_feature_selects():
    partitions = {"partitions": {"main": None, "quick": "fast"}}
    world = started_with("missing_feature", pool={"features": ["fast"]}, world=partitions)
    run_jobs(world, partition="quick")
    assert (world.cloud.fired["missing feature"], len(world.instances)) == (1, 1)
