"""The types that every reader of a job history returns."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from nodemanager.files.text import quoted
from nodemanager.model.demand import JobComponent
from nodemanager.model.machines import Resources, gpus

NEVER_RAN = "never ran, or ran for no time"
UNREADABLE = "could not be read"
MAX_TIME_S = 1e10
"""The largest time or duration accepted. Beyond it a float is too coarse for the daemon's timers."""
DEFAULT_MIB_PER_CPU = 1024
NO_MEMORY = "no memory is stated, so 1 GiB for each CPU is assumed"


class TraceJob(NamedTuple):
    """One job of a history."""

    id: str
    submit: float
    """The time of submission, in seconds on the trace's own clock."""
    runtime: float
    cpus: int
    """The CPUs on each node. The memory and the GPUs are per node too."""
    memory_mib: int
    gpus: int = 0
    nodes: int = 1
    time_limit: float | None = None
    user: str = ""
    """The job's owner or, in a history that names none, what best groups its jobs. Run times are learned by
    this."""

    @property
    def part(self) -> JobComponent:
        """The job's request, as the single component of its shape."""
        return JobComponent(Resources(self.cpus, self.memory_mib, gpus(self.gpus)), self.nodes, self.nodes)


class Doubt(str):
    """A caveat that may make the cost far wrong, and so belongs at the top of a report."""


class Record(NamedTuple):
    """What a reader makes of one row."""

    job: TraceJob
    identity: Hashable = None
    """What two rows have in common if they tell of the same run of a job. None if the row cannot show it."""
    caveats: tuple[str, ...] = ()
    """How the job as replayed may differ from the job as it was. Each can follow "For 3 jobs,"."""
    is_divisible: bool = False
    """Whether the job's tasks may be spread over more nodes than it has here."""


@dataclass(slots=True)
class Trace:
    """A job history as it was read: its format, its jobs, and the rows that were left out."""

    format: str
    jobs: list[TraceJob] = field(default_factory=list)
    """The jobs, in order of submission."""
    skipped: Counter[str] = field(default_factory=Counter)
    """The number of rows that were left out, by cause."""
    first_unreadable: str = ""
    """The error message, with its place, for the first row that could not be read."""
    caveats: Counter[str] = field(default_factory=Counter)
    """The number of jobs that have each of `Record.caveats`."""
    divisible: set[TraceJob] = field(default_factory=set)
    """The jobs whose tasks may be spread over more nodes."""


class Skip(Exception):
    """Raised for a valid row that holds no job to replay. The message is the cause."""


def share(total: float, nodes: int) -> int:
    """Return each node's share of the total, rounded up."""
    return int(-(-total // nodes))


def not_read(column: str) -> Doubt:
    return Doubt(f"column {quoted(column)} is not read")


def not_replayed(need: str) -> str:
    """Return the caveat for a need that the history states and the modelled Slurm does not know."""
    return f"{need} is stated, and the replay ignores it"
