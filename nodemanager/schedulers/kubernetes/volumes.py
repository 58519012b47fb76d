"""Works out which nodes a pod's persistent volumes allow it to go to."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nodemanager.schedulers.kubernetes.api import Json, KubernetesApi
from nodemanager.schedulers.kubernetes.placement import ZONE, NodeSelector, Requirement, Selector, read_terms
from nodemanager.schedulers.kubernetes.pods import Pod, Stage
from nodemanager.schedulers.kubernetes.watch import Watch

_USING_CLAIMS = (Stage.BOUND, Stage.NOMINATED, Stage.UNSCHEDULABLE)
_OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"

Terms = tuple[Selector, ...]


class _Claim(NamedTuple):
    """The parts of a PersistentVolumeClaim that decide where its pod can run."""

    volume: str
    storage_class: str
    one_pod_only: bool


class Volumes:
    """Claims, volumes and storage classes. Each kind is watched only while a pod has a claim."""

    def __init__(self, api: KubernetesApi) -> None:
        self._claims = Watch(api, "/api/v1/persistentvolumeclaims", _read_claim)
        self._volumes = Watch(api, "/api/v1/persistentvolumes", _read_volume)
        self._classes = Watch(api, "/apis/storage.k8s.io/v1/storageclasses", _read_class)

    def read(self, pods: Mapping[str, Pod]) -> "VolumeListing":
        return VolumeListing(self._claims, self._volumes, self._classes, pods)


@dataclass
class VolumeListing:
    """The volumes as they were at one read."""

    claim_watch: Watch[tuple[tuple[str, str], _Claim]]
    volume_watch: Watch[tuple[str, Terms]]
    class_watch: Watch[tuple[str, Terms | None]]
    pods: Mapping[str, Pod]

    def load(self) -> None:
        """Read all three kinds now, so that `selector` does no I/O later."""
        _ = self._claims, self._volumes, self._provisioning

    def selector(self, pod: Pod, name: str) -> NodeSelector | str | None:
        """Return what the pod's claim requires of a node, or a clause on why no node would help, or None."""
        key = pod.profile.namespace, name
        if (claim := self._claims.get(key)) is None:
            return f"its claim {name} does not exist"
        if claim.one_pod_only and (user := self._first_users.get(key, pod)).uid != pod.uid:
            return f"its claim {name} is ReadWriteOncePod, and goes to pod {user.id}"
        volume = claim.volume
        terms = self._volumes.get(volume) if volume else self._provisioning.get(claim.storage_class)
        if terms is None:
            return f"its claim {name} has no volume, and a new node would not bring one"
        return NodeSelector(f"the affinity of its volume {volume or name}", terms) if terms else None

    @cached_property
    def _claims(self) -> Mapping[tuple[str, str], _Claim]:
        return dict(self.claim_watch.current().values())

    @cached_property
    def _volumes(self) -> Mapping[str, Terms]:
        return dict(self.volume_watch.current().values())

    @cached_property
    def _provisioning(self) -> Mapping[str, Terms | None]:
        return dict(self.class_watch.current().values())

    @cached_property
    def _first_users(self) -> Mapping[tuple[str, str], Pod]:
        """For each claim, the pod that has it or, if none has, the first in the scheduler's order."""
        users = (pod for pod in self.pods.values() if pod.claims and pod.stage in _USING_CLAIMS)
        ranked = sorted(users, key=lambda pod: (not pod.node, -pod.priority, pod.created_at, pod.id))
        return {(pod.profile.namespace, name): pod for pod in reversed(ranked) for name in pod.claims}


def _read_claim(claim: Json) -> tuple[tuple[str, str], _Claim]:
    meta, spec = claim["metadata"], claim["spec"]
    one_pod_only = "ReadWriteOncePod" in (spec.get("accessModes") or ())
    parts = _Claim(spec.get("volumeName", ""), spec.get("storageClassName", ""), one_pod_only)
    return (meta["namespace"], meta["name"]), parts


def _read_volume(volume: Json) -> tuple[str, Terms]:
    affinity = (volume["spec"].get("nodeAffinity") or {}).get("required") or {}
    labels = volume["metadata"].get("labels") or {}
    terms = read_terms(affinity.get("nodeSelectorTerms"))
    if not terms and (zones := labels.get(ZONE) or labels.get(_OLD_ZONE)):
        terms = ((Requirement(ZONE, "In", tuple(zones.split("__"))),),)
    return volume["metadata"]["name"], _by_any_zone_label(terms)


def _read_class(storage_class: Json) -> tuple[str, Terms | None]:
    """Return a storage class's name and allowed topologies.

    The latter is None unless the class provisions a volume wherever the pod is scheduled.
    """
    name = storage_class["metadata"]["name"]
    waits = storage_class.get("volumeBindingMode") == "WaitForFirstConsumer"
    if not waits or storage_class["provisioner"] == "kubernetes.io/no-provisioner":
        return name, None
    terms = (
        tuple(
            Requirement(each["key"], "In", tuple(each["values"]))
            for each in topology["matchLabelExpressions"]
        )
        for topology in storage_class.get("allowedTopologies") or ()
    )
    return name, _by_any_zone_label(tuple(terms))


def _by_any_zone_label(terms: Terms) -> Terms:
    """Let the standard zone label stand in for a storage driver's own.

    A node gets the driver's label only once the driver runs there.
    """
    return tuple(
        tuple(each._replace(fallback=ZONE) if each.key.endswith("/zone") else each for each in term)
        for term in terms
    )
