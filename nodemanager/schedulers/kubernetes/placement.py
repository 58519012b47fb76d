"""Decides which nodes a pod may go to, by their labels and taints."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from nodemanager.model.machines import Machine
from nodemanager.schedulers.kubernetes.api import Json

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
_NAME = "the name"
"""A made-up label key under which a node's name is matched like a label."""

Labels = frozenset[tuple[str, str]]


class Requirement(NamedTuple):
    """One expression of a selector, such as `zone In a,b`."""

    key: str
    operator: str
    values: tuple[str, ...] = ()
    fallback: str = ""
    """The label to read if the node has no label `key`."""

    def holds(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key, labels.get(self.fallback))
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists" | "DoesNotExist":
                return (value is None) == (self.operator == "DoesNotExist")
        try:
            excess = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return excess > 0 if self.operator == "Gt" else excess < 0

    def __str__(self) -> str:
        if self.operator == "In" and len(self.values) == 1:
            return f"{self.key}={self.values[0]}"
        return f"{self.key} {self.operator} {','.join(self.values)}".strip()


Selector = tuple[Requirement, ...]
"""Requirements that must all hold."""


class NodeSelector(NamedTuple):
    """A choice of selectors, of which a node must match at least one."""

    source: str
    """Where in the pod's spec or volumes it comes from, as a phrase for messages."""
    terms: tuple[Selector, ...]


class Taint(NamedTuple):
    """A taint on a node."""

    key: str
    value: str
    effect: str

    @classmethod
    def parse(cls, text: str) -> "Taint":
        pair, _, effect = text.rpartition(":")
        key, _, value = pair.partition("=")
        return cls(key, value, effect)

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class Toleration(NamedTuple):
    """A toleration of a pod. An empty key or effect matches any."""

    key: str
    value: str | None
    """The value that the taint must have, or None for any."""
    effect: str

    def covers(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.value in (None, taint.value)
            and self.effect in ("", taint.effect)
        )


ANY_TAINT = (Toleration("", None, ""),)


class Traits(NamedTuple):
    """What a pod's constraints are tested against: a node's name, labels and taints."""

    name: str
    labels: Labels
    taints: tuple[Taint, ...]
    zones: tuple[str, ...] = ()
    """For a node that is still to be bought, the zones that it could be in."""


class NodeConstraints(NamedTuple):
    """A pod's node selectors and tolerations. It serves as a `JobComponent.rule`."""

    selectors: tuple[NodeSelector, ...]
    tolerations: tuple[Toleration, ...]

    def __call__(self, machine: Machine) -> str | None:
        return self.objection(machine.traits) if isinstance(machine.traits, Traits) else None

    def tolerates(self, taint: Taint) -> bool:
        return taint.effect == "PreferNoSchedule" or any(each.covers(taint) for each in self.tolerations)

    def objection(self, traits: Traits) -> str | None:
        """Return why the pod may not go to this node, as a clause about the node, or None if it may."""
        for taint in traits.taints:
            if not self.tolerates(taint):
                return f"has the taint {taint}, which the pod does not tolerate"
        if not self.selectors:
            return None
        labels = {**dict(traits.labels), _NAME: traits.name}
        unmet = [self._unmet({**labels, ZONE: zone}) for zone in traits.zones] or [self._unmet(labels)]
        return unmet[0] if all(unmet) else None

    def _unmet(self, labels: Mapping[str, str]) -> str | None:
        for source, terms in self.selectors:
            if not any(selects(term, labels) for term in terms):
                failed = next(
                    (each for term in terms for each in term if not each.holds(labels)), "it is empty"
                )
                return f"does not meet {source} ({failed})"
        return None


def selects(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.holds(labels) for requirement in selector)


def read_selector(selector: Json) -> Selector:
    equal = sorted((selector.get("matchLabels") or {}).items())
    return (
        *(Requirement(key, "In", (value,)) for key, value in equal),
        *(_requirement(each["key"], each) for each in selector.get("matchExpressions") or ()),
        *(_requirement(_NAME, each) for each in selector.get("matchFields") or ()),
    )


def read_terms(terms: Iterable[Json] | None) -> tuple[Selector, ...]:
    """Read nodeSelectorTerms. An empty term matches nothing, so it is dropped."""
    return tuple(filter(None, map(read_selector, terms or ())))


def required(spec: Json, kind: str) -> Json | list[Json] | None:
    """Return the required, as opposed to preferred, part of one kind of affinity."""
    affinity = (spec.get("affinity") or {}).get(kind) or {}
    return affinity.get("requiredDuringSchedulingIgnoredDuringExecution")


def read_placement(spec: Json) -> NodeConstraints:
    selectors = []
    if labels := spec.get("nodeSelector"):
        selectors.append(NodeSelector("its nodeSelector", read_terms([{"matchLabels": labels}])))
    if isinstance(affinity := required(spec, "nodeAffinity"), dict):
        selectors.append(NodeSelector("its node affinity", read_terms(affinity.get("nodeSelectorTerms"))))
    if name := spec.get("nodeName"):
        selectors.append(NodeSelector("its nodeName", ((Requirement(_NAME, "In", (name,)),),)))
    tolerations = (
        Toleration(
            each.get("key", ""),
            None if each.get("operator") == "Exists" else each.get("value", ""),
            each.get("effect", ""),
        )
        for each in spec.get("tolerations") or ()
    )
    return NodeConstraints(tuple(selectors), tuple(tolerations))


def _requirement(key: str, expression: Json) -> Requirement:
    return Requirement(key, expression["operator"], tuple(expression.get("values") or ()))
