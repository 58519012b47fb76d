"""Keeps a copy of all objects of one kind: one listing and then a watch, so that a poll costs no call."""

import math
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from nodemanager.model.errors import SchedulerError
from nodemanager.schedulers.kubernetes.api import MALFORMED, Json, KubernetesApi

T = TypeVar("T")

_WATCH_S = 5
"""The length of one watch request. Its timely end is the only proof that a quiet watch has not stalled."""
_LATE_S = 1.0
_PATIENCE_S = 20.0
"""The longest wait for a late watch to end. It is longer than the watch's own read timeout."""
_SHORTEST_S = 0.5
"""A watch that ends sooner was cut off, and to renew it would make a busy loop."""
_ABANDONED_S = 60.0
"""The time without a reader after which the thread ends, as it must when a reload replaces the adapter."""
_OBJECTS_PER_CALL = 30
"""The number of listed objects that cost about as much as one more call."""


class Watch(Generic[T]):
    """The objects under one API path, as `parse` reads them, kept current by a background thread.

    Nothing is called before the first `current`. One thread at a time may read.
    """

    def __init__(self, api: KubernetesApi, path: str, parse: Callable[[Json], T], **selectors: str) -> None:
        self._api, self._path, self._parse, self._selectors = api, path, parse, selectors
        self._lock = threading.Condition()
        self._objects: dict[str, T] = {}
        self._following = False
        self._late_at_mono = self._read_at_mono = -math.inf

    def current(self) -> dict[str, T]:
        """Return the objects by uid, or raise SchedulerError.

        A watch that is late is waited for, and one that has broken is replaced by a listing. So the result is
        never more than one watch request behind the API server.
        """
        with self._lock:
            if not self._lock.wait_for(self._is_on_time_or_over, _PATIENCE_S):
                raise SchedulerError(f"the watch of {self._path} has stalled")
            self._read_at_mono = time.monotonic()
            if not self._following:
                self._start()
            return self._objects.copy()

    def is_cheaper_to_list(self, calls: int) -> bool:
        """Return whether one listing of all the objects costs less than so many calls for a few each."""
        return calls > max(len(self._objects) / _OBJECTS_PER_CALL, 3)

    def _is_on_time_or_over(self) -> bool:
        return not self._following or time.monotonic() < self._late_at_mono

    def _start(self) -> None:
        found, version = self._api.listing(
            self._path, lambda each: (each["metadata"]["uid"], self._parse(each)), **self._selectors
        )
        self._objects, self._following = dict(found), True
        self._expect_end()
        threading.Thread(target=self._follow, args=[version], name=f"watch {self._path}", daemon=True).start()

    def _expect_end(self) -> None:
        with self._lock:
            self._late_at_mono = time.monotonic() + _WATCH_S + _LATE_S
            self._lock.notify_all()

    def _follow(self, version: str | None) -> None:
        try:
            while version and time.monotonic() - self._read_at_mono < _ABANDONED_S:
                if version := self._take_events(version):
                    self._expect_end()
        except (SchedulerError, *MALFORMED):
            pass  # The listing that follows reports it, if it lasts.
        finally:
            with self._lock:
                self._following = False
                self._lock.notify_all()

    def _take_events(self, version: str) -> str | None:
        """Make one watch request. Return the version from which to go on, or None to list again."""
        began_mono = time.monotonic()
        for event in self._api.watch(self._path, version, _WATCH_S, **self._selectors):
            if event["type"] == "ERROR":
                return None
            meta = event["object"]["metadata"]
            if event["type"] != "BOOKMARK":
                parsed = self._parse(event["object"])
                with self._lock:
                    self._note(meta["uid"], parsed, gone=event["type"] == "DELETED")
            version = meta["resourceVersion"]
        return version if time.monotonic() - began_mono >= _SHORTEST_S else None

    def _note(self, uid: str, parsed: T, gone: bool) -> None:
        """Take in one event. The lock is held."""
        if gone:
            self._objects.pop(uid, None)
        else:
            self._objects[uid] = parsed


def forbidden_watches(api: KubernetesApi) -> dict[str, str]:
    """Return a failure for each kind that the role may list but not watch, as an older role may."""
    cure = "they are listed at every poll until this version's config/kubernetes/rbac.yaml is applied"
    forbidden = api.forbidden_watches.copy()
    return {f"watching {path.rpartition('/')[2]}": f"{said}; {cure}" for path, said in forbidden.items()}
