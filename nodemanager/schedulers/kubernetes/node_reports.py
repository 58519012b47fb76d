"""Keeps a report on each node, and makes it again only if it may have changed."""

import math
import sys
import time
from collections.abc import Iterable, Mapping, Sequence

from nodemanager.model.machines import OfferKey, cluster_feature
from nodemanager.model.snapshot import DrainState, NodeReport
from nodemanager.schedulers.kubernetes import startup
from nodemanager.schedulers.kubernetes.daemon_waits import DaemonWaits
from nodemanager.schedulers.kubernetes.daemons import Daemon
from nodemanager.schedulers.kubernetes.expected_nodes import ExpectedNode, expected_nodes, offer_of
from nodemanager.schedulers.kubernetes.listing import NOTHING_READ, ClusterListing
from nodemanager.schedulers.kubernetes.mappings import changed_keys, updated
from nodemanager.schedulers.kubernetes.node_times import NodeTimes
from nodemanager.schedulers.kubernetes.nodes import KubeNode
from nodemanager.schedulers.kubernetes.occupancy import Occupancy, occupancy
from nodemanager.schedulers.kubernetes.pairing import Pairing
from nodemanager.schedulers.kubernetes.pod_index import index_key_of
from nodemanager.schedulers.kubernetes.settings import label_of
from nodemanager.settings.schema import Settings

DOWN_AFTER_S = 300.0
"""The time after which an unready node counts as down. Ordinary pods tolerate it for as long."""


