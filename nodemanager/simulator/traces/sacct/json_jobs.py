"""Turns the jobs of `sacct --json`, from Slurm 21.08 on, into rows with the fields of its text."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nodemanager.files.tables import Header, Row
from nodemanager.files.text import MAX_JSON_BYTES, MIB
from nodemanager.model.errors import InputError
from nodemanager.simulator.traces.sacct import CURE

NAME = "sacct --json"

_PLACES = {
    "user": "user",
    "partition": "partition",
    "cluster": "cluster",
    "submit": "time.submission",
    "eligible": "time.eligible",
    "start": "time.start",
    "end": "time.end",
    "elapsedraw": "time.elapsed",
    "timelimitraw": "time.limit",
    "state": "state.current",
    "nnodes": "allocation_nodes",
    "nodelist": "nodes",
    "reqcpus": "required.CPUs",
    "constraints": "constraints",
    "licenses": "licenses",
    "reservation": "reservation.name",
    "exclusive": "exclusive",
}
"""Where a job has each field that needs no conversion."""
_FIELDS = (*_PLACES, "jobid", "reqtres", "alloctres", "reqmem")
_NOT_SET = (2**32 - 2, 2**32 - 1, 2**64 - 2, 2**64 - 1, -2, -1)
"""Slurm's NO_VAL and INFINITE, which older versions print as numbers."""
_PER_CPU_FLAG = 2**63
_BLANKS = re.compile(r"\s*")


class _Jobs(Header):
    """The header of rows that have a position among the jobs in place of a line."""

    def place(self, line: int) -> str:
        return f"{self.path}: job {line} of the file"


class _Cells(list[str]):
    """A job's cells, which replace it as soon as it is parsed, since its steps would fill the memory."""


def rows(path: Path, pieces: Iterator[str]) -> Iterator[Row]:
    """Yield the jobs of one output, of several appended ones, or of what `jq .jobs` leaves of them."""
    header, count = _Jobs(path, 1, _FIELDS), 0
    for document in _documents(path, _whole_text(path, pieces)):
        jobs = document.get("jobs") if isinstance(document, dict) else document
        jobs = [jobs] if isinstance(jobs, _Cells) else jobs
        if not isinstance(jobs, list) or not all(isinstance(job, _Cells) for job in jobs):
            raise InputError(f"{path}: is JSON, but lacks `jobs` as `sacct --json` writes them; {CURE}")
        for cells in jobs:
            count += 1
            yield Row(header, count, cells)


def _whole_text(path: Path, pieces: Iterator[str]) -> str:
    kept, size = [], 0
    for piece in pieces:
        size += len(piece)
        if max(size, path.stat().st_size) > MAX_JSON_BYTES:
            raise InputError(f"{path}: is over the limit of {MAX_JSON_BYTES // MIB:,} MiB for JSON; {CURE}")
        kept.append(piece)
    return "".join(kept)


def _documents(path: Path, text: str) -> Iterator[Any]:
    decoder, end = json.JSONDecoder(object_hook=_cells_if_job, strict=False), 0
    while (blanks := _BLANKS.match(text, end)) and blanks.end() < len(text):
        try:
            document, end = decoder.raw_decode(text, blanks.end())
        except (ValueError, RecursionError) as error:
            place = f"{path}:{error.lineno}" if isinstance(error, json.JSONDecodeError) else path
            raise InputError(f"{place}: this JSON is damaged or cut short; {CURE}") from error
        yield document


def _cells_if_job(value: dict[str, Any]) -> Any:
    if "job_id" not in value or not isinstance(value.get("time"), dict):
        return value
    plain = [str(_at(value, place) or "") for place in _PLACES.values()]
    tres = [_tres(_at(value, f"tres.{kind}")) for kind in ("requested", "allocated")]
    return _Cells([*plain, _id(value), *tres, _memory(value)])


def _at(value: Any, place: str) -> Any:
    """Return the value under some dotted keys, whichever version wrote it, or None if it is not set."""
    for key in place.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    if isinstance(value, dict):
        value = value.get("number") if value.get("set", True) and not value.get("infinite") else None
    if isinstance(value, list) and value and isinstance(value[0], str):
        value = value[0]
    return None if value in _NOT_SET else value


def _id(job: dict[str, Any]) -> str:
    for parent, mark, part in (("array.job_id", "_", "array.task_id"), ("het.job_id", "+", "het.job_offset")):
        if _at(job, parent) and _at(job, part) is not None:
            return f"{_at(job, parent)}{mark}{_at(job, part)}"
    return str(_at(job, "job_id") or "")


def _tres(entries: Any) -> str:
    words = []
    for entry in entries if isinstance(entries, list) else ():
        if count := _at(entry, "count"):
            kind = "/".join(str(part) for part in (_at(entry, "type"), _at(entry, "name")) if part)
            words.append(f"{kind}={count}")
    return ",".join(words)


def _memory(job: dict[str, Any]) -> str:
    if mib := _at(job, "required.memory_per_cpu"):
        return f"{mib}Mc"
    mib = _at(job, "required.memory_per_node") or _at(job, "required.memory")
    if isinstance(mib, int) and not 0 <= mib < _PER_CPU_FLAG:
        return f"{mib % _PER_CPU_FLAG}Mc"
    return f"{mib}Mn" if mib else ""
