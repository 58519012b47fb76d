"""Watches the Nodes, and reads from the API server itself those for which a lagging copy would be unsafe."""

import time
from collections.abc import Collection, Iterable, Mapping

from nodemanager.model.errors import SchedulerError
from nodemanager.schedulers.kubernetes.api import MALFORMED, NOT_FOUND, ApiError, KubernetesApi
from nodemanager.schedulers.kubernetes.mappings import updated
from nodemanager.schedulers.kubernetes.node_times import NodeTimes
from nodemanager.schedulers.kubernetes.nodes import NODES, KubeNode, is_draining, read_node
from nodemanager.schedulers.kubernetes.watch import Watch


class NodeWatch(Watch[KubeNode]):
    """The cluster's Nodes."""

    def __init__(self, api: KubernetesApi) -> None:
        super().__init__(api, NODES, read_node)
        self._written: set[str] = set()
        """The Nodes that we may have changed, until the watch has shown the version that the server has."""
        self._steady: Mapping[str, KubeNode] = {}
        """Each watched Node as it was when anything but its version last changed."""
        self._draining = NodeTimes(is_draining)

    def note_writes(self, names: Iterable[str]) -> None:
        """Call this before changing or deleting Nodes. Even a call that fails may have taken effect."""
        self._written.update(names)

    def read(self) -> tuple[Mapping[str, KubeNode], Mapping[str, KubeNode]]:
        """Return the Nodes with all our own writes: first without their heartbeats, and then with them.

        Draining Nodes are read back too, since a VM is terminated on the strength of its drain (promise 1).
        """
        watched = self.current()
        self._draining.follow(self._steady, time.monotonic())
        latest = self._read_back(self._written.union(self._draining.times_mono))
        self._written -= {name for name, node in latest.items() if node == watched.get(name)}
        return _unless_heartbeats(self._steady, latest), updated(watched, latest)

    def _take_in(self, changes: Mapping[str, KubeNode | None]) -> None:
        super()._take_in(changes)
        self._steady = _unless_heartbeats(self._steady, changes)

    def _read_back(self, names: Collection[str]) -> dict[str, KubeNode | None]:
        if self.is_cheaper_to_list(len(names)):
            listed = {node.name: node for node in self._api.listing(NODES, read_node)[0]}
            return {name: listed.get(name) for name in names}
        return {name: self._get(name) for name in names}

    def _get(self, name: str) -> KubeNode | None:
        try:
            return read_node(self._api.call("GET", f"{NODES}/{name}"))
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise
            return None
        except MALFORMED as error:
            raise SchedulerError(f"Node {name} cannot be understood: {error!r}") from None


def _unless_heartbeats(
    nodes: Mapping[str, KubeNode], changes: Mapping[str, KubeNode | None]
) -> Mapping[str, KubeNode]:
    """Return the Nodes with those of the changes that are new in more than the version."""
    news = {}
    for name, new in changes.items():
        old = nodes.get(name)
        if old is None or new is None or old != new._replace(version=old.version):
            news[name] = new
    return updated(nodes, news)
