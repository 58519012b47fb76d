"""The policy's cost-saving features, `plan` and the model's figures, against real Slurm."""

import shutil
import time

import pytest

from nodemanager.journal import JournalReader
from tests.simulator.histories import job
from tests.support.agreement import compare

pytestmark = pytest.mark.slurm


def test_an_expensive_node_refuses_a_small_job_and_is_undrained_for_one_that_ends_in_time(make_live):
    live = make_live(policy={"close_after": 2, "launch_window": 0}).start()
    wide = live.submit("-c5 --time=60")
    node = live.wait_running(wide)
    live.wait(lambda: live.lab.nodes("Reason")[node] == "nodemanager:closed", "the node to be drained")

    endless = live.submit("-c2")
    assert live.cloud.find(live.wait_running(endless)).size == "small"
    brief = live.submit("-c2 --time=5")
    assert live.wait_running(brief) == node

    live.complete(wide, brief)
    live.wait_gone(node)
    assert live.jobs(endless) == {endless: "RUNNING"} and len(live.cloud.launched) == 2


def test_a_launch_waits_for_free_resources_where_jobs_are_ending(make_live):
    live = make_live(policy={"launch_window": 600})
    live.cloud.boot_delay = 20  # A job's end makes launches wait for one boot time.
    first = live.start().submit("-c1")
    node = live.wait_running(first)
    second = live.submit("-c1")
    assert live.wait_running(second) == node
    live.complete(first)
    third = live.submit("-c2")
    live.wait_log("policy.launch_window")
    live.finish(second)
    assert live.wait_running(third) == node and len(live.cloud.launched) == 1


def test_auto_grace_shrinks_once_idle_nodes_have_waited_in_vain(make_live):
    live = make_live(policy={"idle_grace": "auto"})
    live.cloud.boot_delay = 12
    live.start()
    *others, last = jobs = [live.submit("-c2") for _ in range(5)]
    live.wait_jobs(*jobs, state="RUNNING")
    node = live.wait_running(last)
    boot_time = max(each.ready_at - each.launched_at for each in records(live))
    live.wait_polls(2)  # The daemon learns for a user only once it has seen that user's jobs on the nodes.
    live.complete(*others)
    live.wait(lambda: len(live.cloud.alive) == 1, "the idle nodes to go")
    in_vain_at = time.monotonic() + boot_time
    live.wait(lambda: time.monotonic() > in_vain_at, "a boot time to pass")
    live.finish(last)
    assert "idle for 3s" in live.wait_decision("drain", node)
    assert "idle for 3s" not in live.decisions("drain")[0]


def records(live):
    def all_ready():
        nodes = JournalReader(live.state_dir).nodes(0)
        return all(node.ready_at for node in nodes) and nodes

    return live.wait(all_ready, "the journal to show every node ready")


def test_plan_counts_the_nodes_there_are_and_changes_nothing(make_live):
    live = make_live(limits={"max_nodes": 2}).start()
    live.wait_running(live.submit("-c2"))
    live.stop()
    shutil.rmtree(live.state_dir)
    for _ in range(2):
        live.submit("-c2 --mem=1G")
    before = len(live.cloud.calls("list")), live.states()

    report = live.cli("plan", "--json").json
    [launch] = report["launches"]
    assert (launch["size"], launch["count"], report["price_per_hour"]) == ("small", 1, 0.1)
    assert launch["jobs"] == [{"cpus": 2, "memory_mib": 1024, "gpus": 0, "count": 1}]
    assert report["unserved"] == [{"verdict": "blocked", "reason": "limits.max_nodes is 2", "count": 1}]
    assert (len(live.cloud.calls("list")), live.states()) == before and not live.state_dir.exists()


def test_the_model_agrees_with_real_slurm(make_live):
    """The tolerances allow for a starved machine. benchmarks/agreement.py makes the real measurement."""
    live = make_live(policy={"idle_grace": 15})
    live.cloud.boot_delay = 5
    jobs = [
        job(0, 25, cpus=7),
        *(job(1, 15, cpus=2) for _ in range(3)),
        *(job(30, 10, cpus=1) for _ in range(6)),
    ]
    real, model = compare(live, jobs)
    assert model.boots == pytest.approx(real.boots, abs=1)
    assert model.cost == pytest.approx(real.cost, rel=0.25)
