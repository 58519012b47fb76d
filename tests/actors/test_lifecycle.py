"""A node's ordinary life, the limits on it, and what a restart makes of it."""

import pytest

from nodemanager.model.errors import NodeManagerError
from nodemanager.model.snapshot import DrainState, Remove
from nodemanager.model.vms import Vm, VmState
from nodemanager.simulator.world import World
from tests.support.worlds import (
    GPU,
    GRACE,
    SMALL,
    decisions,
    drain_state,
    make_settings,
    report,
    run_jobs,
    sizes_bought,
    started,
    verdicts,
)


def test_one_job_from_zero_and_back():
    world = started()
    (task,) = world.submit(100, cpus=2)
    world.run_until(world.settled)
    world.run_for(60)
    (vm,) = world.instances
    assert vm.vm.size == "small"
    assert task.start < vm.ready + 8
    assert GRACE <= vm.terminated - task.end <= GRACE + 12
    assert not world.scheduler.snapshot().nodes
    story = [each.kind for each in world.journal.decisions if vm.name in each.nodes]
    assert story == ["launch", "open", "drain", "terminate", "gone"]


def test_nothing_is_said_while_nothing_changes():
    world = started(max_nodes=1)
    world.submit(9000, cpus=2)
    world.submit(9000, cpus=2)
    world.run_for(300)
    said = len(world.journal.decisions)
    world.run_for(7200)
    assert len(world.journal.decisions) == said


def test_jobs_share_a_node():
    world = started()
    assert len(set(run_jobs(world, 4, runtime=100, cpus=1))) == len(world.instances) == 2


def test_a_mixed_burst_is_bought_once():
    sizes = {
        "medium": {"cpus": 8, "memory": "32GiB", "price": 0.45},
        "large": {"cpus": 32, "memory": "128GiB", "price": 1.28},
        "gpu": {**GPU, "price": 0.8},
    }
    world = started(sizes=sizes)
    world.submit(600, cpus=2, copies=20)
    world.submit(600, cpus=8, nodes=2)
    world.submit(600, gpus=1)
    world.run_for(60)
    assert sizes_bought(world) == ["gpu", "large", "medium", "medium", "medium"]


def test_a_job_that_came_and_went_between_polls_restarts_the_idle_clock():
    world = started(scheduler={"poll": 20})
    (node,) = run_jobs(world)
    world.run_until(lambda: world.service.view().nodes[0].idle_since)
    world.run_for(41)
    (quick,) = world.submit(1, cpus=2)
    world.run_until(lambda: drain_state(world, node) is DrainState.IDLE)
    assert world.now - quick.end >= GRACE


def test_min_nodes_are_booted_kept_and_replaced():
    world = started(pool={"min_nodes": 2})
    world.run_for(3600)
    assert sizes_bought(world) == ["small", "small"]
    assert len(world.alive) == 2
    world.cloud.vanish(world.alive[0].name)
    world.run_for(300)
    assert len(world.alive) == 2


def test_busy_nodes_meet_min_nodes_and_a_dear_node_is_not_left_holding_the_floor():
    world = started(pool={"min_nodes": 1})
    world.run_for(200)
    run_jobs(world, runtime=1000)
    assert len(world.instances) == 1
    run_jobs(world, runtime=1000, cpus=16)
    world.run_for(300)
    assert [each.vm.size for each in world.alive] == ["small"]


def test_min_nodes_returns_to_the_cheap_size_with_no_gap():
    world = World(make_settings(pool={"min_nodes": 1}))
    world.cloud.set_faults(sold_out={"small"})
    world.start()
    world.run_for(1000)
    world.cloud.heal()
    world.run_for(1000)
    large, small = world.instances
    assert (large.vm.size, world.alive) == ("large", [small])
    assert large.terminated > small.ready


def test_a_node_that_leaves_the_scheduler_is_replaced_at_once():
    world = started(pool={"min_nodes": 1})
    world.run_for(200)
    world.scheduler.apply([Remove(world.alive[0].name)])
    world.run_for(10)
    assert len(world.alive) == 2
    world.run_for(1000)
    assert len(world.alive) == 1


