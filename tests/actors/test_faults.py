"""Clouds, schedulers and nodes that misbehave, one fault at a time."""

from itertools import pairwise

import pytest

from nodemanager.model.errors import JournalError
from nodemanager.model.snapshot import Condition, DrainState
from tests.support.worlds import (
    SMALL,
    SPOT_FIRST,
    decisions,
    drain_state,
    report,
    run_jobs,
    sizes_bought,
    started,
    verdicts,
)

COMMAND = {"provider": "command", "command": ["true"]}


def running(world, count=1, runtime=5000, **job):
    tasks = [world.submit(runtime, **{"cpus": 2, **job})[0] for _ in range(count)]
    world.run_until(lambda: all(task.running for task in tasks))
    return tasks


@pytest.mark.parametrize("fault", ["lost_request", "lost_reply", "late_launch", "throttled"])
def test_a_failed_launch_is_repeated_and_starts_one_vm(fault):
    world = started()
    world.cloud.set_faults(**{fault: 1}, listing_lag=60)
    (task,) = world.submit(10)
    world.run_for(20)
    world.cloud.set_faults(**{fault: 0})
    world.run_until(world.settled, timeout=600)
    assert task.end
    assert len(world.instances) == 1


def test_a_launch_of_unknown_outcome_holds_its_place_until_the_boot_timeout():
    world = started(max_nodes=1, policy={"boot_timeout": 600})
    world.cloud.set_faults(lost_request=1)
    world.submit(10)
    world.run_for(400)
    world.cloud.heal()
    world.run_for(190)
    assert not world.instances
    world.run_for(60)
    assert world.instances


def test_a_quota_lowers_the_ceiling_and_is_probed_again():
    world = started(sizes={"small": SMALL})
    world.cloud.set_faults(quota=3)
    tasks = [world.submit(5000, cpus=2)[0] for _ in range(8)]
    world.run_for(200)
    assert len(world.alive) == 3
    assert verdicts(world, tasks[-1])[0].setting == "policy.quota_pause"
    assert world.service.view().counts["launch_errors"] < 8
    world.cloud.heal()
    world.run_for(120)
    assert len(world.alive) == 8


def test_a_quota_leaves_no_room_for_vms_that_have_gone_while_their_nodes_stay():
    world = started(sizes={"small": SMALL})
    (name,) = run_jobs(world)
    world.scheduler.set_condition(name, Condition.MAINTENANCE)
    world.run_for(600)
    assert (name in world.scheduler.nodes, world.alive) == (True, [])
    world.cloud.set_faults(quota=0)
    world.submit(10, cpus=2)
    world.run_for(20)
    assert world.service.view().counts["launch_errors"] == 1


def test_a_sold_out_size_is_tried_again_after_its_pause():
    world = started(sizes={"small": SMALL}, policy={"sold_out_pause": 180})
    world.cloud.set_faults(sold_out={"small"})
    world.submit(10)
    world.run_for(10)
    world.cloud.heal()
    world.run_for(160)
    assert not world.instances
    world.run_for(20)
    assert world.instances


def test_a_late_refusal_for_capacity_moves_on_to_the_next_size():
    world = started()
    world.cloud.set_faults(sold_out={"small"}, sold_out_late=True)
    run_jobs(world)
    assert sizes_bought(world) == ["large", "small"]


def test_expired_credentials_stop_everything_until_they_are_renewed():
    world = started()
    run_jobs(world)
    world.cloud.set_faults(expired_credentials=True)
    (task,) = world.submit(10, cpus=16)
    world.run_for(3600)
    assert "cloud site" in verdicts(world, task)[0].reason
    assert len(decisions(world, "problem")) < 12
    world.cloud.heal()
    world.run_until(world.settled, timeout=900)


def test_an_unreachable_cloud_stops_only_its_own_pools():
    pools = {
        "near": {"cloud": "a", "sizes": {"small": SMALL}},
        "far": {"cloud": "b", "sizes": {"small": {**SMALL, "price": 0.2}}},
    }
    world = started(clouds={"a": COMMAND, "b": COMMAND}, pools=pools)
    running(world)
    world.clouds["a"].set_faults(listing_fails=True)
    world.run_for(200)
    run_jobs(world)
    world.run_for(200)
    assert [each.vm.pool for each in world.instances] == ["near", "far"]
    assert [each.vm.pool for each in world.alive] == ["near"]


@pytest.mark.parametrize("kind", ["launch", "terminate"])
def test_one_hung_call_stalls_no_other(kind):
    world = started()
    world.hang(kind, before=550)
    world.submit(10, features=["instancetype=small"])
    world.run_for(10)
    world.submit(100, cpus=16)
    world.run_for(400)
    assert [each.vm.size for each in world.instances if each.terminated] == ["large"]


