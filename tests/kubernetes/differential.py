"""Our "fits" against the real kube-scheduler: `python -m tests.kubernetes.differential CASES [SEED]`.

A case is some nodes with pods on them, and one more pod that may go to only one of those nodes.
"""

import random
import sys
from collections import Counter
from typing import NamedTuple

import pytest

from nodemanager import schedulers
from nodemanager.policy.plan import fit
from nodemanager.schedulers.kubernetes import pods as pods_module
from nodemanager.schedulers.kubernetes.pods import Stage
from tests.kubernetes.objects import (
    GPU,
    HOSTNAME,
    REQUIRED,
    ZONE,
    apart_from,
    claiming,
    container,
    node,
    pod,
    settings_for,
    spread_over,
    zonal_volume,
)
from tests.support.control_plane import ControlPlane
from tests.support.slurm_lab import wait_for

_BATCH = 50
_CPUS = ("100m", "250m", "300m", "0.5", "700m", "1", "1500m")
_MEMORY = ("64Mi", "100M", "0.5Gi", "1G", "1Gi", "1.5Gi")
_EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")
_LABELS = {"disk": ("ssd", "hdd"), "generation": ("3", "5", "7"), ZONE: ("a", "b")}
_OVERHEAD = {"cpu": "250m", "memory": "120Mi"}
OTHER = "other"
GATE = [{"name": "example.com/wait"}]
_SANDBOX = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "sandbox"}


class Result(NamedTuple):
    case: str
    scheduled: bool
    objection: str | None
    objects: list

    @property
    def agrees(self):
        return self.scheduled == (self.objection is None)


class Case:
    """A case of one node, about resources, selectors, taints, ports and volumes."""

    def __init__(self, seed, number):
        self.name, self._random = f"case-{seed}-{number}", random.Random(f"{seed}/{number}")
        self.nodes = [self._node()]
        self.residents = [self._resident(n) for n in range(self._random.choice((0, 1, 1, 2)))]
        self.volumes = zonal_volume(self.name, self._random.choice("ab")) if self._sometimes(0.15) else []
        self.pod = self._candidate()

    def _sometimes(self, chance):
        return self._random.random() < chance

    def _node(self):
        pick = self._random.choice
        has = {"cpu": pick(("2", "3", "3920m", "4")), "memory": pick(("3Gi", "4G", "8Gi"))}
        has |= {"pods": pick(("2", "110", "110", "110")), "ephemeral-storage": "10Gi", GPU: pick("0122")}
        labels = {key: pick(values) for key, values in _LABELS.items() if self._sometimes(0.85)}
        taint = {"key": "team", "value": pick("xy"), "effect": pick(_EFFECTS)}
        return node(self.name, has, labels | {"case": self.name}, [taint] * self._sometimes(0.3))

    def _container(self, name):
        pick, amounts = self._random.choice, {}
        for key, choices, chance in (
            ("cpu", _CPUS, 0.85),
            ("memory", _MEMORY, 0.6),
            ("ephemeral-storage", ("4Gi", "6Gi"), 0.12),
        ):
            amounts |= {key: pick(choices)} if self._sometimes(chance) else {}
        gpus = {GPU: "1"} if self._sometimes(0.1) else {}
        return container(name, amounts | gpus) if self._sometimes(0.2) else container(name, gpus, **amounts)

    def _pod(self, name):
        pick = self._random.choice
        containers = [self._container(f"c{n}") for n in range(pick((1, 1, 2)))]
        init = [self._container(f"i{n}") for n in range(pick((0, 0, 0, 1, 2)))]
        spec = {"containers": containers, "initContainers": init, "affinity": {}}
        for each in init:
            each |= {"restartPolicy": "Always"} if self._sometimes(0.5) else {}
        if self._sometimes(0.35):
            port = {"hostPort": pick((80, 80, 81)), "protocol": pick(("TCP", "TCP", "UDP"))}
            containers[0]["ports"] = [
                {"containerPort": 1, "hostIP": pick(("", "10.0.0.1", "10.0.0.2")), **port}
            ]
        if self._sometimes(0.2):
            spec["affinity"] = apart_from(pick("ab"))
        if self._sometimes(0.15):
            spec["runtimeClassName"] = "sandbox"
        if not init and len(containers) == 1 and self._sometimes(0.2):
            containers[0]["resources"] = container(cpu="100m")["resources"]
            spec["resources"] = {"requests": {"cpu": pick(("1", "2", "3")), "memory": pick(_MEMORY)}}
        return pod(name, labels={"app": pick("ab")}, **spec)

    def _resident(self, number):
        resident = self._pod(f"{self.name}-resident-{number}")
        resident["spec"]["nodeName"] = self.name
        return resident

    def resize_of(self, resident):
        """Return the status of a pod whose resize is under way, or None."""
        if not self._sometimes(0.3):
            return None
        held = {"requests": {"cpu": self._random.choice((*_CPUS, "2"))}}
        state = {"name": "c0", "image": "none", "imageID": "", "ready": True, "restartCount": 0}
        why = {
            "type": "PodResizePending",
            "status": "True",
            "reason": self._random.choice(("Deferred", "Infeasible")),
        }
        return {"containerStatuses": [{**state, "resources": held}], "conditions": [why]}

    def _term(self):
        pick, expressions = self._random.choice, []
        for key in self._random.sample(sorted(_LABELS), pick((0, 1, 1, 1, 2))):
            operator = pick(("In", "NotIn", "Exists", "DoesNotExist", *["Gt", "Lt"] * (key == "generation")))
            values = [] if "Exist" in operator else [pick(_LABELS[key])]
            expressions.append({"key": key, "operator": operator, "values": values})
        return {"matchExpressions": expressions}

    def _candidate(self):
        pick, candidate = self._random.choice, self._pod(self.name)
        spec = candidate["spec"]
        spec["nodeSelector"] = {"case": self.name} | ({"disk": "ssd"} if self._sometimes(0.1) else {})
        if self._sometimes(0.3):
            terms = [self._term() for _ in range(pick((1, 2, 3)))]
            spec["affinity"]["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": terms}}
        if self._sometimes(0.6):
            how = pick(
                ({"operator": "Exists"}, {"key": "team", "operator": "Exists"}, {"key": "team", "value": "x"})
            )
            spec["tolerations"] = [how | {"effect": pick(("", "", *_EFFECTS))}]
        if self.volumes:
            spec["volumes"] = claiming(self.name)
        # The scheduling gate holds the pod back until we have given our answer.
        spec["schedulingGates"] = GATE
        return candidate


