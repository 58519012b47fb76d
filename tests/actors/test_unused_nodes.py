"""Promise 9: a VM without a job is on a clock, whatever the scheduler or the cloud calls it."""

import pytest

from nodemanager.core.events import HoldNode, Reloaded
from nodemanager.model.snapshot import Condition
from nodemanager.model.vms import VmState
from tests.support.worlds import GRACE, SMALL, decisions, make_settings, problems, run_jobs, started

HOUR = 3600
MAX_UNUSED = 1800


def restart_every(world, interval_s, duration_s):
    for _ in range(int(duration_s / interval_s)):
        world.run_for(interval_s)
        world.restart()


def in_condition(condition):
    return lambda world, name: world.scheduler.set_condition(name, condition)


@pytest.mark.parametrize("restarts", [False, True], ids=["one daemon", "restarts"])
@pytest.mark.parametrize(
    ("trouble", "stays_s"),
    [
        (in_condition(Condition.MAINTENANCE), GRACE),
        (in_condition(Condition.POWER_SAVING), GRACE),
        (in_condition(Condition.REBOOTING), MAX_UNUSED),
        (in_condition(Condition.UNKNOWN), MAX_UNUSED),
        (lambda world, name: world.cloud.show_as(name, VmState.UNKNOWN), MAX_UNUSED),
    ],
    ids=["maintenance", "power saving", "reboot", "unknown to us", "unknown in the cloud"],
)
def test_an_empty_node_goes_at_its_deadline_and_a_busy_one_stays(trouble, stays_s, restarts):
    world = started()
    (task,) = world.submit(2 * HOUR, cpus=2)
    world.run_until(lambda: task.running)
    (vm,) = world.alive
    trouble(world, vm.name)
    world.run_until(lambda: task.end)
    world.run_for(5)
    assert "node_unusable" in problems(world)
    if restarts:
        restart_every(world, 40, stays_s + 80)
    world.run_until(lambda: vm.terminated, timeout=HOUR)
    assert not world.scheduler.killed
    assert stays_s <= vm.terminated - task.end <= stays_s + 60


def test_an_unusable_node_is_a_problem_until_its_vm_is_terminated():
    world = started(policy={"drain_grace": 60})
    (name,) = run_jobs(world)
    world.scheduler.set_condition(name, Condition.UNKNOWN)
    world.run_until(lambda: decisions(world, "drain"), timeout=HOUR)
    assert world.alive and "node_unusable" in problems(world)
    world.run_until(lambda: not world.alive)
    assert not problems(world)


def test_a_node_that_keeps_changing_its_state_has_one_clock():
    world = started(policy={"idle_grace": 600})
    (name,) = run_jobs(world)
    (vm,), idle_from = world.alive, world.now
    for turn in range(20):
        if not vm.terminated:
            world.scheduler.set_condition(name, [Condition.REBOOTING, Condition.UNKNOWN][turn % 2])
            world.run_for(200)
    assert MAX_UNUSED <= vm.terminated - idle_from <= MAX_UNUSED + 60


def test_under_maintenance_the_vm_goes_first_and_stops_counting():
    world = started(max_nodes=1)
    (name,) = run_jobs(world)
    world.scheduler.set_condition(name, Condition.MAINTENANCE)
    world.run_for(600)
    assert name in world.scheduler.nodes
    assert not world.alive
    assert not problems(world)
    run_jobs(world)
    world.run_until(lambda: not world.alive)
    world.run_for(HOUR)
    assert world.service.view().spending.spent == pytest.approx(world.bill(), abs=0.005)
    world.scheduler.set_condition(name, Condition.NORMAL)
    world.run_until(lambda: not world.scheduler.nodes, timeout=60)


def test_a_reserved_node_whose_vm_is_taken_away_blocks_no_job():
    world = started(max_nodes=1)
    (name,) = run_jobs(world)
    world.scheduler.set_condition(name, Condition.RESERVED)
    world.cloud.vanish(name)
    (task,) = world.submit(10)
    world.run_until(lambda: task.end, timeout=900)


@pytest.mark.parametrize(
    ("keep", "kind"),
    [
        (in_condition(Condition.RESERVED), "node_reserved"),
        (lambda world, name: world.scheduler.drain(name, "for a look"), "node_drained"),
        (lambda world, name: world.service.steer(HoldNode(name, by="ops")), "node_held"),
    ],
    ids=["reservation", "drain", "hold"],
)
def test_a_node_without_a_deadline_is_shown_with_its_cost(keep, kind):
    world = started()
    (name,) = run_jobs(world)
    keep(world, name)
    restart_every(world, HOUR, 10 * HOUR)
    world.run_for(10)
    assert len(world.alive) == 1
    assert problems(world)[kind]["cost"] == pytest.approx(10 * SMALL["price"], rel=0.02)


def test_min_nodes_does_not_buy_without_end_during_a_maintenance():
    world = started(pool={"min_nodes": 1}, sizes={"small": SMALL})
    world.scheduler.condition_of_new_nodes = Condition.MAINTENANCE
    world.run_for(12 * HOUR)
    assert len(world.instances) <= 20


def test_restarts_do_not_keep_a_vm_that_never_joins():
    world = started(world={"boot_time": 100 * HOUR})
    world.submit()
    restart_every(world, 100, 1100)
    assert 900 <= world.instances[0].terminated - world.instances[0].launched <= 1000


def broken_image(interval_s):
    world = started(sizes={"small": SMALL}, max_nodes=3)
    world.cloud.set_faults(broken_image=1)
    world.submit(cpus=2, copies=3)
    restart_every(world, interval_s, 12 * HOUR)
    return world


def test_restarts_do_not_make_a_broken_image_cost_more():
    assert len(broken_image(600).instances) <= len(broken_image(12 * HOUR).instances) <= 12


def test_a_reload_allows_one_probe_and_new_launch_settings_forget_the_failures():
    world = broken_image(12 * HOUR)
    world.run_until(lambda: not world.alive)
    before = len(world.instances)
    world.restart()
    world.run_for(30)
    assert len(world.instances) == before
    world.restart().steer(Reloaded("", by="ops"))
    world.run_for(30)
    assert len(world.instances) == before + 1
    world.restart(make_settings(sizes={"small": SMALL}, pool={"launch": {"image": "mended"}}))
    world.run_for(30)
    assert len(world.alive) == 3


def test_a_sold_out_size_stays_backed_off_across_a_restart():
    world = started(sizes={"small": SMALL})
    world.cloud.set_faults(sold_out={"small"})
    world.submit()
    restart_every(world, 20, 160)
    assert world.cloud.fired["sold out"] == 1


def test_a_cloud_that_lists_none_of_its_vms_is_kept_within_the_limit_and_then_paused():
    world = started(max_nodes=4, sizes={"small": SMALL})
    world.cloud.set_faults(listing_empty=True)
    world.submit(300, cpus=2, copies=5000)
    most = 0
    for _ in range(24 * 60):
        world.run_for(60)
        most = max(most, sum(not vm.terminated for vm in world.alive))
    assert most <= 4
    assert len(world.instances) <= 20
    assert not world.scheduler.killed
    assert "backoff" in problems(world)
    world.cloud.heal()
    world.run_until(lambda: len(world.alive) == 4, timeout=5 * HOUR)
