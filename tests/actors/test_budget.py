"""`limits.budget`: the month ends within 5% of it, and no job is killed for that."""

import pytest

from nodemanager.core.events import HoldNode
from nodemanager.model.snapshot import DrainState
from nodemanager.simulator.world import EPOCH
from tests.support.worlds import SMALL, decisions, drain_state, started, verdicts

HOUR = 3600
DAY = 24 * HOUR
BUDGET = 20
ONE_AN_HOUR = {"small": {**SMALL, "price": 1.0}}


def site(**settings):
    return started(**{"limits": {"budget": BUDGET}, "sizes": ONE_AN_HOUR, **settings})


def backlog(world):
    world.submit(HOUR, cpus=2, time_limit=HOUR, copies=1000)


def jobs_that_end_early(world):
    world.submit(600, cpus=2, time_limit=2 * HOUR, copies=1000)


def jobs_that_share_nodes(world):
    for number in range(300):
        world.submit(1000 + 37 * (number % 60), cpus=1, time_limit=HOUR)


def wide_jobs(world):
    for _ in range(200):
        world.submit(1200, cpus=2, nodes=3, time_limit=1200)


def a_stream_with_no_backlog(world):
    for number in range(300):
        world.loop.call_later(number * 400, lambda: world.submit(HOUR, cpus=2, time_limit=HOUR))


def jobs_without_a_time_limit(world):
    world.submit(120, cpus=2, copies=5000)


@pytest.mark.slow
@pytest.mark.parametrize(("max_nodes", "restarts"), [(3, False), (10, True), (100, False)])
@pytest.mark.parametrize(
    "work", [backlog, jobs_that_end_early, jobs_that_share_nodes, wide_jobs, a_stream_with_no_backlog]
)
def test_the_money_is_used_and_not_overdrawn(work, max_nodes, restarts):
    world = site(max_nodes=max_nodes)
    work(world)
    for _ in range(100):
        world.run_for(1500)
        if restarts:
            world.restart()
    assert 0.88 * BUDGET <= world.bill() <= 1.05 * BUDGET
    assert not world.alive
    assert not world.scheduler.killed


def test_jobs_without_a_time_limit_commit_nothing_and_stop_when_the_money_is_spent():
    world = site()
    jobs_without_a_time_limit(world)
    world.run_for(600)
    assert len(world.alive) == 10
    world.run_for(DAY)
    assert world.bill() == pytest.approx(BUDGET, rel=0.05)


@pytest.mark.parametrize("nodes", [1, 100])
def test_a_job_that_the_money_would_not_pay_for_gets_no_vm(nodes):
    world = site(max_nodes=200)
    (task,) = world.submit(DAY, cpus=2, nodes=nodes, time_limit=DAY)
    world.run_for(HOUR)
    assert not world.instances
    assert verdicts(world, task)[0].setting == "limits.budget"


def test_short_jobs_run_beside_a_wide_one_that_is_too_costly_and_never_bring_up_enough_nodes_for_it():
    world = site()
    (wide,) = world.submit(DAY, cpus=2, nodes=4, time_limit=DAY)
    short = world.submit(600, cpus=2, time_limit=600, copies=20)
    world.run_until(lambda: all(task.end for task in short))
    world.run_for(HOUR)
    assert len(world.instances) == 3
    assert wide.start is None


def test_an_impossible_job_with_a_long_time_limit_slows_no_other():
    world = site(max_nodes=50)
    world.submit(cpus=64, time_limit=30 * DAY)
    tasks = world.submit(300, cpus=2, time_limit=600, copies=50)
    world.run_for(100)
    assert all(task.running for task in tasks)


def test_min_nodes_lapses_and_returns_with_the_month():
    world = site(pool={"min_nodes": 2})
    world.run_for(30 * DAY)
    assert world.bill() == pytest.approx(BUDGET, rel=0.05)
    assert len(world.instances) == 2
    world.run_for(DAY + 200)
    assert len(world.alive) == 2


def test_a_held_node_and_one_that_a_person_drained_are_not_touched():
    world = site(pool={"min_nodes": 2})
    world.run_for(200)
    held, drained = (vm.name for vm in world.alive)
    world.service.steer(HoldNode(held, by="ops"))
    world.scheduler.drain(drained, "for a look")
    world.run_for(DAY)
    assert [vm.name for vm in world.alive] == [held, drained]
    assert (drain_state(world, held), drain_state(world, drained)) == (DrainState.OPEN, DrainState.EXTERNAL)


def test_a_drained_node_takes_jobs_again_when_others_end_early():
    world = site()
    (long,) = world.submit(HOUR, cpus=2, time_limit=12 * HOUR)
    (other,) = world.submit(5 * HOUR, cpus=1, time_limit=5 * HOUR, begin_at=EPOCH + 600)
    world.run_until(lambda: other.running)
    (third,) = world.submit(60, cpus=2, time_limit=5 * HOUR)
    world.run_for(60)
    assert drain_state(world, other.nodes[0]) is DrainState.LIMIT
    world.run_until(lambda: long.end)
    world.run_for(60)
    assert drain_state(world, other.nodes[0]) is DrainState.OPEN
    assert third.start


def test_a_job_on_the_last_day_cannot_overdraw_the_next_month():
    world = site(world={"epoch": EPOCH + 31 * DAY - HOUR})
    (long,) = world.submit(2 * DAY, cpus=2, time_limit=2 * DAY)
    world.run_for(600)
    assert not decisions(world, "launch")
    world.scheduler.cancel(long)
    (short,) = world.submit(10 * HOUR, cpus=2, time_limit=10 * HOUR)
    world.run_until(lambda: short.running, timeout=200)


@pytest.mark.parametrize("step_s", [31 * DAY, -31 * DAY])
def test_a_clock_that_steps_into_another_month_and_back_loses_no_spend(step_s):
    world = site()
    world.submit(5 * HOUR, cpus=2, time_limit=5 * HOUR)
    world.run_until(world.settled)
    world.run_for(100)
    for seconds in (step_s, -step_s):
        world.loop.epoch += seconds
        world.run_for(60)
        spent = world.service.view().spending.spent
    assert spent == pytest.approx(world.bill(), abs=0.02)
