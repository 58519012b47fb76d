"""Nodes that boot and yet cannot do their work."""

import pytest

pytestmark = pytest.mark.slurm


def test_a_node_that_fails_its_health_check_never_joins_and_is_replaced(make_live, tmp_path):
    fails_once = f"! mkdir {tmp_path}/checked"
    live = make_live(policy={"boot_timeout": 3600}, pools={"cpu": {"boot": {"health_check": fails_once}}})
    live.configure(clouds={"site": {"console": True}})
    job = live.start().submit()

    node = live.wait_running(job)
    sick = live.cloud.launched[0]
    assert node != sick.name
    live.wait_gone(sick.name)
    assert sick.terminated
    assert not live.decisions("open", sick.name)
    assert "starting slurmd" not in live.cloud.console(sick.name)
    assert live.lines(f"{sick.name} console: nodemanager: running health_check")


def test_a_node_that_slurm_drains_for_a_failed_prolog_is_replaced(make_live, tmp_path):
    prolog = tmp_path / "prolog"
    prolog.write_text(f"#!/bin/sh\n! /bin/mkdir {tmp_path}/ran\n")
    prolog.chmod(0o755)
    live = make_live(f"Prolog={prolog}", policy={"idle_grace": 600}).start()
    live.submit()

    assert "Prolog error" in live.wait_decision("drain")
    sick = live.cloud.launched[0]
    assert live.wait_running(live.submit()) != sick.name
    live.wait_gone(sick.name)
    assert sick.terminated


def test_a_node_that_fails_several_users_jobs_is_retired_but_one_broken_array_retires_nothing(make_live):
    live = make_live(policy={"idle_grace": 600}, pools={"cpu": {"min_nodes": 2}}).start()
    sick, sound = live.wait_idle(2)
    bystander = live.submit(f"-w {sound}", user="daemon")
    live.wait_running(bystander)

    live.wait_jobs(live.lab.sbatch(f"--array=1-8 -w {sick}", "false", user="nobody"), state="FAILED")
    live.wait_polls(2)
    assert not live.decisions("drain")

    for user in ("daemon", "bin"):
        live.lab.sbatch(f"-w {sick}", "false", user=user)
    live.wait_gone(sick)
    assert "3 users" in live.wait_decision("drain", sick)
    assert [vm.name for vm in live.cloud.terminated] == [sick]
    live.complete(bystander)


def test_a_node_that_reboots_under_a_job_is_replaced(make_live):
    live = make_live(policy={"idle_grace": 600}).start()
    vm = live.cloud.find(live.wait_running(live.submit()))
    live.wait_polls(2)  # Slurm tells a reboot by the second.

    live.lab.kill_node(vm.id)
    live.lab.boot(vm.id, vm.script)
    live.wait_gone(vm.name)
    assert "rebooted" in live.wait_decision("drain", vm.name)
    assert vm.terminated
