"""Reads nodemanager's own CSV files: a job history, and the queue file of `plan --queue`."""

from collections.abc import Callable
from pathlib import Path

from nodemanager.files.tables import Row, Table
from nodemanager.model.demand import Job, JobComponent, Shape
from nodemanager.model.machines import Resources, gpus
from nodemanager.simulator.traces.jobs import MAX_TIME_S, TraceJob

NAME = "plain CSV"
LAYOUTS = [("id", "submit", "runtime", "cpus", "memory_mib")]


def reader(table: Table) -> Callable[[Row], TraceJob]:
    return _read


def read_queue(path: Path) -> list[Job]:
    """Return a one-node job for each row of the file. A job's id is its line number."""
    jobs, shapes = [], dict[Shape, Shape]()
    for row in Table(path, ("cpus", "memory_mib")):
        shape = (JobComponent(Resources(_cpus(row), row.mib("memory_mib"), gpus(row.integer("gpus", 0)))),)
        jobs.append(Job(str(row.line), shapes.setdefault(shape, shape)))
    return jobs


def _read(row: Row) -> TraceJob:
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
