"""Reads job histories. The format is recognised from the content, never from the file's name."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path

from nodemanager.files.tables import MAX_TITLE_LINES, MissingColumns, Table
from nodemanager.files.text import is_json, read_pieces, split_lines
from nodemanager.model.errors import InputError
from nodemanager.simulator.traces import alibaba, nextflow, other_formats, plain, sacct, swf
from nodemanager.simulator.traces.collecting import collect
from nodemanager.simulator.traces.jobs import UNREADABLE, Trace, TraceJob
from nodemanager.simulator.traces.sacct import json_jobs, rows, text

__all__ = ["Trace", "TraceJob", "read_trace"]

_TABLES = {module.LAYOUT: module for module in (plain, nextflow, alibaba)}
_FORMATS = "sacct's output, a Nextflow trace, Standard Workload Format and Alibaba's pod list"
_CURES = {sacct.NAME: sacct.CURE, json_jobs.NAME: sacct.CURE, nextflow.NAME: nextflow.CURE}


def read_trace(path: Path, node_cpus: int = swf.NODE_CPUS) -> Trace:
    """Read a job history in any known format, or raise InputError.

    `node_cpus` is the most CPUs that a job gets on one node, if the trace does not say how it was spread.
    """
    pieces = read_pieces(path)
    start = next(pieces, "")
    pieces = chain([start], pieces)
    if is_json(start):
        trace = collect(json_jobs.NAME, json_jobs.rows(path, pieces), rows.Reader())
    else:
        trace = _read_lines(path, split_lines(path, pieces), node_cpus)
    cure = f"; {_CURES[trace.format]}" if trace.format in _CURES else ""
    if trace.skipped[UNREADABLE] > len(trace.jobs):
        raise InputError(f"{trace.first_unreadable}. Most of this {trace.format} file cannot be read{cure}")
    if not trace.jobs:
        causes = "".join(f"; {count} rows: {cause}" for cause, count in trace.skipped.items())
        raise InputError(f"{path}: this {trace.format} file holds no job to replay{causes}{cure}")
    return trace


def _read_lines(path: Path, lines: Iterator[str], node_cpus: int) -> Trace:
    head = list(islice(lines, 10 * MAX_TITLE_LINES))
    lines = chain(head, lines)
    if heading := text.first_heading(head):
        return collect(sacct.NAME, text.rows(path, lines, heading), rows.Reader())
    if swf.recognises(head):
        return collect(swf.NAME, swf.records(lines), partial(swf.read, path, min(node_cpus, swf.NODE_CPUS)))
    try:
        table = Table(path, *_TABLES, lines=lines, rename=plain.usual_names, whole=plain.WHOLE)
    except MissingColumns as error:
        if complaint := other_formats.complaint(head):
            raise InputError(f"{path}: {complaint}") from error
        raise InputError(f"{error}. Also read are {_FORMATS}; {sacct.CURE}") from error
    module = _TABLES[tuple(table.layout)]
    if module is plain:
        # People write the plain format and can fix it. Programs write the others, flaws included.
        return collect(plain.NAME, table, plain.reader(), strict=True)
    return collect(module.NAME, table, module.read)
