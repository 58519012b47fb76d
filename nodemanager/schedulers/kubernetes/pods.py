"""Reads the few facts that nodemanager keeps about a pod."""

import math
from enum import Enum, auto
from sys import intern
from typing import NamedTuple

from nodemanager.schedulers.kubernetes.api import Json, unix_time
from nodemanager.schedulers.kubernetes.needs import PodProfile, read_profile

AUTOSCALER = "cluster-autoscaler.kubernetes.io/"
SAFE_TO_EVICT = f"{AUTOSCALER}safe-to-evict"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_REJECTIONS = ("TopologyAffinityError", "SMTAlignmentError", "UnexpectedAdmissionError", "OutOf")


class Stage(Enum):
    """How far a pod has got with the scheduler."""

    UNTRIED = auto()
    """Not bound, but the scheduler has not found it unschedulable either."""
    GATED = auto()
    """Held back by its `schedulingGates`."""
    UNSCHEDULABLE = auto()
    NOMINATED = auto()
    BOUND = auto()
    ENDED = auto()


class Pod(NamedTuple):
    """The parts of a Pod object that nodemanager uses."""

    id: str
    uid: str
    stage: Stage
    node: str
    profile: PodProfile
    priority: int
    created_at: float
    started_at: float
    owner: str
    """The uid of the pod's controller."""
    workload: str
    """What the pod's replicas have in common: their controller, or the Deployment of their ReplicaSets."""
    per_node: bool
    """Whether it is a DaemonSet's pod or a static pod. Those do not keep a node busy."""
    ready: bool
    grace_ends_at: float
    """The end of the pod's grace period; infinite unless the pod is being deleted."""
    claims: tuple[str, ...]
    restarts: bool
    """Whether the pod runs until it is stopped, and its controller then makes another."""
    is_stateful: bool
    """Whether its controller is a StatefulSet."""
    pinned_by: str
    """The annotation that forbids evicting the pod, if any."""
    safe_to_evict: bool
    """Whether the pod's owner has allowed its eviction in so many words."""
    eviction_risk: str
    """Why the pod is evicted only when an operator asks, as a clause. Empty if it may always be."""
    rejection: str
    """The kubelet's reason, if it refused to admit the pod."""
    expendable: bool = False
    """Whether its priority is below `scheduler.priority_cutoff`, so that it neither buys nor keeps a node."""
    passed_the_taint: bool = False
    """Whether it landed on a drained node after the evictions there began, in spite of the taint."""

    @property
    def path(self) -> str:
        return "/api/v1/namespaces/{}/pods/{}".format(*self.id.split("/"))

    @property
    def is_work(self) -> bool:
        """Return whether the pod keeps its node busy."""
        ends_with_its_node = self.per_node or self.expendable or (self.passed_the_taint and self.restarts)
        return self.stage is Stage.BOUND and (not ends_with_its_node or bool(self.pinned_by))

    @property
    def is_terminating(self) -> bool:
        return self.grace_ends_at != math.inf


