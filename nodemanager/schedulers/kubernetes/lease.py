"""Leader election through a Kubernetes Lease. No clock is compared with another machine's."""

import hashlib
import math
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nodemanager.model.errors import SchedulerError
from nodemanager.schedulers.kubernetes.api import NOT_FOUND, ApiError, Json, KubernetesApi, time_stamp
from nodemanager.schedulers.kubernetes.settings import KubernetesSettings, own_settings
from nodemanager.settings.schema import Settings

_TRUSTED_SHARE = 2 / 3
"""The share of the duration for which the holder acts, so it stops well before another takes over."""
_RENEWALS = 7
"""The number of renewals within one lease duration."""


class KubernetesLease:
    """The Lease of `nodemanager.schedulers.lease`, kept in the object that `scheduler.lease` names."""

    def __init__(self, settings: Settings) -> None:
        self._own, self._state_dir = own_settings(settings), settings.state_dir
        self._duration_s = self._own.lease_duration
        self._api = KubernetesApi(
            self._own.model_copy(update={"timeout": min(self._own.timeout, self._duration_s / 3)})
        )
        namespace, self._name = self._own.lease.split("/")
        self._folder = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._path = f"{self._folder}/{self._name}"
        self._identity = ""
        self._held_until_mono = -math.inf
        self._obstacle = "it has not been asked for"
        self._seen: tuple[Json, float] = ({}, 0.0)
        """The Lease's spec when it last changed, and the monotonic time at which we saw that."""
        self._released = threading.Event()
        self._lock = threading.Lock()

    def keep(self, on_takeover: Callable[[], None]) -> None:
        self._identity = _identity(self._state_dir)
        self._contend(lambda: None)

        def renew() -> None:
            while not self._released.wait(self._duration_s / _RENEWALS):
                self._contend(on_takeover)

        threading.Thread(target=renew, name="lease", daemon=True).start()

    def release(self) -> None:
        self._released.set()
        with self._lock, suppress(SchedulerError):
            held = not self.obstacle()
            self._held_until_mono, self._obstacle = -math.inf, "it was given up"
            if not held:
                return
            lease = self._api.call("GET", self._path)
            if lease["spec"]["holderIdentity"] == self._identity:
                self._api.call("PUT", self._path, {**lease, "spec": {**lease["spec"], "holderIdentity": ""}})

    def obstacle(self) -> str | None:
        if time.monotonic() < self._held_until_mono:
            return None
        return f"this copy stands by, since it lacks Lease {self._own.lease}: {self._obstacle}"

    def serves(self, settings: Settings) -> bool:
        other = settings.scheduler
        keys = {"kubeconfig", "context", "lease", "lease_duration"}
        same = other.model_dump(include=keys) == self._own.model_dump(include=keys)
        return same and isinstance(other, KubernetesSettings)

    def _contend(self, on_takeover: Callable[[], None]) -> None:
        """Renew the Lease, or take it if it is free or has expired."""
        with self._lock:
            if self._released.is_set():
                return
            began_mono = time.monotonic()
            try:
                lease = self._read()
                holder = lease["spec"].get("holderIdentity")
                if holder and holder != self._identity and not self._has_expired(lease["spec"]):
                    self._held_until_mono, self._obstacle = -math.inf, f"{holder} holds it"
                    return
                self._write(lease, renewal=holder == self._identity)
            except SchedulerError as error:
                self._obstacle = str(error)
                return
            if holder != self._identity or self._held_until_mono == -math.inf:
                on_takeover()
            self._held_until_mono = began_mono + self._duration_s * _TRUSTED_SHARE
            self._obstacle = "its renewal is late"

    def _read(self) -> Json:
        try:
            return {"spec": {}, **self._api.call("GET", self._path)}
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise
        return {"metadata": {"name": self._name}, "spec": {}}

    def _has_expired(self, spec: Json) -> bool:
        """Return whether the spec has stayed unchanged for its whole duration, by our own clock."""
        if spec != self._seen[0]:
            self._seen = spec, time.monotonic()
        return bool(time.monotonic() - self._seen[1] > spec.get("leaseDurationSeconds", self._duration_s))

    def _write(self, lease: Json, renewal: bool) -> None:
        """Write this copy in as the holder. The version that was read is sent too, so only one rival wins."""
        spec = {**lease["spec"], "holderIdentity": self._identity, "renewTime": time_stamp()}
        spec["leaseDurationSeconds"] = math.ceil(self._duration_s)
        if not renewal:
            spec |= {
                "acquireTime": spec["renewTime"],
                "leaseTransitions": spec.get("leaseTransitions", -1) + 1,
            }
        method, path = (
            ("PUT", self._path) if "resourceVersion" in lease["metadata"] else ("POST", self._folder)
        )
        self._api.call(method, path, {**lease, "spec": spec})


def _identity(state_dir: Path) -> str:
    """Return this copy's identity, which is the same after a restart so that a restart need not wait.

    The lock on `state_dir` keeps it unique.
    """
    folder, boot = state_dir.stat(), ""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    digest = hashlib.sha256(f"{boot} {folder.st_dev} {folder.st_ino}".encode()).hexdigest()
    return f"{socket.gethostname()}_{digest[:12]}"
