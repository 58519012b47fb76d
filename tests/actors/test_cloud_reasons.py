"""A cloud's reason for a refusal or for a VM's death: what the daemon does next, and who is told."""

import json

import pytest

from nodemanager.model.vms import ReasonCode, Vm, VmState
from nodemanager.reports.jobs import explain_job
from nodemanager.reports.status import summary
from tests.support.worlds import SPOT_FIRST, decisions, sizes_bought, started

WORDS = "Client.Example: the cloud's own words"
ENDS = pytest.mark.parametrize("state", [VmState.TERMINATED, VmState.STOPPED])
SLOW_BOOT = {"boot_time": 300}


def fail_each_new_vm(world, seconds, state, code):
    failed = set()
    for _ in range(seconds):
        world.run_for(1)
        for name in {each.name for each in world.alive} - failed:
            world.cloud.fail(name, state, code, WORDS)
            failed.add(name)


def told(world, task):
    """Return what the log, `status` and `explain` say."""
    view = world.service.view()
    log = [decision.reason for decision in world.journal.decisions]
    return [
        json.dumps(each, default=str) for each in (log, summary(view)["problems"], explain_job(view, task.id))
    ]


@ENDS
@pytest.mark.parametrize("code", [ReasonCode.SOLD_OUT, ReasonCode.QUOTA, ReasonCode.DENIED, ReasonCode.OTHER])
def test_the_reason_for_a_death_at_launch_reaches_the_log_status_and_explain(state, code):
    world = started(world=SLOW_BOOT, sizes={"small": {"cpus": 2, "memory": "4GiB", "price": 0.1}})
    (task,) = world.submit(10)
    fail_each_new_vm(world, 170, state, code)
    assert [WORDS in text for text in told(world, task)] == [True, True, True]
    assert len(world.instances) <= 5
    world.run_until(world.settled, timeout=7200)
    assert task.end


@pytest.mark.parametrize(
    ("faults", "words"), [({"quota": 0}, "the account may have 0 VMs"), ({"stock": 0}, "capacity for 0 VMs")]
)
def test_the_reason_for_a_refusal_reaches_the_log_status_and_explain(faults, words):
    world = started()
    world.cloud.set_faults(**faults)
    (task,) = world.submit(10)
    world.run_for(20)
    assert [words in text for text in told(world, task)] == [True, True, True]


@ENDS
@pytest.mark.parametrize("code", [ReasonCode.SOLD_OUT, ReasonCode.QUOTA, ReasonCode.DENIED])
def test_another_size_is_bought_at_once_after_a_late_refusal(state, code):
    world = started(world=SLOW_BOOT)
    world.submit(10)
    world.run_until(lambda: world.alive)
    world.cloud.fail(world.alive[0].name, state, code, WORDS)
    world.run_for(45)
    assert sizes_bought(world) == ["large", "small"]
    assert world.service.view().counts.get("boot_failures", 0) == (code is ReasonCode.DENIED)


@pytest.mark.parametrize(("code", "reclaimed"), [(ReasonCode.RECLAIMED, True), (ReasonCode.OTHER, False)])
def test_a_terminated_spot_vm_counts_as_reclaimed_only_if_the_cloud_says_so(code, reclaimed):
    world = started(world=SLOW_BOOT, **SPOT_FIRST)
    world.submit(10, time_limit=60)
    world.run_until(lambda: world.alive)
    (first,) = world.alive
    world.cloud.fail(first.name, VmState.TERMINATED, code, WORDS)
    world.run_for(45)
    assert (first.vm.spot, world.journal.nodes[first.name].reclaimed) == (True, reclaimed)


@ENDS
@pytest.mark.parametrize(("code", "reclaimed"), [(ReasonCode.RECLAIMED, True), (ReasonCode.OTHER, False)])
def test_a_job_has_lost_work_to_a_reclaim_only_if_the_cloud_gives_no_other_reason(state, code, reclaimed):
    world = started(**SPOT_FIRST)
    (task,) = world.submit(1000, time_limit=1200)
    world.run_until(lambda: task.running)
    world.run_for(60)
    (name,) = task.nodes
    world.cloud.fail(name, state, code, WORDS)
    world.run_for(300)
    record = world.journal.nodes[name]
    assert (record.spot, record.reclaimed, record.lost_s > 0) == (True, reclaimed, reclaimed)


def test_the_job_of_a_terminated_vm_is_requeued_without_a_wait_for_its_agent():
    world = started()
    world.cloud.set_faults(firewalled=1)
    (task,) = world.submit(5000)
    world.run_until(lambda: task.running)
    (name,) = task.nodes
    world.cloud.fail(name, VmState.TERMINATED, ReasonCode.OTHER, WORDS)
    world.run_for(40)
    assert WORDS in decisions(world, "lost")[-1].reason and name not in world.scheduler.nodes


def test_a_terminated_vm_is_never_adopted_even_without_the_journal():
    world = started(world=SLOW_BOOT, max_nodes=1)
    (task,) = world.submit(10)
    world.run_until(lambda: world.alive)
    world.cloud.fail(world.alive[0].name, VmState.TERMINATED, ReasonCode.OTHER, WORDS)
    world.run_until(lambda: task.end and not world.alive, timeout=1000)
    world.restart(lose_journal=True)
    world.run_for(100)
    assert [vm.state for vm in world.cloud.list_vms()] == [VmState.TERMINATED]
    assert (decisions(world, "adopt"), summary(world.service.view())["problems"]) == ([], [])


def test_a_terminated_namesake_says_nothing_of_a_running_vm():
    world = started()
    (task,) = world.submit(500)
    world.run_until(lambda: task.running)
    (name,) = task.nodes
    twin = world.cloud.add_vm(Vm("", name, VmState.PENDING, 0.0))
    world.cloud.fail(twin.name, VmState.TERMINATED, ReasonCode.OTHER, WORDS)
    world.run_for(100)
    listed = world.cloud.list_vms
    world.cloud.list_vms = lambda: [vm for vm in listed() if vm.state is VmState.TERMINATED]
    world.restart()
    world.run_until(lambda: task.end)
    assert task.nodes == (name,)
