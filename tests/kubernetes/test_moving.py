"""Consolidation and replacements, with the daemon beside the real control plane."""

import pytest

from tests.kubernetes.objects import ANY_TAINT, SMALL, budget, deployment, pod
from tests.support.kubelets import running

pytestmark = pytest.mark.kubernetes

SOON = {"consolidate_after": 2}


def scale(plane, name, replicas):
    plane.call(
        "PATCH", f"/apis/apps/v1/namespaces/default/deployments/{name}", {"spec": {"replicas": replicas}}
    )


def ready_pods(plane):
    pods = plane.pods(fieldSelector="status.phase=Running").values()
    return sum("deletionTimestamp" not in each["metadata"] for each in pods)


def reasons(site):
    return [node["reason"] for node in site.daemon.cli("status", "--json").json["nodes"]]


def leave_one_pod_on_each_node(site, placed):
    """Shrink the Deployment `web`. Its ReplicaSet deletes the pods of the lowest deletion cost first."""
    kept = {node: name for name, node in placed.items()}.values()
    dear = {"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "1"}}}
    for name in kept:
        site.plane.call("PATCH", f"/api/v1/namespaces/default/pods/{name}", dear)
    scale(site.plane, "web", len(kept))
    assert len(set(site.wait_running(len(kept)).values())) == len(kept)


def test_sixteen_replicas_that_shrink_to_four_end_on_one_vm(make_site, plane):
    site = make_site(policy=SOON)
    plane.create(deployment("web", 16, "500m"), budget("web", 0))
    site.daemon.start()
    leave_one_pod_on_each_node(site, site.wait_running(16))
    site.wait(lambda: "budget web, which allows no eviction" in reasons(site)[0], "the budget to be named")
    site.wait_polls(4)
    assert len(site.cloud.vms) == 4 and not site.daemon.lines(" drain ")

    plane.call(
        "PATCH",
        "/apis/policy/v1/namespaces/default/poddisruptionbudgets/web",
        {"spec": {"maxUnavailable": 1}},
    )
    site.wait(lambda: len(site.cloud.vms) == 1, "three VMs to go")

    assert set(site.wait_running(4).values()) == set(site.cloud.vms)
    assert len(site.cloud.launched) == 4 and not site.daemon.lines(" cancel ")


def test_a_cheaper_vm_is_ready_before_the_drain_and_the_service_keeps_a_ready_pod(make_site, plane):
    large = {"cpus": 8, "memory": "16GiB", "price": 0.3}
    site = make_site(policy=SOON, pools={"cpu": {"sizes": {"small": SMALL, "large": large}}})
    plane.create(deployment("web", 8, 1))
    site.wait(lambda: len(plane.pods()) == 8, "the pods")
    site.daemon.start()
    [old] = set(site.wait_running(8).values())
    site.cloud.booting, site.cloud.admit = True, lambda _: None
    scale(plane, "web", 2)
    site.wait(lambda: site.cloud.launched == ["large", "small"], "the replacement's launch")
    site.wait_polls(3)
    assert not site.taints(old)

    site.cloud.booting = False
    site.wait_log("emptying.*is the last ready pod of its controller")
    site.wait_polls(2)
    assert ready_pods(plane) == 1
    site.cloud.admit = running
    site.wait(lambda: old not in site.cloud.vms, "the large VM to go")

    assert set(site.wait_running(2).values()) == set(site.cloud.vms) and len(site.cloud.launched) == 2


def test_old_nodes_are_replaced_one_at_a_time(make_site, plane):
    site = make_site(policy={"max_age": 15})
    plane.create(deployment("web", 3, 2))
    site.daemon.start()
    old, fewest, most_tainted = set(site.wait_running(3).values()), 3, 0

    def all_are_replaced():
        nonlocal fewest, most_tainted
        fewest = min(fewest, ready_pods(plane))
        most_tainted = max(most_tainted, str(plane.nodes()).count("'nodemanager/closed'"))
        return old.isdisjoint(site.cloud.vms)

    site.wait(all_are_replaced, "the old VMs to go")
    assert fewest >= 2 and most_tainted == 1


def test_an_only_replica_keeps_its_old_node_until_its_owner_allows_the_eviction(make_site, plane):
    site = make_site(policy={"max_age": 8})
    plane.create(deployment("web", 1, 1))
    site.daemon.start()
    [(name, old)] = site.wait_running(1).items()

    def problem():
        return [
            each for each in site.daemon.cli("status", "--json").json["problems"] if name in each["message"]
        ]

    assert "is the only replica of its controller" in site.wait(problem, "a problem")[0]["message"]
    assert len(site.cloud.launched) == 1 and not site.taints(old)
    allowed = {"metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}}}
    plane.call("PATCH", f"/api/v1/namespaces/default/pods/{name}", allowed)
    site.wait(lambda: old not in site.cloud.vms, "the old VM to go")


def test_a_pod_that_tolerates_every_taint_is_evicted_once_and_does_not_keep_the_vm(make_site, plane):
    site = make_site(limits={"max_nodes": 1})
    plane.create(pod("first"))
    site.daemon.start()
    [node] = site.wait_running(1).values()
    plane.create(deployment("operator", 1, "100m", tolerations=ANY_TAINT))
    seen = set(site.wait_running(2))
    site.may_kill = True
    site.wait_polls(2)  # Creation times are in whole seconds.

    assert site.daemon.cli("retire", node).status == 0
    site.wait(
        lambda: seen.update(plane.pods(fieldSelector=f"spec.nodeName={node}")) or node not in plane.nodes(),
        "the node",
    )

    assert len(seen) == 3 and [name[:9] for name in site.cloud.killed] == ["operator-"]
    assert node not in plane.placements().values()
