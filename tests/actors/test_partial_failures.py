"""A failure costs only what failed: one size in one zone and market, or a wide job's missing nodes."""

import pytest

from nodemanager.model.errors import Denied
from nodemanager.model.vms import VmState
from nodemanager.simulator.world import World
from tests.support.worlds import IMAGE, ON_EC2, SMALL, SPOT_FIRST, make_settings, problems, started

HOUR = 3600
TWO_ZONES = {"clouds": ON_EC2, "pool": {"launch": {**IMAGE, "subnets": ["subnet-0a", "subnet-0b"]}}}


def deny(world, is_denied):
    launch = world.cloud.launch

    def refuse_some(request):
        if is_denied(request):
            raise Denied("not allowed")
        return launch(request)

    world.cloud.launch = refuse_some


@pytest.mark.parametrize(
    ("settings", "is_denied"),
    [
        (SPOT_FIRST, lambda request: request.offer.spot),
        (TWO_ZONES, lambda request: request.zone == "subnet-0a"),
        ({}, lambda request: request.offer.size == "small"),
    ],
    ids=["market", "zone", "size"],
)
def test_a_denied_offer_delays_no_job_that_another_would_do_for(settings, is_denied):
    world = started(**settings)
    deny(world, is_denied)
    for _ in range(5):
        (task,) = world.submit(10)
        world.run_until(lambda task=task: task.running, timeout=100)
        world.run_until(world.settled)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_a_wide_job_keeps_its_good_nodes_while_the_others_are_replaced(seed):
    world = World(make_settings(max_nodes=64, sizes={"small": SMALL}), seed)
    world.start()
    world.cloud.set_faults(broken_image=0.15)
    (task,) = world.submit(cpus=2, nodes=32)
    world.run_until(lambda: task.running, timeout=2 * HOUR)
    assert sum(vm.ready is not None for vm in world.instances) == 32
    assert len(world.instances) > 32


@pytest.mark.slow
def test_three_failed_boots_of_a_hundred_pause_nothing():
    world = started(max_nodes=100, sizes={"small": SMALL})
    boot_times = iter([100 * HOUR] * 3)
    world.cloud.boot_time = lambda _: next(boot_times, 90.0)
    tasks = world.submit(HOUR, cpus=2, copies=100)
    world.run_until(lambda: all(task.running for task in tasks), timeout=1100)
    assert "backoff" not in problems(world)


def test_a_spot_vm_that_powers_itself_off_while_it_boots_is_a_failed_boot():
    world = started(**SPOT_FIRST)
    world.submit(cpus=2)
    world.run_for(40)
    [vm] = world.alive
    world.cloud.stop(vm.name)
    world.run_until(lambda: vm.terminated, timeout=90)
    assert world.service.view().counts.get("boot_failures") == 1


def test_the_console_is_logged_of_a_booting_vm_that_the_cloud_is_terminating_already(caplog):
    world = started(**SPOT_FIRST)
    world.submit(cpus=2)
    world.run_for(40)
    [vm] = world.alive
    world.cloud.show_as(vm.name, VmState.TERMINATING)
    world.run_for(45)
    assert f"{vm.name} console: " in caplog.text


def test_spot_vms_that_are_taken_while_they_boot_are_reclaims():
    world = started(**SPOT_FIRST)
    tasks = world.submit(cpus=2, copies=3)
    world.run_for(40)
    for vm in world.alive:
        world.cloud.vanish(vm.name)
    world.run_until(lambda: all(task.running for task in tasks), timeout=400)
    view = world.service.view()
    assert [cap.kind for cap in view.caps if cap.kind.is_backoff] == ["reclaimed"]
    assert not view.counts.get("boot_failures")
