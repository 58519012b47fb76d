"""The last steps of a node's removal, with the daemon beside the real control plane."""

import pytest

from tests.kubernetes.objects import daemon_set, deployment, pod
from tests.support.command_cloud import refusal

pytestmark = pytest.mark.kubernetes

EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers"
ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"


def problem_kinds(site):
    return {each["kind"] for each in site.daemon.cli("status", "--json").json["problems"]}


def test_the_pods_of_an_unreachable_node_are_force_deleted_only_once_its_vm_is_gone(
    make_site, plane, monkeypatch
):
    site = make_site(policy={"completing_timeout": 1})
    plane.create(pod("db-0", terminationGracePeriodSeconds=3600))
    site.daemon.start()
    [name] = site.wait_running(1).values()
    site.wait_polls(2)
    site.may_kill = True
    with monkeypatch.context() as patch:
        patch.setattr(site.cloud, "_terminate", lambda _: refusal("throttled"))
        site.cloud.kubelets[name].power_off()
        # As the node and taint controllers would, within six minutes:
        silent = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
        plane.call("PATCH", f"/api/v1/nodes/{name}/status", silent)
        site.wait(lambda: "node_unusable" in problem_kinds(site), "the problem")
        plane.call("DELETE", "/api/v1/namespaces/default/pods/db-0")

        site.wait(lambda: len(site.cloud.calls("terminate")) > 1, "two tries to terminate the VM")
        assert "db-0" in plane.pods() and problem_kinds(site)

    site.wait_empty()
    assert not plane.pods()


@pytest.fixture
def service(plane):
    spec = {"type": "NodePort", "selector": {"app": "web"}, "ports": [{"port": 80}]}
    plane.create({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec})
    yield
    plane.call("DELETE", "/api/v1/namespaces/default/services/web")


def awaited(site):
    [node] = site.daemon.cli("status", "--json").json["nodes"]
    return node["reason"].partition("its termination waits for ")[2]


@pytest.mark.usefixtures("service")
def test_a_leaving_node_leaves_the_load_balancers_once_they_need_it_for_no_pod(make_site, plane):
    site, kept = make_site(scheduler={"load_balancer_wait": 600}), {"karpenter.sh/do-not-disrupt": "true"}
    plane.create(pod("web", 1, {"app": "web"}, kept), pod("batch", 1, {}, kept))
    site.daemon.start()
    name = site.wait_running(2)["web"]
    assert site.daemon.cli("retire", name).status == 0
    site.wait_log("emptying")
    site.wait_polls(2)
    assert EXCLUDED not in plane.nodes()[name]["metadata"]["labels"]

    plane.delete_pods("web")
    site.wait(lambda: EXCLUDED in plane.nodes()[name]["metadata"]["labels"], "the label")
    assert "ToBeDeletedByClusterAutoscaler" in site.taints(name)
    plane.delete_pods("batch")
    site.wait(lambda: awaited(site) == "the load balancers to stop using it", "the wait")
    site.wait_polls(2)
    assert name in site.cloud.vms


@pytest.mark.parametrize("detaches", [True, False])
def test_volumes_get_a_bounded_time_to_detach(make_site, plane, detaches):
    site = make_site(scheduler={"detach_timeout": 600 if detaches else 3})
    plane.create(pod("db"))
    site.daemon.start()
    [name] = site.wait_running(1).values()
    spec = {"attacher": "example.com", "nodeName": name, "source": {"persistentVolumeName": "data"}}
    plane.call("POST", ATTACHMENTS, {"metadata": {"name": name}, "spec": spec})
    plane.delete_pods("db")
    if detaches:
        site.wait(lambda: awaited(site) == "volume data to detach", "the wait")
        site.wait_polls(2)
        assert name in site.cloud.vms and EXCLUDED in plane.nodes()[name]["metadata"]["labels"]
        plane.call("DELETE", f"{ATTACHMENTS}/{name}")
    site.wait_empty()


def test_neither_a_daemon_that_is_not_safe_to_evict_nor_an_expendable_pod_keeps_a_node(make_site, plane):
    site, logs = make_site(), daemon_set("logs", "100m")
    logs["spec"]["template"]["metadata"]["annotations"] = {
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"
    }
    low = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "expendable"}}
    plane.create(
        low | {"value": -100}, logs, pod("web"), pod("filler", "100m", priorityClassName="expendable")
    )
    site.daemon.start()
    site.wait_running(3)

    plane.delete_pods("web")

    site.wait_empty()  # The site checks that no pod was still there at the termination.


def test_a_spot_notice_moves_a_pod_with_a_local_volume_and_spares_one_without_a_controller(make_site, plane):
    site = make_site()
    plane.create(deployment("web", 1, 1, volumes=[{"name": "cache", "emptyDir": {}}]), pod("bare"))
    site.wait(lambda: len(plane.pods()) == 2, "both pods")
    site.daemon.start()
    name = site.wait_running(2)["bare"]

    notice = {
        "metadata": {"annotations": {"nodemanager/cordon": "interrupted"}},
        "spec": {"unschedulable": True},
    }
    plane.call("PATCH", f"/api/v1/nodes/{name}", notice)

    site.wait(lambda: len(set(site.wait_running(2).values())) == 2, "web to run elsewhere")
    assert plane.placements()["bare"] == name and len(site.cloud.launched) == 2
