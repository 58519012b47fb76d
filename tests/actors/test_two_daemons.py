"""Promise 11: of two daemons with journals of their own, one acts, and the other goes on where it stops."""

import pytest

from nodemanager.core.events import PausePools, ResumePools
from nodemanager.journal import MemoryJournal
from nodemanager.model.errors import NodeManagerError
from nodemanager.reports.status import summary
from nodemanager.simulator.host import Host
from nodemanager.simulator.world import World
from nodemanager.web.metrics import exposition
from tests.support.worlds import SMALL, make_settings, run_jobs

DURATION = 60
HOUR = 3600


@pytest.fixture(params=["slurm", "kubernetes"])
def make_pair(request):
    def make(**settings):
        settings = make_settings(**{"sizes": {"small": {**SMALL, "price": 1}}, "max_nodes": 4, **settings})
        world = World(settings, kubernetes=request.param == "kubernetes")
        first, second = Host(world, "first"), Host(world, "second")
        first.start()
        world.run_until(lambda: first.acts)
        second.start()
        world.run_for(5)
        return world, first, second

    return make


@pytest.fixture
def pair(make_pair):
    return make_pair()


def seconds_until_it_acts(host):
    began = host.world.now
    host.world.run_until(lambda: host.acts, timeout=600)
    return host.world.now - began


def spent(host):
    return host.service.view().spending.spent


def test_two_that_start_together_keep_to_one_limit():
    world = World(make_settings(sizes={"small": SMALL}, max_nodes=4))
    world.latencies["lease"] = 0.1, 0.1
    hosts = Host(world, "first"), Host(world, "second")
    for host in hosts:
        host.start()
    world.submit(600, cpus=2, copies=8)
    world.run_until(world.settled)
    assert len(world.instances) == 4
    assert sorted(bool(host.journal.decisions) for host in hosts) == [False, True]


def test_a_standby_says_for_whom_raises_no_alarm_and_takes_no_command(pair):
    world, first, second = pair
    world.submit(HOUR, cpus=2)
    world.run_for(600)
    view = second.service.view()
    status, metrics = summary(view), exposition(view).decode()
    assert status["standby"]["holder"] == "first"
    assert [(each["level"], "stands by for first" in each["message"]) for each in status["problems"]] == [
        ("notice", True)
    ]
    assert 'nodemanager_standby{holder="first"} 1.0' in metrics
    assert 'nodemanager_stale{source="scheduler"} 0.0' in metrics
    assert not any(view.counts.values())
    assert not second.journal.decisions
    assert summary(first.service.view())["standby"] is None
    with pytest.raises(NodeManagerError, match="stands by for first"):
        second.service.steer(PausePools(by="operator"))


def test_the_second_waits_out_a_killed_first_and_adopts_its_busy_vm(pair):
    world, first, second = pair
    [task] = world.submit(HOUR, cpus=2)
    world.run_until(lambda: task.start is not None)
    first.kill()
    assert DURATION * 5 / 6 <= seconds_until_it_acts(second) <= DURATION + 6
    world.run_until(world.settled)
    assert (len(world.instances), world.scheduler.killed) == (1, [])


def test_a_clean_stop_releases_the_lease(pair):
    _, first, second = pair
    first.stop()
    assert seconds_until_it_acts(second) <= 3


def test_a_clean_stop_keeps_it_while_a_launch_is_not_listed_yet(pair):
    world, first, second = pair
    world.cloud.set_faults(listing_lag=40.0)
    world.submit(600, cpus=2, copies=8)
    world.run_until(lambda: world.alive)
    first.stop()
    world.run_until(world.settled)
    assert second.acts
    assert len(world.instances) == 4


def test_a_daemon_that_is_restarted_does_not_wait_and_one_that_is_reloaded_never_stops(pair):
    world, first, second = pair
    first.kill()
    first.start()
    assert seconds_until_it_acts(first) <= 1
    first.reload()
    assert first.acts
    world.run_for(HOUR)
    assert (first.acts, second.acts) == (True, False)


def test_a_holder_that_is_cut_off_stops_well_before_the_other_begins(pair):
    world, first, second = pair
    world.run_for(100)
    first.store.reachable = False
    world.run_until(lambda: not first.acts, timeout=DURATION * 2 / 3)
    assert summary(first.service.view())["problems"][0]["level"] == "error"
    assert seconds_until_it_acts(second) >= DURATION / 3
    first.store.reachable = True
    run_jobs(world)
    assert first.service.view().standby.holder == "second"
    assert not first.journal.nodes


