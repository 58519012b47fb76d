"""What the daemon knows at one moment, for those who ask."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nodemanager.model.fleet import Node
from nodemanager.model.machines import Offer
from nodemanager.model.snapshot import Snapshot
from nodemanager.model.wishlist import NodeCapacity, Wishlist
from nodemanager.policy.limits.budget import Spending
from nodemanager.policy.limits.ledger import Cap
from nodemanager.policy.node.capacity import NodeState
from nodemanager.settings.schema import Settings


class Pause(NamedTuple):
    pool: str | None
    """None stands for all."""
    until: float | None
    reason: str
    by: str
    since: float


class Problem(NamedTuple):
    topic: str
    message: str
    since: float
    last_seen: float


class NodeView(NamedTuple):
    node: Node
    state: NodeState
    reason: str
    """A clause: why it is up, or why it is leaving."""
    review_at: float | None
    """When one of its clocks next runs out: for an idle node, when it may go."""
    idle_since: float | None
    outdated: bool


@dataclass(frozen=True, slots=True)
class View:
    """Nothing in it changes afterwards, so any thread may read it. Times are Unix seconds."""

    at: float
    settings: Settings
    nodes: Sequence[NodeView]
    capacities: Sequence[NodeCapacity]
    """Our nodes as the caps count them."""
    snapshot: Snapshot
    wishlist: Wishlist
    offers: Sequence[Offer]
    caps: Sequence[Cap]
    pauses: Sequence[Pause]
    problems: Sequence[Problem]
    stale: Sequence[str]
    """The sources whose data is too old to act on: "the scheduler", "cloud aws"."""
    spending: Spending
    boot_times: Mapping[str, float]
    counts: Mapping[str, int]
    """Of events since the start."""
    monotonic: float
    """`at`, on the clock of `Cap.ends_at_mono`."""
