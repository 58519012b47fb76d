"""Everything that the actors tell each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pykka

from nodemanager.model.errors import NodeManagerError
from nodemanager.model.fleet import Node
from nodemanager.model.machines import Offer
from nodemanager.model.records import Entry
from nodemanager.model.snapshot import Change, NodeReport, Snapshot
from nodemanager.model.vms import LaunchRequest, Vm
from nodemanager.model.wishlist import Wishlist
from nodemanager.policy.node.timeouts import Judgement, Terms
from nodemanager.policy.plan.planner import PlanInput

Ref = pykka.ActorRef[Any]

# To the I/O actors.


@dataclass(frozen=True, slots=True)
class Refresh:
    """Something waits on the next read: do not leave it until the next poll."""


@dataclass(frozen=True, slots=True)
class Want:
    """The one change wanted of a node, in place of any earlier one. It is tried for as long as it is due."""

    node: str
    change: Change | None


@dataclass(frozen=True, slots=True)
class Advertise:
    offers: Sequence[Offer]


@dataclass(frozen=True, slots=True)
class Annotate:
    """Why each waiting job waits, in place of any earlier account."""

    reasons: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Probe:
    nodes: Sequence[NodeReport]


@dataclass(frozen=True, slots=True)
class StartVms:
    request: LaunchRequest


@dataclass(frozen=True, slots=True)
class EndVms:
    vms: Sequence[Vm]
    log_console: frozenset[str] = frozenset()
    """The ids of those that failed to boot."""


@dataclass(frozen=True, slots=True)
class Store:
    entries: Sequence[Entry]
    receipt: object = None
    """Told to the daemon once the write is over, however it went."""


# From the I/O actors.


@dataclass(frozen=True, slots=True)
class SchedulerRead:
    snapshot: Snapshot
    poll: int
    """Counts regular polls, and not the reads in between."""


@dataclass(frozen=True, slots=True)
class CloudListed:
    cloud: str
    vms: Sequence[Vm]
    began: float


@dataclass(frozen=True, slots=True)
class WentStale:
    cloud: str | None
    """None stands for the scheduler."""


@dataclass(frozen=True, slots=True)
class Trouble:
    topic: str
    message: str | None
    """None when it is over."""
    counter: str = ""
    """Under which name failures of this kind are counted."""
    cloud: str | None = None
    """The cloud that could not be listed, if that is the trouble."""

    @classmethod
    def of(cls, topic: str, outcome: NodeManagerError | None, counter: str) -> "Trouble":
        return cls(topic, str(outcome) if outcome else None, counter)


@dataclass(frozen=True, slots=True)
class Probed:
    answers: Mapping[str, bool]


@dataclass(frozen=True, slots=True)
class LaunchDue:
    token: str


@dataclass(frozen=True, slots=True)
class LaunchAnswered:
    token: str
    outcome: Sequence[Vm] | NodeManagerError


@dataclass(frozen=True, slots=True)
class Released:
    """The cloud has accepted their termination."""

    vms: Sequence[Vm]


# Between the deciding actors.


@dataclass(frozen=True, slots=True)
class Plan:
    version: int
    situation: PlanInput | None
    """None while the scheduler's data is stale, which restarts the clocks of claims."""


@dataclass(frozen=True, slots=True)
class Planned:
    version: int
    wishlist: Wishlist


@dataclass(frozen=True, slots=True)
class Observation:
    node: Node
    terms: Terms
    poll: int
    fresh: bool
    paused: bool


@dataclass(frozen=True, slots=True)
class Judged:
    node: Node
    judgement: Judgement
    at: float
    idle_since: float | None
    first_idle_poll: int


@dataclass(frozen=True, slots=True)
class AskAgain:
    """The node is drained and empty: may it still go?"""

    node: Node


@dataclass(frozen=True, slots=True)
class AskToTerminate:
    node: str


@dataclass(frozen=True, slots=True)
class Left:
    node: Node