class TopologyCase(Case):
    """A case of several nodes, about topology spread, affinity and anti-affinity."""

    _KEYS = (ZONE, ZONE, HOSTNAME, "rack")
    _TARGET = "example.com/target"

    def __init__(self, seed, number):
        self.name, self._random = f"topology-{seed}-{number}", random.Random(f"topology {seed}/{number}")
        pick = self._random.choice
        self.nodes = [self._one_node(n) for n in range(pick((2, 3, 4, 5)))]
        self.residents = [self._resident(n) for n in range(pick((0, 2, 3, 4, 6)))]
        self.volumes = zonal_volume(self.name, pick("abc")) if self._sometimes(0.1) else []
        self.pod = self._candidate()

    def resize_of(self, resident):
        return None

    def _one_node(self, number):
        pick = self._random.choice
        has = {"cpu": "4", "memory": "8Gi", "pods": "110", self._TARGET: "0" if number else "1"}
        labels = {
            key: pick(values) for key, values in ((ZONE, "abc"), ("rack", "xy")) if self._sometimes(0.9)
        }
        labels |= {"case": self.name, "disk": pick(("ssd", "ssd", "hdd")) if number else "ssd"}
        taints = [{"key": "team", "effect": "NoSchedule"}] if number and self._sometimes(0.25) else []
        return node(f"{self.name}-{number}" if number else self.name, has, labels, taints)

    def _labels(self):
        return {"case": self.name, "app": self._random.choice("aab"), "version": self._random.choice("112")}

    def _selector(self):
        pick = self._random.choice
        app = {
            "key": "app",
            "operator": pick(("In", "In", "NotIn")),
            "values": list(pick(("a", "a", "b", "ab"))),
        }
        return {"matchLabels": {"case": self.name}, "matchExpressions": [app]}

    def _affinity(self, kind, count):
        scopes = [{}] * 4 + [{"namespaces": [OTHER]}, {"namespaceSelector": {}}]
        scopes.append({"namespaces": ["default"], "namespaceSelector": {"matchLabels": {"team": "other"}}})
        scopes.append(
            {"namespaceSelector": {"matchLabels": {"team": self._random.choice(("other", "none"))}}}
        )
        pick = self._random.choice
        terms = [
            {"topologyKey": pick(self._KEYS), "labelSelector": self._selector(), **pick(scopes)}
            for _ in range(count)
        ]
        return {kind: {REQUIRED: terms}} if terms else {}

    def _resident(self, number):
        pick = self._random.choice
        spec = {"nodeName": pick([self.nodes[0], *self.nodes])["metadata"]["name"]}
        spec["affinity"] = self._affinity("podAntiAffinity", self._sometimes(0.06))
        resident = pod(f"{self.name}-resident-{number}", "100m", self._labels(), **spec)
        resident["metadata"]["namespace"] = OTHER if self._sometimes(0.25) else "default"
        return resident

    def _spread(self, key):
        pick = self._random.choice
        spread = spread_over(key, "", pick((1, 1, 2))) | {
            "labelSelector": pick([self._selector()] * 9 + [{}])
        }
        for option, chance in (
            ({"minDomains": pick((2, 3, 4))}, 0.25),
            ({"nodeAffinityPolicy": "Ignore"}, 0.2),
            ({"nodeTaintsPolicy": "Honor"}, 0.3),
            ({"matchLabelKeys": ["version"]}, 0.2 if spread["labelSelector"] else 0),
            ({"whenUnsatisfiable": "ScheduleAnyway", "minDomains": None}, 0.05),
        ):
            spread |= option if self._sometimes(chance) else {}
        return spread

    def _candidate(self):
        pick = self._random.choice
        keys = self._random.sample([ZONE, HOSTNAME, "rack"], pick((0, 1, 1, 1, 2)))
        affinity = self._affinity("podAffinity", pick((0, 0, 0, 1, 1, 2) if keys else (0, 1, 1, 2)))
        return pod(
            self.name,
            labels=self._labels(),
            containers=[container(limits={self._TARGET: "1"})],
            nodeSelector={"case": self.name} | ({"disk": "ssd"} if self._sometimes(0.3) else {}),
            topologySpreadConstraints=list(map(self._spread, keys)),
            affinity=affinity | self._affinity("podAntiAffinity", self._sometimes(0.25)),
            volumes=claiming(self.name) if self.volumes else [],
            schedulingGates=GATE,
        )


