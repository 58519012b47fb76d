"""`doctor --boot` on the modelled scheduler and cloud: whatever goes wrong, no job dies and no VM stays."""

from dataclasses import replace

import pytest
import yaml

from nodemanager.cli.single_vm import cheapest_offer
from nodemanager.configuration import from_mapping
from nodemanager.model.console import FAILURE
from nodemanager.model.findings import Finding, Level
from nodemanager.simulator.world import World
from nodemanager.tools.boot_trial import BootTrial, Time
from tests.settings.samples import CONFIG


class Site(World):
    def __init__(self, launch=(), policy=(), **options):
        data = yaml.safe_load(CONFIG)
        data["pools"]["cpu"]["launch"].update(launch)
        data["policy"].update(policy)
        super().__init__(from_mapping(data), **options)
        self.scheduler.run_test_job = self.run_test_job
        self.findings = []
        self.interrupts = []

    def run_test_job(self, node, timeout):
        self.run_for(30)
        [task] = self.submit(5)
        self.run_until(lambda: task.end is not None, timeout)
        return Finding(Level.OK, "", f"ran on {task.nodes[0]}")

    def sleep(self, seconds):
        self.run_for(seconds)
        if self.interrupts and self.now >= self.interrupts[0]:
            del self.interrupts[0]
            raise KeyboardInterrupt

    def trial(self, count=1):
        time = Time(self.loop.monotonic, self.loop.unix_time, self.sleep)
        offer = cheapest_offer(self.settings, None, None)
        BootTrial(self.settings, offer, self.scheduler, self.cloud, time, self.findings.append, count).run()
        return {finding.subject.partition(" (")[0]: finding.level for finding in self.findings}

    def is_clean(self):
        return not self.alive and not self.scheduler.read_nodes() and not self.scheduler.killed


ALL_WELL = dict.fromkeys(["launch", "boot", "join", "test job", "termination"], Level.OK)


def test_a_good_vm_goes_through_every_step_and_is_timed():
    site = Site(termination_time=20)
    assert site.trial() == ALL_WELL
    assert site.findings[-1].subject.startswith("termination (2")
    assert site.is_clean()


@pytest.mark.parametrize("idle_grace", [0, 600])
def test_a_running_daemon_neither_disturbs_it_nor_boots_another(idle_grace):
    site = Site(policy={"idle_grace": idle_grace})
    site.start()
    site.run_for(60)
    assert site.trial() == ALL_WELL
    site.run_for(3600)
    assert len(site.instances) == 1
    assert site.is_clean()


def test_a_daemon_cleans_up_after_a_trial_that_was_killed():
    site = Site()
    site.interrupts = [30, 30]
    with pytest.raises(KeyboardInterrupt):
        site.cloud.terminate, terminate = (lambda vms: None), site.cloud.terminate
        site.trial()
    assert "may still be billed" in site.findings[-1].message
    site.cloud.terminate = terminate
    site.start()
    site.run_for(3600)
    assert site.is_clean()


@pytest.mark.parametrize("moment", [1, 60, 91])
def test_an_interrupt_cleans_up(moment):
    site = Site()
    site.interrupts = [moment]
    with pytest.raises(KeyboardInterrupt):
        site.trial()
    assert site.is_clean()


def test_a_vm_that_never_joins_is_terminated():
    site = Site()
    site.cloud.set_faults(broken_image=1)
    assert site.trial()["join"] is Level.ERROR
    assert "did not join within 15m" in site.findings[-2].message
    assert site.is_clean()


def test_a_failed_boot_is_read_from_the_console_while_the_vm_still_runs():
    site = Site()
    site.cloud.set_faults(broken_image=1)
    site.cloud.console = lambda vm: f"nodemanager: running x\nno x\n{FAILURE}\nlogin:" * (20 < site.now < 50)
    assert site.trial()["join"] is Level.ERROR
    assert site.findings[-2].message.splitlines()[1:] == ["nodemanager: running x", "no x", FAILURE]
    assert site.now < 90
    assert site.is_clean()


