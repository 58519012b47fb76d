"""Keeps the lease in a Kubernetes Lease, with the handover in an annotation."""

import json
import math
from contextlib import suppress
from datetime import UTC, datetime

from nodemanager.model.errors import SchedulerError
from nodemanager.model.lease import Handover, LeaseRecord
from nodemanager.schedulers.kubernetes.api import FORBIDDEN, NOT_FOUND, ApiError, Json, KubernetesApi
from nodemanager.schedulers.kubernetes.settings import own_settings
from nodemanager.settings.schema import Settings

_HANDOVER = "nodemanager/handover"
_CLUSTER = "nodemanager/cluster"
"""An annotation with the `cluster` whose daemons use the Lease. Older versions keep it, but do not set it."""


class KubernetesLease:
    """The LeaseStore in the object that `scheduler.lease` names.

    The first cluster to write that Lease keeps it, so that its daemons exclude those of older versions too.
    Any other cluster uses a Lease whose name ends in its own.
    """

    atomic = True

    def __init__(self, settings: Settings) -> None:
        own = own_settings(settings)
        self._cluster, self._duration_s = settings.cluster, own.lease_duration
        timeout_s = min(own.timeout, own.lease_duration / 3)
        self._api = KubernetesApi(own.model_copy(update={"timeout": timeout_s}))
        self._namespace, self._name = own.lease.split("/")
        self._second_name = f"{self._name}-{settings.cluster}"
        self._folder = f"/apis/coordination.k8s.io/v1/namespaces/{self._namespace}/leases"
        self._found: Json = {}

    def read(self) -> LeaseRecord | None:
        self._found = self._find()
        if not self._found:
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
        annotations = metadata.get("annotations", {}) | {_CLUSTER: self._cluster}
        if record.handover:
            annotations[_HANDOVER] = json.dumps(record.handover.to_json())
        metadata = {**metadata, "annotations": annotations}
        method, path = ("PUT", f"{self._folder}/{self._name}") if self._found else ("POST", self._folder)
        self._api.call(method, path, {**self._found, "metadata": metadata, "spec": spec})

    def remove(self) -> None:
        """Leave the Lease, which the shipped role may not delete, but free it for another cluster."""
        if _cluster_of(found := self._find()):
            for key in (_CLUSTER, _HANDOVER):
                found["metadata"]["annotations"].pop(key, None)
            self._api.call("PUT", f"{self._folder}/{self._name}", found)

    def _find(self) -> Json:
        """Return this cluster's Lease, or nothing if it is still to be created, and note its name."""
        found = self._get(self._name)
        owner = _cluster_of(found)
        if self._name == self._second_name or owner == self._cluster:
            return found
        # The first Lease may be free only now, while other copies of this daemon hold the second.
        try:
            second = self._get(self._second_name)
        except ApiError as error:
            if error.status != FORBIDDEN:
                raise
            if not owner:
                return found
            raise SchedulerError(
                f"Lease {self._namespace}/{self._name} belongs to cluster {owner}, and the role does not "
                f"allow {self._second_name}; add that to the role's `resourceNames`, or delete the first "
                f"Lease if {owner} is gone"
            ) from None
        if owner or second:
            self._name = self._second_name
            return second
        return found

    def _get(self, name: str) -> Json:
        try:
            return self._api.call("GET", f"{self._folder}/{name}")
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise
            return {}


def _cluster_of(lease: Json) -> str:
    return str(lease.get("metadata", {}).get("annotations", {}).get(_CLUSTER, ""))
