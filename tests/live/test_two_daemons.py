"""Two real daemons, each with a `state_dir` of its own, on one real Slurm and one cloud."""

import shutil
import signal

import pytest

pytestmark = pytest.mark.slurm


@pytest.fixture
def make_pair(make_live):
    def make(lease_duration, *slurm_conf):
        first = make_live(*slurm_conf, scheduler={"lease_duration": lease_duration}, limits={"max_nodes": 2})
        return first, first.second_daemon()

    return make


def status(live):
    return live.cli("status", "--json").json


def test_they_keep_one_limit_and_the_second_takes_over_with_the_pause_and_the_spend(make_pair):
    first, second = make_pair(12)
    first.start()
    second.start()
    jobs = [first.submit("-c 8") for _ in range(4)]
    first.wait_jobs(*jobs[:2], state="RUNNING")
    assert "stands by for" in second.cli("status").out
    assert second.cli("pause").status == second.cli("explain", jobs[0]).status == 1
    assert first.cli("pause", "--reason", "new image").status == 0
    second.wait(lambda: status(second)["paused"], "the pause to reach the lease")
    spent = status(second)["budget"]["spent"]

    first.kill()
    second.wait_log("holds the lease now")
    second.wait(lambda: status(second)["node_count"] == 2, "the VMs to be adopted")
    after = status(second)
    assert (after["standby"], after["pauses"][0]["reason"]) == (None, "new image")
    assert after["budget"]["spent"] > spent > 0

    first.start()
    assert status(first)["standby"]["holder"]
    assert second.cli("resume").status == 0
    second.complete(*jobs)
    second.wait_empty()
    assert len(second.cloud.launched) == 2


def test_a_restart_does_not_wait_and_a_clean_stop_hands_over_and_a_dry_run_takes_nothing(make_pair):
    first, second = make_pair(3600)
    second.start("--dry-run")
    second.wait_polls(2)
    assert "lab_lease" not in first.lab.run("scontrol", "-F", "show", "nodes")
    second.stop()

    first.start()
    second.start()
    first.kill()
    first.start()
    first.complete(first.submit())
    first.wait_empty()
    assert status(second)["standby"]

    assert first.stop() == 0
    second.complete(second.submit())
    refused = first.cli("decommission", "--yes")
    assert (refused.status, "holds the lease" in refused.err) == (1, True)
    assert second.stop() == 0
    assert first.cli("decommission", "--yes").status == 0
    assert "NodeName" not in first.lab.run("scontrol", "-F", "show", "nodes")


def test_a_holder_that_was_frozen_wakes_up_and_stands_by(make_pair):
    first, second = make_pair(9)
    first.start()
    second.start()
    first.daemon.send_signal(signal.SIGSTOP)
    jobs = [first.submit("-c 8") for _ in range(4)]
    second.wait_jobs(*jobs[:2], state="RUNNING")
    first.daemon.send_signal(signal.SIGCONT)
    first.wait_log("stands by for")
    second.complete(*jobs)
    assert not first.decisions("launch")
    assert len(first.cloud.launched) == 2


def test_a_reload_may_change_the_duration(live):
    live.start()
    live.configure(scheduler={"lease_duration": 77})
    assert live.cli("reload").status == 0
    live.complete(live.submit())
    assert '"duration":77' in live.lab.run("scontrol", "-F", "show", "node", "lab_lease")


def test_the_holder_keeps_the_lease_and_its_vm_when_the_controller_loses_its_state(make_pair):
    first, second = make_pair(30, "MessageTimeout=2")
    first.configure(policy={"boot_timeout": 20})
    first.start()
    second.start()
    first.wait_running(first.submit())
    first.lab.stop_controller()
    shutil.rmtree(first.lab.dir / "state")
    (first.lab.dir / "state").mkdir()
    first.wait(lambda: status(first)["standby"], "the lease to run out")
    first.lab.start_controller()
    first.wait(first.templates, "the templates")
    first.wait_empty()
    assert not second.lines("holds the lease now")
