"""Carries out changes to nodes. Each patch applies only if the node is still as it was read."""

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
from nodemanager.schedulers.kubernetes import startup
from nodemanager.schedulers.kubernetes.api import CONFLICT, NOT_FOUND, ApiError, Json, KubernetesApi
from nodemanager.schedulers.kubernetes.inventory import ClusterInventory, ClusterListing
from nodemanager.schedulers.kubernetes.nodes import INSIST, KubeNode, drain_patch, hold_patch, read_node
from nodemanager.schedulers.kubernetes.pods import Pod
from nodemanager.schedulers.kubernetes.settings import label_of

_PATCH_ATTEMPTS = 5


class Changes:
    """Patches and deletes nodes, and evicts or deletes their pods."""

    def __init__(self, api: KubernetesApi, inventory: ClusterInventory) -> None:
        self._api, self._inventory = api, inventory
        self.eviction_blockers: dict[str, str] = {}
        """For each node, why a pod stayed at the last attempt to evict it."""

    def apply(self, changes: Sequence[Change], listing: ClusterListing) -> None:
        """Try every change. A refusal does not stop the rest, but an unreachable server does."""
        faults = []
        for change in changes:
            if (node := listing.nodes.get(change.node)) is None:
                continue
            if not listing.reports[node.name].dynamic:
                faults.append(f"{node.name} was not booted by nodemanager, so it is left alone")
                continue
            try:
                self._apply(change, node, listing)
            except ApiError as error:
                if error.status != NOT_FOUND:
                    faults.append(str(error))
        if faults:
            raise SchedulerError("; ".join(faults[:3]))

    def _apply(self, change: Change, node: KubeNode, listing: ClusterListing) -> None:
        report = listing.reports[node.name]
        work = [pod for pod in listing.pods_by_node[node.name] if pod.is_work]
        match change:
            case SetDrainState(drain_state=drain_state):
                if drain_state is DrainState.OPEN:
                    if report.awaits:
                        return
                    self._inventory.forget_drain(node.name)
                self._patch(node, lambda latest: drain_patch(latest, drain_state), change.seen_state)
            case Prepare() if expected := self._inventory.expected_node_of(node.name):
                self._patch(node, partial(startup.preparation, expected=expected), DrainState.STARTUP)
            case SetFeatures(features=features) if not features <= report.machine.features:
                labels = dict(map(label_of, features))
                self._patch(node, lambda latest: {"metadata": {"labels": labels | latest.labels}})
            case SetHold(until=until):
                self._patch(node, partial(hold_patch, until=until))
            case Evict():
                self._evict_all(node, work, change.insist)
            case SetDown():
                for pod in work:
                    self._delete(pod.path, pod.uid, gracePeriodSeconds=0)
            case Remove() if report.empty:
                self._delete(node.path, node.uid)

    def _patch(
        self, node: KubeNode, make: Callable[[KubeNode], Json], seen: DrainState | None = None
    ) -> None:
        """Apply the patch that `make` builds, and build it again from a fresh read after a conflict.

        If `seen` is given, give up once the node's drain state is another.
        """
        for attempt in range(_PATCH_ATTEMPTS):
            if seen is not None and node.drain_state is not seen:
                return
            patch = make(node)
            patch["metadata"]["resourceVersion"] = node.version
            patch["metadata"].setdefault("labels", {}).update(self._inventory.pairing.labels_for(node.name))
            try:
                self._api.call("PATCH", node.path, patch)
                return
            except ApiError as error:
                if error.status != CONFLICT or attempt + 1 == _PATCH_ATTEMPTS:
                    raise
            node = read_node(self._api.call("GET", node.path))

    def _delete(self, path: str, uid: str, **options: object) -> None:
        try:
            self._api.call("DELETE", path, {"preconditions": {"uid": uid}, **options})
        except ApiError as error:
            if error.status not in (NOT_FOUND, CONFLICT):
                raise

    def _evict_all(self, node: KubeNode, work: Sequence[Pod], insist: bool) -> None:
        """Evict the node's pods. `insist` is stored on the node, so it also holds for later attempts."""
        if insist and INSIST not in node.annotations:
            self._patch(node, lambda _: {"metadata": {"annotations": {INSIST: "true"}}})
        self.eviction_blockers.pop(node.name, None)
        for pod in work:
            if pod.grace_ends_at != math.inf:
                continue  # It is being deleted already.
            if why := self._evict(pod, insist or INSIST in node.annotations):
                self.eviction_blockers.setdefault(node.name, f"pod {pod.id} {why}")

    def _evict(self, pod: Pod, insist: bool) -> str | None:
        """Evict one pod if that is allowed. Return why the pod stays, or None."""
        if pod.pinned_by:
            return f"is kept by its annotation {pod.pinned_by}"
        if pod.eviction_risk and not insist:
            return f"{pod.eviction_risk}, so only `nodemanager retire` evicts it"
        namespace, name = pod.id.split("/")
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        try:
            self._api.call("POST", f"{pod.path}/eviction", eviction)
        except ApiError as error:
            if error.status not in (NOT_FOUND, CONFLICT):
                return f"may not be evicted: {error.said}"
        return None
