"""Empties draining nodes through the Eviction API, as far as eviction_rules.py allows."""

from collections.abc import Sequence

from nodemanager.model.snapshot import DrainState
from nodemanager.schedulers.kubernetes.api import CONFLICT, NOT_FOUND, ApiError, KubernetesApi
from nodemanager.schedulers.kubernetes.capacity import demand
from nodemanager.schedulers.kubernetes.eviction_rules import EvictionRules
from nodemanager.schedulers.kubernetes.listing import ClusterListing
from nodemanager.schedulers.kubernetes.node_patcher import NodePatcher
from nodemanager.schedulers.kubernetes.nodes import (
    EVICTED_UP_TO,
    INSIST,
    NO_LOAD_BALANCERS,
    KubeNode,
    exclusion_patch,
)
from nodemanager.schedulers.kubernetes.pods import Pod, Stage
from nodemanager.schedulers.kubernetes.settings import KubernetesSettings
from nodemanager.schedulers.kubernetes.surroundings import Surroundings

PATIENCE_S = 120.0
"""The time without an eviction after which a pod that waits for its siblings or its budget is a problem."""


class Evictor:
    """Evicts pods, and remembers why some stayed."""

    def __init__(
        self,
        api: KubernetesApi,
        patcher: NodePatcher,
        surroundings: Surroundings,
        settings: KubernetesSettings,
    ) -> None:
        self._api, self._patch = api, patcher.patch
        self._surroundings, self._settings = surroundings, settings
        self._evicted: dict[str, str] = {}
        """The id of each pod that we have evicted, by its uid. The watch may still show them as ready."""
        self._blockers: dict[str, str] = {}
        """For each node, why a pod stayed at the last attempt to evict it, if that is a problem."""
        self._progress_mono: dict[str, float] = {}
        """For each node, the time of its last eviction, or else of the first attempt."""

    def stalled(self, listing: ClusterListing) -> dict[str, str]:
        """Return a failure for each draining node that has a pod which cannot be evicted."""
        reports = (listing.reports[name] for name in self._progress_mono if name in listing.reports)
        draining = {each.name for each in reports if each.busy and each.drain_state is not DrainState.OPEN}
        self._blockers = {name: why for name, why in self._blockers.items() if name in draining}
        self._progress_mono = {name: at for name, at in self._progress_mono.items() if name in draining}
        return {f"emptying {name}": why for name, why in self._blockers.items()}

    def rules(self, listing: ClusterListing) -> EvictionRules:
        listed = (listing.pods.by_id.get(pod_id) for pod_id in self._evicted.values())
        self._evicted = {pod.uid: pod.id for pod in listed if pod and pod.uid in self._evicted}
        has_work = any(report.ours and report.busy for report in listing.reports.values())
        return EvictionRules(
            listing.pods,
            self._surroundings.budgets() if has_work else (),
            evicts_lone_replicas=self._settings.evict_lone_replicas,
            evicted=self._evicted,
        )

    def evict_expendable(self, pods: Sequence[Pod]) -> None:
        """Let the pods that did not keep their node stop in good order, before its VM is terminated."""
        for pod in pods:
            if pod.stage is Stage.BOUND and pod.expendable and not pod.per_node and not pod.is_work:
                self._evict(pod)

    def empty(self, node: KubeNode, listing: ClusterListing, rules: EvictionRules, insist: bool) -> None:
        """Evict what may go now. `insist` is stored on the node, so it also holds for later attempts."""
        if insist and INSIST not in node.annotations:
            self._annotate(node, INSIST, "true")
            node = node._replace(annotations={**node.annotations, INSIST: "true"})
        pods = [pod for pod in listing.pods.on(node.name) if pod.is_work and not pod.is_terminating]
        # The scheduler places pods in the order of their creation, and the largest are the hardest to place.
        pods.sort(key=lambda pod: demand(pod.profile.needs, frozenset())[:2], reverse=True)
        self._leave_load_balancers(node, pods)
        # A pod that binds late must not be taken for one that came back.
        may_begin = (
            node.drain_state is DrainState.INTERRUPTED or not listing.reports[node.name].recently_drained
        )
        if may_begin and pods and EVICTED_UP_TO not in node.annotations:
            self._annotate(node, EVICTED_UP_TO, repr(max(pod.created_at for pod in pods)))
        staying, waiting = [], []
        self._progress_mono.setdefault(node.name, listing.read_mono)
        for pod in pods:
            if why := rules.why_never_evicted(pod, node):
                staying.append(f"pod {pod.id} {why}")
            elif may_begin and pod.uid not in self._evicted:
                if why := rules.why_service_needs(pod, node) or self._evict(pod):
                    waiting.append(f"pod {pod.id} {why}")
                else:
                    rules.note_eviction(pod)
                    self._evicted[pod.uid] = pod.id
                    self._progress_mono[node.name] = listing.read_mono
        # Waiting is the ordinary course of a drain. Only an operator who asked for it is told at once.
        is_late = (
            listing.read_mono - self._progress_mono[node.name] >= PATIENCE_S or INSIST in node.annotations
        )
        self._blockers.pop(node.name, None)
        if problems := staying + waiting if is_late else staying:
            self._blockers[node.name] = problems[0]

    def _leave_load_balancers(self, node: KubeNode, pods: Sequence[Pod]) -> None:
        """Exclude a node that will not be undrained, unless a load balancer may need it for a pod there."""
        if node.drain_state is DrainState.UNDERUSED or NO_LOAD_BALANCERS in node.labels:
            return
        services = self._surroundings.balanced_services()
        if not any(service.selects(pod.profile) for service in services for pod in pods):
            self._patch(node, exclusion_patch, node.drain_state)

    def _annotate(self, node: KubeNode, key: str, value: str) -> None:
        self._patch(node, lambda _: {"metadata": {"annotations": {key: value}}})

    def _evict(self, pod: Pod) -> str:
        """Evict one pod. Return why the API server refused, or "" if it did not."""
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
        return ""