class NodeReports:
    """Reports on the nodes, and remembers what cannot be seen in a single read."""

    def __init__(self, settings: Settings, pairing: Pairing) -> None:
        self._cluster, self._pairing = settings.cluster, pairing
        self.daemon_waits = DaemonWaits(settings)
        self.expected_nodes = expected_nodes(settings)
        self.weights: Mapping[OfferKey, int] = {}
        self._offers: dict[str, OfferKey | None] = {}
        """The offer of each of our nodes, remembered in case the node's labels are wiped."""
        self._occupancies: dict[str, Occupancy] = {}
        self._unready = NodeTimes(lambda node: node.ready != "True")
        self._timed: set[str] = set()
        """The nodes whose reports can change with time alone, and so are made again at each read."""
        self._last = NOTHING_READ
        self._last_weights: Mapping[OfferKey, int] = self.weights
        self._last_paired = pairing.offers
        self._last_left_at: Mapping[str, float] = {}

    def expected_node_of(self, name: str) -> ExpectedNode | None:
        key = self._offers.get(name)
        return self.expected_nodes.get(key) if key else None

    def update(
        self, listing: ClusterListing, left_at: Mapping[str, float], settled_mono: Mapping[str, float]
    ) -> Mapping[str, NodeReport]:
        """Return the reports for a listing that still has those of the last read.

        `left_at` says when work last left each node, and `settled_mono` when a drain's late bindings end.
        """
        nodes, weights = listing.nodes, self.weights
        changed = self._follow_nodes(nodes)
        changed.update(_with_other_occupants(self._last, listing))
        for name in changed:
            self._occupancies.pop(name, None)
        changed.update(self._timed, changed_keys(self._last_left_at, left_at))
        if weights is not self._last_weights:
            changed.update(nodes)
        due = {name: nodes[name] for name in sorted(changed) if name in nodes}
        self._unready.follow(nodes, listing.read_mono)
        self.daemon_waits.begin_read(due, listing.daemons, listing.read_mono)
        reports: dict[str, NodeReport | None] = dict.fromkeys(changed - due.keys())
        for name, node in due.items():
            reports[name] = self._report(
                node, listing, left_at.get(name, 0.0), settled_mono.get(name, -math.inf)
            )
        self._timed = {name for name, node in due.items() if self._is_timed(node)}
        self._last, self._last_weights, self._last_left_at = listing, weights, left_at
        return updated(listing.reports, reports)

    def _follow_nodes(self, nodes: Mapping[str, KubeNode]) -> set[str]:
        """Update the offers and the expected nodes. Return the nodes that have changed, or been paired."""
        paired = self._pairing.offers
        changed = {*changed_keys(self._last.nodes, nodes), *changed_keys(self._last_paired, paired)}
        self._last_paired = paired
        for name in sorted(changed):
            self._note_offer(name, nodes.get(name))
        if changed:
            for expected in self.expected_nodes.values():
                expected.follow(nodes)
        return changed

    def _note_offer(self, name: str, node: KubeNode | None) -> None:
        before = self._last.nodes.get(name)
        # A name that comes from an address can be used again.
        if node is None or (before and before.uid != node.uid):
            self._offers.pop(name, None)
        if node is None:
            return
        label, _ = label_of(cluster_feature(self._cluster))
        is_known, by_provider_id = name in self._offers, self._pairing.offers.get(name)
        if is_known or by_provider_id or node.labels.get(label) == self._cluster:
            self._offers[name] = (
                self._offers.get(name) or offer_of(node, self.expected_nodes) or by_provider_id
            )
            has_joined = self._last is not NOTHING_READ and not is_known
            skipped_startup_taint = has_joined and node.drain_state is DrainState.OPEN
            if skipped_startup_taint and (expected := self.expected_node_of(name)):
                expected.learn(node, ())

    def _is_timed(self, node: KubeNode) -> bool:
        if node.drain_state is not DrainState.OPEN or node.ready != "True":
            return True
        has_terminating_pod = any(map(math.isfinite, self._occupancies[node.name].deadlines))
        return has_terminating_pod or self.daemon_waits.is_timing(node)

    def _report(
        self, node: KubeNode, listing: ClusterListing, left_at: float, settled_mono: float
    ) -> NodeReport:
        name, drain_state, key = node.name, node.drain_state, self._offers.get(node.name)
        expected, pods, now_mono = self.expected_node_of(name), listing.pods.on(name), listing.read_mono
        if name not in self._occupancies:
            self._occupancies[name] = occupancy(
                node, expected, pods, listing.daemons, listing.anti_affinities
            )
        machine, free, due, deadlines = self._occupancies[name]
        # A pod that is being deleted from an unreachable node will not be heard of again.
        over_by = time.time() if node.responding else sys.float_info.max
        down = (
            drain_state is not DrainState.STARTUP
            and now_mono - self._unready.times_mono.get(name, math.inf) > DOWN_AFTER_S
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
            last_busy=left_at,
            held_until=node.held_until,
            weight=self.weights.get(key, 1) if key else 1,
            address=name,
            recently_drained=settled_mono > now_mono,
            evictable=True,
        )
        if expected and drain_state in (DrainState.STARTUP, DrainState.OPEN):
            awaited, warning = self.daemon_waits.review(node, expected, due, pods)
            report = report._replace(warning=warning)
            if drain_state is DrainState.STARTUP:
                return startup.inspect(report, node, expected, due, pods, awaited)
        return report


def _with_other_occupants(before: ClusterListing, after: ClusterListing) -> Iterable[str]:
    """Return the nodes whose pods have changed, or the DaemonSets or anti-affinities that concern them."""
    old, new = before.anti_affinities, after.anti_affinities
    if _without_status(before.daemons) != _without_status(after.daemons) or old.namespaces != new.namespaces:
        return after.nodes
    names = changed_keys(before.pods.by_node, after.pods.by_node)
    if old is not new:
        if any(old.matching(each.profile) != new.matching(each.profile) for each in after.daemons):
            return after.nodes
        for index_key in {index_key_of(term.selector) for term in old.terms ^ new.terms}:
            names += (pod.node for pod in after.pods.placed_under(index_key))
    return names


def _without_status(daemons: Sequence[Daemon]) -> list[Daemon]:
    return [daemon._replace(is_ready_somewhere=True, failing_on=0) for daemon in daemons]
