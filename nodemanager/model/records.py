"""What the journal stores. Times are Unix seconds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple


class Kind(StrEnum):
    LAUNCH = "launch"
    ADOPT = "adopt"
    OPEN = "open"
    CORDON = "close"
    """A busy node takes no new jobs for now."""
    UNCORDON = "reopen"
    DRAIN = "drain"
    CANCEL = "cancel"
    """A drain was called off."""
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
    """An operator's command."""


@dataclass(frozen=True, slots=True)
class Decision:
    at: float
    kind: Kind
    reason: str
    nodes: tuple[str, ...] = ()
    jobs: tuple[str, ...] = ()
    by: str = ""

    @property
    def line(self) -> str:
        """As the log shows it."""
        names = self.nodes if len(self.nodes) <= 3 else (self.nodes[0], f"and {len(self.nodes) - 1} more")
        return f"{' '.join((self.kind, *names))}: {self.reason}{f' (by {self.by})' if self.by else ''}"


class NodeRecord(NamedTuple):
    """A VM's lifetime. With no `vm_id` it is a launch intent; if that has ended, nothing was billed."""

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
    booted_for: str = ""
    vm_id: str | None = None
    ready_at: float | None = None
    condemned: bool = False
    ended_at: float | None = None
    user: str = ""
    """Of the job that it was booted for, as is `account`."""
    account: str = ""


@dataclass(frozen=True, slots=True)
class Fact:
    """A named JSON value, such as a learned figure. None deletes it."""

    key: str
    value: Any


class Series(StrEnum):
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
    """What a start takes from the journal."""

    nodes: Sequence[NodeRecord] = ()
    """Those that have not ended, or ended within the last 32 days."""
    facts: Mapping[str, Any] = field(default_factory=dict)


def name_jobs(ids: Sequence[str]) -> str:
    if len(ids) > 3:
        return f"job {ids[0]} and {len(ids) - 1} more"
    return f"job {ids[0]}" if len(ids) == 1 else f"jobs {', '.join(ids)}"