def test_termination_is_repeated_until_the_vm_is_gone():
    world = started()
    world.cloud.set_faults(ignored_termination=1)
    (node,) = run_jobs(world)
    world.run_for(3600)
    assert drain_state(world, node) is DrainState.TERMINATING
    world.cloud.heal()
    world.run_until(world.settled, timeout=120)


def test_a_condemned_node_that_is_resumed_and_takes_a_job_is_not_terminated_under_it():
    world = started()
    world.cloud.set_faults(ignored_termination=1)
    (node,) = run_jobs(world)
    world.run_until(lambda: drain_state(world, node) is DrainState.TERMINATING)
    world.run_for(200)
    world.scheduler.delays.ping = 0
    (task,) = world.submit(1000, cpus=2)
    world.scheduler.resume(node)
    world.run_for(0)
    world.scheduler.schedule_now()
    assert task.running
    world.cloud.heal()
    world.run_until(world.settled)
    assert list(task.nodes) == [node]
    assert not world.scheduler.killed


def test_empty_listings_close_a_node_and_then_open_it_again():
    world = started()
    (task,) = running(world)
    world.cloud.set_faults(listing_empty=True)
    world.run_for(600)
    assert drain_state(world, task.nodes[0]) is DrainState.LOST
    world.cloud.heal()
    world.run_for(40)
    assert drain_state(world, task.nodes[0]) is DrainState.OPEN
    assert not world.scheduler.killed


@pytest.mark.parametrize("how", ["vanish", "stop"])
def test_the_job_of_a_dead_vm_is_requeued_within_a_minute(how):
    world = started()
    (task,) = running(world)
    node = task.nodes[0]
    getattr(world.cloud, how)(node)
    world.run_until(lambda: not task.running, timeout=60)
    world.run_until(world.settled)
    assert task.end
    assert decisions(world, "lost")[1].jobs == (task.id,)
    assert report(world, node) is None


def test_behind_a_firewall_the_scheduler_is_the_second_witness():
    world = started()
    world.cloud.set_faults(firewalled=1)
    (task,) = running(world)
    world.cloud.vanish(task.nodes[0])
    world.run_for(150)
    assert task.running
    world.run_for(30)
    assert not task.running


def test_a_drained_node_whose_vm_is_gone_is_removed_whoever_drained_it():
    world = started()
    (node,) = run_jobs(world)
    world.scheduler.drain(node, "mine")
    world.run_for(10)
    world.cloud.vanish(node)
    world.run_for(60)
    assert report(world, node) is None


def test_a_node_that_registers_again_after_removal_takes_no_job_and_is_removed():
    world = started()
    (node,) = run_jobs(world)
    agent = world.scheduler.agents[node]
    machine, weight = agent.machine, agent.weight
    world.run_until(lambda: decisions(world, "gone"))
    world.scheduler.join(node, type(agent)(machine, weight))
    assert run_jobs(world) != [node]
    assert report(world, node) is None


def test_a_node_condemned_while_its_vm_was_unlisted_is_not_opened_when_both_come_back():
    world = started()
    world.cloud.boot_time = 300
    world.submit(10)
    world.run_for(40)
    (vm,) = world.instances
    world.cloud.set_faults(unlisted={vm.name}, ignored_termination=1)
    world.run_until(lambda: vm.ready and report(world, vm.name) is None)
    world.run_for(10)
    world.cloud.set_faults(unlisted=())
    world.run_for(60)
    world.scheduler.register_again(vm.name)
    world.run_for(60)
    assert drain_state(world, vm.name) == "terminating"


def test_nothing_is_done_while_the_controller_is_down():
    world = started()
    run_jobs(world)
    world.run_for(10)
    world.scheduler.stop_controller()
    world.run_for(3600)
    assert world.service.view().stale == ["the scheduler"]
    assert world.alive
    world.scheduler.restart_controller()
    world.run_for(30)
    assert not decisions(world, "drain")
    world.run_until(world.settled, timeout=120)


def test_a_slow_controller_is_polled_less_and_still_served():
    world = started()
    reads, read = [], world.scheduler.read
    world.scheduler.read = lambda: reads.append(world.now) or read()
    world.latencies["scheduler"] = (0, 15)
    running(world)
    reads.clear()
    world.run_for(900)
    assert 0 < len(reads) <= 900 / 30 + 1


def test_lost_templates_are_made_again():
    world = started()
    world.scheduler.wipe_templates()
    world.run_for(10)
    assert len(world.scheduler.snapshot().partitions) == 2


