"""Reads job histories. The format is recognised from the content, never from the file's name."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

from nodemanager.files.tables import MAX_TITLE_LINES, MissingColumns, Row, Table, WrongCellCount
from nodemanager.files.text import read_lines
from nodemanager.model.errors import InputError
from nodemanager.simulator.traces import alibaba, nextflow, plain, sacct, swf
from nodemanager.simulator.traces.jobs import MAX_TIME_S, Skip, Trace, TraceJob

__all__ = ["Trace", "TraceJob", "read_trace"]

UNREADABLE = "could not be read"
_TABLES = {module.NAME: module for module in (plain, sacct, nextflow, alibaba)}
_FORMATS = "`sacct -P` output, a Nextflow trace, Standard Workload Format and Alibaba's pod list"

T = TypeVar("T")


def read_trace(path: Path, node_cpus: int = swf.NODE_CPUS) -> Trace:
    """Read a job history in any known format, or raise InputError.

    `node_cpus` is the most CPUs that a job gets on one node, if the trace does not say how it was spread.
    """
    lines = read_lines(path)
    head = list(islice(lines, 10 * MAX_TITLE_LINES))
    lines = chain(head, lines)
    if swf.recognises(head):
        trace = Trace(swf.NAME)
        _collect(trace, swf.records(lines), partial(swf.read, path, min(node_cpus, swf.NODE_CPUS)))
    else:
        trace = _read_table(path, lines)
    if trace.skipped[UNREADABLE] > len(trace.jobs):
        raise InputError(trace.first_unreadable)
    if not trace.jobs:
        causes = "".join(f"; {count} rows: {cause}" for cause, count in trace.skipped.items())
        raise InputError(f"{path}: holds no job to replay{causes}")
    trace.jobs.sort(key=lambda job: job.submit)
    return trace


def _read_table(path: Path, lines: Iterator[str]) -> Trace:
    names = {layout: name for name, module in _TABLES.items() for layout in module.LAYOUTS}
    try:
        table = Table(path, *names, lines=lines)
    except MissingColumns as error:
        raise InputError(f"{error}. Also read are {_FORMATS}") from error
    trace = Trace(names[tuple(table.layout)])
    _collect(trace, _rows(trace, table), _TABLES[trace.format].reader(table))
    return trace


def _rows(trace: Trace, table: Table) -> Iterator[Row]:
    """Yield the table's rows, skipping those of sacct that have the wrong number of cells.

    sacct quotes nothing, so a `|` in a job's name spoils that one row.
    """
    while True:
        try:
            yield from table
            return
        except WrongCellCount as error:
            if trace.format != sacct.NAME:
                raise
            _unreadable(trace, error)


def _collect(trace: Trace, rows: Iterable[T], read: Callable[[T], TraceJob]) -> None:
    for row in rows:
        try:
            job = read(row)
            if max(job.submit, job.runtime) > MAX_TIME_S:
                raise Skip("has a time that is centuries away")
            if job.id.lower().rstrip(":") in ("total", "totals", "sum"):
                raise Skip("is a row of totals")
            trace.jobs.append(job)
        except Skip as skip:
            trace.skipped[str(skip)] += 1
        except InputError as error:
            # People write the plain format and can fix it. Programs write the others, flaws included.
            if trace.format == plain.NAME:
                raise
            _unreadable(trace, error)


def _unreadable(trace: Trace, error: InputError) -> None:
    trace.skipped[UNREADABLE] += 1
    trace.first_unreadable = trace.first_unreadable or str(error)
