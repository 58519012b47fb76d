"""Keeps the lease in a Kubernetes Lease, with the handover in an annotation."""

import json
import math
from contextlib import suppress
from datetime import UTC, datetime

from nodemanager.model.lease import Handover, LeaseRecord
from nodemanager.schedulers.kubernetes.api import NOT_FOUND, ApiError, Json, KubernetesApi
from nodemanager.schedulers.kubernetes.settings import own_settings
from nodemanager.settings.schema import Settings

_HANDOVER = "nodemanager/handover"


class KubernetesLease:
    """The LeaseStore in the object that `scheduler.lease` names."""

    atomic = True

    def __init__(self, settings: Settings) -> None:
        own = own_settings(settings)
        self._duration_s = own.lease_duration
        timeout_s = min(own.timeout, own.lease_duration / 3)
        self._api = KubernetesApi(own.model_copy(update={"timeout": timeout_s}))
        namespace, self._name = own.lease.split("/")
        self._folder = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._found: Json = {}

    def read(self) -> LeaseRecord | None:
        try:
            self._found = self._api.call("GET", f"{self._folder}/{self._name}")
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise
            self._found = {}
            return None
        spec, handover = self._found.get("spec", {}), None
        with suppress(LookupError, ValueError):
            handover = Handover.from_json(json.loads(self._found["metadata"]["annotations"][_HANDOVER]))
        renewed_at = datetime.fromisoformat(spec["renewTime"]).timestamp() if spec.get("renewTime") else 0.0
        duration_s = spec.get("leaseDurationSeconds", self._duration_s)
        return LeaseRecord(spec.get("holderIdentity", ""), renewed_at, duration_s, handover)

    def write(self, record: LeaseRecord) -> None:
        """Write the record. The version that was read is sent too, so only one rival wins."""
        metadata, spec = self._found.get("metadata", {"name": self._name}), dict(self._found.get("spec", {}))
        time = datetime.fromtimestamp(record.renewed_at, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if record.holder and record.holder != spec.get("holderIdentity"):
            spec |= {"acquireTime": time, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        spec |= {"holderIdentity": record.holder, "renewTime": time}
        spec["leaseDurationSeconds"] = math.ceil(record.duration_s)
        if record.handover:
            annotation = {_HANDOVER: json.dumps(record.handover.to_json())}
            metadata = {**metadata, "annotations": metadata.get("annotations", {}) | annotation}
        method, path = ("PUT", f"{self._folder}/{self._name}") if self._found else ("POST", self._folder)
        self._api.call(method, path, {**self._found, "metadata": metadata, "spec": spec})

    def remove(self) -> None:
        """Leave the Lease, which the shipped role may not delete."""
