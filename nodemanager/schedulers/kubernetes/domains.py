"""Which topology domains a pod may go to, by the rules of the plugins PodTopologySpread and InterPodAffinity.

Anti-affinity by hostname concerns one node alone, and is in capacity.py.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from nodemanager.model.demand import Rule
from nodemanager.model.machines import Machine
from nodemanager.model.wording import some_of
from nodemanager.schedulers.kubernetes.affinity import Spread, Term
from nodemanager.schedulers.kubernetes.capacity import AntiAffinities
from nodemanager.schedulers.kubernetes.followers import satisfies
from nodemanager.schedulers.kubernetes.needs import Needs, PodProfile
from nodemanager.schedulers.kubernetes.placement import (
    ANY_TAINT,
    HOSTNAME,
    NodeConstraints,
    Requirement,
)
from nodemanager.schedulers.kubernetes.pod_counts import Host, PlacedPod, PodCounts, traits_of
from nodemanager.schedulers.kubernetes.pod_index import index_key_of


class DomainLimit(NamedTuple):
    """One constraint on a pod: its node's domain must have from `least` to `most` of certain pods."""

    source: str
    """Where in the pods' specs it comes from, as a phrase for messages."""
    key: str
    pods: Mapping[str, int]
    """The number of those pods in each domain."""
    least: int = 0
    most: float = math.inf
    needs_label: bool = True
    """Whether a node that lacks the label `key` is ruled out."""

    def allows(self, host: Host) -> bool:
        domain = host.labels.get(self.key)
        if domain is None:
            return not self.needs_label
        return self.least <= self.pods.get(domain, 0) <= self.most

    def is_exceeded_on(self, host: Host) -> bool:
        """Return whether the limit is on one node's pods, and this node may have no more."""
        return self.key == HOSTNAME and self.pods.get(host.labels.get(HOSTNAME, ""), 0) > self.most

    def for_new_node(self) -> Iterator["LabelTest"]:
        """Yield the limit as tests of labels. A new node is a hostname domain with no pod in it."""
        key, pods = self.key, {} if self.key == HOSTNAME else self.pods
        if self.needs_label:
            yield LabelTest(Requirement(key, "Exists"), f"lacks the label {key}, which {self.source} needs")
        if self.least:
            objection = f"would share its {key} with no pod that {self.source} selects"
            yield LabelTest(Requirement(key, "In", tuple(sorted(pods))), objection)
        if full := sorted(domain for domain, count in pods.items() if count > self.most):
            objection = f"would be in a {key} that {self.source} rules out ({some_of(full)})"
            yield LabelTest(Requirement(key, "NotIn", tuple(full)), objection)


class LabelTest(NamedTuple):
    """What a new node's labels must meet, and a clause about a node that does not."""

    requirement: Requirement
    objection: str


class NewNodeRule(NamedTuple):
    """A job's own rule, with the tests that keep its new node to certain domains."""

    own: Rule | None
    tests: tuple[LabelTest, ...]

    def __call__(self, machine: Machine) -> str | None:
        if self.own and (objection := self.own(machine)):
            return objection
        traits = traits_of(machine)
        in_each_zone = [traits._replace(zones=(zone,)) for zone in traits.zones] or [traits]
        objections = [self._objection(Host.expected(traits.name, each)) for each in in_each_zone]
        return objections[0] if all(objections) else None

    def _objection(self, host: Host) -> str | None:
        return next((test.objection for test in self.tests if not test.requirement.holds(host.labels)), None)


class _Eligibility(NamedTuple):
    """Which nodes count for a topology spread."""

    keys: frozenset[str]
    """The topology keys of all the pod's spreads. A node must have every one."""
    constraints: NodeConstraints

    @classmethod
    def of(cls, spread: Spread, needs: Needs) -> "_Eligibility":
        selectors = needs.placement.selectors if spread.honors_affinity else ()
        tolerations = needs.placement.tolerations if spread.honors_taints else ANY_TAINT
        keys = frozenset(each.term.topology for each in needs.spreads)
        return cls(keys, NodeConstraints(selectors, tolerations))

    def includes(self, host: Host) -> bool:
        return self.keys <= host.labels.keys() and not self.constraints.objection(host.traits)


class ExistingHosts:
    """The cluster's nodes, and the domains that they form. Plans share it for as long as no node changes."""

    def __init__(self, by_name: Mapping[str, Host]) -> None:
        self.by_name = by_name
        self.domains = lru_cache(maxsize=256)(partial(_domains_of, by_name))


def _domains_of(hosts: Mapping[str, Host], key: str, eligibility: _Eligibility) -> frozenset[str]:
    return frozenset(host.labels[key] for host in hosts.values() if eligibility.includes(host))


