"""Turns the waiting pods into jobs, in the order in which the scheduler serves them."""

from collections import defaultdict
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

from nodemanager.model.demand import Job, JobComponent, Shape
from nodemanager.schedulers.kubernetes.api import KubernetesApi
from nodemanager.schedulers.kubernetes.attempts import Attempts
from nodemanager.schedulers.kubernetes.capacity import AntiAffinities, demand
from nodemanager.schedulers.kubernetes.inventory import ClusterListing
from nodemanager.schedulers.kubernetes.needs import Needs, Term
from nodemanager.schedulers.kubernetes.placement import HOSTNAME, NodeSelector
from nodemanager.schedulers.kubernetes.pods import Pod, Stage
from nodemanager.schedulers.kubernetes.volumes import VolumeListing, Volumes

_WAITING = (Stage.UNSCHEDULABLE, Stage.NOMINATED, Stage.GATED)


class _Entry(NamedTuple):
    """A waiting pod, its place in the order, its job, and a note of what that job does not model."""

    rank: tuple[int, float, str]
    pod: Pod
    job: Job
    caveat: str


class PodQueue:
    """The waiting pods, cached between reads."""

    def __init__(self, api: KubernetesApi, priority_cutoff: int, retry_s: float) -> None:
        self._volumes, self._cutoff = Volumes(api), priority_cutoff
        self._attempts = Attempts(retry_s)
        self.pods: list[Pod] = []
        self._anti_affinities: AntiAffinities | None = None
        self._known: dict[str, _Entry] = {}
        """The entries of the last read, by pod uid. Most pods wait unchanged from one read to the next."""

    def read(self, listing: ClusterListing) -> tuple[list[Job], dict[str, str]]:
        """Return the jobs and, by job id, a note of any constraints that are not modelled."""
        pods = [pod for pod in listing.pods.values() if pod.stage in _WAITING and not pod.per_node]
        earlier = self._known if listing.anti_affinities is self._anti_affinities else {}
        volumes, known = self._volumes.read(listing.pods), {}
        for pod in pods:
            entry = earlier.get(pod.uid)
            if entry is None or entry.pod is not pod or pod.claims:
                entry = self._entry(pod, listing.anti_affinities.matching(pod.profile), volumes)
            known[pod.uid] = entry
        self._known, self._anti_affinities = known, listing.anti_affinities
        jobs, caveats, unmodelled_pods = {}, {}, defaultdict(list)
        for _, pod, job, caveat in sorted(known.values(), key=itemgetter(0)):
            jobs[pod.uid] = job
            if caveat:
                caveats[job.id] = caveat
                unmodelled_pods[pod.owner or pod.uid].append((pod, job))
        jobs |= self._attempts.review(listing, unmodelled_pods)
        self.pods = pods
        return list(jobs.values()), caveats

    def _entry(self, pod: Pod, matched_by: frozenset[Term], volumes: VolumeListing) -> _Entry:
        needs, namespace, _ = pod.profile
        obstacle, selectors = self._obstacle(pod), []
        claims = () if obstacle else pod.claims
        for claim in claims:
            found = volumes.selector(pod, claim)
            if isinstance(found, str):
                obstacle = found
            elif found:
                selectors.append(found)
        shape = _shape(needs, matched_by, tuple(selectors))
        job = Job(pod.id, shape, 1, pod.created_at, namespace, namespace, not_ready=obstacle or None)
        caveat = "" if obstacle else _caveat(needs.unmodelled, matched_by)
        return _Entry((-pod.priority, pod.created_at, pod.id), pod, job, caveat)

    def _obstacle(self, pod: Pod) -> str:
        """Return why no node should be bought for the pod, or "" if one may be."""
        if pod.stage is Stage.GATED:
            return "it has scheduling gates"
        if pod.stage is Stage.NOMINATED:
            return f"other pods are being preempted for it on {pod.node}"
        if pod.priority < self._cutoff:
            return f"its priority is below scheduler.priority_cutoff ({self._cutoff})"
        return pod.profile.needs.unserved_reason


@lru_cache(maxsize=8192)
def _shape(needs: Needs, matched_by: frozenset[Term], volumes: tuple[NodeSelector, ...]) -> Shape:
    rule = needs.placement._replace(selectors=needs.placement.selectors + volumes)
    return (JobComponent(demand(needs, matched_by), rule=rule),)


@lru_cache(maxsize=1024)
def _caveat(own: tuple[str, ...], matched_by: frozenset[Term]) -> str:
    wide = sorted({term.topology for term in matched_by} - {HOSTNAME})
    names = dict.fromkeys([*own, *(f"pod anti-affinity by {key} (podAntiAffinity)" for key in wide)])
    return f"not modelled: {', '.join(names)}" if names else ""
