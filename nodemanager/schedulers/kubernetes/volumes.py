"""Works out which nodes a pod's persistent volumes allow it to go to."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nodemanager.schedulers.kubernetes.api import Json, KubernetesApi
from nodemanager.schedulers.kubernetes.mappings import changed_keys
from nodemanager.schedulers.kubernetes.placement import ZONE, NodeSelector, Requirement, Selector, read_terms
from nodemanager.schedulers.kubernetes.pod_index import NO_PODS, PodIndex, Pods
from nodemanager.schedulers.kubernetes.pods import Pod
from nodemanager.schedulers.kubernetes.watch import Watch

_OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"

Terms = tuple[Selector, ...]


class _Claim(NamedTuple):
    """The parts of a PersistentVolumeClaim that decide where its pod can run."""

    volume: str
    storage_class: str
    one_pod_only: bool


class VolumeListing(NamedTuple):
    """The volumes as they were at one read. A claim goes by `namespace/name`."""

    claims: Mapping[str, _Claim] = {}
    volumes: Mapping[str, Terms] = {}
    provisioning: Mapping[str, Terms] = {}
    """The allowed topologies of each class that provisions a volume wherever the pod is scheduled."""
    users: Mapping[str, Pods] = {}
    """The pods that use each claim, or are about to."""

    def selector(self, pod: Pod, name: str) -> NodeSelector | str | None:
        """Return what the pod's claim requires of a node, or a clause on why no node would help, or None."""
        key = f"{pod.profile.namespace}/{name}"
        if (claim := self.claims.get(key)) is None:
            return f"its claim {name} does not exist"
        if claim.one_pod_only and (user := min(self.users[key].values(), key=_right_to_claim)).uid != pod.uid:
            return f"its claim {name} is ReadWriteOncePod, and goes to pod {user.id}"
        volume = claim.volume
        terms = self.volumes.get(volume) if volume else self.provisioning.get(claim.storage_class)
        if terms is None:
            return f"its claim {name} has no volume, and a new node would not bring one"
        return NodeSelector(f"the affinity of its volume {volume or name}", terms) if terms else None

    def users_of_changes_since(self, earlier: "VolumeListing") -> Iterator[Pod]:
        """Yield the pods for which `selector` may have another answer now."""
        claims = changed_keys(earlier.claims, self.claims) + changed_keys(earlier.users, self.users)
        if self.volumes is not earlier.volumes or self.provisioning is not earlier.provisioning:
            claims = list(self.users)
        for key in claims:
            yield from self.users.get(key, NO_PODS).values()


class Volumes:
    """Claims, volumes and storage classes. They are watched only while a pod has a claim."""

    def __init__(self, api: KubernetesApi) -> None:
        self._claims = Watch(api, "/api/v1/persistentvolumeclaims", _read_claim)
        self._volumes = Watch(api, "/api/v1/persistentvolumes", _read_volume)
        self._classes = Watch[Terms](api, "/apis/storage.k8s.io/v1/storageclasses", _read_class)

    def read(self, pods: PodIndex) -> VolumeListing:
        if not pods.by_claim:
            return VolumeListing()
        return VolumeListing(
            self._claims.current(), self._volumes.current(), self._classes.current(), pods.by_claim
        )


def _right_to_claim(pod: Pod) -> tuple[bool, int, float, str]:
    """Rank the pod that has a claim first, and the others in the scheduler's order."""
    return not pod.node, -pod.priority, pod.created_at, pod.id


def _read_claim(claim: Json) -> _Claim:
    spec = claim["spec"]
    one_pod_only = "ReadWriteOncePod" in (spec.get("accessModes") or ())
    return _Claim(spec.get("volumeName", ""), spec.get("storageClassName", ""), one_pod_only)


def _read_volume(volume: Json) -> Terms:
    affinity = (volume["spec"].get("nodeAffinity") or {}).get("required") or {}
    labels = volume["metadata"].get("labels") or {}
    terms = read_terms(affinity.get("nodeSelectorTerms"))
    if not terms and (zones := labels.get(ZONE) or labels.get(_OLD_ZONE)):
        terms = ((Requirement(ZONE, "In", tuple(zones.split("__"))),),)
    return _by_any_zone_label(terms)


def _read_class(storage_class: Json) -> Terms | None:
    """Return a storage class's allowed topologies, if it provisions volumes where pods are scheduled."""
    waits = storage_class.get("volumeBindingMode") == "WaitForFirstConsumer"
    if not waits or storage_class["provisioner"] == "kubernetes.io/no-provisioner":
        return None
    terms = (
        tuple(
            Requirement(each["key"], "In", tuple(each["values"]))
            for each in topology["matchLabelExpressions"]
        )
        for topology in storage_class.get("allowedTopologies") or ()
    )
    return _by_any_zone_label(tuple(terms))


def _by_any_zone_label(terms: Terms) -> Terms:
    """Let the standard zone label stand in for a storage driver's own.

    A node gets the driver's label only once the driver runs there.
    """
    return tuple(
        tuple(each._replace(fallback=ZONE) if each.key.endswith("/zone") else each for each in term)
        for term in terms
    )