@pytest.mark.parametrize("call", ["launch", "terminate"])
def test_a_call_that_was_queued_does_not_go_out_once_the_lease_has_run_out(pair, call):
    world, first, second = pair
    second.kill()
    world.hang(call, before=DURATION)
    world.submit(10, cpus=2)
    world.run_until(lambda: world.cloud.fired[f"hung call: {call}"])
    first.store.reachable = False
    before = [(vm.name, vm.terminated) for vm in world.instances]
    world.run_for(HOUR)
    assert [(vm.name, vm.terminated) for vm in world.instances] == before
    first.store.reachable = True
    world.run_until(world.settled)


@pytest.mark.parametrize("loses_state", [False, True])
def test_both_stand_by_through_an_outage_and_then_the_holder_goes_on(pair, loses_state):
    world, first, second = pair
    world.scheduler.stop_controller()
    world.run_for(HOUR)
    assert (first.acts, second.acts) == (False, False)
    first.service.steer(PausePools(by="operator"))
    if loses_state:
        world.scheduler.lease = None
    first.store.reachable = False  # The other one is the first to hear from the controller.
    world.scheduler.restart_controller()
    world.run_for(10)
    first.store.reachable = True
    assert seconds_until_it_acts(first) <= 3
    world.run_for(HOUR)
    assert (first.acts, second.acts) == (True, False)
    assert first.service.view().pauses


def test_a_lease_that_someone_deletes_is_written_again_without_a_gap(pair):
    world, first, second = pair
    world.run_for(100)
    world.scheduler.lease = None
    with pytest.raises(TimeoutError):
        world.run_until(lambda: second.acts or not first.acts, timeout=600)


def test_a_pause_passes_to_the_next_holder_and_so_does_its_end(pair):
    world, first, second = pair
    first.service.steer(PausePools("cpu", reason="new image", by="ann"))
    world.run_for(0.1)
    first.kill()
    world.submit(60, cpus=2)
    world.run_for(HOUR)
    assert second.acts
    assert [(each.pool, each.reason, each.by) for each in second.service.view().pauses] == [
        ("cpu", "new image", "ann")
    ]
    assert not world.instances

    first.start()
    second.service.steer(ResumePools(by="ann"))
    world.run_for(0)
    second.reload()
    assert not second.service.view().pauses
    second.kill()
    seconds_until_it_acts(first)
    assert not first.service.view().pauses
    world.run_until(world.settled)


def test_a_pause_that_a_new_daemon_accepted_in_an_outage_is_kept(pair):
    world, first, second = pair
    first.kill()
    second.kill()
    world.scheduler.stop_controller()
    second.start()
    world.run_for(10)
    second.service.steer(PausePools(by="operator"))
    world.run_for(10)
    world.scheduler.restart_controller()
    seconds_until_it_acts(second)
    assert second.service.view().pauses


@pytest.mark.slow
def test_the_months_spend_is_counted_once_however_often_the_lease_changes_hands(pair):
    world, first, second = pair
    for holder, standby in [(first, second), (second, first)] * 2:
        world.submit(HOUR, cpus=2)
        world.submit(5 * HOUR, cpus=2)  # The next holder ends this one, unknown to this journal.
        world.run_for(3 * HOUR)
        holder.kill()
        world.run_for(10 * HOUR)
        assert spent(standby) == pytest.approx(world.bill(), rel=0.01)
        holder.start()
        standby.kill()
        standby.start()
        world.run_for(60)
        assert [spent(standby), spent(holder)] == pytest.approx([world.bill()] * 2, rel=0.01)
    world.loop.epoch += 31 * 24 * HOUR
    assert spent(first) == 0


def test_a_budget_that_one_has_spent_stops_the_other(make_pair):
    world, first, second = make_pair(limits={"budget": 2})
    run_jobs(world, runtime=2 * HOUR)
    world.run_until(world.settled)
    first.kill()
    world.submit(60, cpus=2)
    world.run_for(HOUR)
    assert second.acts
    assert len(world.instances) == 1


def test_a_lost_journal_gets_the_pause_and_the_spend_back_from_the_lease(pair):
    world, first, _ = pair
    run_jobs(world, runtime=HOUR)
    world.run_until(world.settled)
    first.service.steer(PausePools(by="operator"))
    world.run_for(1)
    first.kill()
    first.journal = MemoryJournal()
    first.start()
    seconds_until_it_acts(first)
    assert first.service.view().pauses
    assert spent(first) == pytest.approx(world.bill(), abs=0.05)
