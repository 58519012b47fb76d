"""Choosing each job's market by its risk, and steering it there, on the real actors."""

import pytest

from nodemanager.core.events import PausePools, ResumePools
from nodemanager.model.demand import JobComponent
from nodemanager.model.machines import Resources
from nodemanager.model.snapshot import Steering
from nodemanager.policy.plan.expected_cost import MOST_RECLAIMS
from nodemanager.reports.jobs import explain_job
from tests.support.worlds import IMAGE, LARGE, ON_EC2, SMALL, decisions, make_settings, run_jobs, started

HOUR, DAY = 3600, 86400
SIZES = {"small": {**SMALL, "spot_price": 0.04, "interruptions": 0.9}}
"""A job of a few hours is cheaper on spot, and one of a day or more on demand."""
ON_DEMAND, SPOT = (Steering(frozenset({"small"}), spot) for spot in (False, True))


def options(sizes=SIZES, launch=IMAGE, max_nodes=50, **pool):
    pool = {"markets": ["spot", "on_demand"], "launch": launch, "steer_jobs": True, **pool}
    return {"clouds": ON_EC2, "sizes": sizes, "pool": pool, "max_nodes": max_nodes}


def site(**changes):
    """Return a world that has learned that ann's jobs take two days, and bob's ten minutes."""
    world = started(**options(**changes))
    run_jobs(world, 12, 2 * DAY, 30 * DAY, cpus=1, user="ann", features=["market=on_demand"])
    run_jobs(world, 48, 600, cpus=1, user="bob", features=["market=on_demand"])
    world.run_until(world.settled)
    world.cloud.instances.clear()
    return world


def start(world, runtime=DAY, **job):
    """Submit a job, wait until it runs, and return it with its first VM."""
    [task] = world.submit(runtime, **job)
    world.run_until(lambda: task.running, HOUR)
    return task, world.cloud.find(task.nodes[0]).vm


def steered(world):
    return list(world.scheduler.snapshot().steered.values())


@pytest.mark.parametrize("steer_jobs", [True, False])
@pytest.mark.parametrize(("user", "spot"), [("ann", False), ("bob", True)])
def test_the_market_follows_the_learned_run_time_even_after_a_restart(user, spot, steer_jobs):
    world = site(steer_jobs=steer_jobs)
    world.restart()
    assert start(world, user=user)[1].spot == spot


@pytest.mark.parametrize(("nodes", "spot"), [(1, True), (30, False)])
def test_a_wide_job_counts_the_risk_of_all_its_nodes(nodes, spot):
    world = started(**options())
    run_jobs(world, 48, HOUR, features=["market=on_demand"])
    world.run_until(world.settled)
    assert start(world, nodes=nodes)[1].spot == spot


def test_a_long_job_pays_a_little_more_for_a_safer_size():
    world = site(sizes=SIZES | {"safe": {**SMALL, "spot_price": 0.05, "interruptions": 0.01}})
    assert start(world, user="ann")[1].size == "safe"
    assert "small of pool cpu would cost less" in decisions(world, "launch")[-1].reason
    assert "counting reclaims" in decisions(world, "launch")[-1].reason
    world.scheduler.cancel(list(world.scheduler.tasks.values())[-1])
    world.run_until(world.settled)
    assert start(world, user="bob")[1].size == "small"


@pytest.mark.parametrize(("user", "market"), [("ann", "spot"), ("bob", "on_demand")])
def test_a_constraint_chooses_the_market(user, market):
    assert start(site(), user=user, features=[f"market={market}"])[1].spot == (market == "spot")


def test_a_job_that_cannot_be_requeued_runs_on_demand():
    shape = (JobComponent(Resources(1, 500), non_preemptible=True),)
    assert not start(site(), user="bob", shape=shape)[1].spot


@pytest.mark.parametrize(("steer_jobs", "shares_spot"), [(True, False), (False, True)])
def test_only_steering_keeps_a_long_job_off_a_spot_node_with_room(steer_jobs, shares_spot):
    world = site(steer_jobs=steer_jobs)
    world.submit(600, user="bob")
    world.run_for(30)
    [long] = world.submit(2 * DAY, user="ann")
    world.run_for(30)
    assert steered(world) == ([SPOT, ON_DEMAND] if steer_jobs else [])
    world.run_until(lambda: long.running)
    assert world.cloud.find(long.nodes[0]).vm.spot == shares_spot


def test_a_busy_spot_node_is_cordoned_and_reopened_only_for_a_job_that_is_cheaper_there():
    world = site()
    _, first = start(world, 600, user="bob")
    world.run_for(70)
    assert not start(world, user="ann", cpus=1)[1].spot
    world.submit(DAY, user="ann", features=["market=on_demand"])
    world.run_for(10)
    assert start(world, user="bob")[1] == first


