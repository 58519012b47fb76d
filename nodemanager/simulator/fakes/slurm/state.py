"""The modelled scheduler's own records. They hold what no daemon may see, such as a job's true runtime."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from nodemanager.model.demand import Job, Shape
from nodemanager.model.machines import Machine, Resources
from nodemanager.model.ports import Timer
from nodemanager.model.snapshot import Condition, DrainState, NodeReport, Steering


@dataclass(slots=True)
class Delays:
    """The modelled scheduler's delays, in seconds. The defaults are those of a Slurm with `bf_interval=5`."""

    schedule: float = 1.0
    """The time from a change to the main pass that acts on it."""
    backfill: float | None = 5.0
    """The time between backfill passes. None models `sched/builtin`, which has none."""
    ping: float = 2.5
    """The time for which a node does not respond after an undrain while in use, or `scontrol`'s RESUME."""
    completing: float = 0.0
    not_responding: float = 100.0
    """The time from a node's death until the scheduler notices."""
    down: float = 400.0
    """The time from a node's death until the scheduler sets it down."""
    requeue: float = 120.0
    """The time that a job waits after the scheduler itself has requeued it."""


class JobState(StrEnum):
    """The way in which a job ended."""

    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    NODE_FAIL = "node_fail"


class Kill(NamedTuple):
    """A record that a job lost its work because of what happened to one of its nodes."""

    job: str
    node: str
    at_mono: float
    cause: str


class Attempt(NamedTuple):
    """A run of a job that did not reach its end."""

    start: float
    end: float
    nodes: tuple[str, ...]


@dataclass(slots=True, eq=False)
class Task:
    """A job, or one task of an array.

    Times are on the monotonic virtual clock, and describe the latest run.
    """

    id: str
    runtime: float
    submitted: float
    array: Submission
    fails: bool = False
    start: float | None = None
    end: float | None = None
    nodes: tuple[str, ...] = ()
    outcome: JobState | None = None
    runs: int = 0
    lost: tuple[Attempt, ...] = ()
    """The earlier runs, after each of which it was requeued."""
    timer: Timer | None = None
    """The timer that ends the run. A running task without one is stranded on a dead node."""

    @property
    def running(self) -> bool:
        return self.start is not None and self.end is None


@dataclass(slots=True, eq=False)
class Submission:
    """One entry in the queue: a job, or the waiting tasks of an array."""

    job: Job
    rank: tuple[int, int, int]
    waiting: deque[Task] = field(default_factory=deque)
    requeue: bool = True
    deferred: bool = False
    """Whether the job's begin time is still to come."""
    stalled: bool = False
    """Whether the job looks ready but never starts, as under a limit that the daemon cannot see."""
    own_shape: Shape | None = None
    """The shape as submitted, while the daemon steers the job."""
    steering: Steering | None = None

    def view(self) -> Job:
        """Return the job as a reader of the queue sees it."""
        job = self.job._replace(shape=self.own_shape) if self.own_shape else self.job
        if self.waiting[0].id == job.id:
            return job
        first, last = (int(self.waiting[end].id.rpartition("_")[2]) for end in (0, -1))
        return job._replace(copies=len(self.waiting), tasks=(range(first, last + 1),))


@dataclass(slots=True, eq=False)
class Agent:
    """The process, such as slurmd, that registers a machine and runs its jobs.

    It outlives its node's removal.
    """

    machine: Machine
    weight: int
    dynamic: bool = True
    invalid: bool = False
    death: str | None = None
    """The cause of its death, or None while it runs."""
    reachable: bool = True
    """Whether probes reach it. A firewall can hide it from them, though not from the scheduler."""
    sick: bool = False
    """Whether it fails every job while it looks healthy."""
    stuck: bool = False
    """Whether jobs that end on it stay COMPLETING."""
    declared: Machine | None = None
    """The machine that the daemon meant to launch, which `machine` may fall short of."""


@dataclass(slots=True, eq=False)
class ModelNode:
    """The modelled scheduler's record of one node."""

    name: str
    index: int
    agent: Agent
    machine: Machine
    free: Resources
    weight: int
    drain_state: DrainState
    reason: str = ""
    down: bool = False
    responding: bool = True
    completing: int = 0
    last_busy: float = 0.0
    held_until: float | None = None
    condition: Condition = Condition.NORMAL
    shunned: bool = False
    awaits: str = ""
    unprepared: bool = False
    evictable: bool = False
    recently_drained: bool = False
    binds_late: bool = False
    """Whether jobs still land on it although it is drained. Only ModelKubernetes sets these five fields."""
    tasks: dict[Task, Resources] = field(default_factory=dict)
    outlook: list[tuple[float, Resources]] = field(default_factory=list)
    """Backfill's cache of what is free from which time, going by time limits. Every change clears it."""

    @property
    def in_service(self) -> bool:
        takes_jobs = (self.drain_state is DrainState.OPEN or self.binds_late) and not self.shunned
        return takes_jobs and self.responding and not self.down and self.condition is Condition.NORMAL

    def report(self, our_feature: str) -> NodeReport:
        starting = self.drain_state is DrainState.STARTUP
        return NodeReport(
            name=self.name,
            machine=self.machine,
            free=self.free,
            drain_state=self.drain_state,
            reason=self.reason,
            dynamic=self.agent.dynamic,
            ours=self.agent.dynamic and our_feature in self.machine.features,
            busy=bool(self.tasks),
            completing=self.completing > 0,
            down=self.down,
            invalid=self.agent.invalid,
            responding=self.responding,
            last_busy=self.last_busy,
            held_until=self.held_until,
            weight=self.weight,
            address=self.name,
            awaits=self.awaits if starting else "",
            unprepared=self.unprepared and starting,
            recently_drained=self.recently_drained,
            evictable=self.evictable,
            condition=self.condition,
        )
