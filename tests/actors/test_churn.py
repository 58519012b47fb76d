"""The causes of churn, one by one. Each scenario is also run with its cure taken out, and must then fail."""

from dataclasses import replace

import pytest

from nodemanager.actors import monitor
from nodemanager.core import scale_down
from nodemanager.model.capacity import Availability
from nodemanager.model.snapshot import DrainState, SetDrainState
from nodemanager.policy.node import capacity, repair, shutdown_steps
from nodemanager.policy.plan import claims, make_room, retry
from nodemanager.policy.plan.planner import plan
from tests.support.worlds import GRACE, decisions, drain_state, report, run_jobs, sizes_bought, started


def an_instant_of_idleness_keeps_the_node():
    world = started()
    (node,) = run_jobs(world)
    for _ in range(5):
        world.run_for(GRACE - 10)
        assert run_jobs(world) == [node]
    assert not decisions(world, "drain")


def without_the_grace(patch):
    patch.setattr("nodemanager.policy.node.idle_grace.IdleHistory.grace_s", lambda *_: 0)


def one_idle_report_is_not_enough():
    world = started(policy={"idle_grace": 0, "consecutive_idle_count": 5})
    run_jobs(world)
    world.run_for(7)
    assert not decisions(world, "drain")
    world.run_for(4)
    assert decisions(world, "drain")


def without_the_count(patch):
    update = monitor.update_timers
    patch.setattr(monitor, "update_timers", lambda *args: update(*args)._replace(first_idle_poll=0))


def a_job_that_lands_before_the_drain_runs_on():
    world = started()
    (node,) = run_jobs(world)
    apply, late = world.scheduler.apply, []

    def land_a_job_first(changes, seen=None):
        if not late and SetDrainState(node, DrainState.IDLE, DrainState.OPEN) in changes:
            late.extend(world.submit(600, cpus=2))
            world.loop.call_later(1.5, lambda: apply(changes))
        else:
            apply(changes)

    world.scheduler.apply = land_a_job_first
    world.run_until(lambda: drain_state(world, node) is DrainState.IDLE)
    assert late[0].running
    world.run_until(lambda: drain_state(world, node) is DrainState.OPEN, timeout=10)
    world.run_until(world.settled)
    assert not world.scheduler.killed
    assert len(world.instances) == 1


def without_the_second_read(patch):
    patch.setattr(shutdown_steps, "drain_and_empty", _only_drain)
    patch.setattr(scale_down, "why_stay", lambda *_: None)
    patch.setattr(scale_down, "may_terminate", lambda *_: True)


def _only_drain(node, report, _leaving):
    return (
        SetDrainState(node.name, DrainState.IDLE, DrainState.OPEN)
        if report.drain_state is DrainState.OPEN
        else None
    )


def demand_during_the_drain_takes_the_node_back():
    world = started()
    (node,) = run_jobs(world)
    world.run_until(lambda: drain_state(world, node) is DrainState.IDLE)
    assert run_jobs(world) == [node]
    assert len(world.instances) == 1
    assert "is waiting for it" in decisions(world, "cancel")[0].reason


def without_the_cancel(patch):
    patch.setattr(scale_down, "why_stay", lambda *_: None)


def without_taking_back(patch):
    real = capacity.availability_of
    patch.setattr(
        capacity,
        "availability_of",
        lambda node, fresh: Availability.UNAVAILABLE if node.shutdown else real(node, fresh),
    )


def a_limit_cuts_launches_and_not_demand():
    world = started(max_nodes=3, sizes={"small": {"cpus": 2, "memory": "4GiB", "price": 0.1}})
    world.scheduler.delays.schedule = world.scheduler.delays.backfill = 3 * GRACE
    run_jobs(world, 9, timeout=7200)
    assert len(world.instances) == 3


def with_the_queue_cut_to_the_limit(patch):
    def cut(inputs, *rest):
        places = inputs.offers.settings.limits.max_nodes - len(inputs.ours)
        return plan(replace(inputs, waiting=inputs.waiting[:places]), *rest)

    patch.setattr(retry, "plan", cut)


def a_claim_times_out_when_nothing_starts():
    world = started(max_nodes=2, policy={"claim_timeout": 300})
    for _ in range(6):
        world.submit(10, cpus=2, stalled=True)
    world.run_for(90 + 290)
    assert len(world.alive) == 2
    world.run_for(120)
    assert not world.alive
    world.run_for(400)
    assert len(world.instances) == 2
    world.run_for(200)
    assert sizes_bought(world) == ["large", "small", "small"]
    assert decisions(world, "launch")[-1].reason.endswith("job 1 did not start on small of pool cpu")


def without_claim_timeouts(patch):
    patch.setattr(claims.ClaimReview, "run", lambda _: claims.ClaimTimers())


def room_is_made_for_the_top_job():
    world = started(max_nodes=3, policy={"idle_grace": "1h"})
    run_jobs(world, 3)
    (large,) = world.submit(10, cpus=16)
    world.run_until(lambda: large.end, timeout=300)
    assert sizes_bought(world) == ["large", "small", "small", "small"]
    assert len(decisions(world, "terminate")) == 1


def without_making_room(patch):
    patch.setattr(make_room.RoomMaker, "choose", lambda *_: None)


def wiped_features_are_put_back():
    world = started(pool={"features": ["fast"]})
    (node,) = run_jobs(world, features=["fast"])
    world.scheduler.wipe_features(node)
    (task,) = world.submit(10, cpus=2, features=["fast"])
    world.run_until(lambda: task.end, timeout=30)
    assert report(world, node).machine.features == {"fast", "nodemanager=lab", "instancetype=small"}
    assert len(world.instances) == 1


def without_repair(patch):
    patch.setattr(repair, "repair_features", lambda *_: None)


CURES = [
    (an_instant_of_idleness_keeps_the_node, without_the_grace),
    (one_idle_report_is_not_enough, without_the_count),
    (a_job_that_lands_before_the_drain_runs_on, without_the_second_read),
    (demand_during_the_drain_takes_the_node_back, without_the_cancel),
    (demand_during_the_drain_takes_the_node_back, without_taking_back),
    (a_limit_cuts_launches_and_not_demand, with_the_queue_cut_to_the_limit),
    (a_claim_times_out_when_nothing_starts, without_claim_timeouts),
    (room_is_made_for_the_top_job, without_making_room),
    (wiped_features_are_put_back, without_repair),
]
FAILS_AT = {
    without_the_grace: "run_jobs(world) == [node]",
    without_the_count: 'not decisions(world, "drain")',
    without_the_second_read: "is DrainState.OPEN",
    without_the_cancel: "run_jobs(world) == [node]",
    without_taking_back: "run_jobs(world) == [node]",
    with_the_queue_cut_to_the_limit: "run_jobs(world, 9,",
    without_claim_timeouts: "not world.alive",
    without_making_room: "large.end",
    without_repair: "task.end",
}


@pytest.mark.parametrize("scenario", dict(CURES))
def test_cured(scenario):
    scenario()


@pytest.mark.slow
@pytest.mark.parametrize(("scenario", "sabotage"), CURES)
def test_fails_without_its_cure(scenario, sabotage, monkeypatch):
    """It must fail at the expected line, because a sabotage that merely breaks the daemon is no proof."""
    sabotage(monkeypatch)
    with pytest.raises((AssertionError, TimeoutError)) as failure:
        scenario()
    (statement,) = [str(entry.statement) for entry in failure.traceback if entry.name == scenario.__name__]
    assert FAILS_AT[sabotage] in statement