def test_min_nodes_gives_way_to_the_price_cap():
    world = started(pool={"min_nodes": 3}, limits={"max_price_per_hour": 0.35}, max_nodes=5)
    world.restart(
        world.settings.model_copy(update={"limits": make_settings(limits={"max_price_per_hour": 0.2}).limits})
    )
    world.run_for(300)
    world.cloud.vanish(world.alive[0].name)
    world.run_for(600)
    assert len(world.alive) == 2


def test_the_price_cap_counts_every_billed_vm():
    world = started(limits={"max_price_per_hour": 0.3}, sizes={"small": SMALL})
    tasks = [world.submit(500, cpus=2)[0] for _ in range(5)]
    world.run_for(200)
    assert len(world.instances) == 3
    assert verdicts(world, tasks[-1])[0].setting == "limits.max_price_per_hour"


def test_a_lowered_limit_kills_nothing():
    world = started()
    tasks = [world.submit(1000, cpus=2)[0] for _ in range(3)]
    world.run_until(lambda: all(task.running for task in tasks))
    world.restart(make_settings(max_nodes=1))
    world.run_until(world.settled)
    assert not world.scheduler.killed


def test_max_booting_paces_a_burst():
    world = started(limits={"max_booting": 2}, sizes={"small": SMALL})
    for _ in range(6):
        world.submit(1000, cpus=2)
    counts = []
    for _ in range(3):
        world.run_for(60)
        counts.append(len(world.instances))
        world.run_for(35)
    assert counts == [2, 4, 6]


def test_an_idle_node_goes_only_in_its_shutdown_window():
    world = started(policy={"shutdown_windows": ["54m", "5m", "1m"]})
    run_jobs(world, runtime=3700)
    world.run_until(world.settled)
    (vm,) = world.instances
    assert 114 * 60 <= vm.terminated - vm.launched <= 115 * 60


def test_a_vm_that_never_joins_is_terminated_and_replaced(caplog):
    world = started(policy={"boot_timeout": 300})
    world.cloud.set_faults(broken_image=1)
    (task,) = world.submit(10)
    world.run_for(100)
    world.cloud.heal()
    world.run_until(lambda: task.end)
    broken, _ = world.instances
    assert 300 <= broken.terminated - broken.launched <= 310
    assert f"{broken.name} console: " in caplog.text


def test_a_vm_that_joins_as_it_is_given_up_takes_no_job():
    world = started(policy={"boot_timeout": 89})
    world.cloud.set_faults(ignored_termination=1)
    (task,) = world.submit(10)
    world.run_for(150)
    assert drain_state(world, world.instances[0].name) is DrainState.TERMINATING
    assert task.start is None


def test_an_invalid_registration_is_a_failed_boot_at_once():
    world = started()
    world.cloud.set_faults(invalid_node=1)
    world.submit(10)
    world.run_for(110)
    assert world.instances[0].terminated
    assert world.service.view().counts["boot_failures"] == 1


def test_what_is_not_ours_is_never_touched():
    world = started()
    (node,) = run_jobs(world)
    world.scheduler.drain(node, "looking into the disk")
    world.add_static_node("rack1")
    stranger = world.add_foreign_vm("other-1")
    before = dict(world.scheduler.snapshot().nodes)
    world.run_for(86400)
    world.restart(lose_journal=True)
    world.run_for(86400)
    assert world.scheduler.snapshot().nodes == before
    assert stranger.terminated is None
    assert "looking into the disk" in world.service.view().nodes[0].reason


def test_an_administrator_who_drains_a_draining_node_keeps_it():
    world = started()
    (node,) = run_jobs(world)
    world.run_until(lambda: drain_state(world, node) is DrainState.IDLE)
    world.scheduler.drain(node, "mine now")
    world.run_for(3600)
    assert report(world, node).reason == "mine now"
    assert world.alive


