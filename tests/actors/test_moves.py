"""Replacements and consolidation, on the modelled Kubernetes."""

import math

import pytest

from nodemanager.core.events import HoldNode, PausePools, RetireNode, RetireOutdated
from nodemanager.model.snapshot import DrainState, SetDown
from tests.support.worlds import SMALL, decisions, drain_state, make_settings, problems, started

KUBERNETES = {"kubernetes": True}
FOREVER = 10**7
HOUR = 3600
FOUR = {"four": {"cpus": 4, "memory": "16GiB", "price": 0.2}}


def site(sizes=FOUR, **settings):
    return started(world=KUBERNETES, sizes=sizes, **settings)


def run_replicas(world, count, **job):
    tasks = [task for _ in range(count) for task in world.submit(FOREVER, **job)]
    world.run_until(lambda: all(task.running for task in tasks))
    return tasks


def shrink_to_one_on_each_node(world, tasks):
    kept = list({task.nodes: task for task in tasks}.values())
    for task in tasks:
        if task not in kept:
            world.scheduler.cancel(task)
    return kept


def underused_site(**settings):
    """Return a site of four nodes, each with one replica of the four that it could hold, and the replicas."""
    world = site(**settings)
    return world, shrink_to_one_on_each_node(world, run_replicas(world, 16))


def watch(world, seconds, measure):
    """Run for so long, and return what `measure` gave after each event."""
    seen, end = [], world.now + seconds
    world.run_until(lambda: seen.append(measure()) or world.now >= end, seconds + 1)
    return seen


def longest_outage_s(tasks):
    gaps = []
    for task in tasks:
        starts = [*(attempt.start for attempt in task.lost[1:]), task.start or math.inf]
        gaps += [start - attempt.end for attempt, start in zip(task.lost, starts, strict=False)]
    return max(gaps)


def reasons(world):
    return [each.reason for each in world.service.view().nodes]


def sizes(world):
    return sorted(vm.vm.size for vm in world.alive)


def test_sixteen_replicas_that_shrink_to_four_end_on_one_node_and_each_moves_once():
    world, kept = underused_site()

    world.run_for(295)
    assert len(world.alive) == 4 and not world.scheduler.evictions
    world.run_for(200)

    assert len(world.alive) == 1 and len(world.instances) == 4
    assert world.scheduler.evictions == 3 and longest_outage_s(kept) < 10
    assert "saves 0.60 USD an hour" in decisions(world, "drain")[0].reason
    assert not problems(world)


def test_only_as_many_nodes_evict_at_once_as_max_disrupted_allows():
    world, kept = underused_site()
    world.run_for(HOUR)
    evicted_at = sorted(task.lost[0].end for task in kept if task.lost)
    assert evicted_at[1] - evicted_at[0] > 1 and evicted_at[2] - evicted_at[1] > 1

    world, kept = underused_site(policy={"max_disrupted": 1})
    world.run_for(HOUR)
    assert len({task.lost[0].end for task in kept if task.lost}) == 1


def test_a_large_node_is_replaced_by_a_cheaper_one_that_is_ready_before_the_drain():
    world = site(sizes={"small": SMALL, "large": {"cpus": 16, "memory": "64GiB", "price": 0.6}})
    kept = shrink_to_one_on_each_node(world, run_replicas(world, 16))
    assert sizes(world) == ["large"]

    world.run_for(HOUR)

    assert sizes(world) == ["small"] and len(world.instances) == 2
    [drain] = decisions(world, "drain")
    assert drain.at - world.loop.epoch > world.instances[1].ready
    assert longest_outage_s(kept) < 10
    assert f"node {world.instances[0].name} is to be replaced" in decisions(world, "launch")[1].reason


