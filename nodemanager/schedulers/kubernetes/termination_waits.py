"""Gives a terminating node a bounded time for its last pods, its volumes and the load balancers."""

import math
import time
from collections.abc import Mapping

from nodemanager.model.snapshot import DrainState, NodeReport
from nodemanager.schedulers.kubernetes.inventory import ClusterListing
from nodemanager.schedulers.kubernetes.nodes import NO_LOAD_BALANCERS, KubeNode
from nodemanager.schedulers.kubernetes.settings import KubernetesSettings
from nodemanager.schedulers.kubernetes.surroundings import Surroundings


class TerminationWaits:
    """Times the waits. After a restart they begin again."""

    def __init__(self, surroundings: Surroundings, settings: KubernetesSettings) -> None:
        self._surroundings, self._settings = surroundings, settings
        self._terminating_since_mono: dict[str, float] = {}
        self._excluded_since_mono: dict[str, float] = {}

    def reports(self, listing: ClusterListing) -> Mapping[str, NodeReport]:
        """Return the listing's reports, with what each termination awaits."""
        now_mono, nodes = listing.read_mono, listing.nodes
        terminating = (name for name, node in nodes.items() if node.drain_state is DrainState.TERMINATING)
        excluded = (name for name, node in nodes.items() if NO_LOAD_BALANCERS in node.labels)
        self._terminating_since_mono = {n: self._terminating_since_mono.get(n, now_mono) for n in terminating}
        self._excluded_since_mono = {n: self._excluded_since_mono.get(n, now_mono) for n in excluded}
        reports = dict(listing.reports)
        for name in self._terminating_since_mono:
            # Nothing stops or detaches on a node that is unreachable, or whose pods have been given up on.
            if reports[name].ours and reports[name].responding and reports[name].empty:
                reports[name] = reports[name]._replace(termination_awaits=self._awaited(nodes[name], listing))
        return reports

    def _awaited(self, node: KubeNode, listing: ClusterListing) -> str:
        now_mono, settings = listing.read_mono, self._settings
        if now_mono - self._terminating_since_mono[node.name] < settings.detach_timeout:
            for pod in listing.pods_by_node[node.name]:
                if pod.expendable and pod.is_terminating and pod.grace_ends_at > time.time():
                    return f"pod {pod.id} to stop"
            if volume := self._surroundings.attachments().get(node.name):
                return f"volume {volume} to detach"
        excluded_s = now_mono - self._excluded_since_mono.get(node.name, -math.inf)
        if excluded_s < settings.load_balancer_wait and self._surroundings.balanced_services():
            return "the load balancers to stop using it"
        return ""
