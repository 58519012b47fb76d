"""The modelled cloud does what each dial says, and counts each fault that fires."""

import pytest

from nodemanager.model.errors import CloudError, Denied, QuotaReached, Refused, SoldOut, Throttled
from nodemanager.model.snapshot import DrainState, SetDrainState
from nodemanager.model.vms import LaunchRequest, VmState
from nodemanager.policy.offers import make_offers
from nodemanager.simulator.world import World
from tests.support.worlds import make_settings


@pytest.fixture
def world():
    return World(make_settings(), boot_time=90, termination_time=30)


def launch(world, token="t", count=1, zone=""):
    offer = make_offers(world.settings)[0]
    joining = world.scheduler.joining(offer, {})
    return world.cloud.launch(LaunchRequest("lab", token, offer.key, zone, count, "", joining))


def states(world):
    return [vm.state for vm in world.cloud.list_vms()]


def start_a_job(world):
    (vm,) = launch(world)
    world.run_for(90)
    world.scheduler.apply([SetDrainState(vm.name, DrainState.OPEN, DrainState.STARTUP)])
    (task,) = world.submit(1000)
    world.run_until(lambda: task.running)
    return vm


def test_a_vm_boots_joins_drained_and_is_billed_until_it_is_terminated(world):
    (vm,) = launch(world)
    assert states(world) == [VmState.PENDING]
    world.run_until(lambda: world.scheduler.nodes)
    assert (world.now, states(world)) == (90, [VmState.RUNNING])
    assert world.scheduler.read_nodes()[vm.name].drain_state is DrainState.STARTUP
    world.run_for(270)
    world.cloud.terminate([vm])
    assert states(world) == [VmState.TERMINATING]
    world.run_for(30)
    assert not states(world)
    assert world.bill() == pytest.approx(0.1 * 360 / 3600)


def test_a_minute_is_the_least_that_is_billed_and_a_terminated_vm_never_joins(world):
    world.cloud.terminate(launch(world))
    world.run_for(200)
    assert not world.scheduler.nodes
    assert world.bill() == pytest.approx(0.1 / 60)


@pytest.mark.parametrize(("scaling", "memory"), [(None, 3891), (0.5, 2048)])
def test_a_node_reports_its_share_of_the_sizes_memory(scaling, memory):
    world = World(make_settings(), memory_scaling=scaling)
    (vm,) = launch(world)
    world.run_for(90)
    assert world.scheduler.read_nodes()[vm.name].machine.capacity.memory_mib == memory


def test_a_token_launches_once_even_after_a_lost_reply_or_a_partial_launch(world):
    world.cloud.set_faults(lost_reply=1, partial_launch=1)
    with pytest.raises(CloudError):
        launch(world, count=2)
    world.cloud.heal()
    assert len(launch(world, count=2)) == len(world.instances) == 1
    with pytest.raises(Denied):
        launch(world, count=3)
    assert (world.cloud.fired["lost reply"], world.cloud.fired["partial launch"]) == (1, 1)


@pytest.mark.parametrize(
    ("dials", "error", "fault"),
    [
        ({"sold_out": {"small"}}, SoldOut, "sold out"),
        ({"sold_out": {("small", "a")}}, SoldOut, "sold out"),
        ({"quota": 0}, QuotaReached, "quota"),
        ({"throttled": 1}, Throttled, "throttled"),
        ({"expired_credentials": True}, Denied, "expired credentials"),
        ({"lost_request": 1}, CloudError, "lost request"),
    ],
)
def test_a_failed_launch_starts_nothing(world, dials, error, fault):
    world.cloud.set_faults(**dials)
    with pytest.raises(error):
        launch(world, zone="a")
    world.run_for(1000)
    assert (world.instances, world.cloud.fired[fault]) == ([], 1)


def test_a_launch_that_timed_out_can_still_happen(world):
    world.cloud.set_faults(late_launch=1, late_by=45)
    with pytest.raises(CloudError) as raised:
        launch(world)
    assert not isinstance(raised.value, Refused)
    world.run_until(lambda: world.instances)
    assert world.now == 45


def test_listings_lag_come_back_empty_and_fail(world):
    world.cloud.set_faults(listing_lag=20)
    launch(world)
    world.run_until(lambda: states(world))
    assert world.now == 20
    world.cloud.set_faults(listing_empty=True)
    assert not states(world)
    world.cloud.set_faults(listing_fails=True)
    with pytest.raises(CloudError):
        states(world)


def test_a_broken_image_runs_without_joining_and_says_why(world):
    world.cloud.set_faults(broken_image=1)
    (vm,) = launch(world)
    world.run_for(1000)
    assert (states(world), world.scheduler.nodes) == ([VmState.RUNNING], {})
    assert "not found" in world.cloud.console(vm)


@pytest.mark.parametrize(
    ("end", "cause", "left"),
    [
        (lambda cloud, vm: cloud.terminate([vm]), "terminated", []),
        (lambda cloud, vm: cloud.vanish(vm.name), "vanished", []),
        (lambda cloud, vm: cloud.reclaim(vm.name, notice=30), "reclaimed", []),
        (lambda cloud, vm: cloud.stop(vm.name), "stopped", [VmState.STOPPED]),
    ],
)
def test_a_job_that_dies_with_its_vm_is_recorded_with_the_cause(world, end, cause, left):
    vm = start_a_job(world)
    end(world.cloud, vm)
    world.run_for(61)
    assert [(kill.job, kill.node, kill.cause) for kill in world.scheduler.killed] == [("1", vm.name, cause)]
    assert states(world) == left
    assert (world.scheduler.nodes[vm.name].drain_state is DrainState.INTERRUPTED) == (cause == "reclaimed")


def test_at_rest_no_timer_is_set_and_reads_return_the_same_objects(world):
    vm = start_a_job(world)
    world.submit(10, cpus=64)
    world.run_for(100)
    snapshot, listing, woken = world.scheduler.read(), world.cloud.list_vms(), []
    assert world.scheduler.watch(snapshot, lambda: woken.append(("scheduler", world.now)))
    assert world.cloud.watch(listing, lambda: woken.append(("cloud", world.now)))
    end = world.scheduler.tasks["1"].start + 1000
    assert world.loop.next_due() == end
    world.run_for(500)
    assert world.scheduler.read() is snapshot
    assert world.cloud.list_vms() is listing

    world.run_for(1000)
    assert woken == [("scheduler", end)]
    assert not world.scheduler.watch(snapshot, list)
    assert world.scheduler.read().waiting is snapshot.waiting
    assert world.scheduler.read().nodes[vm.name].empty
