"""Follows jobs from one sample to the next, so that the journal knows what each cost and how it left."""

from collections.abc import Sequence
from dataclasses import dataclass

from nodemanager.core.view import View
from nodemanager.model.demand import EndedJob, Job, RunningJob
from nodemanager.model.records import JobRecord, JobState

_MOST_NODES_NAMED = 100


@dataclass(slots=True)
class _Run:
    """A running job, and what it has cost since the Unix time `since`."""

    job: RunningJob
    since: float
    on_our_nodes: bool
    cost: float = 0.0


class JobLog:
    """Makes the journal's records of jobs. Use it only on the loop's thread."""

    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}
        self._waiting: Sequence[Job] = ()
        self._ended: Sequence[EndedJob] = ()
        self._seen_at = 0.0

    def follow(self, view: View, since: float) -> list[JobRecord]:
        """Take in a view, whose work is metered from `since`. Return the records of jobs that left."""
        snapshot, ours = view.snapshot, {each.node.name for each in view.nodes}
        running = {job.id: job for job in snapshot.running}
        ended = {job.id: job for job in set(snapshot.ended).difference(self._ended)}
        records = []
        for job_id, run in list(self._runs.items()):
            if job_id not in running or running[job_id].started_at != run.job.started_at:
                del self._runs[job_id]
                records.append(self._record(run, JobState.LEFT))
                if (end := ended.get(job_id)) and end.started_at == run.job.started_at:
                    del ended[job_id]
                    records[-1] = records[-1]._replace(state=_state_of(end), seen_at=end.ended_at)
        records += [_of_ended(job, not ours.isdisjoint(job.nodes)) for job in ended.values()]
        for job in running.values():
            if job.id not in self._runs:
                self._runs[job.id] = _Run(job, since, not ours.isdisjoint(job.nodes))
        if snapshot.waiting is not self._waiting:
            present = {job.id for job in snapshot.waiting}.union(running, ended)
            records += [self._of_waiting(job) for job in self._waiting if job.id not in present]
        self._waiting, self._ended, self._seen_at = snapshot.waiting, snapshot.ended, view.at
        return records

    def charge(self, job: RunningJob, amount: float) -> None:
        self._runs[job.id].cost += amount

    def start_day(self, start: float) -> list[JobRecord]:
        """Close the running jobs' records of earlier days and return them, so that none spans two days."""
        earlier = [run for run in self._runs.values() if run.since < start]
        records = [self._record(run, JobState.RUNNING) for run in earlier]
        for run in earlier:
            run.since, run.cost = start, 0.0
        return records

    def running(self) -> list[JobRecord]:
        """Return the records of the running jobs, which are newer than those in the journal."""
        return [self._record(run, JobState.RUNNING) for run in self._runs.values()]

    def _record(self, run: _Run, state: JobState) -> JobRecord:
        job = run.job
        return JobRecord(
            job.id,
            run.since,
            self._seen_at,
            state,
            job.user,
            job.account,
            job.started_at,
            job.nodes[:_MOST_NODES_NAMED],
            run.on_our_nodes,
            run.cost,
        )

    def _of_waiting(self, job: Job) -> JobRecord:
        return JobRecord(job.id, self._seen_at, self._seen_at, JobState.LEFT, job.user, job.account)


def _of_ended(job: EndedJob, on_our_nodes: bool) -> JobRecord:
    """Return the record of a job whose end is listed only after its run, or that ran between two samples."""
    return JobRecord(
        job.id,
        job.ended_at,
        job.ended_at,
        _state_of(job),
        job.user,
        started_at=job.started_at,
        nodes=job.nodes[:_MOST_NODES_NAMED],
        on_our_nodes=on_our_nodes,
    )


def _state_of(job: EndedJob) -> JobState:
    return JobState.FAILED if job.failed else JobState.COMPLETED
