"""From a pending pod to a node, against the real control plane."""

import pytest

from tests.kubernetes.objects import (
    ANY_TAINT,
    GPU,
    container,
    daemon_set,
    deployment,
    pinned,
    pod,
)
from tests.support.kubelets import is_daemon, running

pytestmark = pytest.mark.kubernetes

STARTUP = "nodemanager/startup"


def test_scales_from_zero_and_back(make_site, plane):
    site = make_site()
    plane.create(*(pod(f"web-{n}", "200m") for n in range(20)), pod("huge", 400))
    site.wait(lambda: all(p["status"].get("conditions") for p in plane.pods().values()), "the verdicts")
    site.daemon.start()
    placed = site.wait_running(20)
    assert site.cloud.launched == ["small", "small"]
    [message] = site.wait(lambda: plane.events("huge"), "an Event")
    assert message == "impossible: no size can run it: the nearest, small, has 2 CPUs, not 400"
    assert "400" in site.daemon.cli("explain", "default/huge").out
    assert [node["state"] for node in site.daemon.cli("status", "--json").json["nodes"]] == ["busy"] * 2
    plane.delete_pods(*placed)
    site.wait_empty()
    assert len(site.cloud.launched) == 2
    assert not site.daemon.lines("problem")


def test_the_startup_taint_keeps_pods_off_ten_nodes_until_their_daemons_are_ready(make_site, plane):
    """A pod would fit in either daemon's place. Only one of the daemons tolerates the startup taint."""
    site = make_site(limits={"max_nodes": 10})
    site.cloud.admit = lambda each: None if is_daemon(each) else running()
    plane.create(daemon_set("network", "500m", tolerations=ANY_TAINT), daemon_set("logs", "500m"))
    plane.create(*(pod(f"web-{n}", "500m", {"app": "web"}) for n in range(30)))
    site.daemon.start()
    daemons = {"labelSelector": "app!=web", "fieldSelector": "spec.nodeName!="}
    site.wait(lambda: len(plane.pods(**daemons)) == 20, "both daemons on ten nodes")
    site.wait_polls(3)
    assert not plane.pods(labelSelector="app=web", fieldSelector="spec.nodeName!=")
    site.cloud.admit = running
    placed = site.wait_running(20, labelSelector="app=web")
    site.wait_polls(3)
    assert site.wait_running(20, labelSelector="app=web") == placed
    assert len(site.wait_running(20, labelSelector="app!=web")) == 20
    assert [node["spec"] for node in plane.nodes().values()] == [{}] * 10


def test_a_gpu_pod_buys_one_node_although_its_gpu_is_advertised_late(make_site, plane):
    gpu = {"cpus": 4, "memory": "16GiB", "gpus": 1, "price": 1}
    site = make_site(pools={"cpu": {"sizes": {"gpu": gpu}}})
    site.cloud.withheld = {GPU}
    plane.create(pod("train", containers=[container(limits={GPU: "1"})]))
    site.daemon.start()
    [name] = site.wait(plane.nodes, "a node")
    site.wait_polls(5)
    assert STARTUP in site.taints(name)
    assert f"awaits 1 {GPU}" in site.daemon.cli("status", "--json").json["nodes"][0]["reason"]
    site.cloud.withheld = set()
    assert site.wait_running(1) == {"train": name}
    assert site.cloud.launched == ["gpu"]


def test_three_pinned_pods_of_ten_cpus_buy_two_machines_of_two_numa_nodes(make_site, plane):
    size = {"cpus": 32, "memory": "64GiB", "numa_nodes": 2, "reserved_cpus": 1, "price": 1}
    kubelet = {"cpu_manager_policy": "static", "topology_manager_policy": "single-numa-node"}
    site = make_site(pools={"cpu": {"sizes": {"small": None, "numa": size}, "kubelet": kubelet}})
    site.cloud.booting = True
    plane.create(*(pod(f"solver-{n}", containers=[pinned(10)]) for n in range(3)))
    site.daemon.start()
    site.wait(lambda: len(site.cloud.launched) == 2, "two machines")
    site.wait_polls(3)
    assert site.cloud.launched == ["numa", "numa"]

    # The scheduler may yet put all three on the first ready node. That rejection must be reported.
    rejected = {"phase": "Failed", "reason": "TopologyAffinityError"}
    site.cloud.admit = lambda each: rejected if each["metadata"]["name"] == "solver-2" else running()
    site.cloud.booting = False
    assert "default/solver-2 (TopologyAffinityError)" in site.wait_log("admitting pods on")


@pytest.mark.parametrize("gated", [True, False])
def test_a_node_that_turns_out_otherwise_than_the_file_says_is_bought_only_twice(make_site, plane, gated):
    site, odd = make_site(), {"key": "odd", "effect": "NoSchedule"}
    site.cloud.edit_node = lambda node: node["spec"].update(taints=[odd, *node["spec"]["taints"] * gated])
    plane.create(pod("web"))
    site.daemon.start()
    site.wait(lambda: len(site.cloud.launched) == 2, "a second VM")
    site.wait_empty()
    site.daemon.kill()
    plane.create(pod("later", "500m"))
    site.daemon.start()
    site.wait(lambda: "has the taint odd:NoSchedule" in str(plane.events("later")), "an Event")
    assert site.cloud.launched == ["small", "small"]


def test_nothing_is_lost_or_bought_twice_over_a_restart_of_the_api_server(make_site, plane):
    site = make_site()
    plane.create(deployment("web", 1, 2))
    site.daemon.start()
    before = site.wait_running(1)
    plane.stop("kube-apiserver")
    try:
        site.wait_log("could not be read for five polls")
        site.wait_log("reading the scheduler failed")
    finally:
        plane.start_api_server()
    plane.create(pod("later", 2))
    assert before.items() < site.wait_running(2).items()
    plane.delete_pods("later")
    site.wait(lambda: list(site.cloud.vms) == list(before.values()), "the second VM to go")
    assert len(site.cloud.launched) == 2


def test_only_the_holder_of_the_lease_acts_and_another_takes_over(make_site, plane):
    site = make_site(scheduler={"lease_duration": 40}, limits={"max_nodes": 2})
    plane.create(pod("first", 2))
    site.daemon.start()
    site.wait_running(1)
    standby = site.add_daemon("second").start()
    site.wait_log("stands by for .*holds the lease", standby)
    plane.create(pod("second", 2), pod("third", 2))
    site.wait_running(2)
    assert not standby.lines(" (launch|open|drain) ")
    site.daemon.process.terminate()
    site.daemon.process.wait()
    site.daemon.process = None
    plane.delete_pods("third", "second", "first")
    site.wait_empty()
    assert len(site.cloud.launched) == 2
    assert len(standby.lines(" terminate ")) == 2
