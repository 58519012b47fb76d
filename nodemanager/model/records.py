"""What the journal stores. Times are Unix seconds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from nodemanager.model.wording import some_of

MOST_JOBS_NAMED = 100
"""The most job ids that one decision stores."""


class Kind(StrEnum):
    """The kinds of decision. The values are stored in the journal, and shown by the log and `history`."""

    LAUNCH = "launch"
    ADOPT = "adopt"
    OPEN = "open"
    """A node that has joined is undrained."""
    CORDON = "close"
    """A busy node is given no new jobs for now."""
    UNCORDON = "reopen"
    DRAIN = "drain"
    CANCEL = "cancel"
    """A drain was cancelled."""
    TERMINATE = "terminate"
    GONE = "gone"
    LOST = "lost"
    REPAIR = "repair"
    LEARN = "learn"
    WAIT = "wait"
    """Jobs get no node, for the reason given."""
    PROBLEM = "problem"
    RECOVER = "recover"
    COMMAND = "steer"
    """An operator gave a command."""


@dataclass(frozen=True, slots=True)
class Decision:
    """Something that the daemon did or noticed, with its reason. The fields are keys in JSON output."""

    at: float
    kind: Kind
    reason: str
    nodes: tuple[str, ...] = ()
    jobs: tuple[str, ...] = ()
    by: str = ""

    @property
    def line(self) -> str:
        """The decision as the log shows it."""
        names = self.nodes if len(self.nodes) <= 3 else [some_of(self.nodes, 1)]
        line = f"{' '.join((self.kind, *names))}: {self.reason}"
        return f"{line} (by {self.by})" if self.by else line


class NodeRecord(NamedTuple):
    """A VM's lifetime. The field names are the journal's JSON keys, so they must not change.

    A record with no `vm_id` is a launch that the cloud has not confirmed. If it ended, nothing was billed.
    """

    name: str
    cloud: str
    pool: str
    size: str
    price: float
    launched_at: float
    token: str = ""
    zone: str = ""
    spot: bool = False
    revision: str = ""
    """A digest of the pool's launch settings at the launch."""
    booted_for: str = ""
    """The id of the first job that the VM was launched for."""
    vm_id: str | None = None
    ready_at: float | None = None
    condemned: bool = False
    """Whether termination has been decided. Read it as `Node.terminating`."""
    ended_at: float | None = None
    user: str = ""
    """The owner of the job `booted_for`. `account` is that job's too."""
    account: str = ""


class Pause(NamedTuple):
    """An operator's pause. The journal stores the fields by position, and `status --json` by name."""

    pool: str | None
    """The paused pool. None stands for all pools."""
    until: float | None
    reason: str
    by: str
    since: float

    def covers(self, pool: str) -> bool:
        return self.pool is None or self.pool == pool


@dataclass(frozen=True, slots=True)
class Fact:
    """A named JSON value, such as a learned figure. A value of None deletes it."""

    key: str
    value: Any


class Series(StrEnum):
    """The time series that the journal keeps."""

    FLEET = "fleet"
    """The numbers of nodes and jobs, and the price, at one moment."""
    WORK = "work"
    """What each user's jobs cost in one day."""


class Sample(NamedTuple):
    """A JSON value in a series. It replaces the one of the same time."""

    series: Series
    at: float
    value: Any


Entry = Decision | NodeRecord | Fact | Sample


@dataclass(frozen=True, slots=True)
class RecoveredState:
    """What the daemon reads from the journal when it starts."""

    nodes: Sequence[NodeRecord] = ()
    """The records that have not ended, or ended within the last 32 days."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    lacks_vms: bool = False
    """Whether there may be VMs that this journal never heard of, although it has facts."""
