"""Reads the output of `sacct -P` or `-p`, with any fields in any order, with or without job steps."""

import re
from collections.abc import Callable

from nodemanager.files.tables import Row, Table
from nodemanager.model.errors import InputError
from nodemanager.simulator.traces.jobs import NEVER_RAN, Skip, TraceJob, share
from nodemanager.simulator.traces.times import parse_date

NAME = "sacct"
LAYOUTS = [("jobid",), ("jobidraw",)]
COMMAND = "sacct -a -X -P -S START -o JobID,User,Submit,Eligible,Start,Elapsed,Timelimit,NNodes,ReqTRES"

_ARRIVALS = ("eligible", "submit", "start")
_CPUS = ("reqcpus", "ncpus", "alloccpus")
_TRES = ("reqtres", "alloctres")
_NO_TRES: dict[str, float] = {}
_UNSET = frozenset({"", "unknown", "none", "unlimited", "partition_limit", "invalid"})
_SPAN = re.compile(r"(?:(\d{1,6})-)?(?:(\d{1,6}):)?(\d{1,6}):(\d\d)(?:\.\d+)?")
_MEMORY = re.compile(r"(\d{1,18}(?:\.\d+)?)([kmgtp]?)([cn?]?)")
_MIB = {"k": 1 / 1024, "": 1, "m": 1, "g": 1024, "t": 1024**2, "p": 1024**3}
_PER_CPU_FLAG = 2**31
"""Slurm's internal flag for memory per CPU. Some versions leave it set, and print the sum as per node."""
_DEFAULT_MIB_PER_CPU = 1024


def reader(table: Table) -> Callable[[Row], TraceJob]:
    has = table.columns.keys()
    needs = {
        "Submit": has & _ARRIVALS,
        "Elapsed": has & {"elapsed", "elapsedraw"} or has >= {"start", "end"},
        "ReqTRES": has & {*_CPUS, *_TRES},
    }
    if missing := [field for field, met in needs.items() if not met]:
        place = f"{table.path}:{table.header_line}"
        raise InputError(f"{place}: this sacct output lacks {', '.join(missing)}; make it with `{COMMAND}`")
    return _read


def _read(row: Row) -> TraceJob:
    name = row.text("jobid") or row.parse("jobidraw", str)
    if "." in name:
        raise Skip("is a step of a job")
    runtime, arrival = _runtime(row), _first_set(row, _ARRIVALS)
    if runtime <= 0 or not arrival:
        raise Skip(NEVER_RAN)
    # Prefer what the job requested, and fill the gaps from what it was allocated.
    tres = row.parse("alloctres", _tres, _NO_TRES) | row.parse("reqtres", _tres, _NO_TRES)
    nodes = max(int(tres.get("node", 0)) or row.parse("nnodes", _count, 1), 1)
    cpus = int(tres.get("cpu", 0)) or row.parse(_first_set(row, _CPUS) or "reqcpus", _count)
    cpus = max(share(cpus, nodes), 1)
    memory = share(tres.get("mem", 0), nodes) or row.parse(
        "reqmem", lambda t: _requested_mib(t, cpus, nodes), 0
    )
    gpus = tres.get("gres/gpu") or sum(n for kind, n in tres.items() if kind.startswith("gres/gpu:"))
    return TraceJob(
        id=name,
        submit=row.parse(arrival, _moment),
        runtime=runtime,
        cpus=cpus,
        memory_mib=memory or cpus * _DEFAULT_MIB_PER_CPU,
        gpus=share(gpus, nodes),
        nodes=nodes,
        time_limit=_time_limit(row),
        user=row.text("user") or row.text("partition"),
    )


def _first_set(row: Row, columns: tuple[str, ...]) -> str | None:
    return next((column for column in columns if row.text(column).lower() not in _UNSET), None)


def _runtime(row: Row) -> float:
    if row.text("elapsedraw"):
        return row.number("elapsedraw")
    if row.text("elapsed"):
        return row.parse("elapsed", _span)
    if _first_set(row, ("start",)) and _first_set(row, ("end",)):
        return row.parse("end", _moment) - row.parse("start", _moment)
    return 0.0


def _time_limit(row: Row) -> float | None:
    match _first_set(row, ("timelimit", "timelimitraw")):
        case "timelimit":
            return row.parse("timelimit", _span) or None
        case "timelimitraw":
            return 60 * row.number("timelimitraw") or None
    return None


def _moment(text: str) -> float:
    return float(text) if text.isdecimal() else parse_date(text)


def _span(text: str) -> float:
    if not (match := _SPAN.fullmatch(text)):
        raise ValueError("write a duration as sacct does, such as 1-02:30:00")
    days, hours, minutes, seconds = (int(figure or 0) for figure in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60.0 + seconds


def _amount(text: str) -> tuple[float, str, str]:
    if not (match := _MEMORY.fullmatch(text.strip().lower())):
        raise ValueError("write amounts as sacct does, such as 4 or 16G")
    return float(match[1]), match[2], match[3]


def _count(text: str) -> int:
    """Parse a count. sacct shortens 2048 to 2K, and shows a range, whose minimum is taken, for some jobs."""
    figure, unit, _ = _amount(text.partition("-")[0])
    return int(figure * (1024 if unit == "k" else 1))


def _tres(text: str) -> dict[str, float]:
    amounts: dict[str, float] = {}
    for kind, _, value in (entry.strip().partition("=") for entry in text.lower().split(",")):
        if kind == "mem":
            figure, unit, _ = _amount(value)
            amounts[kind] = figure * _MIB[unit]
        elif kind in ("cpu", "node", "gres/gpu") or kind.startswith("gres/gpu:"):
            amounts[kind] = _count(value)
    return amounts


def _requested_mib(text: str, cpus: int, nodes: int) -> int:
    """Parse ReqMem, and return the MiB on each node.

    A figure with no `c` or `n` after it, as from Slurm 21.08, is for the whole job.
    """
    figure, unit, per = _amount(text)
    mib = figure * _MIB[unit]
    if mib >= _PER_CPU_FLAG:
        mib, per = mib - _PER_CPU_FLAG, "c"
    return share(mib * cpus, 1) if per == "c" else share(mib, 1 if per == "n" else nodes)
