"""Which pods are evicted, waited for or keep their node, from their specs alone."""

import pytest

from nodemanager.schedulers.kubernetes.eviction_rules import EvictionRules
from nodemanager.schedulers.kubernetes.nodes import INSIST, read_node
from nodemanager.schedulers.kubernetes.pod_index import PodIndex
from nodemanager.schedulers.kubernetes.pods import read_pod
from nodemanager.schedulers.kubernetes.surroundings import Budget, PodSelector
from tests.kubernetes.objects import ANY_TAINT, near, node, pod

SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
UNDISTURBED = {"karpenter.sh/do-not-disrupt": "true"}
SCRATCH = [{"name": "scratch", "emptyDir": {}}]
JOB = {"owner": "Job", "restartPolicy": "Never"}
DRAINS = {"consolidation": "underused", "age": "retiring", "notice": "interrupted", "retire": "retiring"}


def bound(name="web-1", owner="ReplicaSet", namespace="default", ready=True, **options):
    found = pod(name, nodeName="a", **options)
    found["metadata"] |= {"namespace": namespace, "uid": name, "creationTimestamp": "2026-01-01T00:00:00Z"}
    found["metadata"]["ownerReferences"] = [{"kind": owner, "uid": "owner", "controller": True}] * bool(owner)
    found["status"] = {"conditions": [{"type": "Ready", "status": str(ready)}]}
    return read_pod(found, priority_cutoff=-10)


def draining(cause):
    taint = {"key": "nodemanager/closed", "value": DRAINS[cause], "effect": "NoSchedule"}
    found = node("a", {}, taints=[taint], annotations={INSIST: "true"} if cause == "retire" else {})
    found["metadata"] |= {"uid": "a", "resourceVersion": "1"}
    return read_node(found)


def rules(*pods, budgets=(), evicts_lone_replicas=False):
    index = PodIndex().after({each.id: each for each in pods})
    return EvictionRules(index, budgets, evicts_lone_replicas=evicts_lone_replicas)


def budget_for_all(namespace="default", allowed=1, name="all"):
    return Budget(name, PodSelector(namespace, ()), allowed)


@pytest.mark.parametrize(
    ("options", "evicted_for"),
    [
        ({}, "consolidation age notice retire"),
        ({"owner": "StatefulSet"}, "consolidation age notice retire"),
        ({"volumes": SCRATCH}, "notice retire"),
        (
            {"volumes": [{"name": "fast", "emptyDir": {"medium": "Memory"}}]},
            "consolidation age notice retire",
        ),
        (
            {"volumes": SCRATCH, "annotations": {f"{SAFE}-local-volumes": "scratch"}},
            "consolidation age notice retire",
        ),
        ({"namespace": "kube-system"}, "notice retire"),
        ({"namespace": "kube-system", "annotations": {SAFE: "true"}}, "consolidation age notice retire"),
        ({"tolerations": ANY_TAINT}, "age notice retire"),
        ({"affinity": near("cache")}, "age notice retire"),
        ({"owner": None}, "retire"),
        ({"owner": None, "annotations": {SAFE: "true"}}, "age notice retire"),
        (JOB, "retire"),
        (JOB | {"annotations": {SAFE: "true"}}, "age notice retire"),
        ({"annotations": {SAFE: "false"}}, "notice"),
        (JOB | {"annotations": {SAFE: "on-completion"}}, ""),
        ({"annotations": UNDISTURBED}, ""),
    ],
)
def test_for_which_causes_a_pod_is_evicted(options, evicted_for):
    each = bound(**options)
    judge = rules(each)
    assert [
        cause for cause in DRAINS if not judge.why_never_evicted(each, draining(cause))
    ] == evicted_for.split()


def test_a_budget_lets_a_pod_in_kube_system_be_evicted():
    each = bound(namespace="kube-system")
    assert not rules(each, budgets=[budget_for_all("kube-system")]).why_never_evicted(
        each, draining("consolidation")
    )


@pytest.mark.parametrize(
    ("options", "keeps_its_node"),
    [
        ({"priority": -10}, True),
        ({"priority": -11}, False),
        ({"priority": -11, "annotations": UNDISTURBED}, True),
        ({"owner": "DaemonSet"}, False),
        ({"owner": "DaemonSet", "annotations": {SAFE: "false"}}, False),
        ({"owner": "DaemonSet", "annotations": UNDISTURBED}, True),
    ],
)
def test_which_pods_keep_their_node(options, keeps_its_node):
    assert bound(**options).is_work is keeps_its_node


def test_the_last_ready_pod_waits_whatever_its_owner_allows_unless_the_vm_must_go():
    first, second = (bound(name, annotations={SAFE: "true"}) for name in ("web-1", "web-2"))
    judge = rules(
        first, second, bound("web-3", ready=False), budgets=[budget_for_all()], evicts_lone_replicas=True
    )
    assert not judge.why_service_needs(first, draining("age"))

    judge.note_eviction(first)

    assert [cause for cause in DRAINS if judge.why_service_needs(second, draining(cause))] == [
        "consolidation",
        "age",
    ]


@pytest.mark.parametrize(
    ("options", "settings", "waits"),
    [
        ({}, {}, True),
        ({"ready": False}, {}, True),
        ({"annotations": {SAFE: "true"}}, {}, False),
        ({}, {"budgets": [budget_for_all()]}, False),
        ({}, {"evicts_lone_replicas": True}, False),
    ],
)
def test_an_only_replica_is_moved_only_with_consent(options, settings, waits):
    each = bound(**options)
    assert bool(rules(each, **settings).why_service_needs(each, draining("age"))) is waits


@pytest.mark.parametrize(
    ("budgets", "refused"),
    [
        ([budget_for_all(allowed=0)], "allows no eviction"),
        ([budget_for_all(), budget_for_all(name="other")], "two disruption budgets"),
        (
            [
                budget_for_all(),
                budget_for_all("elsewhere", 0),
                Budget("none", PodSelector("default", None), 0),
            ],
            "",
        ),
    ],
)
def test_what_the_eviction_api_would_refuse(budgets, refused):
    why = rules(budgets=budgets).why_budget_refuses(bound())
    assert refused in why and bool(why) == bool(refused)
