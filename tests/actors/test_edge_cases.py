"""Odd moments: orders that cross, states that nobody acts on, and time that passes during a decision."""

import pytest

from nodemanager.core import scale_down
from nodemanager.core.events import HoldNode, PausePools, Probed, ReleaseNode, RetireNode
from nodemanager.model.errors import NodeManagerError, SchedulerError
from nodemanager.model.vms import VmState
from tests.support.worlds import GPU, LARGE, SMALL, decisions, make_settings, report, run_jobs, started

HOUR = 3600


def steer(world, command, *args):
    return world.service.steer(command(*args, by="ops"))


def list_in_an_unknown_state(world, name):
    listing = world.cloud.list_vms
    world.cloud.list_vms = lambda: [
        vm._replace(state=VmState.UNKNOWN) if vm.name == name else vm for vm in listing()
    ]
    world.restart()


def with_a_boot_that_hangs():
    world = started(world={"boot_time": 100 * HOUR})
    (task,) = world.submit(10)
    world.run_until(lambda: world.alive)
    world.cloud.boot_time = 90.0
    return world, task, world.alive[0]


def test_a_pause_that_ends_during_a_decision_is_not_missed():
    world = started(sizes={"small": SMALL})
    world.cloud.set_faults(sold_out={"small"})
    (task,) = world.submit(10)
    world.run_for(10)
    world.cloud.set_faults(sold_out=set())
    end = min(cap.ends_at_mono for cap in world.service.view().caps)
    world.loop.run_until(end - 0.001)
    world.loop._now += 0.002  # A real clock runs on while a poll is being handled.
    world.service._daemon.tell(Probed({}))
    world.run_until(lambda: task.end, timeout=HOUR)


def test_a_node_in_an_unknown_state_is_not_given_up_for_room(monkeypatch):
    world = started(max_nodes=1)
    (node,) = run_jobs(world)
    list_in_an_unknown_state(world, node)
    monkeypatch.setattr(
        scale_down, "cancel", lambda *_: pytest.fail("it would be drained and kept without end")
    )
    world.submit(10, cpus=16)
    world.run_for(60)
    assert not decisions(world, "drain")


def test_room_is_made_outside_a_paused_pool():
    pools = {
        "costly": {"cloud": "site", "sizes": {"small": {**SMALL, "price": 0.2}}, "features": ["costly"]},
        "cpu": {"cloud": "site", "sizes": {"small": SMALL, "large": LARGE}, "features": ["cpu"]},
    }
    world = started(max_nodes=2, pools=pools, policy={"idle_grace": 10 * HOUR})
    run_jobs(world, features=["costly"])
    run_jobs(world, features=["cpu"])
    steer(world, PausePools, "costly")
    (task,) = world.submit(10, cpus=16)
    world.run_until(lambda: task.end, timeout=HOUR)


def test_a_timed_hold_ends_on_a_node_that_never_joins():
    world, _, vm = with_a_boot_that_hangs()
    steer(world, HoldNode, vm.name, HOUR)
    world.run_for(HOUR - 10)
    assert vm.terminated is None
    world.run_until(lambda: vm.terminated, timeout=120)


def test_a_job_stops_waiting_for_a_failed_boot_that_is_held():
    world, task, vm = with_a_boot_that_hangs()
    steer(world, HoldNode, vm.name)
    world.run_until(lambda: task.end, timeout=HOUR)
    assert vm.terminated is None


@pytest.mark.parametrize(("first", "last"), [(HoldNode, ReleaseNode), (ReleaseNode, HoldNode)])
def test_the_later_order_stands_while_the_earlier_is_being_written(first, last):
    world = started()
    (node,) = run_jobs(world)
    steer(world, last, node)
    world.run_for(5)
    before = report(world, node).held_until
    world.latencies["scheduler"] = (0.0, 0.2)
    steer(world, first, node)
    world.run_until(lambda: report(world, node).held_until != before)
    steer(world, last, node)
    world.run_for(10)
    assert report(world, node).held_until == before


def test_a_release_before_the_first_read_is_carried_out():
    world = started()
    (node,) = run_jobs(world)
    steer(world, HoldNode, node)
    world.run_for(5)
    world.restart()
    steer(world, ReleaseNode, node)
    world.run_until(world.settled, timeout=HOUR)


def test_polls_are_quick_again_after_one_slow_read():
    world = started()
    world.hang("scheduler", after=60)
    world.submit(1000)
    world.run_until(lambda: decisions(world, "recover"))
    world.run_for(200)
    assert len(decisions(world, "problem")) == 1


def test_retire_waits_until_it_can_see_whether_the_node_is_held():
    world = started()
    (node,) = run_jobs(world)
    world.service.steer(HoldNode(node, by="ops"))
    world.run_for(10)
    world.restart()
    with pytest.raises(NodeManagerError, match="try again"):
        world.service.steer(RetireNode(node, by="ops"))


