"""What jobs ask for, in terms that belong to no one scheduler.

These are named tuples because a large queue hashes and compares them by the hundred thousand.
"""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from itertools import compress, count
from operator import attrgetter
from typing import NamedTuple, Protocol

from nodemanager.model.machines import Machine, Resources


class TaskGroup(NamedTuple):
    """Equal tasks that may be spread freely over a job's nodes, with at least one on each node."""

    tasks: int
    each: Resources
    most_per_node: int | None = None


class Rule(Protocol):
    """A scheduler's own test of a machine, such as a pod's selectors and tolerations. It is hashable."""

    def __call__(self, machine: Machine) -> str | None:
        """Return why the machine is unsuitable, as a clause about it, or None if it suits."""

    def __hash__(self) -> int: ...


class Sharing(NamedTuple):
    """A partition's rules that change how many jobs fit on a node's CPUs."""

    jobs_per_cpu: int = 1
    most_cpus: int = 0
    """The most CPUs of one node that the partition's jobs may use together, or 0 for all."""

    def cpus_taken(self, cpus: float, capacity: float) -> float:
        """Return the share of a node that so many CPUs take, counted in that node's CPUs."""
        if 0 < self.most_cpus < capacity:
            cpus *= capacity / self.most_cpus
        if cpus <= capacity or not capacity:
            cpus /= self.jobs_per_cpu
        return max(math.floor(cpus * 1024), 1) / 1024  # Binary fractions add up exactly.


class JobComponent(NamedTuple):
    """A set of like nodes that a job needs. Only a heterogeneous job has more than one component."""

    per_node: Resources
    min_nodes: int = 1
    max_nodes: int = 1
    task_groups: tuple[TaskGroup, ...] = ()
    """The tasks needed on top of `per_node`. More than `min_nodes` are bought only if these need them."""
    min_cpus: float = 0
    """The fewest CPUs that the job takes on each node, however few tasks land there."""
    memory_per_cpu_mib: int = 0
    """The memory added for each CPU that the job is given, after rounding up to whole cores."""
    all_cpus: bool = False
    """Whether the job shares its nodes with no other job."""
    all_memory: bool = False
    scratch_mib: int = 0
    features: tuple[frozenset[str], ...] = ()
    """Alternative sets of features, of which a node must have one in full. Empty allows any node."""
    partitions: frozenset[str] = frozenset()
    """Alternative partitions. Empty allows any node."""
    only: frozenset[str] | None = None
    """The names of the nodes on which the component must run. No launch can help such a component."""
    excluded: frozenset[str] = frozenset()
    non_preemptible: bool = False
    """Whether the job would not survive a reclaimed VM, and so must stay off spot."""
    rule: Rule | None = None
    sharing: Sharing | None = None


Shape = tuple[JobComponent, ...]
"""All that a job needs. Its components start together, on different nodes."""


class Job(NamedTuple):
    """A waiting job, or `copies` equal tasks of an array."""

    id: str
    shape: Shape
    copies: int = 1
    submitted_at: float = 0.0
    user: str = ""
    account: str = ""
    time_limit: float | None = None
    """The job's time limit in seconds. The name matches that in RunningJob."""
    begin_at: float = 0.0
    """The time before which the job may not start."""
    not_ready: str | None = None
    """Why more nodes would not help, or why the job cannot be modelled, as a clause: "it is held"."""
    quotas: tuple[tuple[str, float], ...] = ()
    """The amounts that each copy takes from entries of `Snapshot.headroom`."""
    shape_key: str = ""
    """A text that jobs share if they ask for the same, and that stays as it is once they run. Run times are
    learned only for jobs that have one."""
    steerable: bool = True
    """Whether the scheduler would let features be added to the job's constraint."""
    tasks: tuple[range, ...] = ()
    """For an array, the indices of its waiting tasks."""


class RunningJob(NamedTuple):
    """A job that holds nodes. The field names are keys of `explain --json`."""

    id: str
    nodes: tuple[str, ...]
    user: str = ""
    account: str = ""
    cpus: float = 1
    """The job's CPUs, summed over all its nodes."""
    started_at: float = 0.0
    time_limit: float | None = None
    """The job's time limit in seconds."""
    shape_key: str = ""
    memory_mib: int = 0
    """The job's memory, summed over all its nodes, as are its `gpus`."""
    gpus: int = 0


class EndedJob(NamedTuple):
    """A job that ended lately by its own success or failure, not by cancellation or a limit."""

    id: str
    nodes: tuple[str, ...]
    user: str
    failed: bool
    started_at: float
    ended_at: float
    time_limit: float | None = None
    shape_key: str = ""


id_of = attrgetter("id")


def positions_of(job_ids: Collection[str], queue: Iterable[Job]) -> Iterable[int]:
    return compress(count(), map(job_ids.__contains__, map(id_of, queue))) if job_ids else ()


def array_of(job_id: str) -> str:
    """Return the id of the array that a task belongs to. Any other id is returned as it is."""
    task = re.fullmatch(r"(\d+)_\d+", job_id)
    return task[1] if task else job_id


def cost_shares(jobs: Sequence[RunningJob], node: Resources) -> list[float]:
    """Return the shares of a node's cost that its jobs pay, which add up to 1.

    Each job counts by the resource of which it takes the largest part: CPUs, memory or GPUs.
    """
    cpus, memory_mib, gpus = node.cpus or 1, node.memory_mib or math.inf, node.gpus or math.inf
    largest = [
        max((job.cpus or 1) / cpus, job.memory_mib / memory_mib, job.gpus / gpus) / len(job.nodes)
        for job in jobs
    ]
    total = sum(largest)
    return [part / total for part in largest]


def busy_until(running: Iterable[RunningJob]) -> dict[str, float]:
    """Return, for each node, the Unix time at which the last time limit of its jobs runs out."""
    ends: dict[str, float] = {}
    for job in running:
        if job.time_limit:
            for node in job.nodes:
                ends[node] = max(ends.get(node, 0.0), job.started_at + job.time_limit)
    return ends


def last_users(ended: Iterable[EndedJob]) -> dict[str, str]:
    """Return, for each node, the user whose job ended last on it."""
    in_order = sorted(ended, key=lambda job: job.ended_at)
    return {node: job.user for job in in_order for node in job.nodes}
