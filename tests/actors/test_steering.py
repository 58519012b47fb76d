"""An operator's commands, the budget and weekly schedules."""

import pytest

from nodemanager.core.events import HoldNode, PausePools, ReleaseNode, ResumePools, RetireNode, RetireOutdated
from nodemanager.model.errors import InputError, NodeManagerError
from nodemanager.model.snapshot import DrainState
from tests.support.worlds import SMALL, decisions, drain_state, make_settings, run_jobs, started, verdicts

HOUR = 3600


def steer(world, command, *args, **options):
    return world.service.steer(command(*args, **options, by="ops"))


def test_a_hold_outlasts_the_journal_and_ends_on_release():
    world = started()
    (node,) = run_jobs(world)
    steer(world, HoldNode, node)
    world.run_for(HOUR)
    assert decisions(world, "steer")[0].by == "ops"
    world.restart(lose_journal=True)
    world.run_for(HOUR)
    assert run_jobs(world) == [node]
    steer(world, ReleaseNode, node)
    world.run_until(world.settled, timeout=120)


def test_a_timed_hold_takes_back_a_draining_node_and_ends_by_itself():
    world = started()
    (node,) = run_jobs(world)
    world.run_until(lambda: drain_state(world, node) is DrainState.IDLE)
    steer(world, HoldNode, node, HOUR)
    world.run_for(HOUR - 10)
    assert drain_state(world, node) is DrainState.OPEN
    world.run_until(world.settled, timeout=120)


def test_a_held_node_is_not_given_up_for_room():
    world = started(max_nodes=1)
    (node,) = run_jobs(world)
    steer(world, HoldNode, node)
    (task,) = world.submit(10, cpus=16)
    world.run_for(HOUR)
    assert task.start is None


@pytest.mark.parametrize("force", [False, True])
def test_retire_kills_a_job_only_by_force(force):
    world = started()
    (task,) = world.submit(1000)
    world.run_until(lambda: task.running)
    vm = world.alive[0]
    steer(world, RetireNode, vm.name, force)
    world.run_until(lambda: vm.terminated)
    assert bool(world.scheduler.killed) is force
    assert (task.end is None) is force


def test_retire_overrides_an_administrators_drain_but_not_a_hold():
    world = started()
    drained, held = run_jobs(world, 2)
    world.scheduler.drain(drained, "debugging")
    steer(world, HoldNode, held)
    world.run_for(10)
    steer(world, RetireNode, drained)
    with pytest.raises(NodeManagerError, match="release it first"):
        steer(world, RetireNode, held)
    world.run_for(100)
    assert [each.name for each in world.alive] == [held]


def test_only_our_nodes_can_be_steered():
    world = started()
    world.add_static_node("rack1")
    world.run_for(5)
    with pytest.raises(InputError, match="not a node that nodemanager booted"):
        steer(world, RetireNode, "rack1")
    with pytest.raises(InputError, match="no node nonesuch"):
        steer(world, HoldNode, "nonesuch")


def test_a_pause_stops_launches_drains_and_terminations_and_survives_a_restart():
    world = started()
    (node,) = run_jobs(world)
    world.run_until(lambda: drain_state(world, node) is DrainState.IDLE)
    steer(world, PausePools, reason="audit")
    (task,) = world.submit(10, cpus=16)
    world.run_for(HOUR)
    world.restart()
    world.run_for(HOUR)
    assert drain_state(world, node) is DrainState.OPEN
    assert len(world.instances) == 1
    assert "audit" in verdicts(world, task)[0].reason
    steer(world, ResumePools)
    world.run_until(world.settled, timeout=400)


def test_a_pause_of_one_pool_leaves_the_others_and_ends_when_it_said():
    sizes = [{"small": SMALL}, {"small": {**SMALL, "price": 0.2}}]
    world = started(
        pools={name: {"cloud": "site", "sizes": each} for name, each in zip("ab", sizes, strict=True)}
    )
    steer(world, PausePools, "a", world.loop.unix_time() + HOUR)
    run_jobs(world)
    world.run_for(HOUR)
    run_jobs(world)
    assert [each.vm.pool for each in world.instances] == ["b", "a"]


def test_a_roll_out_replaces_outdated_nodes_a_few_at_a_time_and_kills_nothing():
    world = started(pool={"min_nodes": 4})
    world.submit(2000, cpus=2)
    world.run_for(200)
    old = world.alive
    world.restart(make_settings(pool={"min_nodes": 4, "boot": {"before_join": "mount /home"}}))
    world.run_for(10)
    steer(world, RetireOutdated, 2)
    for _ in range(500):
        world.run_for(5)
        assert sum(drain_state(world, each.name) not in (None, DrainState.OPEN) for each in old) <= 2
    assert all(each.terminated for each in old)
    assert len(world.alive) == 4
    assert not world.scheduler.killed


def test_the_budget_stops_launches_kills_nothing_and_returns_with_the_month():
    world = started(limits={"budget": 1.0}, sizes={"small": SMALL})
    run_jobs(world, runtime=11 * HOUR)
    world.run_until(world.settled)
    world.run_for(100)
    world.restart()
    (task,) = world.submit(10)
    world.run_for(HOUR)
    assert verdicts(world, task)[0].setting == "limits.budget"
    world.run_until(lambda: task.start, timeout=32 * 86400)
    assert 0 < task.start - 31 * 86400 < 200
    assert not world.scheduler.killed


def test_time_limits_commit_the_budget_before_it_is_spent():
    world = started(limits={"budget": 1.0}, sizes={"small": SMALL})
    tasks = [world.submit(HOUR, cpus=2, time_limit=4 * HOUR)[0] for _ in range(8)]
    world.run_for(HOUR / 2)
    assert sum(task.running for task in tasks) == 2, "each commits 0.4, and a third would not fit whole"
    world.run_for(HOUR)
    assert sum(task.start is not None for task in tasks) == 4, "jobs that end early free their commitment"


def test_min_nodes_follows_the_week_in_its_time_zone():
    schedule = [{"when": "mon-fri 08:00-18:00", "min_nodes": 2}]
    world = started(pool={"schedule": schedule}, timezone="Asia/Tokyo")
    # The world begins on a Thursday at 09:00 there.
    counts = []
    for hours in (1, 7.9, 0.2, 13.8, 0.2, 24, 48):
        world.run_for(hours * HOUR)
        counts.append(len(world.alive))
    assert counts == [2, 2, 0, 0, 2, 0, 2]


def test_a_release_reaches_the_scheduler_even_if_the_exit_begins_first():
    world = started(policy={"idle_grace": 1})
    world.submit(30, cpus=2)
    world.run_until(lambda: world.alive and drain_state(world, world.alive[0].name) is DrainState.OPEN)
    steer(world, HoldNode, node := world.alive[0].name)
    world.run_for(HOUR)
    world.latencies["scheduler"] = (0.5, 0.5)
    steer(world, ReleaseNode, node)
    world.run_until(world.settled, timeout=120)
    assert not world.alive
