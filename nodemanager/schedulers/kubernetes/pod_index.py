"""The cluster's pods, grouped in each way that a read asks for them, so that no read looks at them all."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from operator import attrgetter
from types import MappingProxyType
from typing import NamedTuple, TypeVar

from nodemanager.schedulers.kubernetes.affinity import Term
from nodemanager.schedulers.kubernetes.mappings import updated
from nodemanager.schedulers.kubernetes.placement import Selector
from nodemanager.schedulers.kubernetes.pods import Pod, Stage

K = TypeVar("K")

Pods = Mapping[str, Pod]
"""Pods by id."""
NO_PODS: Pods = MappingProxyType({})
ALL_PODS = "all pods"
"""The index key of a selector that no one label narrows down."""

_PLACED = (Stage.BOUND, Stage.NOMINATED)
_WAITING = (Stage.UNSCHEDULABLE, Stage.NOMINATED, Stage.GATED)
_USING_CLAIMS = (Stage.BOUND, Stage.NOMINATED, Stage.UNSCHEDULABLE)


class PodIndex(NamedTuple):
    """The pods at one moment. A placed pod is one that is bound or nominated to a node."""

    by_id: Pods = NO_PODS
    waiting: Pods = NO_PODS
    """The pods that form the queue."""
    by_stage: Mapping[Stage, Pods] = {}
    """The pods that are not placed."""
    by_node: Mapping[str, Pods] = {}
    """The placed pods."""
    by_label: Mapping[tuple[str, str], Pods] = {}
    """The placed pods."""
    by_daemon_set: Mapping[str, Pods] = {}
    """The placed pods of each DaemonSet, by its uid."""
    by_claim: Mapping[str, Pods] = {}
    """The pods that use each PersistentVolumeClaim or are about to, by its `namespace/name`."""
    by_workload: Mapping[str, Pods] = {}
    """The pods that have not ended, here and below."""
    by_affinity: Mapping[Term, Pods] = {}
    by_anti_affinity: Mapping[Term, Pods] = {}

    def after(self, changes: Mapping[str, Pod | None]) -> "PodIndex":
        """Return the index with these changes, in which None removes a pod. Other groups are shared."""
        by_id = updated(self.by_id, changes)
        if by_id is self.by_id:
            return self
        changed = [each for each in changes if by_id.get(each) is not self.by_id.get(each)]
        old = [self.by_id[each] for each in changed if each in self.by_id]
        new = [by_id[each] for each in changed if each in by_id]
        waiting = {pod.id: pod for pod in new if pod.stage in _WAITING and not pod.per_node}
        old_placed, old_unplaced, old_live = _sorted_out(old)
        new_placed, new_unplaced, new_live = _sorted_out(new)
        return PodIndex(
            by_id,
            updated(self.waiting, {each: waiting.get(each) for each in changed}),
            _regrouped(self.by_stage, old_unplaced, new_unplaced, lambda pod: [pod.stage]),
            _regrouped(self.by_node, old_placed, new_placed, lambda pod: [pod.node]),
            _regrouped(self.by_label, old_placed, new_placed, lambda pod: pod.profile.labels),
            _regrouped(self.by_daemon_set, old_placed, new_placed, _daemon_set_of),
            _regrouped(self.by_claim, old_live, new_live, _claims_of),
            _regrouped(self.by_workload, old_live, new_live, lambda pod: [pod.workload]),
            _regrouped(self.by_affinity, old_live, new_live, lambda pod: pod.profile.needs.affinity),
            _regrouped(
                self.by_anti_affinity, old_live, new_live, lambda pod: pod.profile.needs.anti_affinity
            ),
        )

    def on(self, node: str) -> list[Pod]:
        """Return the pods that are placed on the node, by id."""
        return sorted(self.by_node.get(node, NO_PODS).values(), key=attrgetter("id"))

    def at(self, stage: Stage) -> Pods:
        return self.by_stage.get(stage, NO_PODS)

    def placed_under(self, index_key: Hashable) -> Iterable[Pod]:
        """Return the placed pods that have this anti-affinity term or this label, or else all of them."""
        if isinstance(index_key, Term):
            pods = self.by_anti_affinity.get(index_key, NO_PODS)
        elif isinstance(index_key, tuple):
            pods = self.by_label.get(index_key, NO_PODS)
        else:
            pods = self.by_id
        return (pod for pod in pods.values() if pod.stage in _PLACED)


def index_key_of(selector: Selector) -> Hashable:
    """Return an index key under which all the pods are that the selector selects."""
    equalities = (each for each in selector if each.operator == "In" and len(each.values) == 1)
    return next(((each.key, each.values[0]) for each in equalities), ALL_PODS)


def _sorted_out(pods: Sequence[Pod]) -> tuple[list[Pod], list[Pod], list[Pod]]:
    """Return the pods that are placed, those that are not, and those that have not ended."""
    return (
        [pod for pod in pods if pod.stage in _PLACED],
        [pod for pod in pods if pod.stage not in _PLACED],
        [pod for pod in pods if pod.stage is not Stage.ENDED],
    )


def _daemon_set_of(pod: Pod) -> list[str]:
    return [pod.owner] if pod.per_node else []


def _claims_of(pod: Pod) -> list[str]:
    return [f"{pod.profile.namespace}/{name}" for name in pod.claims if pod.stage in _USING_CLAIMS]


def _regrouped(
    groups: Mapping[K, Pods], old: Sequence[Pod], new: Sequence[Pod], keys_of: Callable[[Pod], Iterable[K]]
) -> Mapping[K, Pods]:
    """Return the groups without the old pods and with the new ones. An empty group is dropped."""
    copies: dict[K, dict[str, Pod]] = {}

    def copy_of(key: K) -> dict[str, Pod]:
        if key not in copies:
            copies[key] = dict(groups.get(key, ()))
        return copies[key]

    for pod in old:
        for key in keys_of(pod):
            copy_of(key).pop(pod.id, None)
    for pod in new:
        for key in keys_of(pod):
            copy_of(key)[pod.id] = pod
    return updated(groups, {key: pods or None for key, pods in copies.items()})
