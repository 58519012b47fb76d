"""Implements `Snapshot.movable`: what evicting each node's pods would mean."""

from collections.abc import Iterator, Mapping

from nodemanager.model.moves import MovableJobs
from nodemanager.model.snapshot import DrainState
from nodemanager.schedulers.kubernetes.eviction_rules import EvictionRules, why_not_consolidated
from nodemanager.schedulers.kubernetes.listing import ClusterListing
from nodemanager.schedulers.kubernetes.mappings import changed_keys
from nodemanager.schedulers.kubernetes.nodes import KubeNode
from nodemanager.schedulers.kubernetes.queue import job_of
from nodemanager.schedulers.kubernetes.volumes import VolumeListing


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
        """`node_names` has the Node's name by the VM's, where the two differ.

        The core asks about every node, so the answers for the `earlier` read are kept if they still hold.
        """
        self._listing, self._volumes, self._rules, self._node_names = listing, volumes, rules, node_names
        self._known: dict[str, MovableJobs] = {}
        if earlier and earlier._known and earlier._listing.anti_affinities is listing.anti_affinities:
            self._known = earlier._known.copy()
            for name in self._changed_since(earlier):
                self._known.pop(name, None)

    def __call__(self, name: str) -> MovableJobs:
        name = self._node_names.get(name, name)
        if name not in self._listing.nodes:
            return MovableJobs()
        if name not in self._known:
            self._known[name] = self._on(self._listing.nodes[name])
        return self._known[name]

    def _changed_since(self, earlier: "MovablePods") -> Iterator[str]:
        """Yield the nodes for which the answer may be another now."""
        before, pods = earlier._listing, self._listing.pods
        yield from changed_keys(before.nodes, self._listing.nodes)
        yield from changed_keys(before.pods.by_node, pods.by_node)
        yield from (pod.node for pod in self._rules.judged_otherwise_than(earlier._rules))
        yield from (pod.node for pod in self._volumes.users_of_changes_since(earlier._volumes))

    def _on(self, node: KubeNode) -> MovableJobs:
        rules, jobs, staying, obstacle = self._rules, [], "", ""
        for pod in self._listing.pods.on(node.name):
            if not pod.is_work:
                continue
            if pod.is_terminating:
                # A StatefulSet makes the successor only once this pod is gone, so its room is kept meanwhile.
                if pod.is_stateful and node.responding:
                    jobs.append(job_of(pod, self._listing.anti_affinities, self._volumes))
                continue
            never = rules.why_never_evicted(pod, node)
            if why := never or why_not_consolidated(pod):
                staying = staying or f"pod {pod.id} {why}"
            if never or not pod.restarts:
                continue
            jobs.append(job_of(pod, self._listing.anti_affinities, self._volumes))
            if why := rules.why_budget_refuses(pod) or rules.why_service_needs(pod, node):
                obstacle = obstacle or f"pod {pod.id} {why}"
        # A reclaimed VM's pods will need room whether or not they may be evicted before then.
        is_reclaimed = node.drain_state is DrainState.INTERRUPTED
        return MovableJobs(tuple(jobs), staying, "" if is_reclaimed else obstacle)
