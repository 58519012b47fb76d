"""Reads the Parallel Workloads Archive's Standard Workload Format: 18 numbers a job, -1 for unknown."""

import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from nodemanager.model.errors import InputError
from nodemanager.simulator.traces.jobs import (
    DEFAULT_MIB_PER_CPU,
    NEVER_RAN,
    NO_MEMORY,
    Record,
    Skip,
    TraceJob,
    share,
)

NAME = "Standard Workload Format"
NODE_CPUS = 64
_FIELDS = 18
_PARTIAL_RUNS = ("2", "3", "4")
"""The statuses of the rows that repeat, in parts, a job that was swapped out."""
_NUMBER = re.compile(r"-?\d{1,15}(\.\d*)?([eE][-+]?\d)?")


def recognises(head: Iterable[str]) -> bool:
    return any(len(fields) >= _FIELDS and _numeric(fields) for _, fields in records(head))


def records(lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(lines, 1):
        if fields := line.partition(";")[0].split():
            yield number, fields


def read(path: Path, node_cpus: int, record: tuple[int, list[str]]) -> Record:
    line, fields = record
    if len(fields) < _FIELDS or not _numeric(fields):
        raise InputError(f"{path}:{line}: a job needs {_FIELDS} numbers; start a comment with `;`")
    submit, _, runtime, given, _, used_kib, asked, limit, asked_kib = map(float, fields[1:10])
    cpus = asked if asked > 0 else given
    if runtime <= 0:
        raise Skip(NEVER_RAN)
    if fields[10] in _PARTIAL_RUNS:
        raise Skip("is a part of a job that has a row of its own")
    if cpus <= 0 or submit < 0:
        raise Skip("has no CPU count or no submit time")
    nodes = share(cpus, node_cpus)
    per_node = share(cpus, nodes)
    kib = next((kib for kib in (asked_kib, used_kib) if kib > 0), 0)
    memory = math.ceil(per_node * kib / 1024) or per_node * DEFAULT_MIB_PER_CPU
    time_limit = limit if limit > 0 else None
    job = TraceJob(fields[0], submit, runtime, per_node, memory, 0, nodes, time_limit, fields[11])
    return Record(job, (job.id, submit), () if kib else (NO_MEMORY,))


def _numeric(fields: list[str]) -> bool:
    """Return whether the first ten fields are numbers. Some archives have names in the later ones."""
    return all(map(_NUMBER.fullmatch, fields[:10]))
