"""A read works only on what has changed, and still gives what a new adapter's first read does."""

import contextlib
import math
import random

import pytest

from nodemanager import schedulers
from nodemanager.model.errors import SchedulerError
from nodemanager.model.snapshot import DrainState
from nodemanager.model.vms import Vm, VmState
from nodemanager.schedulers.kubernetes import inventory, movable, node_reports, queue, running
from nodemanager.schedulers.kubernetes.expected_nodes import ExpectedNode
from nodemanager.schedulers.kubernetes.nodes import INSIST
from tests.kubernetes.memory_cluster import MemoryCluster
from tests.kubernetes.objects import daemon_set, node, pod, settings_for
from tests.kubernetes.random_changes import OURS, RandomChanges, drain_taint, stamp

SMALL = {"cpu": "2", "memory": "4Gi", "pods": "110"}
SAFE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
UNSCHEDULABLE = {"status": {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}}


@pytest.fixture
def cluster(monkeypatch):
    return MemoryCluster(monkeypatch)


def said_by(snapshot):
    """Return all that a snapshot says as plain values, except `last_busy`, which no first read can know."""
    moves = {name: snapshot.movable(name) for name in sorted(snapshot.nodes)}
    jobs = [*snapshot.waiting, *(job for each in moves.values() for job in each.jobs)]
    choices = {}
    if domains := snapshot.topology.domains(jobs, {}):
        for job in filter(domains.is_constrained, jobs):
            accepts, _, on_new_vm = domains.choices(job)
            allowed = {name for name, report in snapshot.nodes.items() if accepts(name, report.machine)}
            choices[job.id] = allowed, on_new_vm
    return {
        "nodes": {name: report._replace(last_busy=0) for name, report in snapshot.nodes.items()},
        "waiting": list(snapshot.waiting),
        "running": sorted(snapshot.running),
        "machines": dict(snapshot.machines),
        "failures": dict(snapshot.failures),
        "movable": moves,
        "choices": choices,
    }


def assert_shares_what_is_equal(before, after):
    def parts(snapshot):
        found = {"nodes": snapshot.nodes, "waiting": snapshot.waiting, "running": snapshot.running}
        found |= {("node", name): report for name, report in snapshot.nodes.items()}
        found |= {("waiting", job.id): job for job in snapshot.waiting}
        return found | {("running", job.id): job for job in snapshot.running}

    old = parts(before)
    assert [key for key, part in parts(after).items() if part == old.get(key) and part is not old[key]] == []
    assert len({id(job.shape) for job in after.waiting}) == len({job.shape for job in after.waiting})


@pytest.mark.parametrize("seed", range(8))
def test_a_read_equals_a_new_adapters_and_leaves_earlier_snapshots_alone(cluster, monkeypatch, seed):
    # A new adapter has learned nothing from earlier nodes, and its timers begin anew.
    monkeypatch.setattr(ExpectedNode, "learn", lambda *_: None)
    monkeypatch.setattr(inventory, "BINDINGS_PER_SECOND", math.inf)
    settings = settings_for("unused", scheduler={"bind_wait": 0})
    scheduler, changes, dice = schedulers.connect(settings), RandomChanges(cluster, seed), random.Random(seed)
    before = scheduler.read()
    said_before = said_by(before)
    for _ in range(60):
        for _ in range(dice.choice([1, 1, 2, 8])):
            changes.make_one()
            scheduler.note_vms("site", changes.vms)
            if dice.random() < 0.05:
                cluster.break_watches()
            if dice.random() < 0.2:
                cluster.deliver()
                cluster.failing = dice.choice(["", "Pod", "Namespace"])
                with contextlib.suppress(SchedulerError):
                    scheduler.read_nodes()
                cluster.failing = ""
        cluster.deliver()
        after, watches = scheduler.read(), cluster.count_watches()
        fresh = schedulers.connect(settings)
        fresh.note_vms("site", changes.vms)
        said = said_by(after)
        assert said == said_by(fresh.read())
        cluster.forget_watches_since(watches)
        assert said_by(before) == said_before
        assert_shares_what_is_equal(before, after)
        before, said_before = after, said


def test_only_the_changed_pods_and_their_nodes_are_worked_on(cluster, monkeypatch):
    for number in range(10):
        cluster.put(node(f"lab-a-{number}", SMALL, OURS), pod(f"waiting-{number}") | UNSCHEDULABLE)
        cluster.put(pod(f"running-{number}", annotations=SAFE, nodeName=f"lab-a-{number}"))
    scheduler, calls = schedulers.connect(settings_for("unused")), []
    said_by(scheduler.read())

    def spy_on(module, name):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args: calls.append(args[0][0]) or real(*args))

    spy_on(node_reports, "occupancy")
    spy_on(queue, "job_of")
    spy_on(running, "_job_of")
    spy_on(movable, "why_not_consolidated")
    cluster.put(*cluster.all("Node").values())  # Heartbeats.
    cluster.put(pod("running-3", 2, annotations=SAFE, nodeName="lab-a-3"), pod("new") | UNSCHEDULABLE)
    cluster.deliver()
    said_by(scheduler.read())
    assert calls == ["lab-a-3", "default/new", "default/running-3", "default/running-3"]


