"""VMs that share the cluster's name but belong to another Slurm, beside the real daemon and its commands."""

import shutil

import pytest

from tests.support.live import NODEMANAGER

pytestmark = pytest.mark.slurm


def test_another_schedulers_vm_is_reported_and_outlives_the_daemon_a_trial_and_decommission(make_live):
    live = make_live(limits={"max_nodes": 1})
    tags = {"nodemanager-cluster": "lab", "nodemanager-pool": "cpu", "nodemanager-scheduler": "another"}
    foreign = live.cloud.add_vm("lab-abc-0", tags)

    doctor = live.cli("doctor", "--boot", "--json").json
    assert not doctor["errors"]
    [finding] = [each for each in doctor["findings"] if foreign.name in each["message"]]
    assert finding["level"] == "warning"

    live.start()
    live.complete(live.submit())
    problems = live.cli("status", "--json").json["problems"]
    assert [each for each in problems if foreign.name in each["message"]]
    live.stop()

    decommission = live.cli("decommission", "--yes")
    assert decommission.status == 0
    assert foreign.name in decommission.out
    assert live.cloud.alive == [foreign]
    _, trial, worker = (vm.tags["nodemanager-scheduler"] for vm in live.cloud.launched)
    assert trial == worker != "another"


def test_a_staging_copy_of_the_controller_and_its_journal_leaves_a_busy_vm_alone(live):
    live.start()
    job = live.submit()
    node = live.wait_running(job)
    live.stop()
    lab, staging = live.lab, live.second_daemon()
    shutil.copytree(live.state_dir, staging.state_dir)
    (lab.dir / "staging").mkdir()
    conf = lab.dir / "staging.conf"
    conf.write_text(
        lab.conf.read_text().replace(f"{lab.dir}/state", f"{lab.dir}/staging") + "SlurmctldPort=7817\n"
    )
    lab.popen("env", f"SLURM_CONF={conf}", "slurmctld", "-D")
    staging.configure(policy={"boot_timeout": 3})
    with staging.log_file.open("a") as log:
        lab.popen("env", f"SLURM_CONF={conf}", *NODEMANAGER, "run", "--config", staging.config, stderr=log)
    staging.wait_log(f"booted for another scheduler.*{node}")
    staging.wait_polls(5)
    assert not live.cloud.calls("terminate")
    live.complete(job)
