"""The model of Kubernetes's node life cycle: late bindings, start-up and evictions."""

import pytest

from nodemanager.model.machines import Machine, Resources
from nodemanager.model.snapshot import DrainState, Evict, SetDrainState
from nodemanager.simulator.fakes.slurm.state import Agent
from nodemanager.simulator.world import World
from tests.support.worlds import GPU, decisions, make_settings, report, started

KUBERNETES = {"kubernetes": True}


@pytest.mark.parametrize(("after_s", "lands"), [(4.9, True), (5.1, False)])
def test_a_job_lands_on_a_drained_node_only_while_it_is_recently_drained(after_s, lands):

    world = World(make_settings(), **KUBERNETES)
    world.scheduler.join("a", Agent(Machine(Resources(2, 4096)), weight=1), DrainState.OPEN)
    world.scheduler.apply([SetDrainState("a", DrainState.IDLE, DrainState.OPEN)])
    world.run_for(after_s)
    [task] = world.submit()
    world.scheduler.schedule_now()
    assert (task.running, report(world, "a").recently_drained) == (lands, lands)


def test_a_node_is_prepared_and_takes_jobs_only_when_its_daemonsets_are_ready():
    world = started(world=KUBERNETES)
    world.scheduler.daemonsets_need_prepare, world.scheduler.daemonset_start_s = True, 40
    [task] = world.submit()
    world.run_until(lambda: task.running, 300)
    [vm] = world.instances
    assert 40 < task.start - vm.ready < 50


def test_a_node_whose_gpu_never_appears_is_a_failed_boot():
    world = started(world=KUBERNETES, sizes={"gpu": GPU}, policy={"boot_timeout": 300})
    world.cloud.set_faults(missing_gpu=1)
    world.submit(gpus=1)
    world.run_for(290)
    assert len(world.instances) == 1
    world.run_for(60)
    assert "it still awaits its GPUs" in decisions(world, "terminate")[0].reason


def test_an_evicted_job_moves_to_another_node_and_keeps_its_work():
    world = started(world=KUBERNETES, policy={"max_age": 900})
    [task] = world.submit(1000)
    world.run_until(world.settled)
    assert (task.outcome, task.nodes, world.scheduler.killed) == ("completed", (world.instances[1].name,), [])
    assert task.end - task.start < 300


def test_a_job_that_cannot_move_is_evicted_only_by_an_eviction_that_insists():
    world = started(world=KUBERNETES)
    [task] = world.submit(1000, requeue=False)
    world.run_until(lambda: task.running)
    world.scheduler.apply([Evict(task.nodes[0])])
    assert task.running
    world.scheduler.apply([Evict(task.nodes[0], insist=True)])
    assert [kill.cause for kill in world.scheduler.killed] == ["evicted"]
