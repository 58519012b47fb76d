"""Reads nodemanager's own CSV files: a job history, and the queue file of `plan --queue`."""

from bisect import bisect
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from nodemanager.files.tables import Header, Row, Table
from nodemanager.files.text import quoted
from nodemanager.model.demand import Job, JobComponent, Shape
from nodemanager.model.machines import Resources, gpus
from nodemanager.simulator.traces.jobs import MAX_TIME_S, Record, TraceJob, not_read

NAME = "plain CSV"
LAYOUT = ("id", "submit", "runtime", "cpus", "memory_mib")
WHOLE = ("cpus", "memory_mib", "gpus", "nodes")

_COLUMNS = {*LAYOUT, *WHOLE, "time_limit", "user"}
_QUEUE_COLUMNS = {"cpus", "memory_mib", "gpus", "id", "name", "user"}
_SPELLINGS = {
    "gpus": ("gpu", "ngpus", "num_gpus", "gpu_count"),
    "nodes": ("nnodes", "num_nodes", "node_count"),
    "time_limit": ("timelimit",),
}
"""Other names of the columns that are optional, and so would not be missed."""


class Queue(NamedTuple):
    """The jobs of a queue file, and a warning for each column that is not read."""

    jobs: list[Job]
    warnings: list[str]


def usual_names(names: list[str]) -> list[str]:
    """Return a header's names, with ours for the columns that are spelt another way."""
    ours = {other: name for name, others in _SPELLINGS.items() if name not in names for other in others}
    return [ours.get(name, name) for name in names]


def read_queue(path: Path) -> list[Job]:
    return read_queue_file(path).jobs


def read_queue_file(path: Path) -> Queue:
    """Return a one-node job for each row of the file. A job's id is its line number."""
    jobs, shapes = [], dict[Shape, Shape]()
    table = Table(path, ("cpus", "memory_mib"), rename=usual_names, whole=WHOLE)
    for row in table:
        shape = (JobComponent(Resources(_cpus(row), row.mib("memory_mib"), gpus(row.integer("gpus", 0)))),)
        jobs.append(Job(str(row.line), shapes.setdefault(shape, shape)))
    reason = "each row is one job on one node, with cpus, memory_mib and gpus"
    warnings = [
        f"{path}:{table.line}: column {quoted(column)} is not read; {reason}"
        for column in _others(table, _QUEUE_COLUMNS)
    ]
    return Queue(jobs, warnings)


def _others(header: Header, known: set[str]) -> list[str]:
    return [column for column in header.columns if column not in known]


def reader() -> Callable[[Row], Record]:
    """Return the reader of one file's rows.

    People copy a row to make more of a job, so only a row of an appended file is taken for the same job.
    """
    copies: Counter[tuple[int, TraceJob]] = Counter()

    def read(row: Row) -> Record:
        job, part = _job(row), bisect(row.header.repeated_at, row.line)
        copies[part, job] += 1
        unread = (column for column in _others(row.header, _COLUMNS) if row.text(column))
        return Record(job, (job, copies[part, job]), tuple(map(not_read, unread)))

    return read


def _job(row: Row) -> TraceJob:
    if not (nodes := row.integer("nodes", 1)):
        raise row.error("nodes is 0; write at least 1, or leave it empty")
    return TraceJob(
        id=row.parse("id", str),
        submit=_seconds(row, "submit"),
        runtime=_seconds(row, "runtime"),
        cpus=_cpus(row),
        memory_mib=row.mib("memory_mib"),
        gpus=row.integer("gpus", 0),
        nodes=nodes,
        time_limit=row.number("time_limit", 0.0) or None,
        user=row.text("user"),
    )


def _cpus(row: Row) -> int:
    if not (cpus := row.integer("cpus")):
        raise row.error("cpus is 0; write at least 1")
    return cpus


def _seconds(row: Row, column: str) -> float:
    if (seconds := row.number(column)) > MAX_TIME_S:
        raise row.error(f"{column} is centuries away; write seconds, not milliseconds")
    return seconds
