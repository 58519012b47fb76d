"""Reads Nextflow's trace file, with raw figures or with readable ones such as `1m 5s` and `6 GB`."""

import math
import re
from collections.abc import Callable

from nodemanager.files.tables import Row
from nodemanager.files.units import parse_duration
from nodemanager.simulator.traces.jobs import (
    DEFAULT_MIB_PER_CPU,
    NEVER_RAN,
    NO_MEMORY,
    Record,
    Skip,
    TraceJob,
    not_replayed,
)
from nodemanager.simulator.traces.times import parse_date

NAME = "Nextflow"
LAYOUT = ("submit", "realtime")
CURE = (
    "set `trace.fields = 'task_id,hash,process,status,submit,realtime,cpus,memory,time'` "
    "in nextflow.config, and run with `-with-trace`"
)

_SHORTEST_RUNTIME_S = 1.0
_AMOUNT = re.compile(r"(.*\d)\s*([kmgt]?)b", re.IGNORECASE)
_USE_FOR_REQUEST = "the trace lacks cpus or memory, so what the task used stands in for what it asked for"


def read(row: Row) -> Record:
    number = row.header.numbers.number

    def moment(text: str) -> float:
        return parse_date(text) if ":" in text else number(text) / 1000

    def span(text: str) -> float:
        return parse_duration(text) if text[-1].isalpha() else number(text) / 1000

    def mib(text: str) -> float:
        match = _AMOUNT.fullmatch(text)
        figure, unit = match.groups() if match else (text, "")
        return number(figure) * 1024.0 ** (" kmgt".index(unit.lower() or " ") - 2)

    def cores(text: str) -> float:
        return number(text.removesuffix("%").strip()) / 100

    def value(column: str, parser: Callable[[str], float]) -> float:
        return 0.0 if row.text(column) == "-" else row.parse(column, parser, 0.0)

    if row.text("status").upper() == "CACHED":
        raise Skip("was taken from the cache of an earlier run")
    if {row.text("submit"), row.text("realtime")} & {"", "-"}:
        raise Skip(NEVER_RAN)
    asked_cpus, asked_memory = math.ceil(value("cpus", number)), value("memory", mib)
    # The default columns say what a task used, and not what it asked for.
    cpus = max(asked_cpus or round(value("%cpu", cores)), 1)
    memory = asked_memory or value("peak_rss", mib)
    job = TraceJob(
        id=row.text("task_id") or str(row.line),
        submit=value("submit", moment),
        runtime=max(value("realtime", span), _SHORTEST_RUNTIME_S),
        cpus=cpus,
        memory_mib=math.ceil(memory) or cpus * DEFAULT_MIB_PER_CPU,
        gpus=math.ceil(value("accelerator", number) or value("gpus", number)),
        time_limit=value("time", span) or None,
        # A task's name is that of its process, followed by a tag in parentheses.
        user=row.text("process") or row.text("name").partition(" (")[0],
    )
    caveats = [not_replayed(need) for need in ("disk", "accelerator_type") if row.text(need) not in ("", "-")]
    if not memory:
        caveats.append(NO_MEMORY)
    elif not asked_cpus or not asked_memory:
        caveats.append(_USE_FOR_REQUEST)
    name = row.text("task_id"), row.text("hash"), row.text("native_id")
    return Record(job, (name, job.submit) if any(name) else None, tuple(caveats))
