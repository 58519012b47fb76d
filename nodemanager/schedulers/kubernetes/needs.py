"""Reads what a pod's spec asks of a node. Equal pods share one value, to save memory."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from nodemanager.schedulers.kubernetes.amounts import Amounts, effective_requests
from nodemanager.schedulers.kubernetes.api import Json
from nodemanager.schedulers.kubernetes.numa import PinnedResources, read_pins
from nodemanager.schedulers.kubernetes.placement import (
    HOSTNAME,
    Labels,
    NodeConstraints,
    Selector,
    read_placement,
    read_selector,
    required,
    selects,
)

_ANYWHERE = NodeConstraints((), ())


class Port(NamedTuple):
    """A host port that a pod uses."""

    number: int
    protocol: str
    address: str
    """The host address, or "" for all addresses."""

    def clashes(self, other: "Port") -> bool:
        overlap = self.address == other.address or not self.address or not other.address
        return self.number == other.number and self.protocol == other.protocol and overlap


class Term(NamedTuple):
    """One term of a pod affinity or anti-affinity: which pods it selects, and by which topology key."""

    topology: str
    namespaces: frozenset[str] | None
    """The namespaces of the selected pods, or None for all."""
    selector: Selector

    def matches(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return (self.namespaces is None or namespace in self.namespaces) and selects(self.selector, labels)


class Needs(NamedTuple):
    """Everything in a pod's spec that decides where it can run."""

    requests: Amounts
    ports: frozenset[Port]
    anti_affinity: frozenset[Term]
    """The pod's required anti-affinity terms."""
    pins: PinnedResources | None
    placement: NodeConstraints = _ANYWHERE
    unmodelled: tuple[str, ...] = ()
    """Constraints that are not modelled, but in spite of which a new node may help."""
    unserved_reason: str = ""
    """Why no node is bought for the pod, as a clause. Empty for most pods."""


class PodProfile(NamedTuple):
    """A pod or a DaemonSet's template: its needs, and the namespace and labels that affinities select."""

    needs: Needs
    namespace: str
    labels: Labels


@lru_cache(maxsize=8192)
def _shared(needs: Needs) -> Needs:
    """Return the first equal value that was seen, so that equal pods share one."""
    return needs


@lru_cache(maxsize=8192)
def _profile(needs: Needs, namespace: str, labels: Labels) -> PodProfile:
    return PodProfile(_shared(needs), namespace, labels)


def read_profile(pod: Json, namespace: str, *, placed: bool) -> PodProfile:
    """Read a pod or a pod template. For one already `placed` on a node, its constraints are skipped."""
    spec, labels = pod["spec"], (pod.get("metadata") or {}).get("labels") or {}
    anti_affinity = frozenset(_terms(spec, "podAntiAffinity", namespace))
    requests = effective_requests(spec, pod.get("status") or {})
    needs = Needs(requests, frozenset(_ports(spec)), anti_affinity, read_pins(spec))
    if not placed:
        needs = needs._replace(
            placement=read_placement(spec),
            unmodelled=tuple(dict.fromkeys(_unmodelled(spec))),
            unserved_reason=_unserved_reason(spec, namespace, labels),
        )
    return _profile(needs, namespace, frozenset(labels.items()))


def _ports(spec: Json) -> Iterator[Port]:
    sidecars = [each for each in spec.get("initContainers") or () if each.get("restartPolicy") == "Always"]
    for container in [*sidecars, *spec["containers"]]:
        for port in container.get("ports") or ():
            number = port.get("hostPort")
            if not number and spec.get("hostNetwork"):
                number = port["containerPort"]
            if number:
                address = port.get("hostIP", "")
                yield Port(number, port.get("protocol", "TCP"), "" if address == "0.0.0.0" else address)


def _stated(spec: Json, kind: str) -> list[Json]:
    terms = required(spec, kind)
    return terms if isinstance(terms, list) else []


def _terms(spec: Json, kind: str, namespace: str) -> Iterator[Term]:
    for term in _stated(spec, kind):
        if term.get("labelSelector") is not None:
            named = frozenset(term.get("namespaces") or [namespace])
            namespaces = named if term.get("namespaceSelector") is None else None
            yield Term(term["topologyKey"], namespaces, read_selector(term["labelSelector"]))


def _unmodelled(spec: Json) -> Iterator[str]:
    for spread in spec.get("topologySpreadConstraints") or ():
        if spread.get("whenUnsatisfiable") == "DoNotSchedule":
            yield f"topology spread over {spread['topologyKey']} (topologySpreadConstraints)"
    for term in _stated(spec, "podAffinity"):
        yield f"pod affinity by {term['topologyKey']} (podAffinity)"
    for term in _stated(spec, "podAntiAffinity"):
        if term["topologyKey"] != HOSTNAME:
            yield f"pod anti-affinity by {term['topologyKey']} (podAntiAffinity)"
        elif term.get("namespaceSelector"):
            yield "the namespaceSelector of a pod anti-affinity (podAntiAffinity)"


def _unserved_reason(spec: Json, namespace: str, labels: Mapping[str, str]) -> str:
    if spec.get("resourceClaims"):
        return "it has resourceClaims, and dynamic resource allocation is not modelled"
    for term in _terms(spec, "podAffinity", namespace):
        if term.topology == HOSTNAME and not term.matches(namespace, labels):
            return "its pod affinity (podAffinity) ties it to the nodes of other pods, and is not modelled"
    return ""