def test_an_eviction_that_the_watch_does_not_show_yet_makes_a_sibling_the_last_ready_pod(cluster):
    for name in ("lab-a-0", "lab-b-0"):
        replica = pod(name, nodeName=name) | {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
        replica["metadata"] |= {"uid": name, "ownerReferences": [{"uid": "web", "controller": True}]}
        cluster.put(node(name, SMALL, OURS), replica)
    scheduler = schedulers.connect(settings_for("unused"))
    assert not scheduler.read().movable("lab-a-0").why_not_now
    scheduler._changes.evictor._evicted["lab-b-0"] = "default/lab-b-0"
    assert "last ready pod" in scheduler.read().movable("lab-a-0").why_not_now


def test_a_change_to_a_node_alone_can_let_its_pods_move(cluster):
    cluster.put(made := node("lab-a-0", SMALL, OURS), pod("bare", nodeName="lab-a-0"))
    scheduler = schedulers.connect(settings_for("unused"))
    assert "nodemanager retire" in scheduler.read().movable("lab-a-0").why_not_emptied
    made["metadata"]["annotations"] = {INSIST: "true"}
    cluster.put(made)
    cluster.deliver()
    assert "nodemanager retire" not in scheduler.read().movable("lab-a-0").why_not_emptied


def test_reports_change_with_time_alone(cluster):
    silent = node("lab-a-0", SMALL, OURS)
    silent["status"]["conditions"][0]["status"] = "Unknown"
    cluster.put(silent, node("lab-b-0", SMALL, OURS, [drain_taint("idle")]))
    scheduler, seen = schedulers.connect(settings_for("unused")), []
    for cluster.now_mono in (0, 6, 301):
        nodes = scheduler.read().nodes
        seen.append((nodes["lab-a-0"].down, nodes["lab-b-0"].recently_drained))
    assert seen == [(False, True), (False, False), (True, False)]


def test_a_grace_period_ends_with_time_alone(cluster):
    ending = pod("ending", nodeName="lab-a-0")
    ending["metadata"]["deletionTimestamp"] = stamp(cluster.now + 30)
    cluster.put(node("lab-a-0", SMALL, OURS), ending)
    scheduler = schedulers.connect(settings_for("unused"))
    assert not scheduler.read().nodes["lab-a-0"].completing
    cluster.now += 31
    assert scheduler.read().nodes["lab-a-0"].completing


def test_an_open_nodes_wait_for_a_daemon_set_ends_with_time_alone(cluster):
    cluster.put(node("lab-a-0", SMALL, OURS), daemon_set("logs", "100m"))
    scheduler = schedulers.connect(settings_for("unused"))
    assert not scheduler.read().failures
    cluster.now_mono = 180
    assert list(scheduler.read().failures) == ["starting DaemonSet default/logs"]


def test_a_running_pod_is_on_the_vm_that_its_node_is_paired_with_later(cluster):
    host = node("host", SMALL, OURS)
    host["spec"]["providerID"] = "own://id"
    cluster.put(host, pod("web", nodeName="host"))
    scheduler = schedulers.connect(settings_for("unused"))
    assert [job.nodes for job in scheduler.read().running] == [("host",)]
    scheduler.note_vms("site", [Vm("id", "lab-a-0", VmState.RUNNING, 0, "cpu", "small")])
    assert [job.nodes for job in scheduler.read().running] == [("lab-a-0",)]


def test_a_drain_whose_lifting_failed_waits_again_for_late_bindings(cluster):
    cluster.put(node("lab-a-0", SMALL, OURS, [drain_taint("idle")]))
    scheduler = schedulers.connect(settings_for("unused"))
    scheduler.read()
    cluster.now_mono = 6
    assert not scheduler.read().nodes["lab-a-0"].recently_drained
    scheduler._inventory.forget_drain("lab-a-0")
    report = scheduler.read().nodes["lab-a-0"]
    assert (report.drain_state, report.recently_drained) == (DrainState.IDLE, True)


def test_a_drained_node_whose_last_pod_turns_up_on_another_is_listed_afresh_too(cluster):
    cluster.put(*(node(name, SMALL, OURS, [drain_taint("idle")]) for name in ("lab-a-0", "lab-b-0")))
    cluster.put(pod("db-0", nodeName="lab-a-0"))
    scheduler = schedulers.connect(settings_for("unused", scheduler={"bind_wait": 0}))
    scheduler.read()
    cluster.put(pod("db-0", nodeName="lab-b-0"), pod("unseen", nodeName="lab-a-0"))
    assert [report.busy for report in scheduler.read().nodes.values()] == [True, True]