def test_full_nodes_are_merged_into_a_larger_one_that_costs_less():
    world = site(sizes={"small": SMALL, "large": {"cpus": 8, "memory": "16GiB", "price": 0.25}})
    for _ in range(3):
        run_replicas(world, 1, cpus=2)
    assert sizes(world) == ["small"] * 3

    world.run_for(HOUR)

    assert sizes(world) == ["large"] and len(world.instances) == 4


def test_a_saving_within_the_margin_moves_nothing():
    world = site(sizes={"two": SMALL, "one": {"cpus": 1, "memory": "4GiB", "price": 0.09}})
    shrink_to_one_on_each_node(world, run_replicas(world, 2))
    world.run_for(HOUR)
    assert sizes(world) == ["two"] and not world.scheduler.evictions


def test_demand_that_dips_for_less_than_consolidate_after_moves_nothing():
    world = site()
    tasks = run_replicas(world, 16)
    for _ in range(10):
        tasks = shrink_to_one_on_each_node(world, tasks)
        world.run_for(240)
        tasks += run_replicas(world, 12)
        world.run_for(240)
    assert len(world.instances) == 4 and not world.scheduler.evictions


def test_room_that_has_only_just_come_free_is_not_counted_on():
    world = site()
    full = run_replicas(world, 4)
    run_replicas(world, 2)
    world.run_for(HOUR)
    for task in full[:2]:
        world.scheduler.cancel(task)

    world.run_for(280)
    assert not world.scheduler.evictions
    world.run_for(200)
    assert len(world.alive) == 1


@pytest.mark.parametrize(
    "settings",
    [{"policy": {"consolidate_after": "Never"}}, {"pool": {"min_nodes": 4}}],
    ids=["never", "min_nodes"],
)
def test_settings_that_keep_underused_nodes(settings):
    world, _ = underused_site(**settings)
    world.run_for(HOUR)
    assert len(world.instances) == len(world.alive) == 4 and not world.scheduler.evictions


def test_a_pause_stops_consolidation_and_a_held_node_is_the_one_that_stays():
    world, kept = underused_site()
    world.service.steer(PausePools(None, until=world.loop.unix_time() + HOUR, by="operator"))
    world.service.steer(HoldNode(kept[0].nodes[0], None, by="operator"))

    world.run_for(HOUR - 1)
    assert not world.scheduler.evictions
    world.run_for(HOUR)
    assert [vm.name for vm in world.alive] == [kept[0].nodes[0]] and not kept[0].lost


def test_a_node_with_a_job_that_cannot_move_is_not_consolidated_and_says_so():
    world = site()
    tasks = shrink_to_one_on_each_node(world, run_replicas(world, 8))
    jobs = run_replicas(world, 2, requeue=False)
    assert {job.nodes for job in jobs} == {task.nodes for task in tasks}

    world.run_for(HOUR)

    assert len(world.alive) == 2 and not world.scheduler.evictions
    assert all("cannot move" in reason for reason in reasons(world))


def test_refused_evictions_undrain_the_nodes_and_are_tried_ever_more_seldom():
    world, kept = underused_site()
    world.scheduler.evictions_refused = True

    world.run_for(6 * HOUR)

    assert len(world.alive) == 4 and 2 < len(decisions(world, "cancel")) < 30
    world.run_until(lambda: {drain_state(world, task.nodes[0]) for task in kept} == {DrainState.OPEN}, 400)
    assert any("is not consolidated for" in reason for reason in reasons(world))


def test_a_job_that_needs_a_draining_nodes_room_ends_the_consolidation_and_buys_nothing():
    world, _ = underused_site()
    world.scheduler.evictions_refused = True
    world.run_until(lambda: len(decisions(world, "drain")) == 3)
    world.run_for(20)

    began = world.now
    run_replicas(world, 12)

    assert world.now - began < 30 and len(world.instances) == 4


