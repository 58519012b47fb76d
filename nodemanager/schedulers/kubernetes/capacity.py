"""Describes pods and nodes in the planner's terms: as sums where possible, and as a Detail otherwise."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from nodemanager.model.machines import GPU, Devices, Resources
from nodemanager.schedulers.kubernetes.affinity import NamespaceLabels, Term
from nodemanager.schedulers.kubernetes.amounts import CPU, MEMORY, Amounts, is_gpu
from nodemanager.schedulers.kubernetes.needs import Needs, PodProfile, Port
from nodemanager.schedulers.kubernetes.numa import NumaNodes, PinnedResources
from nodemanager.schedulers.kubernetes.placement import HOSTNAME

_MIB = 1 << 20
_CPU_MARGIN = 1e-6
"""A margin on a node's CPUs, so that ten times 0.1 fit into 1. The least request, 0.001, is far more."""
_NO_CPUS = 1e-10
"""The CPUs of a pod that requests none, because the planner would read 0 as 1."""
_NO_TERMS: frozenset[Term] = frozenset()


class NodeDetail(NamedTuple):
    """What sums cannot say about a node: ports in use, its pods' anti-affinities, free NUMA nodes."""

    ports: frozenset[Port]
    anti_affinity: frozenset[Term]
    matches: frozenset[Term]
    numa: NumaNodes | None


class PodDetail(NamedTuple):
    """What sums cannot say about a pod. It implements `model.machines.Detail`."""

    ports: frozenset[Port]
    anti_affinity: frozenset[Term]
    matches: frozenset[Term]
    """The anti-affinity terms, of any pod in the cluster, that select this pod."""
    pins: PinnedResources | None

    def shortfall(self, free: NodeDetail | None) -> str | None:
        if free is None:
            return None
        for port in self.ports:
            if any(map(port.clashes, free.ports)):
                return f"has host port {port.number} in use"
        if not (self.anti_affinity.isdisjoint(free.matches) and self.matches.isdisjoint(free.anti_affinity)):
            return "has a pod that an anti-affinity keeps apart from it"
        if not self.pins or not free.numa:
            return None
        admitted = free.numa.admit(self.pins)
        return admitted if isinstance(admitted, str) else None

    def times(self, free: NodeDetail | None, most: int) -> int:
        for count in range(most):
            if self.shortfall(free):
                return count
            free, before = self.taken_from(free, 1), free
            if free == before:
                break
        return most

    def taken_from(self, free: NodeDetail | None, count: int) -> NodeDetail | None:
        if free is None:
            return None
        numa = free.numa
        for _ in range(count):
            numa = numa.after(self.pins) if numa and self.pins else numa
        return NodeDetail(
            free.ports | self.ports,
            free.anti_affinity | self.anti_affinity,
            free.matches | self.matches,
            numa,
        )


class AntiAffinities:
    """Every required anti-affinity term in the cluster, with a cache of which pods each selects."""

    def __init__(self, terms: frozenset[Term] = _NO_TERMS, namespaces: NamespaceLabels | None = None) -> None:
        self.terms, self.namespaces = terms, namespaces or {}
        self._matching: dict[object, frozenset[Term]] = {}

    def matching(self, profile: PodProfile) -> frozenset[Term]:
        """Return the terms that select this pod."""
        if not self.terms:
            return _NO_TERMS
        key = profile.namespace, profile.labels
        if (found := self._matching.get(key)) is None:
            if len(self._matching) > 200_000:
                self._matching.clear()
            labels = dict(profile.labels)
            found = self._matching[key] = frozenset(
                t for t in self.terms if t.matches(profile.namespace, labels, self.namespaces)
            )
        return found


def _by_host(terms: frozenset[Term]) -> frozenset[Term]:
    return terms and frozenset(term for term in terms if term.topology == HOSTNAME)


def demand(needs: Needs, matched_by: frozenset[Term]) -> Resources:
    """Return a pod's needs as the planner's Resources."""
    amounts = dict(needs.requests)
    millis = amounts.get(CPU, 0)
    cpus = millis / 1000 if millis % 1000 else millis // 1000
    detail = PodDetail(needs.ports, _by_host(needs.anti_affinity), _by_host(matched_by), needs.pins)
    memory = -(-amounts.get(MEMORY, 0) // _MIB)
    return Resources(cpus or _NO_CPUS, memory, _devices(amounts), detail if any(detail) else None)


def free_resources(
    allocatable: Amounts,
    numa: NumaNodes | None,
    profiles: Iterable[PodProfile],
    anti_affinities: AntiAffinities,
) -> Resources:
    """Return what these pods leave free on a node. They must come in the order of their admission."""
    amounts = dict(allocatable)
    ports: set[Port] = set()
    anti_affinity: set[Term] = set()
    matches: set[Term] = set()
    for profile in profiles:
        needs = profile.needs
        for name, count in needs.requests:
            if name in amounts:
                amounts[name] -= count
        ports |= needs.ports
        if anti_affinities.terms:
            anti_affinity |= needs.anti_affinity
            matches |= anti_affinities.matching(profile)
        if numa and needs.pins:
            numa = numa.after(needs.pins)
    detail = NodeDetail(frozenset(ports), frozenset(anti_affinity), frozenset(matches), numa)
    cpus, memory = (max(amounts.get(name, 0), 0) for name in (CPU, MEMORY))
    return Resources(cpus / 1000 + _CPU_MARGIN, memory // _MIB, _devices(amounts), detail)


def holds(free: Resources, needed: Resources) -> bool:
    """Return whether `needed` fits into `free`."""
    devices = dict(free.devices)
    return (
        needed.cpus <= free.cpus
        and needed.memory_mib <= free.memory_mib
        and all(count <= devices.get(name, 0) for name, count in needed.devices)
        and not (needed.detail and needed.detail.shortfall(free.detail))
    )


def _devices(amounts: Mapping[str, int]) -> Devices:
    counts = {name: max(count, 0) for name, count in amounts.items() if name not in (CPU, MEMORY)}
    if gpus := [count for name, count in counts.items() if is_gpu(name)]:
        counts[GPU] = sum(gpus)
    return tuple(sorted(counts.items()))
