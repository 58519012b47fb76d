"""Gives a terminating node a bounded time for its last pods, its volumes and the load balancers."""

import math
import time
from collections.abc import Mapping

from nodemanager.model.snapshot import DrainState, NodeReport
from nodemanager.schedulers.kubernetes.listing import ClusterListing
from nodemanager.schedulers.kubernetes.mappings import updated
from nodemanager.schedulers.kubernetes.node_times import NodeTimes
from nodemanager.schedulers.kubernetes.nodes import NO_LOAD_BALANCERS, KubeNode
from nodemanager.schedulers.kubernetes.settings import KubernetesSettings
from nodemanager.schedulers.kubernetes.surroundings import Surroundings


class TerminationWaits:
    """Times the waits. After a restart they begin again."""

    def __init__(self, surroundings: Surroundings, settings: KubernetesSettings) -> None:
        self._surroundings, self._settings = surroundings, settings
        self._terminating = NodeTimes(lambda node: node.drain_state is DrainState.TERMINATING)
        self._excluded = NodeTimes(lambda node: NO_LOAD_BALANCERS in node.labels)

    def reports(self, listing: ClusterListing) -> Mapping[str, NodeReport]:
        """Return the listing's reports, with what each termination awaits."""
        self._terminating.follow(listing.nodes, listing.read_mono)
        self._excluded.follow(listing.nodes, listing.read_mono)
        changes = {}
        for name in self._terminating.times_mono:
            report = listing.reports[name]
            # Nothing stops or detaches on a node that is unreachable, or whose pods have been given up on.
            if report.ours and report.responding and report.empty:
                changes[name] = report._replace(
                    termination_awaits=self._awaited(listing.nodes[name], listing)
                )
        return updated(listing.reports, changes)

    def _awaited(self, node: KubeNode, listing: ClusterListing) -> str:
        now_mono, settings = listing.read_mono, self._settings
        if now_mono - self._terminating.times_mono[node.name] < settings.detach_timeout:
            for pod in listing.pods.on(node.name):
                if pod.expendable and pod.is_terminating and pod.grace_ends_at > time.time():
                    return f"pod {pod.id} to stop"
            if volume := self._surroundings.attachments().get(node.name):
                return f"volume {volume} to detach"
        excluded_s = now_mono - self._excluded.times_mono.get(node.name, -math.inf)
        if excluded_s < settings.load_balancer_wait and self._surroundings.balanced_services():
            return "the load balancers to stop using it"
        return ""
