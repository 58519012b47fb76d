"""Promise 11: VMs name their scheduler, another's are left alone, and none that we know is lost."""

from copy import deepcopy
from dataclasses import replace

import pytest

from nodemanager import app
from nodemanager.journal import MemoryJournal
from nodemanager.model.snapshot import DrainState
from nodemanager.model.vms import Vm, VmState
from nodemanager.simulator.fakes.slurm.scheduler import ModelScheduler
from tests.support.worlds import decisions, make_settings, started

DAY = 86400


def problems(world):
    return [problem.message for problem in world.service.view().problems]


def add_vm(world, scheduler):
    vm = Vm("", "lab-other-0", VmState.RUNNING, 0.0, "cpu", "small", scheduler=scheduler)
    return world.cloud.add_vm(vm, as_tagged=True)


def with_a_booting_vm():
    world = started()
    [task] = world.submit(600, cpus=2)
    world.run_until(lambda: world.alive)
    world.run_for(10)
    return world, task


def test_a_vm_names_the_scheduler_that_it_was_booted_for():
    world, _ = with_a_booting_vm()
    assert [each.vm.scheduler for each in world.alive] == [world.scheduler.identify()]


def test_so_does_a_vm_whose_launch_is_resumed_after_a_restart():
    world = started()
    world.cloud.set_faults(lost_request=1.0)
    world.submit(600, cpus=2)
    world.run_until(lambda: world.cloud.fired["lost request"])
    world.cloud.heal()
    world.restart()
    world.run_until(lambda: world.alive)
    assert len(decisions(world, "launch")) == 1
    assert [each.vm.scheduler for each in world.alive] == [world.scheduler.identify()]


@pytest.mark.parametrize("scheduler", ["another", ""])
def test_a_foreign_vm_is_reported_while_it_lasts_and_is_neither_touched_nor_counted(scheduler):
    world = started(max_nodes=1)
    foreign = add_vm(world, scheduler)
    [task] = world.submit(60, cpus=2)
    world.run_for(DAY)

    assert task.end is not None
    assert world.alive == [foreign]
    assert not decisions(world, "adopt")
    [message] = problems(world)
    assert foreign.name in message
    assert len(decisions(world, "problem")) == 1

    world.cloud.vanish(foreign.name)
    world.run_for(60)
    assert not problems(world)


def test_our_vm_that_is_listed_before_the_scheduler_answers_is_adopted_and_never_called_foreign():
    world = started()
    world.kill()
    add_vm(world, world.scheduler.identify())
    world.scheduler.up = False
    world.restart(lose_journal=True)
    world.run_for(300)
    world.scheduler.up = True
    world.run_until(world.settled)
    assert not [each for each in decisions(world, "problem") if "lab-other-0" in each.reason]


@pytest.mark.parametrize("lose_journal", [False, True], ids=["journal kept", "journal lost"])
@pytest.mark.parametrize("joined", [False, True], ids=["booting", "busy"])
def test_a_renamed_controller_keeps_its_vms_once_the_file_names_its_former_identity(joined, lose_journal):
    world, task = with_a_booting_vm()
    if joined:
        world.run_until(lambda: task.start is not None)
    [first], former = world.alive, world.scheduler.identify()
    world.scheduler.rename("new-head")
    world.restart(lose_journal=lose_journal)
    world.run_for(DAY)
    assert world.alive == [first]
    assert former in problems(world)[0]

    world.restart(make_settings(scheduler={"former_identities": [former]}))
    world.run_until(world.settled)
    assert not world.scheduler.killed
    assert not problems(world)


@pytest.mark.parametrize("copied", ["journal", "nodes", "journal and nodes"])
@pytest.mark.parametrize("late", ["scheduler", "list"])
def test_a_staging_site_made_from_a_copy_leaves_the_first_sites_vm_alone(copied, late):
    world, task = with_a_booting_vm()
    world.run_until(lambda: task.start is not None)
    [vm] = world.alive
    staging = ModelScheduler(world.loop, "lab")
    staging.rename("staging")
    if "nodes" in copied:
        staging.join(vm.name, replace(world.scheduler.agents[vm.name]), DrainState.OPEN)
        staging.kill_agent(vm.name)
    journal = deepcopy(world.journal) if "journal" in copied else MemoryJournal()
    world.hang(late, before=5)
    ports = app.Ports(staging, world.clouds, journal)
    second = app.start(world.settings, ports, world.loop, latency=world.latency)

    world.run_for(550)
    assert vm.terminated is None
    assert not second.view().nodes
    assert vm.name in second.view().problems[0].message
    world.run_until(world.settled)
    world.run_for(3600)
    assert not world.scheduler.killed
    assert not staging.nodes


def test_an_untagged_vm_that_is_booting_is_adopted_when_it_joins(monkeypatch):
    world = started()
    monkeypatch.setattr(type(world.cloud), "launch", untagged(type(world.cloud).launch))
    [task] = world.submit(600, cpus=2)
    world.run_until(lambda: world.alive)
    world.run_for(10)
    [first] = world.alive
    world.restart(lose_journal=True)
    world.run_for(5)
    assert first.name in problems(world)[0]

    world.run_until(lambda: task.start is not None)
    assert task.nodes == (first.name,)
    assert not problems(world)
    world.run_until(world.settled)


def test_a_driver_that_drops_the_tag_works_as_before(monkeypatch):
    world = started()
    monkeypatch.setattr(type(world.cloud), "launch", untagged(type(world.cloud).launch))
    world.submit(60, cpus=2)
    world.run_until(world.settled)
    assert [each.vm.scheduler for each in world.instances] == [""]
    assert not decisions(world, "problem")


def untagged(launch):
    return lambda cloud, request: launch(cloud, replace(request, scheduler=""))
