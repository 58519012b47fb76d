"""The bounded wait of a new node for its DaemonSets."""

import pytest

from nodemanager.model.machines import OfferKey
from nodemanager.schedulers.kubernetes.daemon_waits import DaemonWaits
from nodemanager.schedulers.kubernetes.daemons import Daemon
from nodemanager.schedulers.kubernetes.expected_nodes import ExpectedNode
from nodemanager.schedulers.kubernetes.nodes import STARTUP_TAINT, KubeNode
from nodemanager.schedulers.kubernetes.pods import read_pod
from tests.kubernetes.objects import ANY_TAINT, GPU, daemon_set, pod, settings_for

NEW = Daemon("default/logs", "logs", None, awaited=True, is_ready_somewhere=False, failing_on=1)


def kube_node(name, starting=True, ready="True"):
    return KubeNode(name, name, "1", {}, {}, [STARTUP_TAINT._asdict()] * starting, False, (), ready)


class Gate:
    def __init__(self, **changes):
        settings = settings_for("unused", **changes)
        self.waits = DaemonWaits(settings)
        self._expected = ExpectedNode(settings, OfferKey("cpu", "small", False))

    def waits_at(self, now, daemon, node, *others, pods=()):
        self.waits.begin_read({each.name: each for each in (node, *others)}, [daemon], now)
        return bool(self.waits.review(node, self._expected, [daemon], pods)[0])


@pytest.mark.parametrize(
    ("daemon", "others", "changes", "wait_s"),
    [
        (NEW, [], {}, 180),
        (NEW._replace(is_ready_somewhere=True, failing_on=0), [kube_node("old", False)], {}, 180),
        (NEW._replace(failing_on=2), [kube_node("old", False)], {}, 30),
        (NEW._replace(failing_on=2), [kube_node("also new")], {}, 180),
        (NEW._replace(failing_on=2), [kube_node("dead", False, "Unknown")], {}, 180),
        (NEW, [], {"policy": {"boot_timeout": 200}}, 100),
    ],
    ids=["new", "works elsewhere", "fails elsewhere", "starts elsewhere", "on a dead node", "short boot"],
)
def test_how_long_a_node_waits(daemon, others, changes, wait_s):
    gate = Gate(**changes)
    waits = [gate.waits_at(now, daemon, kube_node("a"), *others) for now in (0, wait_s - 1, wait_s)]
    assert (waits, list(gate.waits.failures())) == ([True, True, False], ["starting DaemonSet default/logs"])


def test_a_daemon_set_that_overran_its_wait_is_waited_for_briefly_until_it_has_worked():
    gate = Gate()
    assert [gate.waits_at(now, NEW, kube_node("a")) for now in (0, 180)] == [True, False]
    assert [gate.waits_at(now, NEW, kube_node("b")) for now in (1000, 1030)] == [True, False]
    gate.waits_at(2000, NEW._replace(is_ready_somewhere=True, failing_on=0), kube_node("c"))
    assert [gate.waits_at(now, NEW, kube_node("d")) for now in (3000, 3030)] == [True, True]


def test_the_wait_begins_when_the_node_is_ready_but_a_daemon_that_runs_before_is_named():
    made = pod("logs-1", nodeName="a")
    made["metadata"] |= {"namespace": "default", "uid": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
    made["metadata"]["ownerReferences"] = [{"controller": True, "kind": "DaemonSet", "uid": "logs"}]
    gate, unready = Gate(), kube_node("a", ready="False")
    assert all(gate.waits_at(now, NEW, unready) for now in (0, 500))
    assert not gate.waits.failures()
    assert gate.waits_at(501, NEW, unready, pods=[read_pod(made)])
    assert gate.waits.failures()
    assert [gate.waits_at(now, NEW, kube_node("a")) for now in (600, 779, 780)] == [True, True, False]


@pytest.mark.kubernetes
def test_a_daemon_set_that_cannot_create_its_pods_is_named_and_stops_nothing(make_site, plane):
    """The node's GPU comes late, so that the pod can be seen while it waits."""
    site = make_site(scheduler={"daemonset_wait": 1}, pools={"cpu": {"sizes": {"small": {"gpus": 1}}}})
    site.cloud.withheld = {GPU}
    plane.create(daemon_set("logs", "100m", serviceAccountName="absent", tolerations=ANY_TAINT), pod("web"))
    site.daemon.start()
    site.wait_log("WARNING.*starting DaemonSet default/logs failed")
    warning = "DaemonSet default/logs does not become Ready"
    assert warning in site.daemon.cli("explain", "default/web").out
    site.cloud.withheld = set()
    [name] = site.wait_running(1).values()
    assert warning in site.daemon.cli("explain", name).out
    assert "kubectl describe daemonset -n default logs" in str(site.daemon.cli("status", "--json").json)
    site.wait(lambda: "default/logs is Ready on none" in site.daemon.cli("doctor").out, "doctor's warning")
    plane.call("DELETE", "/apis/apps/v1/namespaces/default/daemonsets/logs")
    site.wait_log("starting DaemonSet default/logs works again")
    assert site.cloud.launched == ["small"]