def test_a_node_is_undrained_if_its_evicted_job_does_not_start_elsewhere():
    world = site()
    tasks = shrink_to_one_on_each_node(world, run_replicas(world, 8))
    world.run_until(lambda: decisions(world, "drain"))
    [source] = decisions(world, "drain")[0].nodes
    world.scheduler.shun(next(vm.name for vm in world.alive if vm.name != source))

    world.run_for(330)

    assert all(task.running for task in tasks) and len(world.alive) == len(world.instances) == 2
    assert decisions(world, "cancel")[0].nodes == (source,)


def test_a_restart_undrains_the_nodes_of_a_consolidation():
    world, kept = underused_site()
    world.scheduler.evictions_refused = True
    world.run_until(lambda: decisions(world, "drain"))
    world.run_for(10)
    assert DrainState.UNDERUSED in {drain_state(world, task.nodes[0]) for task in kept}

    world.restart()
    world.run_for(10)

    assert {drain_state(world, task.nodes[0]) for task in kept} == {DrainState.OPEN}


def test_nodes_of_one_age_go_one_at_a_time_each_after_its_replacement_is_ready():
    world = site(policy={"max_age": HOUR})
    tasks = run_replicas(world, 3, cpus=4)
    old = {vm.name for vm in world.alive}

    seen = watch(world, HOUR + 1200, lambda: (sum(task.running for task in tasks), len(world.alive)))

    assert min(running for running, _ in seen) == 2 and max(vms for _, vms in seen) == 4
    assert longest_outage_s(tasks) < 10
    assert len(world.instances) == 6 and old.isdisjoint(vm.name for vm in world.alive)
    assert not problems(world)


def test_an_old_node_stays_and_is_a_problem_while_a_limit_forbids_its_replacement():
    world = site(policy={"max_age": HOUR}, max_nodes=1)
    [task] = run_replicas(world, 1)

    world.run_for(2 * HOUR)

    assert not task.lost and drain_state(world, task.nodes[0]) is DrainState.OPEN
    assert "limits.max_nodes is 1" in problems(world)["replacement_blocked"]["message"]
    world.restart(make_settings(sizes=FOUR, policy={"max_age": HOUR}, max_nodes=2))
    world.run_for(600)
    assert len(task.lost) == 1 and len(world.alive) == 1 and not problems(world)


def test_an_old_node_stays_while_its_replacements_fail_to_boot():
    world = site(policy={"max_age": HOUR})
    [task] = run_replicas(world, 1)
    world.cloud.set_faults(broken_image=1.0)

    world.run_for(24 * HOUR)

    assert not task.lost and 2 < len(world.instances) < 25


@pytest.mark.parametrize("at_once", [1, 2])
def test_a_roll_out_boots_each_replacement_first(at_once):
    world = site()
    tasks = run_replicas(world, 4, cpus=4)
    world.restart(make_settings(sizes=FOUR, pool={"boot": {"before_join": "true"}}))
    world.run_for(10)
    world.service.steer(RetireOutdated(at_once, by="operator"))

    seen = watch(world, HOUR, lambda: len(world.alive))

    assert max(seen) == 4 + at_once and len(world.instances) == 8
    assert longest_outage_s(tasks) < 10 and not problems(world)


def test_a_spot_notice_boots_a_replacement_even_while_evictions_are_refused():
    world = site()
    tasks = run_replicas(world, 4)
    world.scheduler.evictions_refused = True

    world.cloud.reclaim(tasks[0].nodes[0], 120)
    world.run_for(15)

    assert len(world.instances) == 2 and all(task.running for task in tasks)


@pytest.fixture
def force_deletions(monkeypatch):
    """Provide a function that records, for each SetDown in a world, whether its VM still existed."""

    def record(world):
        seen, apply = [], world.scheduler.apply

        def watched(changes, nodes=None):
            names = [change.node for change in changes if isinstance(change, SetDown)]
            seen.extend(world.cloud.find(name).gone is None for name in names)
            apply(changes)

        monkeypatch.setattr(world.scheduler, "apply", watched)
        return seen

    return record


