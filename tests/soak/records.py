"""What a soak run writes down, and all that the checker knows. Times are Unix seconds."""

from dataclasses import dataclass, field


@dataclass
class Promised:
    """The figures of the daemon's file by which it is judged."""

    max_nodes: int
    max_price_per_hour: float
    pool_max_nodes: dict[str, int]
    max_unused: float
    boot_timeout: float
    claim_timeout: float
    slack: float
    """The time allowed on top of any deadline, for polls, a drain and a busy machine."""


@dataclass
class Job:
    """One row of `squeue`."""

    id: str
    state: str
    nodes: list[str] = field(default_factory=list)
    reason: str = "None"
    cpus_per_node: int = 1
    node_count: int = 1


@dataclass
class Node:
    """One row of `scontrol show nodes`."""

    state: list[str]
    reason: str = ""
    reserved_for_work: bool = False
    """Whether an active reservation without the flag MAINT holds it."""


@dataclass
class Sample:
    """One look at Slurm and at the daemon."""

    at: float
    nodes: dict[str, Node] | None
    """None if the controller did not answer."""
    jobs: list[Job]
    problems: list[str] | None
    """What `status` lists. None if the daemon did not answer, and empty if it says "Nothing is wrong"."""
    daemon_stopped: bool = False
    """Whether the administrator has stopped it."""


@dataclass
class Vm:
    """The cloud's record of a VM."""

    name: str
    pool: str
    cpus: int
    price: float
    launched: float
    terminated: float | None = None
    jobs_at_end: list[Job] | None = None
    """Slurm's jobs on its node, read while the cloud held the call to terminate. None if Slurm was silent."""
    bought_for: list[str] = field(default_factory=list)
    """The jobs that the daemon's `history` names for its launch. Nobody else knows."""


@dataclass
class Attempt:
    """One row of `sacct --duplicates`: a job's stay on its nodes, once that has ended."""

    job: str
    state: str
    nodes: list[str]
    start: float
    end: float


@dataclass
class Command:
    """A command that changes Slurm, or another act."""

    at: float
    by: str
    """`daemon`, `admin`, `user` or `cloud`."""
    words: list[str]
    answer: str = ""


@dataclass
class Records:
    promised: Promised
    samples: list[Sample] = field(default_factory=list)
    vms: list[Vm] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)
    crashes: list[float] = field(default_factory=list)
    """The times at which the daemon was found to have ended by itself."""
    cleaned_up_at: float | None = None
    last_job: str | None = None
    """A plain job, submitted after the clean-up."""
