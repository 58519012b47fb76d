"""Bounds a node's wait for its DaemonSets' pods, and names the DaemonSets that overrun it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from nodemanager.model.snapshot import DrainState
from nodemanager.model.wording import some_of
from nodemanager.schedulers.kubernetes.daemons import Daemon, how_to_inspect
from nodemanager.schedulers.kubernetes.expected_nodes import ExpectedNode
from nodemanager.schedulers.kubernetes.nodes import KubeNode
from nodemanager.schedulers.kubernetes.pods import Pod
from nodemanager.schedulers.kubernetes.settings import own_settings
from nodemanager.settings.schema import Settings

BROKEN_WAIT_S = 30.0
"""The wait for a DaemonSet that is Ready nowhere. It is not zero, because the DaemonSet may only be new."""


class DaemonWaits:
    """Times, for each of our nodes, each DaemonSet that has no Ready pod on it."""

    def __init__(self, settings: Settings) -> None:
        wait_s = own_settings(settings).daemonset_wait
        self._waits_s = {name: min(wait_s, p.policy.boot_timeout / 2) for name, p in settings.pools.items()}
        self._now_mono = 0.0
        self._since_mono: dict[tuple[str, str, bool], float] = {}
        """The start of each wait, by the node's uid, the DaemonSet's, and whether the node is up."""
        self._before: dict[tuple[str, str, bool], float] = {}
        self._timing: set[str] = set()
        """The uids of the nodes that have a wait."""
        self._given_up: set[str] = set()
        """The uids of the DaemonSets that have overrun a wait, and not been Ready on any node since."""
        self._broken: set[str] = set()
        """Those, and the DaemonSets that are Ready nowhere although a working node should run them."""
        self._overdue: dict[str, list[str]] = defaultdict(list)
        """The nodes on which each DaemonSet has overrun its wait, by the DaemonSet's id."""

    def begin_read(self, nodes: Mapping[str, KubeNode], daemons: Sequence[Daemon], now_mono: float) -> None:
        """Begin a round of `review` calls. The waits of a node that gets none are forgotten.

        `nodes` must have all those that are drained or not Ready.
        """
        excuses = sum(n.drain_state is not DrainState.OPEN or n.ready != "True" for n in nodes.values())
        self._given_up &= {daemon.uid for daemon in daemons if not daemon.is_ready_somewhere}
        self._broken = self._given_up | {daemon.uid for daemon in daemons if daemon.failing_on > excuses}
        self._before, self._since_mono, self._overdue = self._since_mono, {}, defaultdict(list)
        self._now_mono, self._timing = now_mono, set()

    def review(
        self, node: KubeNode, expected: ExpectedNode, due: Sequence[Daemon], pods: Sequence[Pod]
    ) -> tuple[list[Daemon], str]:
        """Return the DaemonSets that the node should still wait for, and a warning about broken ones."""
        ready = {pod.owner for pod in pods if pod.ready}
        is_up = node.ready == "True" and not any(map(expected.is_temporary, node.taints))
        awaited, broken = [], []
        for daemon in due:
            if not daemon.awaited or daemon.uid in ready:
                continue
            # The wait begins again when the node comes up, since few DaemonSets can start before that.
            key = node.uid, daemon.uid, is_up
            since_mono = self._since_mono[key] = self._before.get(key, self._now_mono)
            self._timing.add(node.uid)
            wait_s = self._waits_s[expected.key.pool]
            if daemon.uid in self._broken:
                wait_s = min(wait_s, BROKEN_WAIT_S)
            is_overdue = self._now_mono - since_mono >= wait_s
            if is_overdue and is_up:
                self._given_up.add(daemon.uid)
            else:
                awaited.append(daemon)
            is_blamed = is_overdue and (is_up or _may_hold_back(daemon, node, pods))
            if is_blamed:
                self._overdue[daemon.id].append(node.name)
            if is_blamed or daemon.uid in self._broken:
                broken.append(daemon.id)
        return awaited, f"DaemonSet {some_of(broken)} does not become Ready" if broken else ""

    def is_timing(self, node: KubeNode) -> bool:
        """Return whether this round's review found a DaemonSet without a Ready pod on the node."""
        return node.uid in self._timing

    def failures(self) -> dict[str, str]:
        """Return a failure for each DaemonSet that has overrun its wait on some node."""
        return {
            f"starting DaemonSet {daemon_id}": (
                f"its pod on {some_of(sorted(nodes))} has not become Ready in time, so nodes go without it; "
                f"{how_to_inspect(daemon_id)} says why"
            )
            for daemon_id, nodes in self._overdue.items()
        }


def _may_hold_back(daemon: Daemon, node: KubeNode, pods: Sequence[Pod]) -> bool:
    """Return whether a new node that is not up has a pod of the DaemonSet, as it has of its network's."""
    return node.drain_state is DrainState.STARTUP and any(pod.owner == daemon.uid for pod in pods)