def test_a_job_at_the_limit_does_not_wait_for_a_retiring_node_that_an_administrator_has_kept():
    world = started(max_nodes=2, policy={"idle_grace": "1d"})
    run_jobs(world, 2)
    (task,) = world.submit(100, cpus=2)
    world.run_until(lambda: task.running)
    world.service.steer(RetireNode(task.nodes[0], by="ops"))
    world.run_for(10)
    world.scheduler.drain(task.nodes[0], "keep it for a look")
    world.run_for(200)
    (large,) = world.submit(10, cpus=16)
    world.run_until(lambda: large.end, timeout=300)


def test_a_booting_vm_that_leaves_the_listings_is_terminated_by_its_id():
    world = started(world={"boot_time": 200})
    world.submit(10, cpus=2)
    world.run_for(40)
    world.cloud.set_faults(listing_empty=True)
    world.scheduler.cancel(*world.scheduler.tasks.values())
    world.run_until(lambda: decisions(world, "gone"))
    assert world.instances[0].terminated


def test_a_vm_adopted_with_no_known_price_gets_one_when_its_size_returns_to_the_file():
    world = started()
    (task,) = world.submit(HOUR, cpus=16)
    world.run_until(lambda: task.running)
    world.restart(make_settings(sizes={"small": SMALL}), lose_journal=True)
    world.run_for(60)
    world.restart(make_settings())
    world.run_for(60)
    assert [each.price for each in world.service.view().capacities] == [LARGE["price"]]


@pytest.mark.parametrize("registers_again", [False, True])
def test_a_vm_that_is_declared_gone_and_then_listed_again_is_billed_once(registers_again):
    world = started(pool={"min_nodes": 1}, sizes={"large": LARGE}, policy={"boot_timeout": 200})
    world.run_for(HOUR)
    (vm,) = world.alive
    world.cloud.terminate, world.cloud.watch = lambda vms: None, lambda *_: False
    world.cloud.set_faults(unlisted={vm.name})
    world.run_until(lambda: decisions(world, "gone"))
    if registers_again:
        world.scheduler.register_again(vm.name)
        world.run_until(lambda: len(decisions(world, "gone")) == 2)
    world.cloud.heal()
    world.run_until(lambda: decisions(world, "adopt"))
    world.run_for(60)  # The cloud bills the replacement for a minute at least.
    assert world.service.view().spending.spent == pytest.approx(world.bill(), abs=0.01)


def test_an_empty_node_whose_vm_we_have_terminated_is_not_probed():
    world, probed = started(), []
    probe = world.scheduler.probe
    world.scheduler.probe = lambda nodes: probed.append(world.now) or probe(nodes)
    world.submit(10)
    world.run_until(world.settled)
    (vm,) = world.instances
    assert probed and max(probed) < vm.terminated


def test_a_probe_that_raises_is_tried_again():
    world = started(pool={"min_nodes": 1})
    probe = world.scheduler.probe

    def fail(nodes):
        raise SchedulerError("too many open files")

    world.scheduler.probe = fail
    world.run_for(200)
    (seen,) = world.service.view().nodes
    assert (seen.node.probes, seen.node.has_answered) == (0, False)
    assert "too many open files" in world.service.view().problems[0].message
    world.scheduler.probe = probe
    world.run_for(10)
    world.submit()  # The answer is put into the node with its next change.
    world.run_for(10)
    assert world.service.view().nodes[0].node.has_answered
    assert not world.service.view().problems


PREPAID = {"cloud": "site", "priority": 1, "sizes": {"big": {**SMALL, "price": 9}}}
CHEAP = {"cloud": "site", "sizes": {"small": SMALL}}
BULK = {"small": SMALL, "large": {**LARGE, "price": 0.4}}


@pytest.mark.parametrize(
    ("settings", "job", "why"),
    [
        ({}, {}, "no size that fits job 1 costs less"),
        ({}, {"nodes": 2}, "no size that fits job 1 costs less"),
        ({"pools": {"prepaid": PREPAID, "cheap": CHEAP}}, {}, "but pool prepaid has a higher priority"),
        ({"pools": {"prepaid": PREPAID, "cheap": CHEAP}}, {"nodes": 2}, "pool prepaid has a higher priority"),
        (
            {"pools": {"a": {**PREPAID, "priority": 0}, "b": {**CHEAP, "max_nodes": 0}}},
            {},
            "b.max_nodes is 0",
        ),
        (
            {"sizes": {"small": SMALL, "gpu": GPU}},
            {},
            "gpu of pool cpu would cost less for job 1, but its GPUs",
        ),
        (
            {"sizes": BULK},
            {"copies": 8},
            "small of pool cpu would cost less for job 1, but large is better value",
        ),
    ],
)
def test_a_launch_says_why_a_cheaper_size_was_passed_over(settings, job, why):
    world = started(**settings)
    world.submit(10, cpus=2, **job)
    world.run_until(lambda: world.instances)
    assert why in decisions(world, "launch")[0].reason
