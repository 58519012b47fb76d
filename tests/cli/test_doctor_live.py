"""`doctor --boot` as a process, and the checks at the start of `run`, against real Slurm."""

import signal
import subprocess

import pytest

from tests.support.lab_cloud import PANIC

pytestmark = pytest.mark.slurm


def test_beside_a_running_daemon_it_costs_one_vm_and_disturbs_no_job(make_live):
    live = make_live(policy={"idle_grace": 0}).start()
    node = live.wait_running(job := live.submit("-c2"))
    outcome = live.cli("doctor", "--boot")
    assert outcome.status == 0, outcome.out
    live.wait_polls(3)
    assert len(live.cloud.launched) == 2
    assert [vm.name for vm in live.cloud.alive] == list(live.lab.nodes()) == [node]
    assert live.lab.job(job) == "RUNNING"
    # A listing may show the trial's VM gone before the daemon has read that its node is terminating.
    trial = live.cloud.launched[1].name
    assert not [line for line in live.lines("WARNING|ERROR") if f" lost {trial}:" not in line]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_terminates_the_vm(live, how):
    live.cloud.boot_delay = 3600
    doctor = live.popen("doctor", "--boot", stdout=subprocess.PIPE)
    live.wait(lambda: live.cloud.alive, "the launch")
    doctor.send_signal(how)
    assert "the VM and its node are gone" in doctor.communicate(timeout=120)[0]
    assert (doctor.returncode, live.cloud.alive) == (130, [])


def test_a_broken_image_shows_its_console_and_is_terminated(make_live):
    live = make_live(provider="ec2", policy={"boot_timeout": 5})
    live.cloud.broken_image = True
    outcome = live.cli("doctor", "--boot")
    assert outcome.status == 1
    assert PANIC in outcome.out
    assert not live.cloud.moto.instances()


def test_run_logs_what_doctor_calls_an_error_and_serves_all_the_same(make_live):
    suspending = ("SuspendProgram=/bin/true", "ResumeProgram=/bin/true", "SuspendTime=600")
    live = make_live(*suspending, "DefMemPerCPU=0", provider="ec2")
    live.configure(pools={"cpu": {"launch": {"image": "ami-00000000000000000"}}})
    findings = live.cli("doctor", "--json").json["findings"]
    errors = [each for each in findings if each["level"] == "error"]
    assert [each["subject"] for each in errors] == ["power saving", "site: image of pool cpu"]
    live.start().wait_log("doctor: ", len(errors))
    for finding, line in zip(errors, live.lines("doctor: "), strict=True):
        assert all(words in line for words in ("ERROR", finding["subject"], finding["cure"]))


def test_two_vms_are_tried_for_names_a_user_and_a_folder(live):
    outcome = live.cli(
        "doctor", "--boot", "--nodes=2", "--user=daemon", f"--folder={live.lab.work}", "--json"
    )
    levels = {finding["subject"]: finding["level"] for finding in outcome.json["findings"]}
    assert [levels.get(subject) for subject in ("names", "user", "shared folder")] == ["ok"] * 3, outcome.out
    assert (outcome.status, len(live.cloud.terminated), live.lab.nodes()) == (0, 2, {})
    assert not list(live.lab.work.iterdir())