def compare(plane, count, seed, kind=Case):
    if not plane.get(f"/api/v1/namespaces/{OTHER}"):
        plane.create({**_SANDBOX, "metadata": {"name": "sandbox"}, "overhead": {"podFixed": _OVERHEAD}})
        plane.create(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": OTHER, "labels": {"team": OTHER}}}
        )
        wait_for(lambda: plane.get(f"/api/v1/namespaces/{OTHER}/serviceaccounts/default"), "the namespace")
    results = []
    for first in range(0, count, _BATCH):
        results += _compare(plane, [kind(seed, n) for n in range(first, min(first + _BATCH, count))])
        plane.call("DELETE", f"/api/v1/namespaces/{OTHER}/pods", gracePeriodSeconds=0)
        plane.clear()
    return results


def _compare(plane, cases):
    pods = "/api/v1/namespaces/default/pods"
    for case in cases:
        plane.create(*case.nodes, *case.residents, *case.volumes, case.pod)
        for resident in case.residents:
            if status := case.resize_of(resident):
                resident["status"] = status
                plane.call("PATCH", f"{pods}/{resident['metadata']['name']}/status", {"status": status})
    wait_for_nodes_and_claims(plane)
    ours = _our_answers(plane)
    for case in cases:
        plane.call("PATCH", f"{pods}/{case.name}", {"spec": {"schedulingGates": None}})

    def verdicts():
        found = {case.name: _verdict(all_pods[case.name]) for all_pods in [plane.pods()] for case in cases}
        return None not in found.values() and found

    theirs = wait_for(verdicts, "the scheduler's verdicts", interval=0.5)
    return [
        Result(c.name, theirs[c.name], ours[c.name], [*c.nodes, *c.residents, *c.volumes, c.pod])
        for c in cases
    ]


def wait_for_nodes_and_claims(plane):
    wait_for(lambda: "not-ready" not in str([each["spec"] for each in plane.nodes().values()]), "the nodes")
    claims = "/api/v1/namespaces/default/persistentvolumeclaims"
    wait_for(lambda: all(c["status"]["phase"] == "Bound" for c in plane.get(claims)["items"]), "the claims")


def read_with_gated_pods(settings):
    """Return the adapter's snapshot, in which gated pods count as unschedulable."""
    with pytest.MonkeyPatch.context() as patch:
        stage = pods_module._stage
        patch.setattr(
            pods_module, "_stage", lambda *a: Stage.UNSCHEDULABLE if (s := stage(*a)) is Stage.GATED else s
        )
        return schedulers.connect(settings).read()


def _our_answers(plane):
    """Ask the adapter and the planner whether each pod fits."""
    snapshot, answers = read_with_gated_pods(settings_for(plane.least)), {}
    domains = snapshot.topology.domains(snapshot.waiting, {})
    for job in snapshot.waiting:
        [component], report = job.shape, snapshot.nodes[job.id.removeprefix("default/")]
        needed = fit.need(component, report.machine)
        lack = fit.shortfall(needed, report.free)
        assert bool(lack) != bool(fit.times(needed, report.free))
        answers[report.name] = job.not_ready or fit.mismatch(component, report.machine) or lack
        if (
            domains
            and not answers[report.name]
            and not domains.choices(job).accepts(report.name, report.machine)
        ):
            answers[report.name] = "is in a domain that is ruled out"
    return answers


def _verdict(candidate):
    if "nodeName" in candidate["spec"]:
        return True
    reasons = [each.get("reason") for each in candidate["status"].get("conditions", ())]
    return False if "Unschedulable" in reasons else None


def _kind(objection):
    words = (
        "taint",
        "nodeSelector",
        "node affinity",
        "volume",
        "host port",
        "anti-affinity",
        "CPUs",
        "memory",
    )
    return next((word for word in (*words, "gpu", "ephemeral", "pods") if word in objection), objection)


def _report(outcome):
    for result in outcome:
        if not result.agrees:
            print(result)
    print(f"agreed on {sum(result.agrees for result in outcome)} of {len(outcome)}")
    print(f"the scheduler placed {sum(result.scheduled for result in outcome)}")
    print("our objections:", dict(Counter(_kind(each.objection) for each in outcome if each.objection)))


if __name__ == "__main__":
    with ControlPlane(bindings_per_second=500) as control_plane:
        for case_kind in (TopologyCase, Case):
            print(case_kind.__doc__)
            _report(
                compare(control_plane, int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1, case_kind)
            )
