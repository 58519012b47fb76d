"""Watches the Nodes, and reads from the API server itself those for which a lagging copy would be unsafe."""

from collections.abc import Collection, Iterable

from nodemanager.model.errors import SchedulerError
from nodemanager.schedulers.kubernetes.api import MALFORMED, NOT_FOUND, ApiError, KubernetesApi
from nodemanager.schedulers.kubernetes.nodes import DRAINING, NODES, KubeNode, read_node
from nodemanager.schedulers.kubernetes.watch import Watch


class NodeWatch(Watch[KubeNode]):
    """The cluster's Nodes."""

    def __init__(self, api: KubernetesApi) -> None:
        super().__init__(api, NODES, read_node)
        self._written: set[str] = set()
        """The Nodes that we may have changed, until the watch has shown the version that the server has."""

    def note_writes(self, names: Iterable[str]) -> None:
        """Call this before changing or deleting Nodes. Even a call that fails may have taken effect."""
        self._written.update(names)

    def by_name(self) -> dict[str, KubeNode]:
        """Return the Nodes, with all our own writes.

        Draining Nodes are read back too, since a VM is terminated on the strength of its drain (promise 1).
        """
        nodes = {node.name: node for node in self.current().values()}
        draining = {name for name, node in nodes.items() if node.drain_state in DRAINING}
        for name, latest in self._read_back(draining | self._written).items():
            if latest == nodes.get(name):
                self._written.discard(name)
            elif latest is None:
                del nodes[name]
            else:
                nodes[name] = latest
        return nodes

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
