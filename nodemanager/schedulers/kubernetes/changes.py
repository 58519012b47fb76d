"""Carries out the changes that the core asks for."""

from collections.abc import Sequence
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
from nodemanager.schedulers.kubernetes.api import CONFLICT, NOT_FOUND, ApiError, KubernetesApi
from nodemanager.schedulers.kubernetes.eviction_rules import EvictionRules
from nodemanager.schedulers.kubernetes.evictor import Evictor
from nodemanager.schedulers.kubernetes.inventory import ClusterInventory
from nodemanager.schedulers.kubernetes.listing import ClusterListing
from nodemanager.schedulers.kubernetes.node_patcher import NodePatcher
from nodemanager.schedulers.kubernetes.nodes import (
    KubeNode,
    drain_patch,
    hold_patch,
)
from nodemanager.schedulers.kubernetes.pods import Stage
from nodemanager.schedulers.kubernetes.settings import KubernetesSettings, label_of


class Changes:
    """Patches and deletes nodes, and has their pods evicted or deleted."""

    def __init__(self, api: KubernetesApi, inventory: ClusterInventory, settings: KubernetesSettings) -> None:
        self._api, self._inventory = api, inventory
        patcher = NodePatcher(api, inventory.pairing)
        self._patch = patcher.patch
        self.evictor = Evictor(api, patcher, inventory.surroundings, settings)

    def apply(self, changes: Sequence[Change], listing: ClusterListing) -> None:
        """Try every change. A refusal does not stop the rest, but an unreachable server does."""
        faults = []
        rules = self.evictor.rules(listing)
        for change in changes:
            if (node := listing.latest_nodes.get(change.node)) is None:
                continue
            if not listing.reports[node.name].dynamic:
                faults.append(f"{node.name} was not booted by nodemanager, so it is left alone")
                continue
            try:
                self._apply(change, node, listing, rules)
            except ApiError as error:
                if error.status != NOT_FOUND:
                    faults.append(str(error))
        if faults:
            raise SchedulerError("; ".join(faults[:3]))

    def _apply(self, change: Change, node: KubeNode, listing: ClusterListing, rules: EvictionRules) -> None:
        report = listing.reports[node.name]
        match change:
            case SetDrainState():
                self._set_drain_state(change, node, listing)
            case Prepare() if expected := self._inventory.reports.expected_node_of(node.name):
                self._patch(node, partial(startup.preparation, expected=expected), DrainState.STARTUP)
            case SetFeatures(features=features) if not features <= report.machine.features:
                labels = dict(map(label_of, features))
                self._patch(node, lambda latest: {"metadata": {"labels": labels | latest.labels}})
            case SetHold(until=until):
                self._patch(node, partial(hold_patch, until=until))
            case Evict():
                self.evictor.empty(node, listing, rules, change.insist)
            case SetDown():
                self._remove(node, listing)
            case Remove() if report.empty:
                self._remove(node, listing)

    def _set_drain_state(self, change: SetDrainState, node: KubeNode, listing: ClusterListing) -> None:
        if change.drain_state is DrainState.OPEN:
            if listing.reports[node.name].awaits:
                return
            self._inventory.forget_drain(node.name)
        done = self._patch(node, partial(drain_patch, drain_state=change.drain_state), change.seen_state)
        if done and change.drain_state is DrainState.TERMINATING:
            self.evictor.evict_expendable(listing.pods.on(node.name))

    def _remove(self, node: KubeNode, listing: ClusterListing) -> None:
        """Delete the Node and force-delete its pods. The core asks for either only once the VM is gone.

        The Node goes first, or a pod that tolerates every taint would be succeeded by another on it.
        """
        self._delete(node.path, node.uid)
        for pod in listing.pods.on(node.name):
            if pod.stage is Stage.BOUND:
                self._delete(pod.path, pod.uid, gracePeriodSeconds=0)

    def _delete(self, path: str, uid: str, **options: object) -> None:
        try:
            self._api.call("DELETE", path, {"preconditions": {"uid": uid}, **options})
        except ApiError as error:
            if error.status not in (NOT_FOUND, CONFLICT):
                raise
