"""What every reader of a job history gives."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from nodemanager.model.demand import JobComponent
from nodemanager.model.machines import Resources, gpus

NEVER_RAN = "never ran, or ran for no time"
LATEST = 1e10
"""No time or duration is longer, in seconds. Beyond it a float is too coarse for the daemon's timers."""


class TraceJob(NamedTuple):
    id: str
    submit: float
    """Seconds, on the trace's own clock."""
    runtime: float
    cpus: int
    """On each node, as are the memory and the GPUs."""
    memory_mib: int
    gpus: int = 0
    nodes: int = 1
    time_limit: float | None = None
    user: str = ""

    @property
    def part(self) -> JobComponent:
        return JobComponent(Resources(self.cpus, self.memory_mib, gpus(self.gpus)), self.nodes, self.nodes)


@dataclass(slots=True)
class Trace:
    format: str
    jobs: list[TraceJob] = field(default_factory=list)
    """In order of submission."""
    skipped: Counter[str] = field(default_factory=Counter)
    """How many rows were left out, by cause."""
    first_unreadable: str = ""
    """The place and the fault of the first row that made no sense."""


class Skip(Exception):
    """The row is sound, but holds no job to replay. The message is the cause."""


def share(total: float, nodes: int) -> int:
    """Of each node, rounded up."""
    return int(-(-total // nodes))