def read_pod(pod: Json, priority_cutoff: float = -math.inf) -> Pod:
    meta, spec, status = pod["metadata"], pod["spec"], pod.get("status") or {}
    annotations = meta.get("annotations") or {}
    conditions = {each["type"]: each for each in status.get("conditions") or ()}
    owner: Json = next((each for each in meta.get("ownerReferences") or () if each.get("controller")), {})
    stage = _stage(pod, status, conditions.get("PodScheduled", {}))
    created_at, reason = unix_time(meta["creationTimestamp"]), status.get("reason", "")
    per_node = owner.get("kind") == "DaemonSet" or "kubernetes.io/config.mirror" in annotations
    # A bound pod is read as its successor would be, which is not tied to this node.
    unbound = {**pod, "spec": {**spec, "nodeName": None}}
    return Pod(
        id=f"{meta['namespace']}/{meta['name']}",
        uid=meta["uid"],
        stage=stage,
        node=intern(spec.get("nodeName") or status.get("nominatedNodeName", "")),
        profile=read_profile(unbound, meta["namespace"], placed=per_node),
        priority=spec.get("priority", 0),
        created_at=created_at,
        started_at=unix_time(status.get("startTime"), created_at),
        owner=intern(owner.get("uid", "")),
        workload=intern(_workload(meta, owner)),
        per_node=per_node,
        ready=conditions.get("Ready", {}).get("status") == "True",
        grace_ends_at=unix_time(meta.get("deletionTimestamp")),
        claims=_claims(meta["name"], spec),
        restarts=bool(owner) and spec.get("restartPolicy", "Always") == "Always",
        is_stateful=owner.get("kind") == "StatefulSet",
        pinned_by=_pinned_by(annotations, per_node),
        safe_to_evict=annotations.get(SAFE_TO_EVICT) == "true",
        eviction_risk=_eviction_risk(pod, annotations, owner) if stage is Stage.BOUND else "",
        rejection=reason if stage is Stage.ENDED and reason.startswith(_REJECTIONS) else "",
        expendable=spec.get("priority", 0) < priority_cutoff,
    )


def _workload(meta: Json, owner: Json) -> str:
    # A Deployment names each of its ReplicaSets after itself and the hash of the pod template.
    template_hash = (meta.get("labels") or {}).get("pod-template-hash")
    if owner.get("kind") == "ReplicaSet" and template_hash:
        return f"{meta['namespace']}/{owner['name'].removesuffix(f'-{template_hash}')}"
    return str(owner.get("uid", ""))


def _stage(pod: Json, status: Json, scheduled: Json) -> Stage:
    meta = pod["metadata"]
    # A pod with no grace period left is listed only because of a finalizer.
    if status.get("phase") in ("Succeeded", "Failed") or meta.get("deletionGracePeriodSeconds") == 0:
        return Stage.ENDED
    if "nodeName" in pod["spec"]:
        return Stage.BOUND
    if pod["spec"].get("schedulingGates"):
        return Stage.GATED
    if scheduled.get("reason") != "Unschedulable" or "deletionTimestamp" in meta:
        return Stage.UNTRIED
    return Stage.NOMINATED if status.get("nominatedNodeName") else Stage.UNSCHEDULABLE


def _claims(name: str, spec: Json) -> tuple[str, ...]:
    return tuple(
        f"{name}-{each['name']}" if "ephemeral" in each else each["persistentVolumeClaim"]["claimName"]
        for each in spec.get("volumes") or ()
        if "ephemeral" in each or "persistentVolumeClaim" in each
    )


def _pinned_by(annotations: Json, per_node: bool) -> str:
    """Karpenter reads its annotation on every pod. cluster-autoscaler does not on a DaemonSet's."""
    if annotations.get(DO_NOT_DISRUPT, "false") != "false":
        return DO_NOT_DISRUPT
    forbids = annotations.get(SAFE_TO_EVICT) in ("false", "on-completion")
    return SAFE_TO_EVICT if forbids and not per_node else ""


def _eviction_risk(pod: Json, annotations: Json, owner: Json) -> str:
    """Return why evicting the pod could lose work, or "" if it could not."""
    if annotations.get(SAFE_TO_EVICT) == "true":
        return ""
    if not owner:
        return "has no controller"
    if pod["spec"].get("restartPolicy", "Always") != "Always":
        return "runs to completion"
    expendable = [name.strip() for name in annotations.get(f"{SAFE_TO_EVICT}-local-volumes", "").split(",")]
    for volume in pod["spec"].get("volumes") or ():
        on_disk = "hostPath" in volume or (
            "emptyDir" in volume and volume["emptyDir"].get("medium") != "Memory"
        )
        if on_disk and volume["name"] not in expendable:
            return "has a local volume"
    return ""
