"""Keeps a copy of every pod: one listing and then a watch, so that a poll is cheap at any size."""

import math
import threading
import time
from collections.abc import Collection, Iterator

from nodemanager.model.errors import SchedulerError
from nodemanager.schedulers.kubernetes.api import Json, KubernetesApi
from nodemanager.schedulers.kubernetes.pods import Pod, read_pod

_PODS = "/api/v1/pods"
_UNFINISHED = "status.phase!=Succeeded"
_WATCH_S = 30
"""The length of one watch. Only a poll renews it, so an abandoned adapter's thread ends by itself."""
_LONGEST_GAP_S = 10.0
"""The longest pause after which a watch is resumed. After a longer one, the pods are listed again."""
_PODS_PER_CALL = 30
"""The number of listed pods that cost about as much as one more call."""


class PodWatch:
    """The cluster's pods, except those that have succeeded, kept current by a background thread."""

    def __init__(self, api: KubernetesApi) -> None:
        self._api = api
        self._lock = threading.Lock()
        self._pods: dict[str, Pod] = {}
        self._version = ""
        self._thread: threading.Thread | None = None
        self._ended_mono = -math.inf
        """When the last watch ended without an error."""
        self._left_at: dict[str, float] = {}
        """For each node, the Unix time at which a workload pod last left it."""

    def current(self) -> tuple[dict[str, Pod], dict[str, float]]:
        """Return the pods by uid, and when work last left each node. Lists again if the watch broke."""
        if not (self._thread and self._thread.is_alive()):
            if time.monotonic() - self._ended_mono > _LONGEST_GAP_S:
                self._list()
            self._ended_mono = -math.inf
            events = self._api.watch(_PODS, self._version, _WATCH_S, fieldSelector=_UNFINISHED)
            self._thread = threading.Thread(target=self._follow, args=[events], name="pods", daemon=True)
            self._thread.start()
        with self._lock:
            return self._pods.copy(), self._left_at.copy()

    def afresh(self, nodes: Collection[str]) -> dict[str, list[Pod]]:
        """List these nodes' pods from the API server itself, because a watch may lag by any amount."""
        selectors = [f"spec.nodeName={name}" for name in nodes]
        if len(nodes) > max(len(self._pods) / _PODS_PER_CALL, 3):
            selectors = ["spec.nodeName!="]
        found: dict[str, list[Pod]] = {name: [] for name in nodes}
        for selector in selectors:
            for pod in self._api.listing(_PODS, read_pod, fieldSelector=f"{selector},{_UNFINISHED}")[0]:
                if pod.node in found:
                    found[pod.node].append(pod)
        return found

    def forget(self, nodes: Collection[str]) -> None:
        """Drop what is remembered about these nodes, which no longer exist."""
        with self._lock:
            self._left_at = {name: at for name, at in self._left_at.items() if name not in nodes}

    def _list(self) -> None:
        pods, self._version = self._api.listing(_PODS, read_pod, fieldSelector=_UNFINISHED)
        self._pods = {pod.uid: pod for pod in pods}

    def _follow(self, events: Iterator[Json]) -> None:
        try:
            for event in events:
                if event["type"] == "ERROR":
                    return
                if event["type"] != "BOOKMARK":
                    self._note(read_pod(event["object"]), gone=event["type"] == "DELETED")
                self._version = event["object"]["metadata"]["resourceVersion"]
        except (SchedulerError, LookupError, TypeError, ValueError, ArithmeticError):
            return  # The listing that follows reports it, if it lasts.
        self._ended_mono = time.monotonic()

    def _note(self, pod: Pod, gone: bool) -> None:
        with self._lock:
            before = self._pods.pop(pod.uid, None)
            if not gone:
                self._pods[pod.uid] = pod
            if before and before.is_work and (gone or not pod.is_work):
                self._left_at[before.node] = time.time()
