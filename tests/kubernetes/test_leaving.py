"""From an empty or retired node to no VM, against the real control plane."""

import math
import signal

import pytest

from nodemanager import schedulers
from nodemanager.model.snapshot import DrainState, SetDrainState, SetHold
from tests.kubernetes.objects import ANY_TAINT, budget, deployment, node, pod, settings_for

pytestmark = pytest.mark.kubernetes

CLOSED = "nodemanager/closed"
ROOMY = {"cpu": "64", "memory": "64Gi", "pods": "500"}
OURS = {"nodemanager": "lab", "nodemanager/pool": "cpu", "instancetype": "small"}


@pytest.fixture
def slow_scheduler(plane):
    yield plane.start_scheduler("slow", calls_per_second=5)
    plane.stop("slow")


@pytest.mark.parametrize("cause", ["idle", "retiring"])
def test_a_pod_that_the_scheduler_binds_after_the_taint_is_not_killed(
    make_site, plane, slow_scheduler, cause
):
    """A real scheduler has chosen the node, and its binding waits behind others. It is frozen meanwhile."""
    site = make_site(scheduler={"bind_wait": 100})
    kept, slow = {"karpenter.sh/do-not-disrupt": "true"}, {"schedulerName": "slow"}
    static = {"nodeSelector": {"static": "true"}, "tolerations": ANY_TAINT, **slow}
    plane.create(node("static", ROOMY, {"static": "true"}, [{"key": "static", "effect": "NoSchedule"}]))
    plane.create(pod("first", annotations=kept), pod("sign-of-life", 0, **static))
    site.daemon.start()
    name = site.wait_running(1)["first"]
    site.wait(lambda: plane.placements()["sign-of-life"], "the slow scheduler")
    slow_scheduler.send_signal(signal.SIGSTOP)
    plane.create(*(pod(f"ahead-{n}", 0, **static) for n in range(50)), pod("late", annotations=kept, **slow))
    slow_scheduler.send_signal(signal.SIGCONT)
    site.wait(lambda: len(plane.pods(fieldSelector="spec.nodeName=static")) > 20, "some bindings")
    slow_scheduler.send_signal(signal.SIGSTOP)
    if cause == "retiring":
        assert site.daemon.cli("retire", name).status == 0
    plane.delete_pods("first")
    site.wait(lambda: site.taints(name).get(CLOSED) == cause, "the taint")
    site.wait_polls(3)
    assert not plane.placements()["late"]
    slow_scheduler.send_signal(signal.SIGCONT)
    if cause == "idle":
        site.wait_log("cancel.*a job started on it")
        site.wait(lambda: not site.taints(name), "the taint to be lifted")
    else:
        site.wait_log("emptying.*default/late is kept by its annotation")
    assert site.wait_running(1) == {"late": name}
    assert not site.daemon.lines(" terminate ")


def test_a_drained_node_is_listed_afresh_however_far_the_watch_lags(plane, monkeypatch):
    monkeypatch.setattr("nodemanager.schedulers.kubernetes.pod_watch.PodWatch._note", lambda *_, **__: None)
    scheduler = schedulers.connect(settings_for(plane.least, scheduler={"bind_wait": 0}))
    plane.create(node("lab-a-0", ROOMY, OURS))
    scheduler.read()
    plane.create(pod("unseen", nodeName="lab-a-0"))
    assert not scheduler.read_nodes()["lab-a-0"].busy
    scheduler.apply([SetDrainState("lab-a-0", DrainState.TERMINATING, DrainState.OPEN)])
    assert scheduler.read_nodes()["lab-a-0"].busy


def test_a_drain_is_not_set_over_a_cordon_that_came_since_the_last_read(plane):
    scheduler = schedulers.connect(settings_for(plane.least))
    plane.create(node("lab-a-0", ROOMY, OURS))
    assert scheduler.read_nodes()["lab-a-0"].drain_state is DrainState.OPEN
    plane.call("PATCH", "/api/v1/nodes/lab-a-0", {"spec": {"unschedulable": True}})
    scheduler.apply([SetDrainState("lab-a-0", DrainState.IDLE, DrainState.OPEN)])
    assert CLOSED not in str(plane.nodes()["lab-a-0"]["spec"])
    for until in (2e9, math.inf, None):
        scheduler.apply([SetHold("lab-a-0", until)])
        assert scheduler.read_nodes()["lab-a-0"].held_until == until