class DomainRules:
    """Works out a pod's limits from the nodes and pods of one plan, as they are at that point of it."""

    def __init__(self, hosts: ExistingHosts, counts: PodCounts, anti_affinities: AntiAffinities) -> None:
        self._hosts, self._counts = hosts, counts
        self.new_hosts: list[Host] = []
        """The nodes that are booting or planned."""
        self._anti_affinities, self._namespaces = anti_affinities, anti_affinities.namespaces
        self._domains: dict[tuple[str, _Eligibility], tuple[set[str], int]] = {}
        """The domains of each key, and the number of new hosts that they were gathered from."""

    def spread_limits(self, profile: PodProfile, could_buy: Sequence[Host]) -> Iterator[DomainLimit]:
        for spread in profile.needs.spreads:
            eligibility, key = _Eligibility.of(spread, profile.needs), spread.term.topology
            pods, domains = self._count_for_spread(spread.term, eligibility), self._existing(key, eligibility)
            could_add = any(
                host.labels[key] not in domains for host in could_buy if eligibility.includes(host)
            )
            has_empty_domain = could_add or len(domains) < spread.min_domains or len(pods) < len(domains)
            fewest = 0 if has_empty_domain else min(pods.values())
            most = fewest + spread.max_skew - self._selects(spread.term, profile)
            yield DomainLimit("its topology spread", key, pods, most=most)

    def affinity_limits(self, profile: PodProfile) -> list[DomainLimit]:
        terms = profile.needs.affinity

        def counts(pod: PlacedPod) -> bool:
            return satisfies(pod.profile, terms, self._namespaces)

        limits = []
        for term in terms:
            pods = self._counts.by_domain(
                (terms, term.topology), term.topology, index_key_of(term.selector), counts
            )
            limits.append(DomainLimit("its pod affinity", term.topology, pods, least=1))
        # The first of the pods that select each other may go anywhere.
        if not any(limit.pods for limit in limits) and satisfies(profile, terms, self._namespaces):
            return [limit._replace(least=0) for limit in limits]
        return limits

    def anti_affinity_limits(self, profile: PodProfile) -> Iterator[DomainLimit]:
        for term in _beyond_one_node(profile.needs.anti_affinity):
            pods = self._count_selected(term)
            yield DomainLimit("its pod anti-affinity", term.topology, pods, most=0, needs_label=False)
        for term in _beyond_one_node(self._anti_affinities.matching(profile)):
            pods = self._counts.by_domain(("have", term), term.topology, term, lambda _: True)
            yield DomainLimit("another pod's anti-affinity", term.topology, pods, most=0, needs_label=False)

    def most_on_one_vm(self, profile: PodProfile, like_pods: int, could_buy: Sequence[Host]) -> int:
        """Return how many of so many like pods one new VM can expect."""
        shares = [1 for term in profile.needs.anti_affinity if self._selects(term, profile)]
        for spread in profile.needs.spreads:
            eligibility, key = _Eligibility.of(spread, profile.needs), spread.term.topology
            new = {host.labels[key] for host in could_buy if eligibility.includes(host)}
            if key == HOSTNAME:
                shares.append(spread.max_skew)
            else:
                shares.append(math.ceil(like_pods / max(len(self._existing(key, eligibility) | new), 1)))
        return min([like_pods, *shares])

    def _existing(self, key: str, eligibility: _Eligibility) -> set[str]:
        if (key, eligibility) not in self._domains:
            self._domains[key, eligibility] = set(self._hosts.domains(key, eligibility)), 0
        domains, seen = self._domains[key, eligibility]
        domains.update(host.labels[key] for host in self.new_hosts[seen:] if eligibility.includes(host))
        self._domains[key, eligibility] = domains, len(self.new_hosts)
        return domains

    def _count_selected(self, term: Term) -> Counter[str]:
        def counts(pod: PlacedPod) -> bool:
            return self._selects(term, pod.profile)

        return self._counts.by_domain(
            ("selected by", term), term.topology, index_key_of(term.selector), counts
        )

    def _count_for_spread(self, term: Term, eligibility: _Eligibility) -> Counter[str]:
        def counts(pod: PlacedPod) -> bool:
            return self._selects(term, pod.profile) and eligibility.includes(pod.host)

        return self._counts.by_domain((term, eligibility), term.topology, index_key_of(term.selector), counts)

    def _selects(self, term: Term, profile: PodProfile) -> bool:
        return term.matches(profile.namespace, dict(profile.labels), self._namespaces)


def depends_on_other_nodes(profile: PodProfile, anti_affinities: AntiAffinities) -> bool:
    """Return whether any of the limits above applies to the pod."""
    needs = profile.needs
    if needs.spreads or needs.affinity:
        return True
    return any(
        term.topology != HOSTNAME for term in (*needs.anti_affinity, *anti_affinities.matching(profile))
    )


def _beyond_one_node(terms: Collection[Term]) -> list[Term]:
    return sorted((term for term in terms if term.topology != HOSTNAME), key=lambda term: term.topology)