def test_the_first_of_several_nodes_is_kept_from_the_daemon_until_the_last_has_joined():
    site = Site(policy={"idle_grace": 0})
    site.start()
    read_nodes, site.scheduler.run_test_job = site.scheduler.read_nodes, lambda *_: Finding(Level.OK, "", "")
    site.scheduler.read_nodes = lambda: dict(sorted(read_nodes().items())[: 1 if site.now < 400 else None])
    assert site.trial(count=2) == ALL_WELL
    assert site.is_clean()


def test_one_lost_vm_of_several_ends_the_trial_and_the_others():
    site = Site()
    site.loop.call_later(20, lambda: site.cloud.vanish(site.alive[1].name))
    assert Level.ERROR in site.trial(count=3).values()
    assert f"{site.instances[1].name} ended before" in site.findings[-2].message
    assert site.is_clean()


def test_a_launch_of_fewer_vms_than_were_asked_for_is_an_error_and_leaks_none():
    site = Site()
    launch = site.cloud.launch
    site.cloud.launch = lambda request: launch(replace(request, count=2))
    assert site.trial(count=3) == {"launch": Level.ERROR, "termination": Level.OK}
    assert "only 2 of 3" in site.findings[0].message
    assert site.is_clean()


def test_a_job_on_one_of_several_vms_keeps_that_one_alone():
    site = Site()
    site.submit(7200)
    assert site.trial(count=2)["termination"] is Level.ERROR
    [vm] = site.alive
    assert site.findings[-1].message.startswith(f"{vm.name} may still be billed")


def test_a_vm_that_vanishes_fails_at_once():
    site = Site()
    site.loop.call_later(20, lambda: site.cloud.vanish(site.alive[0].name))
    assert Level.ERROR in site.trial().values()
    assert site.now < 60
    assert site.is_clean()


def test_lost_replies_and_late_listings_leak_nothing():
    site = Site()
    site.cloud.set_faults(lost_reply=1, listing_lag=60)
    assert site.trial()["launch"] is Level.ERROR
    assert len(site.instances) == 1
    assert site.is_clean()


def test_each_zone_is_tried_before_giving_up(monkeypatch):
    site = Site(launch={"subnets": ["a", "b"]})
    site.cloud.set_faults(sold_out={"c7i.large"})
    requests, launch = [], site.cloud.launch
    monkeypatch.setattr(site.cloud, "launch", lambda request: requests.append(request) or launch(request))
    assert site.trial() == {"launch": Level.ERROR}
    assert [request.zone for request in requests] == ["a", "b"]
    assert requests[0].token != requests[1].token


def test_less_memory_than_planned_is_a_warning():
    assert Site(memory_scaling=0.8).trial() == {**ALL_WELL, "join": Level.WARNING}


@pytest.mark.parametrize(("runtime", "level"), [(300, Level.OK), (7200, Level.ERROR)])
def test_a_users_job_that_lands_on_the_vm_is_never_killed(runtime, level):
    site = Site()
    [task] = site.submit(runtime)
    assert site.trial()["termination"] is level
    site.start()
    site.run_until(site.settled)
    assert task.runs == 1
    assert not site.scheduler.killed


def test_a_node_that_an_administrator_drains_is_left_alone_as_the_daemon_would():
    site = Site()
    site.loop.call_later(100, lambda: site.scheduler.drain(site.alive[0].name, "looking into it"))
    site.scheduler.run_test_job = lambda *_: site.run_for(30) or Finding(Level.OK, "", "ran")
    assert site.trial()["termination"] is Level.ERROR
    assert "someone else drained it: looking into it" in site.findings[-1].message
    assert site.alive


def test_the_trial_terminates_only_what_the_daemons_rule_allows(monkeypatch):
    monkeypatch.setattr("nodemanager.tools.boot_trial.may_terminate", lambda *_: False)
    site = Site()
    assert site.trial()["termination"] is Level.ERROR
    assert site.alive


def test_nothing_is_terminated_while_the_scheduler_cannot_be_read():
    site = Site()
    site.loop.call_later(30, site.scheduler.stop_controller)
    assert site.trial()["termination"] is Level.ERROR
    assert site.alive