def test_cordons_and_opt_outs_keep_empty_nodes_until_they_are_lifted(make_site, plane):
    site = make_site()
    plane.create(*(pod(f"p{n}", 2) for n in range(4)))
    site.daemon.start()
    placed = site.wait_running(4)
    cordoned, disabled, undisturbed, _ = names = list(placed.values())
    patches = [
        {"spec": {"unschedulable": True}},
        {"metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}}},
        {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}},
    ]
    for name, patch in zip(names, patches, strict=False):
        plane.call("PATCH", f"/api/v1/nodes/{name}", patch)
    plane.delete_pods(*placed)
    site.wait(lambda: len(plane.nodes()) == 3, "the plain node to go")
    site.wait_polls(2)
    assert set(site.cloud.vms) == {cordoned, disabled, undisturbed}
    assert site.daemon.cli("retire", cordoned).status == 0
    assert site.daemon.cli("release", disabled).status == 0
    lifted = {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": None}}}
    plane.call("PATCH", f"/api/v1/nodes/{undisturbed}", lifted)
    site.wait_empty()


def test_retire_evicts_as_far_as_a_budget_allows_even_over_a_restart(make_site, plane):
    site = make_site()
    plane.create(deployment("web", 1, 1), budget("web", 0), pod("bare"))
    site.daemon.start()
    placed = site.wait_running(2)
    [name] = set(placed.values())
    assert site.daemon.cli("retire", name).status == 0
    site.wait_log("emptying.*disruption budget")
    assert site.wait_running(1).items() < placed.items()
    site.wait(lambda: "bare" not in plane.pods(), "the pod without a budget to go")
    site.daemon.kill()
    site.daemon.start()
    path = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/web"
    plane.call("PATCH", path, {"spec": {"maxUnavailable": 1}})
    site.wait(lambda: name not in plane.nodes(), "the node to go")
    assert list(site.wait_running(1).values()) == list(site.cloud.vms)


def test_age_evicts_only_what_loses_no_work_and_force_ends_the_rest(make_site, plane):
    site = make_site(policy={"max_age": 12}, scheduler={"evict_lone_replicas": True})
    plane.create(deployment("web", 1, 1), pod("bare"))
    site.wait(lambda: len(plane.pods()) == 2, "both pods")
    site.daemon.start()
    site.wait_log("emptying.*default/bare has no controller")
    name = plane.placements()["bare"]
    site.wait(lambda: list(plane.pods(fieldSelector=f"spec.nodeName={name}")) == ["bare"], "web to move")
    site.may_kill = True
    assert site.daemon.cli("retire", name, "--force", "--yes").status == 0
    site.wait(lambda: name not in plane.nodes() and "bare" not in plane.pods(), "the node and its pod to go")
    assert site.cloud.killed == ["bare"]


def test_the_pods_of_a_lost_vm_are_ended_only_once_its_heartbeat_has_stopped(make_site, plane):
    site = make_site()
    plane.create(deployment("web", 1, 2))
    site.daemon.start()
    before = site.wait_running(1)
    [name] = before.values()
    site.wait_polls(2)  # A VM that was never listed would be awaited until boot_timeout.
    site.cloud.vms.pop(name)
    site.wait(lambda: site.taints(name).get(CLOSED) == "lost", "the node to be tainted")
    site.wait_polls(4)
    assert site.wait_running(1) == before
    site.cloud.vanish(name)
    silent = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    plane.call("PATCH", f"/api/v1/nodes/{name}/status", silent)  # As the controller would, in a minute.
    site.wait(lambda: name not in plane.nodes(), "the node to go")
    assert list(site.wait_running(1).values()) == list(site.cloud.vms)


def test_wiped_labels_are_put_back_even_after_a_restart(make_site, plane):
    site = make_site(pools={"cpu": {"features": ["team=web"]}})
    plane.create(pod("first"))
    site.daemon.start()
    name = site.wait_running(1)["first"]
    site.daemon.kill()
    plane.call("PATCH", f"/api/v1/nodes/{name}", {"metadata": {"labels": dict.fromkeys([*OURS, "team"])}})
    site.daemon.start()
    site.wait(lambda: plane.nodes()[name]["metadata"]["labels"].get("team") == "web", "the label")
    plane.delete_pods("first")
    site.wait_empty()
