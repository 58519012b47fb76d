"""Reads the cluster's nodes, pods and DaemonSets together, and builds a report for each node."""

import math
import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nodemanager.model.demand import RunningJob
from nodemanager.model.machines import OfferKey, cluster_feature
from nodemanager.model.snapshot import DrainState, NodeReport
from nodemanager.schedulers.kubernetes import startup
from nodemanager.schedulers.kubernetes.api import KubernetesApi
from nodemanager.schedulers.kubernetes.capacity import AntiAffinities
from nodemanager.schedulers.kubernetes.daemon_waits import DaemonWaits
from nodemanager.schedulers.kubernetes.daemons import DAEMON_SETS, Daemon, as_admitted, read_daemon
from nodemanager.schedulers.kubernetes.expected_nodes import ExpectedNode, expected_nodes, offer_of
from nodemanager.schedulers.kubernetes.node_watch import NodeWatch
from nodemanager.schedulers.kubernetes.nodes import DRAINING, KubeNode
from nodemanager.schedulers.kubernetes.occupancy import Occupancy, occupancy
from nodemanager.schedulers.kubernetes.pairing import Pairing
from nodemanager.schedulers.kubernetes.pod_watch import PodWatch
from nodemanager.schedulers.kubernetes.pods import Pod, Stage
from nodemanager.schedulers.kubernetes.settings import label_of, own_settings
from nodemanager.schedulers.kubernetes.surroundings import Surroundings
from nodemanager.schedulers.kubernetes.watch import Watch
from nodemanager.settings.schema import Settings

BINDINGS_PER_SECOND = 50
"""The stock scheduler's rate limit. Bindings that it has already decided on queue up behind it."""
LONGEST_BACKLOG_S = 120.0
DOWN_AFTER_S = 300.0
"""The time after which an unready node counts as down. Ordinary pods tolerate it for as long."""

_TAKING_CAPACITY = (Stage.BOUND, Stage.NOMINATED)


class ClusterListing(NamedTuple):
    """The cluster as it was at one read. Nodes go by their Kubernetes names here, and not by their VMs'."""

    read_mono: float
    nodes: Mapping[str, KubeNode]
    reports: Mapping[str, NodeReport]
    pods: Mapping[str, Pod]
    pods_by_node: Mapping[str, Sequence[Pod]]
    """The pods that are bound or nominated to each node."""
    daemons: Sequence[Daemon]
    anti_affinities: AntiAffinities


