"""Watches: what they save, and that their lag and their failures do no harm."""

import threading
from collections import Counter

import pytest

from nodemanager import schedulers
from nodemanager.model.errors import SchedulerError
from nodemanager.model.snapshot import DrainState, Remove, SetDrainState
from nodemanager.schedulers.kubernetes import watch
from nodemanager.schedulers.kubernetes.api import KubernetesApi
from tests.kubernetes.objects import daemon_set, node, pod, settings_for
from tests.support.slurm_lab import wait_for

pytestmark = pytest.mark.kubernetes

SMALL = {"cpu": "2", "memory": "4Gi", "pods": "110"}
OURS = {"nodemanager": "lab", "nodemanager/pool": "cpu", "instancetype": "small"}


@pytest.fixture
def scheduler(plane):
    return schedulers.connect(settings_for(plane.least, scheduler={"bind_wait": 0}))


@pytest.fixture
def calls(monkeypatch):
    """Count the requests other than watches that the test's own thread makes, by method and path."""
    counts, call, me = Counter(), KubernetesApi.call, threading.get_ident()

    def counting(self, method, path, body=None, **query):
        counts[method, path] += threading.get_ident() == me
        return call(self, method, path, body, **query)

    monkeypatch.setattr(KubernetesApi, "call", counting)
    return counts


@pytest.fixture
def lagging(monkeypatch):
    monkeypatch.setattr(watch.Watch, "_note", lambda *_, **__: None)


def test_nodes_daemon_sets_and_claims_are_listed_once(plane, scheduler, calls):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "watched"}}]
    plane.create(pod("web", volumes=volumes))
    wait_for(lambda: "does not exist" in str(scheduler.read().waiting), "the pod")
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "watched"}}
    plane.create(node("lab-a-0", SMALL, OURS), daemon_set("logs", 1), {**claim, "spec": spec})

    def shows_all():
        snapshot = scheduler.read()
        [machines] = snapshot.machines.values()
        has_claim = "has no volume" in str(snapshot.waiting)
        return has_claim and "lab-a-0" in snapshot.nodes and machines[""].capacity.cpus < 1.5

    wait_for(shows_all, "the node, the DaemonSet and the claim")
    assert max(calls.values()) == 1


@pytest.mark.parametrize("count", [1, 5], ids=["each by itself", "in one listing"])
def test_our_own_writes_show_however_far_the_watch_lags(plane, scheduler, lagging, count):
    names = [f"lab-a-{n}" for n in range(count)]
    plane.create(*(node(name, SMALL, OURS) for name in names))
    scheduler.read()
    for before, after in ((DrainState.OPEN, DrainState.IDLE), (DrainState.IDLE, DrainState.OPEN)):
        scheduler.apply([SetDrainState(name, after, before) for name in names])
        for _ in range(2):
            assert [each.drain_state for each in scheduler.read().nodes.values()] == [after] * count
    scheduler.apply([Remove(name) for name in names])
    assert scheduler.read().nodes == scheduler.read().nodes == {}


def test_a_written_node_is_read_back_only_until_the_watch_has_caught_up(plane, scheduler, calls):
    plane.create(node("lab-a-0", SMALL, OURS))
    scheduler.apply([SetDrainState("lab-a-0", DrainState.IDLE, DrainState.OPEN)])
    scheduler.apply([SetDrainState("lab-a-0", DrainState.OPEN, DrainState.IDLE)])

    def reads_for_free():
        calls.clear()
        return scheduler.read() and not calls.total()

    wait_for(reads_for_free, "a read that makes no call")
    assert scheduler.read().nodes["lab-a-0"].drain_state is DrainState.OPEN


def test_a_drain_that_someone_lifted_shows_however_far_the_watch_lags(plane, scheduler, lagging):
    taint = {"key": "nodemanager/closed", "value": "terminating", "effect": "NoSchedule"}
    plane.create(node("lab-a-0", SMALL, OURS, [taint]))
    assert scheduler.read().nodes["lab-a-0"].drain_state is DrainState.TERMINATING
    plane.call("PATCH", "/api/v1/nodes/lab-a-0", {"spec": {"taints": []}})
    assert scheduler.read().nodes["lab-a-0"].drain_state is DrainState.OPEN


def test_a_stalled_watch_fails_the_read_and_a_broken_one_is_replaced(plane, scheduler, monkeypatch):
    broken = threading.Event()

    def stalling(*_, **__):
        broken.wait()
        raise SchedulerError("the watch broke off")

    monkeypatch.setattr(KubernetesApi, "watch", stalling)
    for name in ("_WATCH_S", "_LATE_S", "_PATIENCE_S"):
        monkeypatch.setattr(watch, name, 0)
    try:
        scheduler.read()
        plane.create(node("static", SMALL))
        with pytest.raises(SchedulerError, match="the watch of /api/v1/nodes has stalled"):
            scheduler.read()
    finally:
        broken.set()
    monkeypatch.setattr(watch, "_PATIENCE_S", 60)
    assert list(scheduler.read().nodes) == ["static"]


def test_a_role_that_may_not_watch_nodes_still_works_and_is_reported(plane):
    kinds = ["nodes", "daemonsets"]
    rules = [{"apiGroups": ["", "apps"], "resources": kinds, "verbs": ["get", "list"]}]
    rules += [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]}]
    scheduler = schedulers.connect(settings_for(plane.account_with("lister", rules)))
    wait_for(lambda: len(scheduler.read().failures) == 2, "both refusals")
    plane.create(node("static", SMALL))
    snapshot = wait_for(lambda: (s := scheduler.read()).nodes and s, "the node")
    assert "rbac.yaml" in snapshot.failures["watching nodes"]
