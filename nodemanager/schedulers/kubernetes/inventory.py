"""Reads the cluster's nodes, pods and DaemonSets together."""

import time
from collections.abc import Mapping, Sequence

from nodemanager.schedulers.kubernetes.api import KubernetesApi
from nodemanager.schedulers.kubernetes.capacity import AntiAffinities
from nodemanager.schedulers.kubernetes.daemons import DAEMON_SETS, Daemon, as_admitted, read_daemon
from nodemanager.schedulers.kubernetes.listing import NOTHING_READ, ClusterListing
from nodemanager.schedulers.kubernetes.node_reports import NodeReports
from nodemanager.schedulers.kubernetes.node_times import NodeTimes
from nodemanager.schedulers.kubernetes.node_watch import NodeWatch
from nodemanager.schedulers.kubernetes.nodes import KubeNode, is_draining
from nodemanager.schedulers.kubernetes.pairing import Pairing
from nodemanager.schedulers.kubernetes.pod_index import PodIndex
from nodemanager.schedulers.kubernetes.pod_watch import PodWatch
from nodemanager.schedulers.kubernetes.pods import Pod, Stage
from nodemanager.schedulers.kubernetes.settings import own_settings
from nodemanager.schedulers.kubernetes.surroundings import Surroundings
from nodemanager.schedulers.kubernetes.watch import Watch
from nodemanager.settings.schema import Settings

BINDINGS_PER_SECOND = 50
"""The stock scheduler's rate limit. Bindings that it has already decided on queue up behind it."""
LONGEST_BACKLOG_S = 120.0


class ClusterInventory:
    """Makes each listing from the one before it and from what has changed since."""

    def __init__(self, api: KubernetesApi, settings: Settings) -> None:
        own = own_settings(settings)
        self._bind_wait_s = own.bind_wait
        self.surroundings = Surroundings(api)
        self.node_watch, self._pod_watch = NodeWatch(api), PodWatch(api, own.priority_cutoff)
        self._daemon_watch = Watch[Daemon](api, DAEMON_SETS, read_daemon)
        self.pairing = Pairing(settings.cluster)
        self.reports = NodeReports(settings, self.pairing)
        self._last = NOTHING_READ
        self._daemon_sets: Mapping[str, Daemon] = {}
        """The DaemonSets that the last listing's were made from."""
        self._settled = NodeTimes(is_draining)
        """For each draining node, the time after which no more pods are expected to bind to it."""

    def forget_drain(self, name: str) -> None:
        """Forget the node's wait for late bindings, so that its next drain waits in full."""
        self._settled.restart(name)

    def read(self) -> ClusterListing:
        nodes, latest_nodes = self.node_watch.read()
        daemon_sets, pods = self._daemon_watch.current(), self._pod_watch.index()
        now_mono = time.monotonic()
        unbound = len(pods.at(Stage.UNSCHEDULABLE)) + len(pods.at(Stage.UNTRIED))
        backlog_s = min(unbound / BINDINGS_PER_SECOND, LONGEST_BACKLOG_S)
        self._settled.follow(nodes, now_mono + self._bind_wait_s + backlog_s)
        pods = self._check_draining_nodes(pods, nodes, now_mono)
        daemons = self._daemons(daemon_sets, pods)
        anti_affinities = self._anti_affinities(pods, daemons)
        # No call follows, so a read that fails leaves all its changes to the next one.
        self.pairing.update(nodes)
        listing = ClusterListing(
            now_mono, nodes, latest_nodes, pods, daemons, anti_affinities, self._last.reports
        )
        reports = self.reports.update(listing, self._pod_watch.left_at(nodes), self._settled.times_mono)
        self._last, self._daemon_sets = listing._replace(reports=reports), daemon_sets
        return self._last

    def _check_draining_nodes(
        self, pods: PodIndex, nodes: Mapping[str, KubeNode], now_mono: float
    ) -> PodIndex:
        """Mark the pods that passed a drain's taint. List a drained node afresh if it seems empty."""
        draining = self._settled.times_mono
        pods = pods.after({pod.id: _marked(pod, nodes[name]) for name in draining for pod in pods.on(name)})
        unchecked = {name for name, settled_mono in draining.items() if settled_mono <= now_mono}
        # A StatefulSet's pod may turn up on one of them, and so leave another one seeming empty.
        while seem_empty := [name for name in unchecked if not any(pod.is_work for pod in pods.on(name))]:
            unchecked.difference_update(seem_empty)
            changes: dict[str, Pod | None] = {
                pod.id: None for name in seem_empty for pod in pods.on(name) if pod.stage is Stage.BOUND
            }
            changes |= {pod.id: _marked(pod, nodes[pod.node]) for pod in self._pod_watch.afresh(seem_empty)}
            pods = pods.after(changes)
        return pods

    def _daemons(self, daemon_sets: Mapping[str, Daemon], pods: PodIndex) -> Sequence[Daemon]:
        last = self._last
        if daemon_sets is self._daemon_sets and pods.by_daemon_set is last.pods.by_daemon_set:
            return last.daemons
        daemons = as_admitted(daemon_sets.values(), pods.by_daemon_set)
        return last.daemons if daemons == last.daemons else daemons

    def _anti_affinities(self, pods: PodIndex, daemons: Sequence[Daemon]) -> AntiAffinities:
        needs = [daemon.profile.needs for daemon in daemons]
        terms = frozenset(pods.by_anti_affinity).union(*(each.anti_affinity for each in needs))
        all_terms = terms.union(pods.by_affinity, *(each.affinity for each in needs))
        namespaces = self.surroundings.namespaces() if any(t.namespace_selector for t in all_terms) else {}
        last = self._last.anti_affinities
        return (
            last
            if (terms, namespaces) == (last.terms, last.namespaces)
            else AntiAffinities(terms, namespaces)
        )


def _marked(pod: Pod, node: KubeNode) -> Pod:
    """Mark the pod if it has landed on a draining node since its evictions began."""
    return pod._replace(passed_the_taint=True) if pod.created_at > node.evicted_up_to else pod
