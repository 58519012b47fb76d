"""Moves that must not begin, with the daemon beside the real control plane."""

import pytest

from tests.kubernetes.objects import ANY_TAINT, SMALL, budget, deployment, near, node, pod
from tests.kubernetes.test_moving import SOON, leave_one_pod_on_each_node, ready_pods, reasons, scale

pytestmark = pytest.mark.kubernetes

WEB = "/apis/apps/v1/namespaces/default/deployments/web"
TWO_SIZES = {"cpu": {"sizes": {"small": SMALL, "large": {"cpus": 8, "memory": "16GiB", "price": 0.3}}}}
UNREADY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}


def start_on_one_large_vm(site, web):
    site.plane.create(web)
    site.wait(lambda: len(site.plane.pods()) == 8, "the pods")
    site.daemon.start()
    assert len(set(site.wait_running(8).values())) == 1


def wait_until_kept_because(site, words):
    site.wait(lambda: words in str(reasons(site)), f"`{words}` in a node's reason")
    site.wait_polls(5)
    assert not site.daemon.lines(" drain ")


def test_a_node_with_pods_that_tolerate_its_taint_is_not_consolidated(make_site, plane):
    site = make_site(policy=SOON)
    plane.create(deployment("web", 4, 1, tolerations=ANY_TAINT))
    site.daemon.start()
    leave_one_pod_on_each_node(site, site.wait_running(4))

    wait_until_kept_because(site, "tolerates the node's taint")


def test_the_last_ready_pod_of_a_deployment_stays_while_its_update_is_stuck(make_site, plane):
    site = make_site(policy=SOON, pools=TWO_SIZES)
    web = deployment("web", 8, "900m")
    web["spec"]["strategy"] = {"rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}}
    annotations = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
    web["spec"]["template"]["metadata"]["annotations"] = annotations
    start_on_one_large_vm(site, web)
    site.cloud.admit = lambda _: None
    broken = {"metadata": {"labels": {"version": "broken"}}}
    scale(plane, "web", 2)
    site.wait_running(2)
    plane.call("PATCH", WEB, {"spec": {"template": broken}})
    site.wait_running(1)

    wait_until_kept_because(site, "is the last ready pod")

    assert ready_pods(plane) == 1


def test_an_only_replica_is_not_moved_while_it_is_still_starting(make_site, plane):
    site = make_site(policy=SOON, pools=TWO_SIZES)
    site.cloud.admit = lambda _: UNREADY
    start_on_one_large_vm(site, deployment("web", 8, 1))
    scale(plane, "web", 1)
    placed = site.wait_running(1)

    wait_until_kept_because(site, "is the only replica")

    assert plane.placements() == placed


def test_no_vm_is_bought_for_unready_pods_whose_budget_refuses_their_eviction(make_site, plane):
    site = make_site(policy=SOON, pools=TWO_SIZES)
    site.cloud.admit = lambda _: UNREADY
    plane.create(budget("web", 1))
    start_on_one_large_vm(site, deployment("web", 8, 1))
    scale(plane, "web", 2)
    placed = site.wait_running(2)

    wait_until_kept_because(site, "allows no eviction")

    assert plane.placements() == placed and site.cloud.launched == ["large"]


def test_consolidation_does_not_strand_a_pod_that_must_share_a_node_with_another(make_site, plane):
    """The scheduler would put `cache` on the emptiest node, which has no room for `app` beside it."""
    site = make_site(policy=SOON, scheduler={"evict_lone_replicas": True})
    plane.create(deployment("cache", 1, "500m"), deployment("app", 1, "1400m", affinity=near("cache")))
    site.daemon.start()
    site.wait_running(2)
    rest = {"memory": "16Gi", "pods": "110"}
    plane.create(pod("resident", 5, nodeName="a-large"))
    plane.create(node("b-small", {"cpu": "1500m", **rest}), node("a-large", {"cpu": "8", **rest}))

    wait_until_kept_because(site, "must share its node")

    assert all("nodeName" in each["spec"] for each in plane.pods().values())
