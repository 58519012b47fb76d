"""Reads the few facts that nodemanager keeps about a pod."""

from enum import Enum, auto
from typing import NamedTuple

from nodemanager.schedulers.kubernetes.api import Json, unix_time
from nodemanager.schedulers.kubernetes.needs import PodProfile, read_profile

AUTOSCALER = "cluster-autoscaler.kubernetes.io/"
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
    per_node: bool
    """Whether it is a DaemonSet's pod or a static pod. Those do not keep a node busy."""
    ready: bool
    grace_ends_at: float
    """The end of the pod's grace period; infinite unless the pod is being deleted."""
    claims: tuple[str, ...]
    pinned_by: str
    """The annotation that forbids evicting the pod, if any."""
    eviction_risk: str
    """Why the pod is evicted only when an operator asks, as a clause. Empty if it may always be."""
    rejection: str
    """The kubelet's reason, if it refused to admit the pod."""

    @property
    def path(self) -> str:
        return "/api/v1/namespaces/{}/pods/{}".format(*self.id.split("/"))

    @property
    def is_work(self) -> bool:
        """Return whether the pod keeps its node busy."""
        return self.stage is Stage.BOUND and (not self.per_node or bool(self.pinned_by))


def read_pod(pod: Json) -> Pod:
    meta, spec, status = pod["metadata"], pod["spec"], pod.get("status") or {}
    annotations = meta.get("annotations") or {}
    conditions = {each["type"]: each for each in status.get("conditions") or ()}
    owner: Json = next((each for each in meta.get("ownerReferences") or () if each.get("controller")), {})
    stage = _stage(pod, status, conditions.get("PodScheduled", {}))
    created_at, reason = unix_time(meta["creationTimestamp"]), status.get("reason", "")
    return Pod(
        id=f"{meta['namespace']}/{meta['name']}",
        uid=meta["uid"],
        stage=stage,
        node=spec.get("nodeName") or status.get("nominatedNodeName", ""),
        profile=read_profile(pod, meta["namespace"], placed="nodeName" in spec),
        priority=spec.get("priority", 0),
        created_at=created_at,
        started_at=unix_time(status.get("startTime"), created_at),
        owner=owner.get("uid", ""),
        per_node=owner.get("kind") == "DaemonSet" or "kubernetes.io/config.mirror" in annotations,
        ready=conditions.get("Ready", {}).get("status") == "True",
        grace_ends_at=unix_time(meta.get("deletionTimestamp")),
        claims=_claims(meta["name"], spec),
        pinned_by=_pinned_by(annotations),
        eviction_risk=_eviction_risk(pod, annotations, owner) if stage is Stage.BOUND else "",
        rejection=reason if stage is Stage.ENDED and reason.startswith(_REJECTIONS) else "",
    )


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


def _pinned_by(annotations: Json) -> str:
    if annotations.get(DO_NOT_DISRUPT, "false") != "false":
        return DO_NOT_DISRUPT
    return f"{AUTOSCALER}safe-to-evict" if annotations.get(f"{AUTOSCALER}safe-to-evict") == "false" else ""


def _eviction_risk(pod: Json, annotations: Json, owner: Json) -> str:
    """Return why evicting the pod could lose work, or "" if it could not."""
    if annotations.get(f"{AUTOSCALER}safe-to-evict") == "true":
        return ""
    if not owner:
        return "has no controller"
    if pod["spec"].get("restartPolicy", "Always") != "Always":
        return "runs to completion"
    if pod["metadata"]["namespace"] == "kube-system":
        return "is in kube-system"
    expendable = [
        name.strip() for name in annotations.get(f"{AUTOSCALER}safe-to-evict-local-volumes", "").split(",")
    ]
    for volume in pod["spec"].get("volumes") or ():
        on_disk = "hostPath" in volume or (
            "emptyDir" in volume and volume["emptyDir"].get("medium") != "Memory"
        )
        if on_disk and volume["name"] not in expendable:
            return "has a local volume"
    return ""
