"""Reads the parts of a pod's spec that select other pods: affinity, anti-affinity and topology spread."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nodemanager.schedulers.kubernetes.api import Json
from nodemanager.schedulers.kubernetes.placement import (
    Requirement,
    Selector,
    read_selector,
    required,
    selects,
)

NamespaceLabels = Mapping[str, Mapping[str, str]]
"""Each namespace's labels, by its name."""

_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_NO_PODS: Selector = (Requirement("", "In"),)


class Term(NamedTuple):
    """Which pods an affinity, an anti-affinity or a topology spread selects, and by which topology key."""

    topology: str
    selector: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector | None = None
    """Selects further namespaces. An empty selector takes them all."""

    def matches(self, namespace: str, labels: Mapping[str, str], known: NamespaceLabels) -> bool:
        if namespace not in self.namespaces:
            its_labels = known.get(namespace) or {_NAMESPACE_NAME: namespace}
            if self.namespace_selector is None or not selects(self.namespace_selector, its_labels):
                return False
        return selects(self.selector, labels)


class Spread(NamedTuple):
    """One topology spread constraint with `whenUnsatisfiable: DoNotSchedule`."""

    term: Term
    max_skew: int
    min_domains: int
    honors_affinity: bool
    """Whether only the nodes that the pod's node selector and node affinity allow are counted."""
    honors_taints: bool
    """Whether only the nodes whose taints the pod tolerates are counted."""


def read_terms(spec: Json, kind: str, namespace: str) -> Iterator[Term]:
    """Yield the required terms of `podAffinity` or of `podAntiAffinity`."""
    terms = required(spec, kind)
    for term in terms if isinstance(terms, list) else ():
        pods, namespaces = term.get("labelSelector"), term.get("namespaceSelector")
        named = term.get("namespaces") or ([namespace] if namespaces is None else [])
        yield Term(
            term["topologyKey"],
            _NO_PODS if pods is None else read_selector(pods),
            frozenset(named),
            None if namespaces is None else read_selector(namespaces),
        )


def read_spreads(spec: Json, namespace: str, labels: Mapping[str, str]) -> Iterator[Spread]:
    for spread in spec.get("topologySpreadConstraints") or ():
        if spread.get("whenUnsatisfiable") != "DoNotSchedule":
            continue
        # Before 1.34 the API server leaves it to the scheduler to add these to the selector.
        own = {key: labels[key] for key in spread.get("matchLabelKeys") or () if key in labels}
        selector = read_selector(spread.get("labelSelector") or {}) + read_selector({"matchLabels": own})
        yield Spread(
            # Unlike an affinity's, a spread's empty selector counts no pod.
            Term(spread["topologyKey"], selector or _NO_PODS, frozenset([namespace])),
            spread["maxSkew"],
            spread.get("minDomains") or 1,
            honors_affinity=spread.get("nodeAffinityPolicy") != "Ignore",
            honors_taints=spread.get("nodeTaintsPolicy") == "Honor",
        )
