"""Reads Nextflow's trace file, with raw figures or with readable ones such as `1m 5s` and `6 GB`."""

import math
import re
from collections.abc import Callable

from nodemanager.files.tables import Row, Table
from nodemanager.files.units import parse_duration
from nodemanager.simulator.traces.jobs import NEVER_RAN, Skip, TraceJob
from nodemanager.simulator.traces.times import parse_date

NAME = "Nextflow"
LAYOUTS = [("submit", "realtime")]

_SHORTEST_RUNTIME_S = 1.0
_DEFAULT_MIB_PER_CPU = 1024
_AMOUNT = re.compile(r"(.*\d)\s*([kmgt]?)b", re.IGNORECASE)


def reader(table: Table) -> Callable[[Row], TraceJob]:
    def moment(text: str) -> float:
        return parse_date(text) if ":" in text else table.read_number(text) / 1000

    def span(text: str) -> float:
        return parse_duration(text) if text[-1].isalpha() else table.read_number(text) / 1000

    def mib(text: str) -> float:
        match = _AMOUNT.fullmatch(text)
        figure, unit = match.groups() if match else (text, "")
        return table.read_number(figure) * 1024.0 ** (" kmgt".index(unit.lower() or " ") - 2)

    def cores(text: str) -> float:
        return table.read_number(text.removesuffix("%").strip()) / 100

    def read(row: Row) -> TraceJob:
        def value(column: str, parser: Callable[[str], float]) -> float:
            return 0.0 if row.text(column) == "-" else row.parse(column, parser, 0.0)

        if row.text("status").upper() == "CACHED":
            raise Skip("was taken from the cache of an earlier run")
        if {row.text("submit"), row.text("realtime")} & {"", "-"}:
            raise Skip(NEVER_RAN)
        # The default columns say what a task used, and not what it asked for.
        cpus = max(math.ceil(value("cpus", table.read_number)) or round(value("%cpu", cores)), 1)
        memory = value("memory", mib) or value("peak_rss", mib) or cpus * _DEFAULT_MIB_PER_CPU
        return TraceJob(
            id=row.text("task_id") or str(row.line),
            submit=value("submit", moment),
            runtime=max(value("realtime", span), _SHORTEST_RUNTIME_S),
            cpus=cpus,
            memory_mib=math.ceil(memory),
            time_limit=value("time", span) or None,
            # A task's name is that of its process, followed by a tag in parentheses.
            user=row.text("process") or row.text("name").partition(" (")[0],
        )

    return read
