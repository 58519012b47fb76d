"""Works out which nodes a pod's persistent volumes allow it to go to."""

from collections.abc import Mapping
from functools import cached_property

from nodemanager.schedulers.kubernetes.api import Json, KubernetesApi
from nodemanager.schedulers.kubernetes.placement import ZONE, NodeSelector, Requirement, Selector, read_terms

_OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"

Terms = tuple[Selector, ...]


class Volumes:
    """Claims, volumes and storage classes, for one read. Each kind is listed only if a pod needs it."""

    def __init__(self, api: KubernetesApi) -> None:
        self._api = api

    def selector(self, namespace: str, name: str) -> NodeSelector | str | None:
        """Return what the claim requires of a node, or a clause on why no node would help, or None."""
        if (claim := self._claims.get((namespace, name))) is None:
            return f"its claim {name} does not exist"
        volume, storage_class = claim
        terms = self._volumes.get(volume) if volume else self._provisioning.get(storage_class)
        if terms is None:
            return f"its claim {name} has no volume, and a new node would not bring one"
        return NodeSelector(f"the affinity of its volume {volume or name}", terms) if terms else None

    @cached_property
    def _claims(self) -> Mapping[tuple[str, str], tuple[str, str]]:
        def read(claim: Json) -> tuple[tuple[str, str], tuple[str, str]]:
            meta, spec = claim["metadata"], claim["spec"]
            return (meta["namespace"], meta["name"]), (
                spec.get("volumeName", ""),
                spec.get("storageClassName", ""),
            )

        return dict(self._api.listing("/api/v1/persistentvolumeclaims", read)[0])

    @cached_property
    def _volumes(self) -> Mapping[str, Terms]:
        return dict(self._api.listing("/api/v1/persistentvolumes", _read_volume)[0])

    @cached_property
    def _provisioning(self) -> Mapping[str, Terms | None]:
        return dict(self._api.listing("/apis/storage.k8s.io/v1/storageclasses", _read_class)[0])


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
