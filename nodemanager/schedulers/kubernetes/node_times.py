"""Keeps a time for each node that is in some state, such as draining, for as long as it stays so."""

from collections.abc import Callable, Mapping

from nodemanager.schedulers.kubernetes.mappings import changed_keys, updated
from nodemanager.schedulers.kubernetes.nodes import KubeNode


class NodeTimes:
    """The nodes that pass one test. Only those that have changed are tested again."""

    def __init__(self, test: Callable[[KubeNode], bool]) -> None:
        self._test = test
        self._nodes: Mapping[str, KubeNode] = {}
        self.times_mono: dict[str, float] = {}
        """For each node that passes, the time that was given when it began to."""

    def follow(self, nodes: Mapping[str, KubeNode], at_mono: float) -> None:
        for name in changed_keys(self._nodes, nodes):
            if name in nodes and self._test(nodes[name]):
                self.times_mono.setdefault(name, at_mono)
            else:
                self.times_mono.pop(name, None)
        self._nodes = nodes

    def restart(self, name: str) -> None:
        """Have the next `follow` take the node as new."""
        self.times_mono.pop(name, None)
        self._nodes = updated(self._nodes, {name: None})
