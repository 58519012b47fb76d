"""One complete read of the scheduler, and the changes that we ask of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from nodemanager.model.demand import EndedJob, Job, RunningJob
from nodemanager.model.machines import Machine, OfferKey, Resources


class DrainState(StrEnum):
    """Whether a node takes jobs and, if not, who closed it and why.

    The marks from CLOSED to CONDEMNED are ours. The scheduler stores them, so they outlast a restart.
    """

    OPEN = "open"
    STARTUP = "gate"
    """It joined closed, and nobody has opened it yet."""
    CORDONED = "closed"
    """It is busy, and too dear for the jobs that its spare room would attract."""
    IDLE = "idle"
    RETIRING = "retiring"
    LOST = "lost"
    INTERRUPTED = "interrupted"
    """Set by the VM itself when its cloud gives notice."""
    TERMINATING = "terminating"
    EXTERNAL = "foreign"
    """Drained or set down by an administrator, or by the scheduler itself; see `NodeReport.reason`."""
    UNKNOWN = "unknown"
    """In a state that we do not act on."""


class NodeReport(NamedTuple):
    name: str
    machine: Machine
    free: Resources
    drain_state: DrainState = DrainState.OPEN
    reason: str = ""
    dynamic: bool = True
    """It registered itself. No other node is ever changed."""
    ours: bool = False
    """It is dynamic and carries our cluster's feature."""
    busy: bool = False
    """A job that has not ended holds some of it, even a suspended one."""
    completing: bool = False
    down: bool = False
    invalid: bool = False
    """It registered with less than it declared."""
    responding: bool = True
    last_busy: float = 0.0
    """Only changes matter: they reveal a job that came and went between two reads."""
    held_until: float | None = None
    """Unix time at which an operator's hold ends; infinite if it has no end."""
    weight: int = 1
    address: str = ""
    """Where its agent listens, in a form that only the scheduler's own `probe` reads."""
    awaits: str = ""
    """What it lacks before its gate may be opened: "its GPUs"."""
    unprepared: bool = False
    """Some of that will come only after a `Prepare`."""
    recently_drained: bool = False
    """It was closed so lately that a job may yet land on it."""
    evictable: bool = False
    """Its jobs can be asked to leave, with `Evict`."""

    @property
    def empty(self) -> bool:
        return not self.busy and not self.completing


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Nodes are read before jobs, so that a job which starts in between is never counted twice."""

    nodes: Mapping[str, NodeReport] = field(default_factory=dict)
    """Every node but the templates."""
    waiting: Sequence[Job] = ()
    """In the order in which the scheduler serves them: by priority, then by submission."""
    running: Sequence[RunningJob] = ()
    ended: Sequence[EndedJob] = ()
    headroom: Mapping[str, float] = field(default_factory=dict)
    """What running jobs leave of each of the scheduler's own limits, by a name like "licence matlab"."""
    partitions: Mapping[OfferKey, frozenset[str]] = field(default_factory=dict)
    """Where the templates of each offer landed."""
    machines: Mapping[OfferKey, Mapping[str, Machine]] = field(default_factory=dict)
    """The node that each offer would become, if the scheduler knows better than the file: under "" in
    whichever zone, and under a zone's name in that one. They differ only in their traits."""
    caveats: Mapping[str, str] = field(default_factory=dict)
    """By job, a clause that says what its shape leaves out."""
    failures: Mapping[str, str] = field(default_factory=dict)
    """What is failing in the cluster although the queue does not show it, and how."""


@dataclass(frozen=True, slots=True)
class SetDrainState:
    """Open a node, or close it with one of our marks, provided that it is still as it was seen."""

    node: str
    drain_state: DrainState
    seen_state: DrainState
    seen_reason: str = ""


@dataclass(frozen=True, slots=True)
class SetDown:
    """End what the node holds and have its jobs requeued without delay. An existing reason is kept."""

    node: str


@dataclass(frozen=True, slots=True)
class Remove:
    node: str


@dataclass(frozen=True, slots=True)
class SetFeatures:
    node: str
    features: frozenset[str]
    weight: int


@dataclass(frozen=True, slots=True)
class SetHold:
    node: str
    until: float | None


@dataclass(frozen=True, slots=True)
class Evict:
    """Ask the jobs of a closed node to move, as far as their owners allow. Repeated until it is empty."""

    node: str
    insist: bool = False
    """An operator wants it gone, so ask even those that would lose work."""


@dataclass(frozen=True, slots=True)
class Prepare:
    """Let a node at the gate have what it awaits. It stays closed to jobs."""

    node: str


Change = SetDrainState | SetDown | Remove | SetFeatures | SetHold | Evict | Prepare
