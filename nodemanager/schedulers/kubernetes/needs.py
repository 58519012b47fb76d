"""Reads what a pod's spec asks of a node. Equal pods share one value, to save memory."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from nodemanager.schedulers.kubernetes.affinity import Spread, Term, read_spreads, read_terms
from nodemanager.schedulers.kubernetes.amounts import Amounts, effective_requests
from nodemanager.schedulers.kubernetes.api import Json
from nodemanager.schedulers.kubernetes.numa import PinnedResources, read_pins
from nodemanager.schedulers.kubernetes.placement import Labels, NodeConstraints, read_placement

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


class Needs(NamedTuple):
    """Everything in a pod's spec that decides where it can run."""

    requests: Amounts
    ports: frozenset[Port]
    anti_affinity: frozenset[Term]
    """The pod's required anti-affinity terms."""
    pins: PinnedResources | None
    placement: NodeConstraints = _ANYWHERE
    affinity: tuple[Term, ...] = ()
    """The pod's required affinity terms."""
    spreads: tuple[Spread, ...] = ()
    has_resource_claims: bool = False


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
    """Read a pod or a pod template. If it is `placed` on its node for good, its constraints are skipped."""
    spec, labels = pod["spec"], (pod.get("metadata") or {}).get("labels") or {}
    anti_affinity = frozenset(read_terms(spec, "podAntiAffinity", namespace))
    requests = effective_requests(spec, pod.get("status") or {})
    needs = Needs(requests, frozenset(_ports(spec)), anti_affinity, read_pins(spec))
    if not placed:
        needs = needs._replace(
            placement=read_placement(spec),
            affinity=tuple(read_terms(spec, "podAffinity", namespace)),
            spreads=tuple(read_spreads(spec, namespace, labels)),
            has_resource_claims=bool(spec.get("resourceClaims")),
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
