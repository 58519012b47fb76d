"""Drains, removal and death, in the model and in Slurm."""

import pytest

from nodemanager.model.errors import SchedulerError
from nodemanager.model.snapshot import DrainState, Remove, SetDown, SetDrainState, SetHold


def test_a_drained_node_finishes_its_job_and_only_then_can_be_removed(site):
    site.add(a="small", b="big")
    job = site.submit()
    site.started(job)
    site.set_drain_state("a", DrainState.RETIRING)
    assert site.started(site.submit()) == {"b"}
    with pytest.raises(SchedulerError):
        site.port.apply([Remove("a"), SetHold("b", 2e9)])
    assert site.node("b").held_until == 2e9
    assert site.running()[job] == {"a"}
    site.cancel(job)
    site.wait(lambda: site.node("a").empty)
    site.port.apply([Remove("a"), Remove("never-joined")])
    assert set(site.port.read_nodes()) == {"b"}


def test_a_node_undrained_while_busy_does_not_respond_for_a_moment(site):
    site.add(a="small")
    site.started(site.submit())
    # Slurm pings at its own times, so its flag may come and go between two reads.
    assert any(_undrains_unresponsive(site, "a") for _ in range(20))
    assert site.started(site.submit()) == {"a"}
    assert site.node("a").responding


def _undrains_unresponsive(site, name):
    site.set_drain_state(name, DrainState.IDLE)
    site.set_drain_state(name, DrainState.OPEN)
    return not site.node(name).responding


def test_an_administrators_drain_replaces_ours_and_is_not_overwritten_unseen(site):
    site.add(a="small")
    site.set_drain_state("a", DrainState.IDLE)
    site.drain("a", "fans")
    site.port.apply([SetDrainState("a", DrainState.TERMINATING, DrainState.IDLE)])
    assert (site.node("a").drain_state, site.node("a").reason) == (DrainState.EXTERNAL, "fans")
    site.resume("a")
    assert site.started(site.submit()) == {"a"}


def test_ended_jobs_are_reported_and_move_last_busy(site):
    site.add(a="big")
    before = site.node("a").last_busy
    cancelled, good, bad = site.submit(), site.submit(2), site.submit(2, fails=True)
    site.started(cancelled)
    site.cancel(cancelled)
    site.wait(lambda: len(site.port.read().ended) == 2 and site.node("a").empty)
    ended = {job.id: (job.failed, job.nodes) for job in site.port.read().ended}
    assert ended == {good: (False, ("a",)), bad: (True, ("a",))}
    assert site.node("a").last_busy > before


def test_a_dead_node_looks_healthy_to_all_but_a_probe_until_it_is_set_down(site):
    site.add(a="big")
    requeued, not_requeued, cancelled = jobs = site.submit(), site.submit(requeue=False), site.submit()
    for job in jobs:
        site.started(job)
    assert site.port.probe([site.node("a")]) == {"a"}
    site.kill("a")
    assert site.port.probe([site.node("a")]) == set()
    assert (site.node("a").drain_state, site.node("a").down) == (DrainState.OPEN, False)
    site.cancel(cancelled)
    assert site.node("a").completing
    assert set(site.running()) == {requeued, not_requeued}

    site.port.apply([SetDown("a")])
    node = site.wait(lambda: site.node("a").empty and site.node("a"))
    assert (node.drain_state, node.down) == (DrainState.LOST, True)
    assert set(site.waiting()) == {requeued}
    assert site.waiting()[requeued].begin_at < site.unix_time() + 30


def test_the_scheduler_gives_up_on_a_dead_node_and_requeues_with_a_delay(make_site):
    site = make_site(slurmd_timeout=6)
    site.add(a="small")
    job = site.submit()
    site.started(job)
    site.kill("a")
    site.wait(lambda: site.node("a").down and job in site.waiting())
    node = site.node("a")
    assert (node.drain_state, node.reason, node.responding) == (DrainState.EXTERNAL, "Not responding", False)
    assert site.unix_time() + 30 < site.waiting()[job].begin_at < site.unix_time() + 125


def test_a_removed_node_whose_agent_runs_can_register_again_and_is_drained(site):
    site.add(a="small")
    site.set_drain_state("a", DrainState.TERMINATING)
    site.port.apply([Remove("a")])
    assert not site.port.read_nodes()
    site.register_again("a")
    assert site.wait(site.port.read_nodes)["a"].drain_state is DrainState.STARTUP


def test_a_controller_restart_keeps_drains_holds_templates_and_jobs(site):
    site.add(a="small", b="small")
    job = site.submit()
    site.started(job)
    site.set_drain_state("b", DrainState.IDLE)
    site.port.apply([SetHold("a", 2e9)])
    before = site.port.read()
    site.stop_controller()
    site.start_controller()
    site.wait(lambda: site.node("a").responding and site.node("b").drain_state is DrainState.IDLE)
    after = site.port.read()
    assert (after.nodes["a"].held_until, after.partitions) == (2e9, before.partitions)
    assert site.running() == {job: {"a"}}
    assert after.nodes["b"].last_busy >= before.nodes["b"].last_busy, "22.05 resets it, and 26.05 keeps it"
