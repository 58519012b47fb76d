"""Reads a Node, and builds the patches that set its drain state and its hold.

Both are stored in taints and annotations, so they outlast a restart of the daemon.
"""

import math
import time
from contextlib import suppress
from typing import NamedTuple

from nodemanager.model.snapshot import DrainState
from nodemanager.schedulers.kubernetes.amounts import Amounts, frozen, read_amounts
from nodemanager.schedulers.kubernetes.api import Json
from nodemanager.schedulers.kubernetes.placement import Taint
from nodemanager.schedulers.kubernetes.pods import AUTOSCALER, DO_NOT_DISRUPT

NODES = "/api/v1/nodes"
STARTUP_TAINT = Taint("nodemanager/startup", "", "NoSchedule")
"""The taint with which a new node registers. It keeps user pods off until the node is ready for them."""
DRAIN_TAINT_KEY = "nodemanager/closed"
"""The key of the taint with which we drain a node. The taint's value is the drain state."""
CORDON = "nodemanager/cordon"
"""An annotation with the drain state behind a cordon that is ours, or that an operator overrode."""
HOLD = "nodemanager/hold"
INSIST = "nodemanager/evict-all"
"""An annotation that says to evict even the pods that could lose work."""
EVICTED_UP_TO = "nodemanager/evicted-up-to"
"""An annotation with the Unix time at which the newest pod was created that the first evictions met."""
NO_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
VM_LABEL = "nodemanager/vm"
"""A label with the name of the node's VM."""
_DRAINING = (
    DrainState.IDLE,
    DrainState.UNDERUSED,
    DrainState.RETIRING,
    DrainState.LOST,
    DrainState.INTERRUPTED,
    DrainState.TERMINATING,
)
"""The drain states in which a node is on its way out."""
OPT_OUTS = (f"{AUTOSCALER}scale-down-disabled", DO_NOT_DISRUPT)

CORDON_TAINT = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
_TO_BE_DELETED = "ToBeDeletedByClusterAutoscaler"
"""The key of the taint on which kube-proxy fails the health checks of load balancers."""
_DRAIN_STATES = {
    state.value: state
    for state in (
        DrainState.IDLE,
        DrainState.LIMIT,
        DrainState.UNDERUSED,
        DrainState.RETIRING,
        DrainState.LOST,
        DrainState.INTERRUPTED,
        DrainState.TERMINATING,
    )
}


class KubeNode(NamedTuple):
    """The parts of a Node object that nodemanager uses."""

    name: str
    uid: str
    version: str
    labels: dict[str, str]
    annotations: dict[str, str]
    stored_taints: list[Json]
    cordoned: bool
    allocatable: Amounts
    ready: str
    """The status of the Ready condition: "True", "False" or "Unknown"."""
    provider_id: str = ""

    @property
    def path(self) -> str:
        return f"{NODES}/{self.name}"

    @property
    def responding(self) -> bool:
        return self.ready != "Unknown"

    @property
    def evicted_up_to(self) -> float:
        with suppress(KeyError, ValueError):
            return float(self.annotations[EVICTED_UP_TO])
        return math.inf

    @property
    def taints(self) -> tuple[Taint, ...]:
        """Return the node's taints, except those that its drain state stands for."""
        others = (
            each
            for each in self.stored_taints
            if each["key"] not in (STARTUP_TAINT.key, DRAIN_TAINT_KEY, CORDON_TAINT.key)
        )
        return tuple(Taint(each["key"], each.get("value", ""), each["effect"]) for each in others)

    @property
    def has_startup_taint(self) -> bool:
        return any(each["key"] == STARTUP_TAINT.key for each in self.stored_taints)

    @property
    def drain_state(self) -> DrainState:
        if not self.stored_taints and not self.cordoned:
            return DrainState.OPEN
        cordon = self.annotations.get(CORDON) if self.cordoned else ""
        if cordon is None:
            return DrainState.EXTERNAL
        drain_value = next(
            (each.get("value", "") for each in self.stored_taints if each["key"] == DRAIN_TAINT_KEY), None
        )
        if cordon == DrainState.INTERRUPTED and drain_value != DrainState.TERMINATING:
            return DrainState.INTERRUPTED
        if drain_value is not None:
            return _DRAIN_STATES.get(drain_value, DrainState.RETIRING)
        if self.has_startup_taint or cordon == DrainState.STARTUP:
            return DrainState.STARTUP
        return DrainState.EXTERNAL if self.cordoned else DrainState.OPEN

    @property
    def held_until(self) -> float | None:
        if HOLD in self.annotations:
            with suppress(ValueError):
                if not math.isnan(until := float(self.annotations[HOLD])):
                    return until
            return math.inf
        return math.inf if any(self.annotations.get(key) == "true" for key in OPT_OUTS) else None


def is_draining(node: KubeNode) -> bool:
    return node.drain_state in _DRAINING


def read_node(node: Json) -> KubeNode:
    meta, spec, status = node["metadata"], node.get("spec") or {}, node.get("status") or {}
    ready = (each["status"] for each in status.get("conditions") or () if each["type"] == "Ready")
    return KubeNode(
        meta["name"],
        meta["uid"],
        meta["resourceVersion"],
        meta.get("labels") or {},
        meta.get("annotations") or {},
        spec.get("taints") or [],
        bool(spec.get("unschedulable")),
        frozen(read_amounts(status.get("allocatable") or status.get("capacity"))),
        next(ready, "False"),
        spec.get("providerID", ""),
    )


def drain_patch(node: KubeNode, drain_state: DrainState) -> Json:
    """Return the patch that gives the node this drain state.

    For STARTUP it swaps the startup taint for a cordon, which DaemonSets tolerate.
    """
    taints = [each for each in node.stored_taints if each["key"] not in (STARTUP_TAINT.key, DRAIN_TAINT_KEY)]
    if drain_state is DrainState.STARTUP:
        spec, annotation = {"taints": taints, "unschedulable": True}, drain_state.value
    elif drain_state is DrainState.OPEN:
        spec, annotation = {"taints": taints, "unschedulable": False}, None
    else:
        spec = {
            "taints": [*taints, {"key": DRAIN_TAINT_KEY, "value": drain_state.value, "effect": "NoSchedule"}]
        }
        annotation = drain_state.value if node.cordoned else None
    patch: Json = {"metadata": {"annotations": {CORDON: annotation}}, "spec": spec}
    if drain_state is DrainState.OPEN:
        patch["metadata"]["annotations"][EVICTED_UP_TO] = None
    elif drain_state is DrainState.TERMINATING:
        exclusion = exclusion_patch(node._replace(stored_taints=patch["spec"]["taints"]))
        patch["spec"], patch["metadata"]["labels"] = exclusion["spec"], exclusion["metadata"]["labels"]
    return patch


def exclusion_patch(node: KubeNode) -> Json:
    """Return the patch that takes the node out of load balancers for good."""
    taints = [each for each in node.stored_taints if each["key"] != _TO_BE_DELETED]
    taints.append({"key": _TO_BE_DELETED, "value": str(int(time.time())), "effect": "NoSchedule"})
    return {"metadata": {"labels": {NO_LOAD_BALANCERS: "nodemanager"}}, "spec": {"taints": taints}}


def hold_patch(node: KubeNode, until: float | None) -> Json:
    """Return the patch that sets a hold, or for None releases it.

    A release removes our own hold or, if there is none, the other autoscalers' annotations that count as one.
    """
    if until is not None:
        return {"metadata": {"annotations": {HOLD: repr(until)}}}
    return {"metadata": {"annotations": dict.fromkeys([HOLD] if HOLD in node.annotations else OPT_OUTS)}}
