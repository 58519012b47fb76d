"""Keeps a copy of all objects of one kind: one listing and then a watch, so that a poll costs no call."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from nodemanager.model.errors import SchedulerError
from nodemanager.schedulers.kubernetes.api import MALFORMED, Json, KubernetesApi
from nodemanager.schedulers.kubernetes.mappings import replacing_all, updated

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

    An object that `parse` reads as None is left out. Nothing is called before the first `current`.
    One thread at a time may read.
    """

    def __init__(
        self, api: KubernetesApi, path: str, parse: Callable[[Json], T | None], **selectors: str
    ) -> None:
        self._api, self._path, self._parse, self._selectors = api, path, parse, selectors
        self._lock = threading.Condition()
        self._objects: Mapping[str, T] = {}
        self._changes: dict[str, T | None] = {}
        """What has happened to the objects since the last read. None stands for a deletion."""
        self._following = False
        self._late_at_mono = self._read_at_mono = -math.inf

    def current(self) -> Mapping[str, T]:
        """Return the objects by `namespace/name`, or by name if they have no namespace.

        What has not changed since the last call is the same object. Raises SchedulerError.

        A watch that is late is waited for, and one that has broken is replaced by a listing. So the result is
        never more than one watch request behind the API server.
        """
        with self._lock:
            if not self._lock.wait_for(self._is_on_time_or_over, _PATIENCE_S):
                raise SchedulerError(f"the watch of {self._path} has stalled")
            self._read_at_mono = time.monotonic()
            if not self._following:
                self._start()
            changes, self._changes = self._changes, {}
            self._take_in(changes)
            return self._objects

    def is_cheaper_to_list(self, calls: int) -> bool:
        """Return whether one listing of all the objects costs less than so many calls for a few each."""
        return calls > max(len(self._objects) / _OBJECTS_PER_CALL, 3)

    def _is_on_time_or_over(self) -> bool:
        return not self._following or time.monotonic() < self._late_at_mono

    def _start(self) -> None:
        found, version = self._api.listing(
            self._path, lambda each: (_key_of(each), self._parse(each)), **self._selectors
        )
        self._changes, self._following = replacing_all(self._objects, dict(found)), True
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
            thing = event["object"]
            if event["type"] != "BOOKMARK":
                parsed = None if event["type"] == "DELETED" else self._parse(thing)
                with self._lock:
                    self._note(_key_of(thing), parsed)
            version = thing["metadata"]["resourceVersion"]
        return version if time.monotonic() - began_mono >= _SHORTEST_S else None

    def _note(self, key: str, parsed: T | None) -> None:
        """Keep one event for the next read. The lock is held."""
        self._changes[key] = parsed

    def _take_in(self, changes: Mapping[str, T | None]) -> None:
        self._objects = updated(self._objects, changes)


def _key_of(thing: Json) -> str:
    meta = thing["metadata"]
    return f"{meta['namespace']}/{meta['name']}" if "namespace" in meta else str(meta["name"])


def forbidden_watches(api: KubernetesApi) -> dict[str, str]:
    """Return a failure for each kind that the role may list but not watch, as an older role may."""
    cure = "they are listed at every poll until this version's config/kubernetes/rbac.yaml is applied"
    forbidden = api.forbidden_watches.copy()
    return {f"watching {path.rpartition('/')[2]}": f"{said}; {cure}" for path, said in forbidden.items()}
