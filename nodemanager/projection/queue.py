"""The waiting jobs of a projection. The planner is shown only the first of each kind, to keep it quick."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import islice

from nodemanager.core.view import View
from nodemanager.model.demand import Job
from nodemanager.model.wishlist import JobResult

_FIRST_SHOWN = 16
_MOST_KINDS_BEHIND = 50
"""The most kinds of job that are played behind the one asked about. They only fill gaps that it leaves."""


def waiting_jobs(view: View) -> Sequence[Job]:
    """Return the queue to play.

    A projection does not count jobs by domain. So a job whose place depends on other jobs is tied to the node
    that it has claimed, or else left out.
    """
    waiting, topology = view.snapshot.waiting, view.snapshot.topology
    domains = topology.domains(waiting, {}) if topology else None
    if domains is None:
        return waiting
    claimed = {job.id: frozenset(verdict.nodes) for job, _, verdict in view.wishlist.results}
    jobs = []
    for job in waiting:
        if not domains.is_constrained(job):
            jobs.append(job)
        elif claimed.get(job.id):
            jobs.append(job._replace(shape=(job.shape[0]._replace(only=claimed[job.id]),)))
    return jobs


class ProjectedQueue:
    """The jobs that more nodes would help, in the scheduler's order."""

    def __init__(self, waiting: Iterable[Job], asked: frozenset[str]) -> None:
        """`asked` names the jobs whose verdicts are wanted, and which the planner therefore always sees."""
        self._asked = asked
        self._jobs: dict[str, Job] = {}
        self._positions: dict[str, int] = {}
        self._ids_by_kind: dict[Hashable, dict[str, None]] = {}
        self._shown: dict[Hashable, int] = {}
        ahead, most_kinds = set(asked), None
        for job in waiting:
            kind = _kind(job)
            is_one_too_many = kind not in self._ids_by_kind and len(self._ids_by_kind) == most_kinds
            if job.not_ready or is_one_too_many:
                continue
            if known := self._jobs.get(job.id):  # The scheduler lists this array in several rows.
                self._jobs[job.id] = known._replace(copies=known.copies + job.copies)
                continue
            self._jobs[job.id], self._positions[job.id] = job, len(self._positions)
            self._ids_by_kind.setdefault(kind, {})[job.id] = None
            if job.id in ahead:
                ahead.remove(job.id)
                most_kinds = None if ahead else len(self._ids_by_kind) + _MOST_KINDS_BEHIND

    def __contains__(self, job_id: str) -> bool:
        return job_id in self._jobs

    def front(self) -> list[Job]:
        ids = {job_id for job_id in self._asked if job_id in self._jobs}
        for kind, of_kind in self._ids_by_kind.items():
            ids.update(islice(of_kind, self._shown.get(kind, _FIRST_SHOWN)))
        return [self._jobs[job_id] for job_id in sorted(ids, key=self._positions.__getitem__)]

    def show_more(self, results: Iterable[JobResult]) -> bool:
        """Show more of each kind whose shown jobs have all got nodes. Return whether any kind had."""
        served = Counter(_kind(job) for job in {each.job for each in results if each.verdict.kind.has_nodes})
        found = False
        for kind, count in served.items():
            if self._shown.get(kind, _FIRST_SHOWN) <= count < len(self._ids_by_kind[kind]):
                self._shown[kind], found = 4 * count, True
        return found

    def take(self, job_id: str, copies: int) -> None:
        """Remove the copies of a job that have started."""
        job = self._jobs[job_id]
        if copies < job.copies:
            self._jobs[job_id] = job._replace(copies=job.copies - copies)
            return
        kind = _kind(self._jobs.pop(job_id))
        del self._ids_by_kind[kind][job_id]
        if not self._ids_by_kind[kind]:
            del self._ids_by_kind[kind]


def _kind(job: Job) -> Hashable:
    """Return what jobs have in common if none can start while one before it cannot."""
    return job.shape, job.user, job.account, job.time_limit, job.begin_at, job.quotas
