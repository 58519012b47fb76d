"""Our "fits" against the real kube-scheduler: `python -m tests.kubernetes.differential CASES [SEED]`.

Each case is one node with some pods on it, and one more pod that may go only there.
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
    REQUIRED,
    ZONE,
    apart_from,
    container,
    node,
    one_of,
    pod,
    settings_for,
)
from tests.support.control_plane import ControlPlane
from tests.support.slurm_lab import wait_for

_BATCH = 50
_CPUS = ("100m", "250m", "300m", "0.5", "700m", "1", "1500m")
_MEMORY = ("64Mi", "100M", "0.5Gi", "1G", "1Gi", "1.5Gi")
_EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")
_LABELS = {"disk": ("ssd", "hdd"), "generation": ("3", "5", "7"), ZONE: ("a", "b")}
_OVERHEAD = {"cpu": "250m", "memory": "120Mi"}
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
    def __init__(self, seed, number):
        self.name, self._random = f"case-{seed}-{number}", random.Random(f"{seed}/{number}")
        self.node = self._node()
        self.residents = [self._resident(n) for n in range(self._random.choice((0, 1, 1, 2)))]
        self.volumes = self._volumes() if self._sometimes(0.15) else []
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

    def _volumes(self):
        size = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        affinity = {"required": {"nodeSelectorTerms": [one_of(ZONE, self._random.choice("ab"))]}}
        volume = {"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}, "nodeAffinity": affinity}
        claim = {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": self.name}
        return [
            {"apiVersion": "v1", "kind": kind, "metadata": {"name": self.name}, "spec": size | spec}
            for kind, spec in (("PersistentVolume", volume), ("PersistentVolumeClaim", claim))
        ]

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
            spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": self.name}}]
        # The scheduling gate holds the pod back until we have given our answer.
        spec["schedulingGates"] = [{"name": "example.com/wait"}]
        return candidate


def compare(plane, count, seed):
    plane.create({**_SANDBOX, "metadata": {"name": "sandbox"}, "overhead": {"podFixed": _OVERHEAD}})
    results = []
    for first in range(0, count, _BATCH):
        results += _compare(plane, [Case(seed, n) for n in range(first, min(first + _BATCH, count))])
        plane.clear()
    return results


def _compare(plane, cases):
    pods = "/api/v1/namespaces/default/pods"
    for case in cases:
        plane.create(case.node, *case.residents, *case.volumes, case.pod)
        for resident in case.residents:
            if status := case.resize_of(resident):
                resident["status"] = status
                plane.call("PATCH", f"{pods}/{resident['metadata']['name']}/status", {"status": status})
    wait_for(lambda: "not-ready" not in str([each["spec"] for each in plane.nodes().values()]), "the nodes")
    claims = "/api/v1/namespaces/default/persistentvolumeclaims"
    wait_for(lambda: all(c["status"]["phase"] == "Bound" for c in plane.get(claims)["items"]), "the claims")
    ours = _our_answers(plane)
    for case in cases:
        plane.call("PATCH", f"{pods}/{case.name}", {"spec": {"schedulingGates": None}})

    def verdicts():
        found = {case.name: _verdict(all_pods[case.name]) for all_pods in [plane.pods()] for case in cases}
        return None not in found.values() and found

    theirs = wait_for(verdicts, "the scheduler's verdicts", interval=0.5)
    return [
        Result(c.name, theirs[c.name], ours[c.name], [c.node, *c.residents, *c.volumes, c.pod]) for c in cases
    ]


def _our_answers(plane):
    """Ask the adapter and the planner whether each pod fits, reading gated pods as unschedulable."""
    with pytest.MonkeyPatch.context() as patch:
        stage = pods_module._stage
        patch.setattr(
            pods_module, "_stage", lambda *a: Stage.UNSCHEDULABLE if (s := stage(*a)) is Stage.GATED else s
        )
        snapshot = schedulers.connect(settings_for(plane.least)).read()
    answers = {}
    for job in snapshot.waiting:
        [component], report = job.shape, snapshot.nodes[job.id.removeprefix("default/")]
        needed = fit.need(component, report.machine)
        lack = fit.shortfall(needed, report.free)
        assert bool(lack) != bool(fit.times(needed, report.free))
        answers[report.name] = job.not_ready or fit.mismatch(component, report.machine) or lack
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


if __name__ == "__main__":
    with ControlPlane(node_grace=3600, bindings_per_second=500) as control_plane:
        outcome = compare(control_plane, int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1)
    for result in outcome:
        if not result.agrees:
            print(result)
    print(f"agreed on {sum(result.agrees for result in outcome)} of {len(outcome)}")
    print(f"the scheduler placed {sum(result.scheduled for result in outcome)}")
    print("our objections:", dict(Counter(_kind(each.objection) for each in outcome if each.objection)))
