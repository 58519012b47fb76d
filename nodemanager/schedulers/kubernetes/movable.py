"""Implements `Snapshot.movable`: what evicting each node's pods would mean."""

from collections.abc import Mapping
from typing import NamedTuple

from nodemanager.model.demand import Job
from nodemanager.model.moves import MovableJobs
from nodemanager.model.snapshot import DrainState
from nodemanager.schedulers.kubernetes.eviction_rules import EvictionRules, why_not_consolidated
from nodemanager.schedulers.kubernetes.listing import ClusterListing
from nodemanager.schedulers.kubernetes.nodes import KubeNode
from nodemanager.schedulers.kubernetes.pod_index import NO_PODS
from nodemanager.schedulers.kubernetes.pods import Pod
from nodemanager.schedulers.kubernetes.queue import job_of
from nodemanager.schedulers.kubernetes.volumes import VolumeListing


class _Successors(NamedTuple):
    """What would take the place of one node's pods. It does not depend on their siblings on other nodes."""

    inputs: object
    """All that it was worked out from."""
    jobs: tuple[Job, ...]
    to_evict: tuple[Pod, ...]
    why_not_emptied: str


class MovablePods:
    """Answers for one read of the cluster, on demand and without I/O."""

    def __init__(
        self,
        listing: ClusterListing,
        volumes: VolumeListing,
        rules: EvictionRules,
        node_names: Mapping[str, str],
        earlier: "MovablePods | None",
    ) -> None:
        """`node_names` has the Node's name by the VM's, where the two differ."""
        self._listing, self._volumes, self._rules, self._node_names = listing, volumes, rules, node_names
        self._known: dict[str, MovableJobs] = {}
        self._successors: dict[str, _Successors] = earlier._successors.copy() if earlier else {}
        """Handed on from read to read, since the core asks about every node and few have changed."""
        if earlier and earlier._listing.nodes is not listing.nodes:
            self._successors = {
                name: each for name, each in self._successors.items() if name in listing.nodes
            }

    def __call__(self, name: str) -> MovableJobs:
        if name not in self._known:
            node = self._listing.nodes.get(self._node_names.get(name, name))
            self._known[name] = self._on(node) if node else MovableJobs()
        return self._known[name]

    def _on(self, node: KubeNode) -> MovableJobs:
        listing, rules = self._listing, self._rules
        pods = listing.pods.by_node.get(node.name, NO_PODS)
        volumes = self._volumes if any(pod.claims for pod in pods.values()) else None
        inputs = node, pods, volumes, listing.anti_affinities, rules.budgeted_in_kube_system
        successors = self._successors.get(node.name)
        if successors is None or successors.inputs != inputs:
            successors = self._successors[node.name] = self._work_out_successors(node, inputs)
        _, jobs, to_evict, why_not_emptied = successors
        # A reclaimed VM's pods will need room whether or not they may be evicted before then.
        for pod in () if node.drain_state is DrainState.INTERRUPTED else to_evict:
            if why := rules.why_budget_refuses(pod) or rules.why_service_needs(pod, node):
                return MovableJobs(jobs, why_not_emptied, f"pod {pod.id} {why}")
        return MovableJobs(jobs, why_not_emptied)

    def _work_out_successors(self, node: KubeNode, inputs: object) -> _Successors:
        succeeded, to_evict, staying = [], [], ""
        for pod in self._listing.pods.on(node.name):
            if not pod.is_work:
                continue
            if pod.is_terminating:
                # A StatefulSet makes the successor only once this pod is gone, so its room is kept meanwhile.
                if pod.is_stateful and node.responding:
                    succeeded.append(pod)
                continue
            never = self._rules.why_never_evicted(pod, node)
            if why := never or why_not_consolidated(pod):
                staying = staying or f"pod {pod.id} {why}"
            if pod.restarts and not never:
                succeeded.append(pod)
                to_evict.append(pod)
        jobs = tuple(job_of(pod, self._listing.anti_affinities, self._volumes) for pod in succeeded)
        return _Successors(inputs, jobs, tuple(to_evict), staying)
