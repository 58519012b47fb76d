"""Watches the pods, and notes when work leaves a node."""

import time
from collections.abc import Collection
from functools import partial

from nodemanager.schedulers.kubernetes.api import KubernetesApi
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
        self._left_at: dict[str, float] = {}

    def left_at(self, nodes: Collection[str]) -> dict[str, float]:
        """Return the Unix time at which a workload pod last left each of these nodes, and forget the rest."""
        with self._lock:
            self._left_at = {name: at for name, at in self._left_at.items() if name in nodes}
            return self._left_at.copy()

    def afresh(self, nodes: Collection[str]) -> dict[str, list[Pod]]:
        """List these nodes' pods from the API server itself, because a watch lags."""
        selectors = [f"spec.nodeName={name}" for name in nodes]
        if self.is_cheaper_to_list(len(nodes)):
            selectors = ["spec.nodeName!="]
        found: dict[str, list[Pod]] = {name: [] for name in nodes}
        for selector in selectors:
            for pod in self._api.listing(_PODS, self._parse, fieldSelector=f"{selector},{_UNFINISHED}")[0]:
                if pod.node in found:
                    found[pod.node].append(pod)
        return found

    def _note(self, uid: str, parsed: Pod, gone: bool) -> None:
        before = self._objects.get(uid)
        if before and before.is_work and (gone or not parsed.is_work):
            self._left_at[before.node] = time.time()
        super()._note(uid, parsed, gone)
