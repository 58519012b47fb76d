"""Turns pods into jobs, and the waiting ones into a queue in the order in which the scheduler serves them."""

from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

from nodemanager.model.demand import Job, JobComponent, Shape
from nodemanager.schedulers.kubernetes.affinity import Term
from nodemanager.schedulers.kubernetes.capacity import AntiAffinities, demand
from nodemanager.schedulers.kubernetes.inventory import ClusterListing
from nodemanager.schedulers.kubernetes.needs import Needs
from nodemanager.schedulers.kubernetes.placement import NodeSelector
from nodemanager.schedulers.kubernetes.pods import Pod, Stage
from nodemanager.schedulers.kubernetes.volumes import VolumeListing

_WAITING = (Stage.UNSCHEDULABLE, Stage.NOMINATED, Stage.GATED)


class _Entry(NamedTuple):
    """A waiting pod, its place in the order, and its job."""

    rank: tuple[int, float, str]
    pod: Pod
    job: Job


class PodQueue:
    """The waiting pods, cached between reads."""

    def __init__(self) -> None:
        self.pods: list[Pod] = []
        self._anti_affinities: AntiAffinities | None = None
        self._known: dict[str, _Entry] = {}
        """The entries of the last read, by pod uid. Most pods wait unchanged from one read to the next."""

    def read(self, listing: ClusterListing, volumes: VolumeListing) -> list[Job]:
        pods = [pod for pod in listing.pods.values() if pod.stage in _WAITING and not pod.per_node]
        earlier = self._known if listing.anti_affinities is self._anti_affinities else {}
        known = {}
        for pod in pods:
            entry = earlier.get(pod.uid)
            if entry is None or entry.pod is not pod or pod.claims:
                job = job_of(pod, listing.anti_affinities, volumes)
                entry = _Entry((-pod.priority, pod.created_at, pod.id), pod, job)
            known[pod.uid] = entry
        self.pods, self._known, self._anti_affinities = pods, known, listing.anti_affinities
        return [entry.job for entry in sorted(known.values(), key=itemgetter(0))]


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
    return (JobComponent(demand(needs, matched_by), rule=rule),)
