"""The waiting pods as jobs, in the order in which the scheduler serves them."""

from collections import defaultdict
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

from nodemanager.model.demand import Job, JobComponent, Shape
from nodemanager.schedulers.kubernetes.api import Api
from nodemanager.schedulers.kubernetes.attempts import Attempts
from nodemanager.schedulers.kubernetes.census import Look
from nodemanager.schedulers.kubernetes.needs import Needs, Term
from nodemanager.schedulers.kubernetes.placement import HOSTNAME, Choice
from nodemanager.schedulers.kubernetes.pods import Pod, Stage
from nodemanager.schedulers.kubernetes.room import Aversions, demand
from nodemanager.schedulers.kubernetes.volumes import Volumes

_WAITING = (Stage.UNSCHEDULABLE, Stage.NOMINATED, Stage.GATED)


class _Entry(NamedTuple):
    rank: tuple[int, float, str]
    pod: Pod
    job: Job
    caveat: str


class Queue:
    def __init__(self, api: Api, priority_cutoff: int, patience: float) -> None:
        self._api, self._cutoff = api, priority_cutoff
        self._attempts = Attempts(patience)
        self.pods: list[Pod] = []
        self._aversions: Aversions | None = None
        self._known: dict[str, _Entry] = {}
        """By uid. Most pods wait unchanged from one read to the next."""

    def read(self, look: Look) -> tuple[list[Job], dict[str, str]]:
        """The jobs, and their caveats."""
        pods = [pod for pod in look.pods.values() if pod.stage in _WAITING and not pod.per_node]
        earlier = self._known if look.aversions is self._aversions else {}
        volumes, known = Volumes(self._api), {}
        for pod in pods:
            entry = earlier.get(pod.uid)
            if entry is None or entry.pod is not pod or pod.claims:
                entry = self._entry(pod, look.aversions.aimed_at(pod.tenant), volumes)
            known[pod.uid] = entry
        self._known, self._aversions = known, look.aversions
        jobs, caveats, doubtful = {}, {}, defaultdict(list)
        for _, pod, job, caveat in sorted(known.values(), key=itemgetter(0)):
            jobs[pod.uid] = job
            if caveat:
                caveats[job.id] = caveat
                doubtful[pod.owner or pod.uid].append((pod, job))
        jobs |= self._attempts.review(look, doubtful)
        self.pods = pods
        return list(jobs.values()), caveats

    def _entry(self, pod: Pod, aimed: frozenset[Term], volumes: Volumes) -> _Entry:
        needs, namespace, _ = pod.tenant
        obstacle, choices = self._obstacle(pod), []
        for claim in () if obstacle else pod.claims:
            found = volumes.choice(namespace, claim)
            if isinstance(found, str):
                obstacle = found
            elif found:
                choices.append(found)
        shape = _shape(needs, aimed, tuple(choices))
        job = Job(pod.id, shape, 1, pod.created, namespace, namespace, not_ready=obstacle or None)
        caveat = "" if obstacle else _caveat(needs.unmodelled, aimed)
        return _Entry((-pod.priority, pod.created, pod.id), pod, job, caveat)

    def _obstacle(self, pod: Pod) -> str:
        if pod.stage is Stage.GATED:
            return "it has scheduling gates"
        if pod.stage is Stage.NOMINATED:
            return f"preemption is making room for it on {pod.node}"
        if pod.priority < self._cutoff:
            return f"its priority is below scheduler.priority_cutoff ({self._cutoff})"
        return pod.tenant.needs.hopeless


@lru_cache(maxsize=8192)
def _shape(needs: Needs, aimed: frozenset[Term], volumes: tuple[Choice, ...]) -> Shape:
    rule = needs.placement._replace(choices=needs.placement.choices + volumes)
    return (JobComponent(demand(needs, aimed), rule=rule),)


@lru_cache(maxsize=1024)
def _caveat(own: tuple[str, ...], aimed: frozenset[Term]) -> str:
    wide = sorted({term.topology for term in aimed} - {HOSTNAME})
    names = dict.fromkeys([*own, *(f"pod anti-affinity by {key} (podAntiAffinity)" for key in wide)])
    return f"not modelled: {', '.join(names)}" if names else ""
