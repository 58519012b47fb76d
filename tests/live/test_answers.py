"""What `explain` and `cost` say of real jobs, from their submission until Slurm has forgotten them."""

import time

import pytest

pytestmark = pytest.mark.slurm


def explained(live, job):
    return live.cli("explain", job, "--json").json


def test_a_job_is_told_the_truth_at_every_stage(make_live):
    live = make_live(limits={"max_nodes": 1}, currency="EUR").start()

    first = live.submit("-c2 --time=120 --account=physics")
    assert explained(live, first)["verdict"] in ("booting", "starting", "running")
    node = live.wait_running(first)
    array = live.submit("--array=1-9:2 -c2 --time=60")
    said = [explained(live, f"{array}_{task}") for task in (1, 9)]
    assert [each["settings"] for each in said] == [["limits.max_nodes"]] * 2
    assert [each["starts_at"] - time.time() for each in said] == pytest.approx([7200, 6 * 3600], abs=120)
    assert explained(live, node)["goes_at"] - time.time() == pytest.approx(7 * 3600, abs=120)
    for absent in (f"{array}_2", f"{array}_999", "5000"):
        assert live.cli("explain", absent).status == 2

    live.lab.run("scancel", array)
    live.complete(first)
    live.wait(lambda: explained(live, first).get("outcome") == "completed", "the job's end to be recorded")
    assert explained(live, array)["reason"] == "it left the queue, and was not seen to run"
    costs = {row["name"]: row for row in live.cli("cost", "--by", "job", "--json").json["rows"]}
    assert costs[first]["work"] == pytest.approx(explained(live, first)["cost"], abs=2e-6) != 0
    assert " EUR" in live.cli("explain", first).out

    live.lab.stop_controller()
    assert explained(live, "5000")["verdict"] == "unknown"


def test_a_spent_account_keeps_no_node_and_its_running_job_is_not_killed(make_live):
    live = make_live(limits={"account_budgets": {"physics": 0.0002}}).start()
    running = live.submit("-c1 --account=physics")
    node = live.wait_running(running)
    live.wait(lambda: "drain" in live.states()[node], "the node to be drained")

    waiting = live.submit("-c1 --account=physics")
    assert explained(live, waiting)["setting"] == "limits.account_budgets.physics"
    live.complete(running)
    live.wait_gone(node)

    assert live.jobs(waiting) == {waiting: "PENDING"} and len(live.cloud.launched) == 1
