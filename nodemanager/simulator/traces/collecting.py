"""Gathers the rows of a history into a Trace: each run of a job once, and a count of what is left out."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from nodemanager.model.errors import InputError
from nodemanager.simulator.traces.jobs import MAX_TIME_S, UNREADABLE, Doubt, Record, Skip, Trace, TraceJob

REPEATED = "repeats a job of another row"
_SAME_ID = "another row has the same id and other times, as after a requeue; each run is replayed"
_SAME_VALUES = Doubt("an earlier row is the same, and no id tells the two apart; both are replayed")

T = TypeVar("T")


def collect(
    name: str, rows: Iterable[T | InputError], read: Callable[[T], Record], *, strict: bool = False
) -> Trace:
    """Return the trace of these rows. With `strict`, a row that cannot be read is an error."""
    trace = Trace(name)
    records: dict[Hashable, Record] = {}
    for index, row in enumerate(rows):
        try:
            record = _record(row, read)
        except Skip as skip:
            trace.skipped[str(skip)] += 1
        except InputError as error:
            if strict:
                raise
            trace.skipped[UNREADABLE] += 1
            trace.first_unreadable = trace.first_unreadable or str(error)
        else:
            key = index if record.identity is None else record.identity
            if earlier := records.get(key):
                trace.skipped[REPEATED] += 1
                # A job that still ran at one export has run for longer at the next.
                record = max(record, earlier, key=lambda each: each.job.runtime)
            records[key] = record
    _add(trace, records.values())
    return trace


def _record(row: T | InputError, read: Callable[[T], Record]) -> Record:
    if isinstance(row, InputError):
        raise row
    record = read(row)
    if max(record.job.submit, record.job.runtime) > MAX_TIME_S:
        raise Skip("has a time that is centuries away")
    if record.job.id.lower().rstrip(":") in ("total", "totals", "sum"):
        raise Skip("is a row of totals")
    return record


def _add(trace: Trace, records: Iterable[Record]) -> None:
    ids: set[str] = set()
    seen: set[TraceJob] = set()
    for job, identity, caveats, is_divisible in records:
        trace.jobs.append(job)
        trace.caveats.update(caveats)
        if is_divisible:
            trace.divisible.add(job)
        values = job._replace(id="") if identity is None else job
        if values in seen:
            trace.caveats[_SAME_VALUES] += 1
        elif identity is not None and job.id in ids:
            trace.caveats[_SAME_ID] += 1
        seen.add(values)
        ids.add(job.id)
    trace.jobs.sort(key=lambda job: job.submit)
