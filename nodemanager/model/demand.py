"""What jobs ask for, in terms that belong to no one scheduler.

These are named tuples because a large queue hashes and compares them by the hundred thousand.
"""

from typing import NamedTuple, Protocol

from nodemanager.model.machines import Machine, Resources


class TaskGroup(NamedTuple):
    """Equal units, such as tasks, that may be spread freely over a job's nodes, at least one on each."""

    tasks: int
    each: Resources
    most_per_node: int | None = None


class Rule(Protocol):
    """A test of the scheduler's own, such as a pod's selectors and tolerations. It is hashable."""

    def __call__(self, machine: Machine) -> str | None:
        """Why the machine will not do, as a clause about it."""

    def __hash__(self) -> int: ...


class JobComponent(NamedTuple):
    """A set of like nodes that a job needs. Most jobs have one part, of one node."""

    per_node: Resources
    min_nodes: int = 1
    max_nodes: int = 1
    task_groups: tuple[TaskGroup, ...] = ()
    """Needed on top of `per_node`. More than `min_nodes` are bought only if these need them."""
    min_cpus: float = 0
    """Each node gives at least this many CPUs, however few units land on it."""
    memory_per_cpu_mib: int = 0
    """Added for each CPU that the job is given, after rounding up to whole cores."""
    all_cpus: bool = False
    """The job shares its nodes with no other."""
    all_memory: bool = False
    scratch_mib: int = 0
    features: tuple[frozenset[str], ...] = ()
    """Alternatives, each a set that a node must have in full. None means any node."""
    partitions: frozenset[str] = frozenset()
    """Alternatives. None means any node."""
    only: frozenset[str] | None = None
    """The part must run on nodes of these names, so no launch helps it."""
    excluded: frozenset[str] = frozenset()
    non_preemptible: bool = False
    """The job would not survive a reclaimed VM, so it stays off spot."""
    rule: Rule | None = None


Shape = tuple[JobComponent, ...]
"""Parts start together, on different nodes."""


class Job(NamedTuple):
    """A waiting job, or `copies` equal tasks of an array."""

    id: str
    shape: Shape
    copies: int = 1
    submitted_at: float = 0.0
    user: str = ""
    account: str = ""
    time_limit: float | None = None
    begin_at: float = 0.0
    """Unix time before which it may not start."""
    not_ready: str | None = None
    """Why more nodes would not help, or why the job cannot be modelled, as a clause: "it is held"."""
    quotas: tuple[tuple[str, float], ...] = ()
    """What each copy takes from entries of `Snapshot.headroom`."""


class RunningJob(NamedTuple):
    id: str
    nodes: tuple[str, ...]
    user: str = ""
    account: str = ""
    cpus: float = 1
    """Over all its nodes."""
    started_at: float = 0.0
    time_limit: float | None = None


class EndedJob(NamedTuple):
    """A job that ended lately by its own success or failure, not by cancellation or a limit."""

    id: str
    nodes: tuple[str, ...]
    user: str
    failed: bool
    started_at: float
    ended_at: float