class ClusterInventory:
    """Reads the cluster, and remembers what cannot be seen in a single read."""

    def __init__(self, api: KubernetesApi, settings: Settings) -> None:
        own = own_settings(settings)
        self._api, self._cluster, self._bind_wait_s = api, settings.cluster, own.bind_wait
        self.surroundings = Surroundings(api)
        self.node_watch, self._pod_watch = NodeWatch(api), PodWatch(api, own.priority_cutoff)
        self._daemon_watch = Watch(api, DAEMON_SETS, read_daemon)
        self.pairing = Pairing(settings.cluster)
        self.daemon_waits = DaemonWaits(settings)
        self.expected_nodes = expected_nodes(settings)
        self.weights: Mapping[OfferKey, int] = {}
        self._offers: dict[str, OfferKey | None] = {}
        """The offer of each of our nodes, remembered in case the node's labels are wiped."""
        self._uids: dict[str, str] = {}
        """The uid of each node at the last read. A name that comes from an address can be used again."""
        self._has_read = False
        self._anti_affinities = AntiAffinities()
        self._settled_mono: dict[str, float] = {}
        """For each draining node, the time after which no more pods are expected to bind to it."""
        self._unready_since_mono: dict[str, float] = {}
        self._occupancies: dict[str, tuple[object, Occupancy]] = {}
        """Each node's occupancy with the inputs that it came from, since few nodes change between reads."""

    def expected_node_of(self, name: str) -> ExpectedNode | None:
        key = self._offers.get(name)
        return self.expected_nodes.get(key) if key else None

    def running(self) -> list[RunningJob]:
        """Return the pods that ran on our nodes at the last read."""
        return [job for name in self._offers for job in self._occupancies[name][1].running]

    def forget_drain(self, name: str) -> None:
        """Forget the node's wait for late bindings, so that its next drain waits in full."""
        self._settled_mono.pop(name, None)

    def read(self) -> ClusterListing:
        """Read the cluster. The pods of a drained node that seems empty are listed afresh, to be sure."""
        nodes = self.node_watch.by_name()
        daemons = list(filter(None, self._daemon_watch.current().values()))
        pods, left_at = self._pod_watch.current(), self._pod_watch.left_at(nodes)
        now_mono, pods_by_node, unbound = time.monotonic(), defaultdict(list), 0
        for pod in pods.values():
            if pod.stage in _TAKING_CAPACITY:
                pods_by_node[pod.node].append(pod)
            elif pod.stage is Stage.UNSCHEDULABLE or pod.stage is Stage.UNTRIED:
                unbound += 1
        self._remember(nodes, unbound, now_mono)
        settled = [name for name, at_mono in self._settled_mono.items() if at_mono <= now_mono]
        for name in self._settled_mono:
            pods_by_node[name] = _mark_those_past_the_taint(pods_by_node[name], nodes[name])
        seem_empty = [name for name in settled if not any(pod.is_work for pod in pods_by_node[name])]
        for name, found in self._pod_watch.afresh(seem_empty).items():
            pods_by_node[name] = _mark_those_past_the_taint(
                [pod for pod in found if pod.stage is Stage.BOUND], nodes[name]
            )
        daemons = as_admitted(daemons, (p for group in pods_by_node.values() for p in group if p.per_node))
        self._update_anti_affinities(pods, daemons)
        self.daemon_waits.begin_read(nodes, daemons, now_mono)
        reports = {
            name: self._report(node, pods_by_node[name], daemons, now_mono)._replace(
                last_busy=left_at.get(name, 0.0)
            )
            for name, node in nodes.items()
        }
        return ClusterListing(now_mono, nodes, reports, pods, pods_by_node, daemons, self._anti_affinities)

    def _remember(self, nodes: Mapping[str, KubeNode], unbound: int, now_mono: float) -> None:
        """Update what is kept between reads: each node's offer, its timers, and the expected nodes."""
        label, _ = label_of(cluster_feature(self._cluster))
        self.pairing.update(nodes)
        known = {name: key for name, key in self._offers.items() if self._is_same(nodes.get(name))}
        self._offers, self._uids = {}, {name: node.uid for name, node in nodes.items()}
        for name, node in nodes.items():
            by_provider_id = self.pairing.offers.get(name)
            if name in known or by_provider_id or node.labels.get(label) == self._cluster:
                self._offers[name] = known.get(name) or offer_of(node, self.expected_nodes) or by_provider_id
                skipped_startup_taint = (
                    self._has_read and name not in known and node.drain_state is DrainState.OPEN
                )
                expected = self.expected_node_of(name)
                if skipped_startup_taint and expected:
                    expected.learn(node, ())
        self._has_read = True
        settled_mono = now_mono + self._bind_wait_s + min(unbound / BINDINGS_PER_SECOND, LONGEST_BACKLOG_S)
        draining = (name for name, node in nodes.items() if node.drain_state in DRAINING)
        self._settled_mono = {name: self._settled_mono.get(name, settled_mono) for name in draining}
        unready = (name for name, node in nodes.items() if node.ready != "True")
        self._unready_since_mono = {name: self._unready_since_mono.get(name, now_mono) for name in unready}
        self._occupancies = {name: known for name, known in self._occupancies.items() if name in nodes}
        for expected in self.expected_nodes.values():
            expected.follow(nodes)

    def _is_same(self, node: KubeNode | None) -> bool:
        """Return whether the last read had this very node."""
        return node is not None and self._uids.get(node.name) == node.uid

    def _update_anti_affinities(self, pods: Mapping[str, Pod], daemons: Sequence[Daemon]) -> None:
        needs = [pod.profile.needs for pod in pods.values() if pod.stage is not Stage.ENDED]
        needs += [daemon.profile.needs for daemon in daemons]
        terms = frozenset(term for group in {each.anti_affinity for each in needs} for term in group)
        all_terms = terms.union(*{each.affinity for each in needs})
        namespaces = self.surroundings.namespaces() if any(t.namespace_selector for t in all_terms) else {}
        if (terms, namespaces) != (self._anti_affinities.terms, self._anti_affinities.namespaces):
            self._anti_affinities = AntiAffinities(terms, namespaces)

    def _report(
        self, node: KubeNode, pods: list[Pod], daemons: Sequence[Daemon], now_mono: float
    ) -> NodeReport:
        name, drain_state, key = node.name, node.drain_state, self._offers.get(node.name)
        expected = self.expected_node_of(name)
        inputs = node.version, pods, daemons, self._anti_affinities
        known = self._occupancies.get(name)
        if known is None or known[0] != inputs:
            known = self._occupancies[name] = (
                inputs,
                occupancy(node, expected, pods, daemons, self._anti_affinities),
            )
        machine, free, due, _, deadlines = known[1]
        # A pod that is being deleted from an unreachable node will not be heard of again.
        over_by = time.time() if node.responding else sys.float_info.max
        down = (
            drain_state is not DrainState.STARTUP
            and now_mono - self._unready_since_mono.get(name, math.inf) > DOWN_AFTER_S
        )
        reason = ""
        if drain_state is DrainState.EXTERNAL:
            reason = "it is cordoned"
        elif down:
            reason = "it is not Ready"
        report = NodeReport(
            name,
            machine,
            free,
            drain_state,
            reason=reason,
            dynamic=name in self._offers or name.startswith(f"{self._cluster}-"),
            ours=name in self._offers,
            busy=any(deadline > over_by for deadline in deadlines),
            completing=any(deadline <= over_by for deadline in deadlines),
            down=down and drain_state is not DrainState.EXTERNAL,
            responding=node.responding,
            held_until=node.held_until,
            weight=self.weights.get(key, 1) if key else 1,
            address=name,
            recently_drained=self._settled_mono.get(name, now_mono) > now_mono,
            evictable=True,
        )
        if expected and drain_state in (DrainState.STARTUP, DrainState.OPEN):
            awaited, warning = self.daemon_waits.review(node, expected, due, pods)
            report = report._replace(warning=warning)
            if drain_state is DrainState.STARTUP:
                return startup.inspect(report, node, expected, due, pods, awaited)
        return report


def _mark_those_past_the_taint(pods: list[Pod], node: KubeNode) -> list[Pod]:
    """Mark the pods that have landed on a draining node since its evictions began."""
    return [
        pod._replace(passed_the_taint=True) if pod.created_at > node.evicted_up_to else pod for pod in pods
    ]
