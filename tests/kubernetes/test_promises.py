"""Promises 9 to 12, with the daemon beside the real control plane."""

import signal

import pytest

from nodemanager.model.vms import SCHEDULER_TAG
from tests.kubernetes.objects import deployment, pod

pytestmark = pytest.mark.kubernetes


def problems(site):
    return {each["kind"]: each for each in site.daemon.cli("status", "--json").json["problems"]}


@pytest.mark.parametrize("state", ["tainted", "unready", "pod with a finalizer"])
def test_9_a_vm_without_work_goes_whatever_its_node_shows(make_site, plane, state):
    site = make_site(policy={"idle_grace": 3})
    first = pod("first")
    first["metadata"]["finalizers"] = ["example.com/never"] * (state == "pod with a finalizer")
    plane.create(first)
    site.daemon.start()
    [name] = site.wait_running(1).values()
    if state == "tainted":
        taints = [{"key": "example.com/maintenance", "effect": "NoSchedule"}]
        plane.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": taints}})
    elif state == "unready":
        site.cloud.kubelets[name].power_off()
        unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
        plane.call("PATCH", f"/api/v1/nodes/{name}/status", unready)
    site.may_kill = state == "pod with a finalizer"

    plane.delete_pods("first")

    try:
        site.wait_empty()
    finally:
        plane.call("PATCH", "/api/v1/namespaces/default/pods/first", {"metadata": {"finalizers": None}})


def test_10_a_pod_that_fits_and_never_starts_is_backed_off_for_longer_each_time(make_site, plane):
    """Its scheduler has called it unschedulable, and then stopped."""
    site = make_site(policy={"claim_timeout": 2})
    plane.create(pod("stuck", schedulerName="gone"))
    verdict = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    plane.call("PATCH", "/api/v1/namespaces/default/pods/stuck/status", {"status": {"conditions": [verdict]}})
    site.daemon.start()

    site.wait(lambda: "booted for it for 4s" in str(plane.events("stuck")), "the first back-off")
    site.daemon.kill()
    site.daemon.start()
    site.wait(lambda: "booted for it for 8s" in str(plane.events("stuck")), "the second back-off")

    assert len(site.cloud.launched) == 2 and "job_stuck" in problems(site)


def test_11_a_vm_that_no_listing_shows_is_terminated_and_another_clusters_is_not(make_site, plane):
    site = make_site()
    plane.create(pod("first"))
    site.daemon.start()
    [name] = site.wait_running(1).values()
    site.wait_polls(2)
    site.cloud.add("lab-another-0", site.cloud.vms[name]["tags"] | {SCHEDULER_TAG: "another"})
    hidden = site.cloud.vms.pop(name)

    site.cloud.kubelets[name].power_off()
    silent = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    plane.call("PATCH", f"/api/v1/nodes/{name}/status", silent)
    site.wait(lambda: name not in plane.nodes(), "the node to go")

    assert {vm_id for call in site.cloud.calls("terminate") for vm_id in call.json["ids"]} == {hidden["id"]}
    assert list(site.cloud.vms) == ["lab-another-0"]


def test_12_status_is_clean_only_while_nothing_is_wrong(make_site, plane):
    site = make_site(scheduler={"timeout": 3, "lease_duration": 120})
    plane.create(deployment("web", 1, 1), pod("huge", 400))
    site.daemon.start()
    site.wait_running(1)
    assert list(problems(site)) == ["jobs_impossible"]
    plane.delete_pods("huge")
    site.wait(lambda: not problems(site), "a clean status")

    plane.signal("kube-apiserver", signal.SIGSTOP)
    try:
        site.wait(lambda: "stale" in problems(site), "the hung API server to show")
    finally:
        plane.signal("kube-apiserver", signal.SIGCONT)
