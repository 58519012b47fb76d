"""The `explain` report for a job that is not in the queue as last read, from what the journal has of it."""

from collections.abc import Sequence

from nodemanager.journal import JournalReader
from nodemanager.model.records import JobRecord, JobState
from nodemanager.reports import Report

_MAX_LISTED = 100
_REASONS = {
    JobState.COMPLETED: "it has completed",
    JobState.FAILED: "it has failed",
    JobState.LEFT: "it ran, and has ended or was cancelled",
    JobState.RUNNING: "it was running when it was last seen",
}


def past_job(journal: JournalReader, job_id: str) -> Report | None:
    """Return the report on a job or an array, or None if the journal has nothing on it.

    Its verdict is `unknown` unless the job was seen to leave, because the journal alone cannot tell.
    """
    report = {"kind": "job", "id": job_id, "verdict": "unknown"}
    if records := journal.jobs(job_id):
        return report | _from_records(records)
    if last := journal.decisions(job=job_id, limit=1):
        return report | {"reason": f"it was last named in: {last[0].line}", "seen_at": last[0].at}
    return None


def _from_records(records: Sequence[JobRecord]) -> Report:
    runs = [record for record in records if record.started_at is not None]
    if len({record.id for record in records}) > 1:
        records = runs or records  # An array's own id leaves the queue when its last task starts.
    latest_of_task = {record.id: record for record in sorted(records, key=_recency)}
    last = max(latest_of_task.values(), key=lambda record: (record.state is JobState.RUNNING, record.seen_at))
    reason = _REASONS[last.state]
    if last.started_at is None:
        reason = "it left the queue, and was not seen to run" + (" again" if runs else "")
    elif len(latest_of_task) > 1:
        failed = sum(record.state is JobState.FAILED for record in latest_of_task.values())
        reason = f"{len(latest_of_task):,} of its tasks were seen to run, and {failed:,} of them to fail"
    is_ours = any(record.on_our_nodes for record in runs)
    if runs and not is_ours:
        reason += "; nodemanager did not boot its nodes"
    return {
        "verdict": "unknown" if last.state is JobState.RUNNING else "gone",
        "reason": reason,
        "outcome": last.state,
        "seen_at": last.seen_at,
        "started_at": min((record.started_at for record in runs if record.started_at), default=None),
        "nodes": list(dict.fromkeys(name for record in runs for name in record.nodes))[:_MAX_LISTED],
        "on_our_nodes": is_ours,
        "cost": round(sum(record.cost for record in runs), 6) if is_ours else None,
        "user": last.user,
        "account": max(record.account for record in records),
    }


def _recency(record: JobRecord) -> tuple[float, bool, float]:
    """Order a job's records by run. Within one run, the scheduler's word on how it ended comes last."""
    is_definite = record.state in (JobState.COMPLETED, JobState.FAILED)
    return record.started_at or record.seen_at, is_definite, record.seen_at
