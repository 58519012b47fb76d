"""Pairs each waiting pod that has a pod affinity with a waiting pod that would satisfy it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from nodemanager.model.demand import Job
from nodemanager.schedulers.kubernetes.affinity import NamespaceLabels, Term
from nodemanager.schedulers.kubernetes.needs import PodProfile
from nodemanager.schedulers.kubernetes.placement import HOSTNAME


def satisfies(profile: PodProfile, affinity: Sequence[Term], namespaces: NamespaceLabels) -> bool:
    """Return whether a pod counts for an affinity. The scheduler wants one pod that all the terms select."""
    labels = dict(profile.labels)
    return all(term.matches(profile.namespace, labels, namespaces) for term in affinity)


class Followers:
    """Which waiting pods follow which. Those of one affinity are dealt evenly among the pods it selects."""

    def __init__(
        self, waiting: Sequence[Job], profiles: Mapping[str, PodProfile], namespaces: NamespaceLabels
    ) -> None:
        self._waiting, self._profiles = waiting, profiles
        self._of: dict[str, list[Job]] = defaultdict(list)
        selected: dict[tuple[Term, ...], list[Job]] = {}
        dealt: Counter[tuple[Term, ...]] = Counter()
        ready = [job for job in waiting if not job.not_ready]
        for job in ready:
            if not (affinity := profiles[job.id].needs.affinity):
                continue
            if affinity not in selected:
                selected[affinity] = [
                    each for each in ready if satisfies(profiles[each.id], affinity, namespaces)
                ]
            leaders = selected[affinity]
            if satisfies(profiles[job.id], affinity, namespaces):
                leaders = leaders[:1]  # Pods that select each other must all join the first.
            if leaders and leaders[0] is not job:
                self._of[leaders[dealt[affinity] % len(leaders)].id].append(job)
                dealt[affinity] += 1

    def in_order(self) -> list[Job]:
        """Return the waiting pods, each follower right after its leader, so that it finds room beside it."""
        following = {job.id for jobs in self._of.values() for job in jobs}
        leaders = (job for job in self._waiting if job.id not in following)
        ordered = {each.id: each for job in leaders for each in (job, *self._below(job, same_node=False))}
        # Pods that wait for each other in a ring have no leader.
        return [*ordered.values(), *(job for job in self._waiting if job.id not in ordered)]

    def on_same_node(self, job: Job) -> list[Job]:
        """Return the pods that must share this one's node."""
        return list(self._below(job, same_node=True)) if job.id in self._of else []

    def _below(self, leader: Job, *, same_node: bool) -> Iterator[Job]:
        """Yield the leader's followers, and theirs."""
        leaders = [leader]
        while leaders:
            for job in self._of.get(leaders.pop().id, ()):
                by_host = any(term.topology == HOSTNAME for term in self._profiles[job.id].needs.affinity)
                if job.id != leader.id and (by_host or not same_node):
                    leaders.append(job)
                    yield job