def test_a_journal_that_cannot_be_written_is_reported_and_survived():
    world = started()
    write = world.journal.write

    def full(_):
        raise JournalError("the disk is full")

    world.journal.write = full
    (task,) = running(world)
    assert [problem.message for problem in world.service.view().problems] == ["the disk is full"]
    world.journal.write = write
    run_jobs(world)
    assert world.journal.nodes[task.nodes[0]].ready_at


def test_the_breaker_bounds_a_broken_image_and_recovers_by_itself():
    policy = {"boot_timeout": 200, "boot_failure_limit": 3, "boot_failure_pause": 300}
    world = started(sizes={"small": SMALL}, policy=policy)
    (sound,) = running(world, runtime=50_000)
    world.cloud.set_faults(broken_image=1)
    tasks = [world.submit(50_000, cpus=2)[0] for _ in range(5)]
    world.run_for(3 * 3600)
    probes = [each.launched for each in world.instances[6:]]
    pauses = [round((later - earlier - 200) / 300) for earlier, later in pairwise(probes)]
    assert pauses == [2, 4, 8, 16]
    world.cloud.heal()
    world.run_until(lambda: all(task.running for task in tasks), timeout=3 * 3600)
    assert sound.running


def test_a_broken_image_is_not_tried_on_every_size_of_a_catalog():
    sizes = {f"s{n}": {**SMALL, "price": 0.1 + n / 100} for n in range(30)}
    world = started(sizes=sizes, policy={"boot_timeout": 200})
    world.cloud.set_faults(broken_image=1)
    world.submit(10)
    world.run_for(86400)
    assert len(world.instances) < 20


def test_a_node_that_the_scheduler_drains_as_broken_is_replaced_once_empty():
    world = started(pool={"min_nodes": 1})
    (task,) = running(world, runtime=500)
    world.scheduler.drain(task.nodes[0], "Prolog error")
    world.run_for(700)
    assert task.end
    assert not world.scheduler.killed
    assert [bool(each.terminated) for each in world.instances] == [True, False]


def test_a_node_that_fails_the_jobs_of_several_users_is_retired():
    world = started(pool={"min_nodes": 2})
    running(world, user="ada")
    world.run_for(10)
    (sick,) = [each for each in world.alive if not report(world, each.name).busy]
    world.scheduler.agents[sick.name].sick = True
    for user in ("ada", "ben", "cy"):
        world.submit(100, cpus=2, user=user)
        world.run_for(20)
    world.run_for(20)
    assert sick.terminated


def test_a_broken_array_retires_nothing():
    world = started(pool={"min_nodes": 2}, max_nodes=2)
    running(world, user="ada")
    world.submit(5, copies=50, fails=True, user="ben")
    world.submit(5, fails=True, user="cy")
    world.run_for(1000)
    assert not decisions(world, "drain")


def test_repair_stops_when_much_of_a_pool_looks_sick_but_not_for_ever():
    world = started(pool={"min_nodes": 5}, max_nodes=5, policy={"repair_pause": 3600})
    world.run_for(200)
    sick = world.alive[:3]
    for each in sick:
        world.scheduler.drain(each.name, "NHC: /home is not mounted")
    world.run_for(3500)
    assert len(world.instances) == len(world.alive) == 5
    world.run_for(200)
    assert all(each.terminated for each in sick)


def test_an_old_node_is_retired_once_empty_whatever_the_demand():
    world = started(max_nodes=1, policy={"max_age": 600})
    first, second = world.submit(1000, cpus=2)[0], world.submit(10, cpus=2)[0]
    world.run_for(300)
    world.restart()
    world.run_until(lambda: second.end)
    assert first.nodes != second.nodes
    assert not world.scheduler.killed


def test_a_reclaimed_spot_size_is_avoided_and_then_bought_again():
    world = started(**SPOT_FIRST)
    (task,) = running(world, runtime=1000, time_limit=1000)
    for _ in range(3):
        node = task.nodes[0]
        world.cloud.reclaim(node)
        world.run_until(lambda node=node: task.running and task.nodes[0] != node)
    world.run_for(2000)
    run_jobs(world, time_limit=60)
    assert [each.vm.spot for each in world.instances] == [True, True, True, False, True]


def test_a_wide_job_whose_launch_stays_partial_releases_what_it_got():
    world = started(sizes={"small": SMALL})
    world.cloud.set_faults(quota=2)
    world.submit(10, cpus=2, nodes=4)
    world.run_for(86400)
    billed = sum((each.terminated or world.now) - each.launched for each in world.instances)
    assert billed < 0.1 * 2 * 86400
    world.cloud.heal()
    world.run_until(world.settled, timeout=5 * 3600)
