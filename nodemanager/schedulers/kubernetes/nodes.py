"""A Node, and our marks on it. They live in taints and annotations, so they outlast a restart."""

import math
from contextlib import suppress
from typing import NamedTuple

from nodemanager.model.snapshot import DrainState
from nodemanager.schedulers.kubernetes.amounts import Amounts, frozen, read_amounts
from nodemanager.schedulers.kubernetes.api import Json
from nodemanager.schedulers.kubernetes.placement import Taint
from nodemanager.schedulers.kubernetes.pods import AUTOSCALER, DO_NOT_DISRUPT

NODES = "/api/v1/nodes"
GATE = Taint("nodemanager/startup", "", "NoSchedule")
CLOSED = "nodemanager/closed"
"""The key of a taint whose value is the mark."""
CORDON = "nodemanager/cordon"
"""An annotation: the mark behind a cordon that is not an administrator's, or that an operator overrode."""
HOLD = "nodemanager/hold"
INSIST = "nodemanager/evict-all"
OPT_OUTS = (f"{AUTOSCALER}scale-down-disabled", DO_NOT_DISRUPT)

_CORDON_TAINT = "node.kubernetes.io/unschedulable"
_CLOSINGS = {
    m.value: m
    for m in (
        DrainState.IDLE,
        DrainState.RETIRING,
        DrainState.LOST,
        DrainState.INTERRUPTED,
        DrainState.TERMINATING,
    )
}


class Node(NamedTuple):
    name: str
    uid: str
    version: str
    labels: dict[str, str]
    notes: dict[str, str]
    """Its annotations."""
    stored_taints: list[Json]
    cordoned: bool
    allocatable: Amounts
    ready: str
    """True, False or Unknown."""

    @property
    def path(self) -> str:
        return f"{NODES}/{self.name}"

    @property
    def taints(self) -> tuple[Taint, ...]:
        """Those that its mark does not stand for."""
        others = (each for each in self.stored_taints if each["key"] not in (GATE.key, CLOSED, _CORDON_TAINT))
        return tuple(Taint(each["key"], each.get("value", ""), each["effect"]) for each in others)

    @property
    def has_gate_taint(self) -> bool:
        return any(each["key"] == GATE.key for each in self.stored_taints)

    @property
    def drain_state(self) -> DrainState:
        cordon = self.notes.get(CORDON) if self.cordoned else ""
        if cordon is None:
            return DrainState.EXTERNAL
        closing = next((each.get("value", "") for each in self.stored_taints if each["key"] == CLOSED), None)
        if cordon == DrainState.INTERRUPTED and closing != DrainState.TERMINATING:
            return DrainState.INTERRUPTED
        if closing is not None:
            return _CLOSINGS.get(closing, DrainState.UNKNOWN)
        if self.has_gate_taint or cordon == DrainState.STARTUP:
            return DrainState.STARTUP
        return DrainState.EXTERNAL if self.cordoned else DrainState.OPEN

    @property
    def held_until(self) -> float | None:
        if HOLD in self.notes:
            with suppress(ValueError):
                if not math.isnan(until := float(self.notes[HOLD])):
                    return until
            return math.inf
        return math.inf if any(self.notes.get(key) == "true" for key in OPT_OUTS) else None


def read_node(node: Json) -> Node:
    meta, spec, status = node["metadata"], node.get("spec") or {}, node.get("status") or {}
    ready = (each["status"] for each in status.get("conditions") or () if each["type"] == "Ready")
    return Node(
        meta["name"],
        meta["uid"],
        meta["resourceVersion"],
        meta.get("labels") or {},
        meta.get("annotations") or {},
        spec.get("taints") or [],
        bool(spec.get("unschedulable")),
        frozen(read_amounts(status.get("allocatable") or status.get("capacity"))),
        next(ready, "False"),
    )


def marking(node: Node, drain_state: DrainState) -> Json:
    """The patch that gives it this mark. GATE is its second stage: a cordon, which DaemonSets tolerate."""
    taints = [each for each in node.stored_taints if each["key"] not in (GATE.key, CLOSED)]
    if drain_state is DrainState.STARTUP:
        spec, note = {"taints": taints, "unschedulable": True}, drain_state.value
    elif drain_state is DrainState.OPEN:
        spec, note = {"taints": taints, "unschedulable": False}, None
    else:
        spec = {"taints": [*taints, {"key": CLOSED, "value": drain_state.value, "effect": "NoSchedule"}]}
        note = drain_state.value if node.cordoned else None
    return {"metadata": {"annotations": {CORDON: note}}, "spec": spec}


def holding(node: Node, until: float | None) -> Json:
    """A release ends our own hold or, if there is none, the opt-out that stands for one."""
    if until is not None:
        return {"metadata": {"annotations": {HOLD: repr(until)}}}
    return {"metadata": {"annotations": dict.fromkeys([HOLD] if HOLD in node.notes else OPT_OUTS)}}
