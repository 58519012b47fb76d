"""Patches Nodes. Each patch applies only if the Node is still as it was read."""

from collections.abc import Callable

from nodemanager.model.snapshot import DrainState
from nodemanager.schedulers.kubernetes.api import CONFLICT, ApiError, Json, KubernetesApi
from nodemanager.schedulers.kubernetes.nodes import KubeNode, read_node
from nodemanager.schedulers.kubernetes.pairing import Pairing

_PATCH_ATTEMPTS = 5


class NodePatcher:
    """Sends patches, each with the labels that pair the Node with its VM."""

    def __init__(self, api: KubernetesApi, pairing: Pairing) -> None:
        self._api, self._pairing = api, pairing

    def patch(self, node: KubeNode, make: Callable[[KubeNode], Json], seen: DrainState | None = None) -> bool:
        """Apply the patch that `make` builds, and build it again from a fresh read after a conflict.

        If `seen` is given, give up and return False once the node's drain state is another.
        """
        for attempt in range(_PATCH_ATTEMPTS):
            if seen is not None and node.drain_state is not seen:
                break
            patch = make(node)
            patch["metadata"]["resourceVersion"] = node.version
            patch["metadata"].setdefault("labels", {}).update(self._pairing.labels_for(node.name))
            try:
                self._api.call("PATCH", node.path, patch)
                return True
            except ApiError as error:
                if error.status != CONFLICT or attempt + 1 == _PATCH_ATTEMPTS:
                    raise
            node = read_node(self._api.call("GET", node.path))
        return False
