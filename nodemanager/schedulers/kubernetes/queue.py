"""Turns pods into jobs, and the waiting ones into a queue in the order in which the scheduler serves them."""

from bisect import bisect_left, insort
from collections.abc import Mapping, Sequence
from functools import lru_cache
from operator import itemgetter

from nodemanager.model.demand import Job, JobComponent, Shape
from nodemanager.schedulers.kubernetes.affinity import Term
from nodemanager.schedulers.kubernetes.capacity import AntiAffinities, demand
from nodemanager.schedulers.kubernetes.listing import ClusterListing
from nodemanager.schedulers.kubernetes.mappings import changed_keys, updated
from nodemanager.schedulers.kubernetes.needs import Needs
from nodemanager.schedulers.kubernetes.placement import NodeSelector
from nodemanager.schedulers.kubernetes.pod_index import NO_PODS, Pods
from nodemanager.schedulers.kubernetes.pods import Pod, Stage
from nodemanager.schedulers.kubernetes.volumes import VolumeListing

_Entry = tuple[tuple[int, float, str], Job]
"""A waiting pod's place in the order, and its job."""


class PodQueue:
    """Keeps `Snapshot.waiting`. Only the pods that may have changed are turned into jobs again."""

    def __init__(self) -> None:
        self.pods: Pods = NO_PODS
        self._anti_affinities: AntiAffinities | None = None
        self._volumes = VolumeListing()
        self._entries: Mapping[str, _Entry] = {}
        self._in_order: list[_Entry] = []
        self._jobs: Sequence[Job] = []

    def read(self, listing: ClusterListing, volumes: VolumeListing) -> Sequence[Job]:
        pods, anti_affinities = listing.pods.waiting, listing.anti_affinities
        changed = set(changed_keys(self.pods, pods))
        if anti_affinities is not self._anti_affinities:
            changed.update(pods)
        changed.update(pod.id for pod in volumes.users_of_changes_since(self._volumes) if pod.id in pods)
        changes: dict[str, _Entry | None] = dict.fromkeys(changed)
        for pod in (pods[each] for each in changed if each in pods):
            changes[pod.id] = (-pod.priority, pod.created_at, pod.id), job_of(pod, anti_affinities, volumes)
        entries = updated(self._entries, changes)
        if entries is not self._entries:
            for each in changed:
                self._replace(self._entries.get(each), entries.get(each))
            self._entries, self._jobs = entries, [job for _, job in self._in_order]
        self.pods, self._anti_affinities, self._volumes = pods, anti_affinities, volumes
        return self._jobs

    def _replace(self, old: _Entry | None, new: _Entry | None) -> None:
        if old and old is not new:
            del self._in_order[bisect_left(self._in_order, old[0], key=itemgetter(0))]
        if new and old is not new:
            insort(self._in_order, new, key=itemgetter(0))


def job_of(pod: Pod, anti_affinities: AntiAffinities, volumes: VolumeListing) -> Job:
    """Return the job of a waiting pod or, for a bound one, that of the pod which would succeed it."""
    needs, namespace, _ = pod.profile
    obstacle, selectors = _obstacle(pod), []
    for claim in () if obstacle else pod.claims:
        found = volumes.selector(pod, claim)
        if isinstance(found, str):
            obstacle = found
        elif found:
            selectors.append(found)
    shape = _shape(needs, anti_affinities.matching(pod.profile), tuple(selectors))
    return Job(pod.id, shape, 1, pod.created_at, namespace, namespace, not_ready=obstacle or None)


def _obstacle(pod: Pod) -> str:
    """Return why no node should be bought for the pod, or "" if one may be."""
    if pod.stage is Stage.GATED:
        return "it has scheduling gates"
    if pod.stage is Stage.NOMINATED:
        return f"other pods are being preempted for it on {pod.node}"
    if pod.expendable:
        return f"its priority of {pod.priority} is below scheduler.priority_cutoff"
    if pod.profile.needs.has_resource_claims:
        return "it has resourceClaims, and dynamic resource allocation is not modelled"
    return ""


@lru_cache(maxsize=8192)
def _shape(needs: Needs, matched_by: frozenset[Term], volumes: tuple[NodeSelector, ...]) -> Shape:
    rule = needs.placement._replace(selectors=needs.placement.selectors + volumes)
    return _shared((JobComponent(demand(needs, matched_by), rule=rule),))


@lru_cache(maxsize=8192)
def _shared(shape: Shape) -> Shape:
    """Return the first equal shape that was seen. Pods that differ only in their spreads have equal ones."""
    return shape
