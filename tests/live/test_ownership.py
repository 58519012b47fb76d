"""VMs that share the cluster's name but belong to another Slurm, beside the real daemon and its commands."""

import pytest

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
