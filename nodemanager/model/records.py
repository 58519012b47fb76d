"""What the journal stores. Times are Unix seconds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from nodemanager.model.wording import some_of

MOST_JOBS_NAMED = 100
"""The most job ids that one decision stores."""
LEAST_BILLED_S = 60.0
MOST_EARLIER_PRICES = 48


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
    """The price for an hour, since the end of the last of `earlier_prices`."""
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
    on_demand_price: float = 0.0
    """For a spot VM, its size's on-demand price when it was launched or adopted. 0 if that is unknown."""
    earlier_prices: tuple[tuple[float, float], ...] = ()
    """The prices before `price`, oldest first, each as the time when it ended and the price."""
    reclaimed: bool = False
    """Whether the cloud took the spot VM back."""
    lost_s: float = 0.0
    """The VM's time that went into jobs which then had to start again, because of a reclaim."""
    all_or_nothing: bool = False
    """Whether the VM's launch was for one job of several nodes. A repeat of the launch must say the same."""

    def cost_between(self, start: float, end: float) -> float:
        """Return what the VM cost between two Unix times, at the prices then. A live VM runs until `end`."""
        if self.ended_at is not None:
            if self.vm_id is None:
                return 0.0
            end = min(end, max(self.ended_at, self.launched_at + LEAST_BILLED_S))
        start, cost = max(start, self.launched_at), 0.0
        for until, price in self.earlier_prices:
            cost += price * max(min(until, end) - start, 0)
            start = max(start, until)
        return (cost + self.price * max(end - start, 0)) / 3600

    def boot_cost_between(self, start: float, end: float) -> float:
        """Return the part of that cost from before the node took jobs. For a failed boot, that is all."""
        return self.cost_between(start, end if self.ready_at is None else min(end, self.ready_at))

    def spot_discount_between(self, start: float, end: float) -> float:
        """Return how much more the VM would have cost on demand between two Unix times, if that is known."""
        if not self.on_demand_price:
            return 0.0
        on_demand = self._replace(price=self.on_demand_price, earlier_prices=())
        return on_demand.cost_between(start, end) - self.cost_between(start, end)

    def lost_work_between(self, start: float, end: float) -> float:
        """Return the on-demand price of the VM's lost time. It counts on the day that the VM ends."""
        is_due = start <= self.ended_at < end if self.ended_at is not None else self.launched_at < end
        return (self.on_demand_price or self.price) * self.lost_s / 3600 if is_due else 0.0

    def repriced(self, price: float, at: float) -> "NodeRecord":
        """Return the record with another price from that time on. What it has cost so far stays the same."""
        if price == self.price:
            return self
        since = self.earlier_prices[-1][0] if self.earlier_prices else self.launched_at
        if not self.price or at <= since:  # The old price was unknown, or has held for no time.
            return self._replace(price=price)
        earlier = [*self.earlier_prices, (at, self.price)]
        if len(earlier) > MOST_EARLIER_PRICES:
            _merge_closest(earlier, self.launched_at)
        return self._replace(price=price, earlier_prices=tuple(earlier))


def _merge_closest(prices: list[tuple[float, float]], start: float) -> None:
    """Replace two successive prices by their average over time, choosing the two that move the least cost."""
    ends = [start, *(until for until, _ in prices)]

    def merged(index: int) -> tuple[float, int, float]:
        (_, first), (_, second) = prices[index : index + 2]
        first_s, second_s = ends[index + 1] - ends[index], ends[index + 2] - ends[index + 1]
        average = (first * first_s + second * second_s) / (first_s + second_s)
        return abs(average - first) * first_s, index, average

    _, index, average = min(map(merged, range(len(prices) - 1)))
    prices[index : index + 2] = [(ends[index + 2], average)]


class JobState(StrEnum):
    """What a job was doing when it was last seen. The values are stored, and are `outcome` in JSON."""

    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    LEFT = "left"
    """The job left the queue or its nodes in some other way, such as by cancellation or its time limit."""


class JobRecord(NamedTuple):
    """What was seen of a job from `since` until `seen_at`. The field names are the journal's columns.

    A job has one record for each run, day and daemon. Its cost is their sum.
    """

    id: str
    since: float
    seen_at: float
    state: JobState
    user: str = ""
    account: str = ""
    started_at: float | None = None
    nodes: tuple[str, ...] = ()
    on_our_nodes: bool = False
    cost: float = 0.0
    """The job's share of the cost of its nodes."""

    @property
    def key(self) -> tuple[str, float]:
        """A record replaces the one of the same key."""
        return self.id, self.since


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


Entry = Decision | NodeRecord | JobRecord | Fact | Sample


@dataclass(frozen=True, slots=True)
class RecoveredState:
    """What the daemon reads from the journal when it starts."""

    nodes: Sequence[NodeRecord] = ()
    """The records that have not ended, or ended within the last 32 days."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    lacks_vms: bool = False
    """Whether there may be VMs that this journal never heard of, although it has facts."""