def test_a_vm_for_several_jobs_is_bought_once_even_if_the_daemon_restarts_while_it_boots():
    world = started(**options(sizes=SIZES | {"large": {**LARGE, "spot_price": 0.2, "interruptions": 0.9}}))
    tasks = [world.submit(600, cpus=2, time_limit=600)[0] for _ in range(8)]
    world.run_for(30)
    world.restart(lose_journal=True)
    world.run_until(lambda: all(task.running for task in tasks), 100)
    assert [each.vm.size for each in world.instances] == ["large"]


def reclaim(world, task):
    runs = task.runs
    world.cloud.reclaim(task.nodes[0], notice=0)
    world.run_until(lambda: task.runs > runs, HOUR)
    return world.cloud.find(task.nodes[0]).vm


def test_a_job_that_is_reclaimed_too_often_runs_on_demand_whatever_spot_costs():
    sizes = {f"s{n}": {**SMALL, "spot_price": 0.001 * (n + 1), "interruptions": 0.01} for n in range(9)}
    world = started(**options(sizes))
    task, _ = start(world, 500, time_limit=600)
    markets = []
    for _ in range(MOST_RECLAIMS):
        world.run_for(5)
        markets.append(reclaim(world, task).spot)
        world.restart()
    assert markets == [True] * (MOST_RECLAIMS - 1) + [False]


def test_a_reclaim_teaches_the_zones_rate_and_the_journal_keeps_it():
    launch = IMAGE | {"subnets": ["subnet-0000000a", "subnet-0000000b"]}
    world = started(**options(launch=launch))
    task, first = start(world, 1200, time_limit=HOUR)
    world.run_for(60)
    world.cloud.reclaim(first.name, notice=0)
    world.scheduler.cancel(task)
    world.run_until(world.settled)
    world.restart()
    _, second = start(world, 1200, time_limit=HOUR)
    assert (first.zone, second.zone, second.spot) == (*launch["subnets"], True)


def test_our_features_come_off_on_a_pause_and_go_back_on_after_it():
    world = started(**options())
    world.submit(60, time_limit=60)
    world.run_for(10)
    world.service.steer(PausePools(by="ann"))
    world.run_for(3)
    assert steered(world) == []
    world.service.steer(ResumePools(by="ann"))
    world.run_for(3)
    assert steered(world) == [SPOT]


@pytest.mark.parametrize(("fault", "after"), [({"spot_sold_out": True}, [ON_DEMAND]), ({"quota": 0}, [])])
def test_our_features_follow_what_can_be_had(fault, after):
    world = started(**options())
    world.submit(60, time_limit=60)
    world.run_for(35)
    assert steered(world) == [SPOT]
    world.cloud.set_faults(**fault)
    world.cloud.stop(world.alive[0].name)
    world.run_for(80)
    assert steered(world) == after


def test_a_start_without_steer_jobs_or_a_journal_frees_the_jobs_of_a_killed_daemon():
    world = started(**options())
    world.submit(60, time_limit=60)
    world.run_for(10)
    world.kill()
    assert steered(world) == [SPOT]
    world.restart(make_settings(**options(steer_jobs=False)), lose_journal=True)
    world.run_for(3)
    assert steered(world) == []


def test_at_a_limit_a_job_takes_the_node_that_there_is():
    world = site(max_nodes=1)
    _, first = start(world, 600, user="bob")
    world.run_for(70)
    assert start(world, user="ann")[1] == first


def test_a_job_is_freed_for_a_static_node_that_falls_idle():
    world = started(**options())
    world.add_static_node("own", cpus=1)
    world.submit(30)
    [task] = world.submit(60, time_limit=60)
    world.run_for(25)
    assert steered(world) == [SPOT]
    world.run_for(15)
    assert task.nodes == ("own",)


def test_explain_gives_the_run_time_the_risk_and_both_costs_before_and_after_the_start():
    world = site()
    [task] = world.submit(DAY, user="ann")
    world.run_for(10)
    waiting = explain_job(world.service.view(), task.id)
    expected = waiting["expected"]
    assert expected["like_jobs"] == 12 and expected["run_time"] == pytest.approx(2 * DAY, rel=0.1)
    assert expected["on_demand"]["cost"] == pytest.approx(0.1 * expected["run_time"] / HOUR, rel=0.01)
    assert expected["spot"]["cost"] > expected["on_demand"]["cost"] and expected["spot"]["risk"] > 0.9
    assert waiting["steered"] == {"sizes": ["small"], "spot": False}
    world.run_for(200)
    running = explain_job(world.service.view(), task.id)
    assert running["verdict"] == "running" and running["expected"]["spot"]["risk"] == expected["spot"]["risk"]
    assert running["runs_on"] == [{"pool": "cpu", "size": "small", "spot": False}]
