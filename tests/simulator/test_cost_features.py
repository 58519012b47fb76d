"""The features that make the policy cheap, each tested on and off, on the real actors."""

import itertools

import pytest

from nodemanager.core.events import PausePools
from nodemanager.model.snapshot import DrainState
from nodemanager.simulator.replay.runner import replay
from tests.simulator.histories import job
from tests.support.worlds import decisions, drain_state, make_settings, sizes_bought, started, verdicts

HOUR = 3600


def cordoned_node(time_limit=None, **settings):
    """Return a world and the name of its large node, which runs a job of an hour and has free CPUs."""
    world = started(**settings)
    [wide] = world.submit(HOUR, cpus=9, time_limit=time_limit)
    world.run_for(300)
    return world, wide.nodes[0]


def placed(world, runtime=10, **options):
    [task] = world.submit(runtime, **options)
    world.run_until(lambda: task.nodes, 600)
    return task.nodes[0]


def test_a_small_job_does_not_keep_an_expensive_node_alive():
    bills = {}
    for close_after in (90, 0):
        world, node = cordoned_node(policy={"close_after": close_after})
        assert (placed(world, 10 * HOUR) == node) == (close_after == 0)
        world.run_until(world.settled)
        bills[close_after] = world.bill()
    assert bills == pytest.approx({90: 2.05, 0: 10.1}, abs=0.05)


@pytest.mark.parametrize(
    ("settings", "options"),
    [({}, {"cpus": 4}), ({}, {"time_limit": HOUR / 10}), ({"max_nodes": 1}, {})],
    ids=["it would need such a node", "it is likely to end before the others", "a limit allows no other"],
)
def test_a_cordoned_node_is_undrained_for_a_job_if(settings, options):
    world, node = cordoned_node(HOUR, **settings)
    assert drain_state(world, node) is DrainState.CORDONED
    submitted = world.now
    assert placed(world, **options) == node and world.now < submitted + 10
    assert sizes_bought(world) == ["large"]


def test_a_job_that_may_outlast_the_others_stays_off_a_cordoned_node():
    world, node = cordoned_node(HOUR)
    assert placed(world, time_limit=HOUR) != node


def test_cordoned_nodes_are_undrained_for_a_wide_job_at_a_limit():
    world = started(max_nodes=2)
    world.submit(HOUR, cpus=9, nodes=2)
    world.run_for(300)
    assert [drain_state(world, vm.name) for vm in world.alive] == [DrainState.CORDONED] * 2
    assert placed(world, nodes=2)


def test_a_cordoned_node_that_empties_is_idle_like_any_other():
    world, node = cordoned_node()
    world.run_until(lambda: not world.scheduler.unfinished)
    world.run_for(30)
    assert placed(world) == node and sizes_bought(world) == ["large"]


def test_a_node_is_not_cordoned_while_jobs_come_to_it_or_if_it_is_cheap_or_full():
    world = started()
    world.submit(HOUR, cpus=9)
    for _ in range(10):
        world.run_for(40)
        world.submit(20)
    others = [started(), started()]
    for other, cpus in zip(others, (1, 16), strict=True):
        other.submit(HOUR, cpus=cpus)
        other.run_for(600)
    assert not any(decisions(each, "close") for each in (world, *others))


def test_a_cordoned_node_stays_so_over_a_restart_and_is_undrained_by_a_pause_or_by_the_setting():
    world, node = cordoned_node()
    world.restart(lose_journal=True)
    world.run_for(10)
    assert drain_state(world, node) is DrainState.CORDONED and not decisions(world, "reopen")
    world.restart(make_settings(policy={"close_after": 0}))
    world.run_for(10)
    assert drain_state(world, node) is DrainState.OPEN

    world, node = cordoned_node()
    world.service.steer(PausePools(by="ann"))
    world.run_for(10)
    assert drain_state(world, node) is DrainState.OPEN


def chain(idle_grace, *gaps, world=None, user="ann"):
    """Run a workflow of 12 steps, which waits for each of the gaps in turn before its next step."""
    world = world or started(policy={"idle_grace": idle_grace})
    for gap in itertools.islice(itertools.cycle(gaps), 12):
        [task] = world.submit(100, cpus=2, user=user)
        world.run_until(lambda: task.end)  # noqa: B023
        world.run_for(gap)
    return world


def test_auto_grace_bridges_the_gaps_of_a_workflow_from_its_first_step():
    assert len(chain("auto", 20, 85, 50).instances) == 1
    assert len(chain(30, 50).instances) == 12


def test_auto_grace_learns_to_bridge_gaps_that_are_now_and_then_longer_than_a_boot():
    assert len(chain("auto", 20, 105).instances) == 2


def test_one_users_lone_jobs_do_not_cost_another_users_workflow_its_node():
    world = chain("auto", 600, user="bob")
    assert len(chain("auto", 50, world=world).instances) == 12 + 1


def test_auto_grace_learns_not_to_wait_in_vain():
    idled = [vm.terminated - vm.ready - 100 for vm in chain("auto", 600).instances]
    assert idled[0] == pytest.approx(95, abs=4) and idled[-1] < 10


def test_a_launch_waits_for_free_resources_where_jobs_are_ending():
    jobs = [job(0, 30), job(125, 30), job(145, 30)]
    runs = [replay(jobs, make_settings(policy={"launch_window": window}), 90) for window in (20, 0)]
    assert [len(run.vms) for run in runs] == [1, 2]
    assert runs[0].waits == pytest.approx(runs[1].waits, abs=1)


def test_a_trickle_of_identical_jobs_is_gathered_onto_a_size_of_better_value():
    sizes = {
        "small": {"cpus": 4, "memory": 8192, "price": 0.1},
        "large": {"cpus": 12, "memory": 8192, "price": 0.3},
    }
    jobs = [job(5 * index, HOUR, cpus=3) for index in range(5)]
    for window, expected in ((20, ["small", "large"]), (0, ["small"] * 5)):
        run = replay(jobs, make_settings(sizes=sizes, policy={"launch_window": window}), 90)
        assert [vm.offer.key.size for vm in run.vms] == expected
        assert run.waits[0] < 95, "the first job is not held"


def test_a_launch_that_waits_says_so_keeps_its_place_under_a_limit_and_goes_in_time():
    world = started(max_nodes=2)
    world.submit(10, cpus=2)
    world.run_for(110)
    [first], [second] = world.submit(HOUR, cpus=2), world.submit(HOUR, cpus=2)
    [third] = world.submit(HOUR, cpus=9)
    world.run_for(10)
    assert first.running and verdicts(world, second)[0].setting == "policy.launch_window"
    assert verdicts(world, third)[0].setting == "limits.max_nodes"
    world.run_for(13)
    assert sizes_bought(world) == ["small", "small"]
