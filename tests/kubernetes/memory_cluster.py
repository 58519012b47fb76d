"""An API server in memory, whose watches deliver events only when a test says so, and a clock for it."""

import copy
import math
import time
from collections import defaultdict
from types import SimpleNamespace

from nodemanager.schedulers.kubernetes import inventory, node_reports, watch
from nodemanager.schedulers.kubernetes.api import NOT_FOUND, ApiError, KubernetesApi

STAMP = "2026-01-01T00:00:00Z"
_CLUSTER_WIDE = ("Node", "Namespace", "PersistentVolume")


class MemoryCluster:
    """Stands in for the API client of every adapter, and for the threads of their watches."""

    def __init__(self, monkeypatch):
        self._objects, self._events = defaultdict(dict), []
        self._watches = {}
        """The version up to which each watch has had its events."""
        self.now_mono, self.now = 0.0, time.time()
        self.failing = ""
        """The kind of object that cannot be listed."""
        clock = SimpleNamespace(monotonic=lambda: self.now_mono, time=lambda: self.now)
        for module in (inventory, node_reports):
            monkeypatch.setattr(module, "time", clock)
        for name in ("listing", "call", "watch"):
            monkeypatch.setattr(KubernetesApi, name, staticmethod(getattr(self, f"_{name}")))
        monkeypatch.setattr(watch, "_LATE_S", math.inf)
        monkeypatch.setattr(
            watch, "threading", SimpleNamespace(**vars(watch.threading) | {"Thread": self._thread})
        )
        self.put({"kind": "Namespace", "metadata": {"name": "kube-system"}})

    def all(self, kind):
        """Return copies of the objects of a kind, by name."""
        return copy.deepcopy(self._objects[_plural(kind)])

    def put(self, *things):
        for thing in copy.deepcopy(things):
            meta = thing["metadata"]
            meta.setdefault("uid", f"uid-{len(self._events)}")
            meta.setdefault("creationTimestamp", STAMP)
            if thing["kind"] not in _CLUSTER_WIDE:
                meta.setdefault("namespace", "default")
            meta["resourceVersion"] = str(len(self._events) + 1)
            before = self._objects[_plural(thing["kind"])].get(meta["name"])
            if before and before["metadata"]["uid"] != meta["uid"]:
                self._events.append({"type": "DELETED", "object": before})
            self._objects[_plural(thing["kind"])][meta["name"]] = thing
            self._events.append({"type": "MODIFIED", "object": thing})

    def delete(self, kind, name):
        if thing := self._objects[_plural(kind)].pop(name, None):
            self._events.append({"type": "DELETED", "object": thing})

    def deliver(self):
        for each, version in self._watches.items():
            each._take_events(version)
            self._watches[each] = str(len(self._events))

    def break_watches(self):
        for each in self._watches:
            each._following = False
        self._watches.clear()

    def forget_watches_since(self, count):
        """Stop serving the watches that began after `count_watches` returned this."""
        self._watches = dict(list(self._watches.items())[:count])

    def count_watches(self):
        return len(self._watches)

    def _thread(self, target, args, **_):
        self._watches[target.__self__] = args[0]
        return SimpleNamespace(start=lambda: None)

    def _listing(self, path, parse, fieldSelector=""):
        plural = path.rpartition("/")[2]
        if plural == _plural(self.failing):
            raise ApiError("the listing failed", 500, "")
        things = [thing for _, thing in sorted(self._objects[plural].items())]
        if fieldSelector.startswith("spec.nodeName="):
            node = fieldSelector.partition(",")[0].removeprefix("spec.nodeName=")
            things = [thing for thing in things if thing["spec"].get("nodeName") == node]
        elif fieldSelector.startswith("spec.nodeName!="):
            things = [thing for thing in things if "nodeName" in thing["spec"]]
        return list(map(parse, things)), str(len(self._events))

    def _call(self, method, path):
        *_, plural, name = path.split("/")
        if name not in self._objects[plural]:
            raise ApiError(f"{method} {path}", NOT_FOUND, "")
        return self._objects[plural][name]

    def _watch(self, path, version, _duration_s, **_):
        events = self._events[int(version) :]
        return [event for event in events if path.endswith(f"/{_plural(event['object']['kind'])}")]


def _plural(kind):
    return f"{kind.lower()}s"
