"""What is learned about a size from its real nodes."""

import json
import time

import pytest

from nodemanager import schedulers
from nodemanager.model.machines import OfferKey
from nodemanager.schedulers.kubernetes import samples
from nodemanager.schedulers.kubernetes.capacity import AntiAffinities
from nodemanager.schedulers.kubernetes.expected_nodes import ExpectedNode
from nodemanager.schedulers.kubernetes.needs import read_profile
from nodemanager.schedulers.kubernetes.nodes import read_node
from tests.kubernetes.objects import container, node, pod, settings_for
from tests.support.slurm_lab import wait_for

KEY = OfferKey("cpu", "small", False)
OURS = {"nodemanager": "lab", "nodemanager/pool": "cpu", "instancetype": "small"}
ODD = {"key": "odd", "effect": "NoSchedule"}
GOOD = {"allocatable": {"cpu": "2", "memory": "3800Mi", "pods": "110"}}
BAD = {
    "allocatable": {"cpu": "2", "memory": "1000Mi", "pods": "110"},
    "taints": [ODD],
    "labels": {"kubernetes.io/arch": "arm64"},
}
AS_CONFIGURED, AS_GOOD, AS_BAD = (3891, [], "amd64"), (3800, [], "amd64"), (1000, ["odd"], "arm64")


def taught(*kinds, static_pods=(), **changes):
    expected = ExpectedNode(settings_for("unused", **changes), KEY)
    for number, kind in enumerate(kinds):
        made = node(f"lab-a-{number}", **kind)
        made["metadata"] |= {"uid": str(number), "resourceVersion": "1"}
        for _ in range(2):  # A node is offered again at every read until it is opened.
            expected.learn(read_node(made), static_pods)
    return expected


def outline(expected):
    machine = expected.machines([], AntiAffinities())[""]
    taints = [taint.key for taint in machine.traits.taints]
    return machine.capacity.memory_mib, taints, dict(machine.traits.labels)["kubernetes.io/arch"]


@pytest.mark.parametrize(
    ("kinds", "outcome"),
    [
        ([BAD], AS_CONFIGURED),
        ([BAD, GOOD], AS_GOOD),
        ([GOOD, GOOD, BAD], AS_GOOD),
        ([BAD, GOOD, GOOD, BAD], AS_GOOD),
        ([BAD, BAD], AS_BAD),
        ([GOOD, GOOD, BAD, BAD], AS_BAD),
        ([BAD, BAD, GOOD, GOOD], AS_GOOD),
    ],
)
def test_two_of_the_last_three_nodes_must_agree(kinds, outcome):
    assert outline(taught(*kinds)) == outcome


def test_what_was_learned_is_recalled_until_the_pool_is_edited():
    proxy = container(cpu="500m") | {"ports": [{"containerPort": 1, "hostPort": 6443}]}
    static = read_profile(pod("proxy", containers=[proxy]), "kube-system", placed=True)
    before = taught(BAD, BAD, static_pods=[static])
    facts = json.loads(json.dumps(before.facts()))
    same, edited, damaged = taught(), taught(pools={"cpu": {"boot": {"join": "true"}}}), taught()
    same.recall(facts)
    edited.recall(facts)
    damaged.recall({key: {**fact, "samples": {"nodes": [7]}} for key, fact in facts.items()})
    machines = same.machines([], AntiAffinities())
    assert machines == before.machines([], AntiAffinities())
    assert machines[""].capacity.cpus == pytest.approx(1.5, abs=0.001)
    assert [port.number for port in machines[""].capacity.detail.ports] == [6443]
    assert outline(edited) == outline(damaged) == AS_CONFIGURED


@pytest.mark.parametrize(("retries", "hours"), [(0, 1), (1, 2), (4, 16), (5, 24), (5000, 24)])
def test_the_pause_before_a_retry_doubles_up_to_a_day(retries, hours):
    def may_retry(age_s):
        return samples.Samples([None, None], time.time() - age_s, retries).may_retry()

    assert (may_retry(hours * 3600 - 600), may_retry(hours * 3600)) == (False, True)


@pytest.mark.kubernetes
def test_a_size_is_tried_again_with_one_vm_if_only_what_was_learned_keeps_a_pod_off(plane, monkeypatch):
    scheduler = schedulers.connect(settings_for(plane.least))
    scheduler.read()

    def join(name):
        plane.create(node(name, GOOD["allocatable"], OURS, [ODD]))
        wait_for(lambda: name in scheduler.read().nodes, "the node")

    def is_tainted(pods):
        snapshot = wait_for(lambda: len((s := scheduler.read()).waiting) == pods and s, "the pods")
        return "odd" in [taint.key for taint in snapshot.machines[KEY][""].traits.taints]

    join("lab-a-0")
    join("lab-a-1")
    plane.create(pod("huge", 400))
    with monkeypatch.context() as later:
        later.setattr(samples, "FIRST_RETRY_S", 0)
        assert is_tainted(pods=1)
        plane.create(pod("web"))
        assert not is_tainted(pods=2)
    join("lab-a-2")
    assert is_tainted(pods=2)
