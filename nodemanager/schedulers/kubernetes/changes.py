"""Carries out changes to nodes. Each patch holds only if the node is still as it was read."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from nodemanager.model.errors import SchedulerError
from nodemanager.model.snapshot import (
    Change,
    DrainState,
    Evict,
    Prepare,
    Remove,
    SetDown,
    SetDrainState,
    SetFeatures,
    SetHold,
)
from nodemanager.schedulers.kubernetes import gate
from nodemanager.schedulers.kubernetes.api import CONFLICT, NOT_FOUND, Api, Json, Refusal
from nodemanager.schedulers.kubernetes.census import Census, Look
from nodemanager.schedulers.kubernetes.nodes import INSIST, Node, holding, marking, read_node
from nodemanager.schedulers.kubernetes.pods import Pod
from nodemanager.schedulers.kubernetes.settings import label_of

_PATCH_ATTEMPTS = 5


class Changes:
    def __init__(self, api: Api, census: Census) -> None:
        self._api, self._census = api, census
        self.stayers: dict[str, str] = {}
        """By node, why a pod did not leave when last asked."""

    def apply(self, changes: Sequence[Change], look: Look) -> None:
        """One refusal does not stop the rest; a server that cannot be reached does."""
        faults = []
        for change in changes:
            if (node := look.nodes.get(change.node)) is None:
                continue
            if not look.reports[node.name].dynamic:
                faults.append(f"{node.name} was not booted by nodemanager, so it is left alone")
                continue
            try:
                self._apply(change, node, look)
            except Refusal as refusal:
                if refusal.status != NOT_FOUND:
                    faults.append(str(refusal))
        if faults:
            raise SchedulerError("; ".join(faults[:3]))

    def _apply(self, change: Change, node: Node, look: Look) -> None:
        report = look.reports[node.name]
        work = [pod for pod in look.residents[node.name] if pod.is_work]
        match change:
            case SetDrainState(drain_state=drain_state) if not (
                drain_state is DrainState.OPEN and report.awaits
            ):
                if drain_state is DrainState.OPEN:
                    self._census.reopening(node.name)
                self._patch(node, lambda now: marking(now, drain_state), change.seen_state)
            case Prepare() if blueprint := self._census.blueprint_of(node.name):
                self._patch(node, partial(gate.preparation, blueprint=blueprint), DrainState.STARTUP)
            case SetFeatures(features=features) if not features <= report.machine.features:
                labels = dict(map(label_of, features))
                self._patch(node, lambda now: {"metadata": {"labels": labels | now.labels}})
            case SetHold(until=until):
                self._patch(node, partial(holding, until=until))
            case Evict():
                self._vacate(node, work, change.insist)
            case SetDown():
                for pod in work:
                    self._delete(pod.path, pod.uid, gracePeriodSeconds=0)
            case Remove() if report.empty:
                self._delete(node.path, node.uid)

    def _patch(self, node: Node, make: Callable[[Node], Json], seen: DrainState | None = None) -> None:
        for attempt in range(_PATCH_ATTEMPTS):
            if seen is not None and node.drain_state is not seen:
                return
            patch = make(node)
            patch["metadata"]["resourceVersion"] = node.version
            try:
                self._api.call("PATCH", node.path, patch)
                return
            except Refusal as refusal:
                if refusal.status != CONFLICT or attempt + 1 == _PATCH_ATTEMPTS:
                    raise
            node = read_node(self._api.call("GET", node.path))

    def _delete(self, path: str, uid: str, **options: object) -> None:
        try:
            self._api.call("DELETE", path, {"preconditions": {"uid": uid}, **options})
        except Refusal as refusal:
            if refusal.status not in (NOT_FOUND, CONFLICT):
                raise

    def _vacate(self, node: Node, work: Sequence[Pod], insist: bool) -> None:
        if insist and INSIST not in node.notes:
            self._patch(node, lambda _: {"metadata": {"annotations": {INSIST: "true"}}})
        self.stayers.pop(node.name, None)
        for pod in work:
            if pod.deadline == math.inf and (why := self._evict(pod, insist or INSIST in node.notes)):
                self.stayers.setdefault(node.name, f"pod {pod.id} {why}")

    def _evict(self, pod: Pod, insist: bool) -> str | None:
        """Why it stays, if it does."""
        if pod.pinned_by:
            return f"is kept by its annotation {pod.pinned_by}"
        if pod.fragile and not insist:
            return f"{pod.fragile}, so only `nodemanager retire` evicts it"
        namespace, name = pod.id.split("/")
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        try:
            self._api.call("POST", f"{pod.path}/eviction", eviction)
        except Refusal as refusal:
            if refusal.status not in (NOT_FOUND, CONFLICT):
                return f"may not be evicted: {refusal.said}"
        return None
