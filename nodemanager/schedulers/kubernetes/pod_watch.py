"""Watches the pods, and notes when work leaves a node."""

import time
from collections.abc import Collection, Mapping
from functools import partial

from nodemanager.schedulers.kubernetes.api import KubernetesApi
from nodemanager.schedulers.kubernetes.mappings import updated
from nodemanager.schedulers.kubernetes.pod_index import PodIndex
from nodemanager.schedulers.kubernetes.pods import Pod, read_pod
from nodemanager.schedulers.kubernetes.watch import Watch

_PODS = "/api/v1/pods"
_UNFINISHED = "status.phase!=Succeeded"


class PodWatch(Watch[Pod]):
    """The cluster's pods, except those that have succeeded."""

    def __init__(self, api: KubernetesApi, priority_cutoff: int) -> None:
        super().__init__(
            api, _PODS, partial(read_pod, priority_cutoff=priority_cutoff), fieldSelector=_UNFINISHED
        )
        self._index = PodIndex()
        self._left_at: Mapping[str, float] = {}
        self._left_lately: dict[str, float] = {}
        """What has happened to `_left_at` since it was last asked for."""

    def index(self) -> PodIndex:
        """Return the pods as `current` does, but indexed."""
        self.current()
        return self._index

    def left_at(self, nodes: Mapping[str, object]) -> Mapping[str, float]:
        """Return the Unix time at which a workload pod last left each of these nodes, and forget the rest."""
        with self._lock:
            lately, self._left_lately = self._left_lately, {}
        gone = [name for name in (*self._left_at, *lately) if name not in nodes]
        self._left_at = updated(self._left_at, lately | dict.fromkeys(gone))
        return self._left_at

    def afresh(self, nodes: Collection[str]) -> list[Pod]:
        """List these nodes' pods from the API server itself, because a watch lags."""
        selectors = [f"spec.nodeName={name}" for name in nodes]
        if self.is_cheaper_to_list(len(nodes)):
            selectors = ["spec.nodeName!="]
        wanted, found = set(nodes), []
        for selector in selectors:
            pods, _ = self._api.listing(_PODS, self._parse, fieldSelector=f"{selector},{_UNFINISHED}")
            found += [pod for pod in pods if pod and pod.node in wanted]
        return found

    def _note(self, key: str, parsed: Pod | None) -> None:
        before = self._changes.get(key, self._objects.get(key))
        if before and before.is_work and not (parsed and parsed.is_work):
            self._left_lately[before.node] = time.time()
        super()._note(key, parsed)

    def _take_in(self, changes: Mapping[str, Pod | None]) -> None:
        self._index = self._index.after(changes)
        self._objects = self._index.by_id