def test_a_stray_vm_with_our_tag_is_terminated():
    world = started()
    stray = world.cloud.add_vm(Vm("", "left-over", VmState.RUNNING, 0.0))
    world.run_for(100)
    assert stray.terminated


@pytest.mark.parametrize("lose_journal", [False, True])
@pytest.mark.parametrize("moment", [2.5, 30, 93, 150, 258, 261, 265, 280])
def test_a_restart_at_any_stage_costs_no_boot(moment, lose_journal):
    world = started()
    (task,) = world.submit(100, cpus=2)
    world.run_for(moment)
    world.restart(lose_journal=lose_journal)
    world.run_until(world.settled, timeout=500)
    world.run_for(100)
    assert task.end
    assert len(world.instances) == 1
    assert not world.scheduler.snapshot().nodes


def test_a_condemned_node_is_not_opened_after_a_restart():
    world = started()
    world.cloud.set_faults(ignored_termination=1)
    (node,) = run_jobs(world)
    world.run_until(lambda: drain_state(world, node) is DrainState.TERMINATING)
    world.restart(lose_journal=True)
    assert run_jobs(world) != [node]


@pytest.mark.parametrize(
    "change",
    [
        {"cluster": "other"},
        {"clouds": {"moved": {"provider": "command", "command": ["true"]}}, "pool": {"cloud": "moved"}},
    ],
)
def test_a_start_is_refused_if_live_vms_would_be_lost_from_sight(change):
    world = started()
    run_jobs(world)
    world.kill()
    elsewhere = World(make_settings(**change))
    elsewhere.journal = world.journal
    with pytest.raises(NodeManagerError, match=world.alive[0].name):
        elsewhere.start()
    world.start()
    world.run_until(lambda: decisions(world, "gone"))
    elsewhere.start()


def test_a_dry_run_says_what_it_would_do_once_and_does_nothing(caplog):
    caplog.set_level("INFO")
    world = started()
    (node,) = run_jobs(world)
    world.kill()
    said = len(world.journal.decisions)
    world.start(dry_run=True)
    world.submit(10, cpus=16)
    world.run_for(3600)
    assert caplog.text.count("dry run: would launch") == 1
    assert caplog.text.count(f"dry run: would drain {node}") == 1
    assert drain_state(world, node) is DrainState.OPEN
    assert len(world.instances) == 1
    assert len(world.journal.decisions) == said


def test_real_memory_is_learned_so_a_job_near_the_edge_boots_no_loop():
    world = started(world={"memory_scaling": 0.9})
    run_jobs(world, memory_mib=3800)
    assert sizes_bought(world) == ["large", "small"]
    world.run_until(world.settled)
    world.restart()
    run_jobs(world, memory_mib=3800)
    assert sizes_bought(world) == ["large", "large", "small"]


def test_a_deferred_job_is_booted_for_one_boot_ahead():
    world = started()
    begin = world.now + 3600
    (task,) = world.submit(10, begin_at=world.loop.unix_time() + 3600)
    world.run_until(lambda: task.end)
    assert begin - 100 < world.instances[0].launched < begin - 80
    assert task.start < begin + 10


def test_burst_after_lets_a_job_wait_for_a_static_node():
    world = started(policy={"burst_after": 600})
    world.add_static_node("rack1", cpus=2)
    world.submit(5000, cpus=2)
    world.submit(5000, cpus=16)
    (patient,) = world.submit(10, cpus=2)
    world.run_for(590)
    assert sizes_bought(world) == ["large"]
    assert verdicts(world, patient)[0].setting == "policy.burst_after"
    world.run_for(20)
    assert sizes_bought(world) == ["large", "small"]


def test_users_are_told_why_they_wait_a_few_at_a_time():
    world = started(max_nodes=0, scheduler={"explain_to_users": True})
    for _ in range(100):
        world.submit(10)
    world.run_for(4)
    assert 0 < len(world.scheduler.annotations) < 100
    world.run_for(20)
    assert len(world.scheduler.annotations) == 100
    assert "limits.max_nodes is 0" in world.scheduler.annotations["1"]