@pytest.mark.parametrize("cause", ["cut off", "forced", "stuck"])
def test_no_pod_is_force_deleted_while_its_vm_runs(force_deletions, cause):
    world = site(policy={"completing_timeout": 60})
    [task] = run_replicas(world, 1)
    [name], vm_existed = task.nodes, force_deletions(world)
    world.cloud.set_faults(ignored_termination=1.0)
    if cause == "cut off":
        world.scheduler.cut_off(name)
    elif cause == "forced":
        world.service.steer(RetireNode(name, force=True, by="operator"))
    else:
        world.scheduler.nodes[name].agent.stuck = True
        world.scheduler.cancel(task)

    world.run_for(HOUR)
    assert vm_existed == [] and "termination_overdue" in problems(world)
    world.cloud.heal()
    world.run_for(300)

    assert vm_existed == [False] and name not in world.scheduler.nodes


def test_the_pods_of_a_held_node_whose_vm_is_unlisted_are_deleted_only_after_its_termination(force_deletions):
    world = started(world=KUBERNETES | {"termination_time": 0})
    [task] = run_replicas(world, 1)
    [name], vm_existed = task.nodes, force_deletions(world)
    world.service.steer(HoldNode(name, None, by="operator"))
    world.run_for(60)

    world.scheduler.cut_off(name)
    world.scheduler.agents[name].reachable = False
    world.cloud.set_faults(unlisted={name})
    world.run_for(280)

    assert vm_existed == [False] and name not in world.scheduler.nodes


def test_a_node_that_is_cut_off_is_a_problem_at_once():
    world = site()
    [task] = run_replicas(world, 1)
    world.scheduler.cut_off(task.nodes[0])
    world.run_for(10)
    assert "not responding" in problems(world)["node_unusable"]["message"]


def test_jobs_are_not_evicted_if_they_fit_only_when_packed_more_tightly_than_the_scheduler_does():
    """The job of 3 CPUs would go to the node with 4 free, after which only one of those of 2 CPUs fits."""
    world = site(sizes={"eight": {"cpus": 8, "memory": "16GiB", "price": 0.4}})
    tasks = [task for cpus in (3, 2, 2, 1) for task in run_replicas(world, 1, cpus=cpus)]
    world.scheduler.cancel(tasks.pop())
    world.add_static_node("a-three", cpus=3, memory_mib=16384)
    world.add_static_node("b-four", cpus=4, memory_mib=16384)
    world.run_for(HOUR)
    assert not world.scheduler.evictions

    world.add_static_node("c-two", cpus=2, memory_mib=16384)
    world.run_for(HOUR)
    assert not world.alive and longest_outage_s(tasks) < 10


def test_a_lower_price_does_not_replace_full_nodes_by_others_of_the_same_offer():
    world = site()
    run_replicas(world, 16)

    world.restart(make_settings(sizes={"four": FOUR["four"] | {"price": 0.16}}))
    world.run_for(HOUR)

    assert len(world.instances) == 4 and not world.scheduler.evictions


def test_old_nodes_at_a_limit_move_their_jobs_to_each_other_which_makes_room_for_a_replacement():
    world = site(policy={"max_age": HOUR}, max_nodes=4)
    tasks = run_replicas(world, 16)
    world.run_for(HOUR + 60)

    shrink_to_one_on_each_node(world, tasks)
    world.run_for(3 * HOUR)

    assert len(world.alive) <= 2 and len(world.instances) > 4


def test_an_old_node_whose_evictions_are_refused_keeps_the_others_waiting():
    world = site(policy={"max_age": HOUR}, scheduler={"poll": 30})
    run_replicas(world, 16)
    world.scheduler.evictions_refused = True

    world.run_for(6 * HOUR)

    assert len([each for each in decisions(world, "drain") if "its jobs have room" in each.reason]) == 1
    assert len(world.instances) < 4 + 8
