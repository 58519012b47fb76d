"""The month's money: what is spent, what running jobs commit, and what that leaves for launches."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from nodemanager.model.demand import Job, RunningJob
from nodemanager.model.fleet import Node
from nodemanager.model.records import NodeRecord
from nodemanager.policy.limits.ledger import BOOTING, Cap
from nodemanager.policy.node.capacity import NodeState, state_of
from nodemanager.settings.week import zone

LEAST_BILLED = 60.0


class Month(NamedTuple):
    start: float
    end: float


class Spending(NamedTuple):
    spent: float
    committed: float
    month: Month
    ready_price: float
    """Per hour, of the nodes that are open and have no job yet."""


def month_of(unix_time: float, timezone: str) -> Month:
    first = datetime.fromtimestamp(unix_time, zone(timezone)).replace(
        day=1, hour=0, minute=0, second=0, microsecond=0
    )
    return Month(first.timestamp(), (first + timedelta(days=32)).replace(day=1).timestamp())


def cost_between(record: NodeRecord, start: float, end: float) -> float:
    """At the configured price. A VM that still runs is billed until `end`."""
    if record.ended_at is not None:
        if record.vm_id is None:
            return 0.0
        end = min(end, max(record.ended_at, record.launched_at + LEAST_BILLED))
    return record.price * max(end - max(start, record.launched_at), 0) / 3600


class Accounts:
    def __init__(self, timezone: str, ended: Iterable[NodeRecord], unix_time: float) -> None:
        self._timezone = timezone
        self.month = month_of(unix_time, timezone)
        self._closed = sum(cost_between(record, *self.month) for record in ended)

    def close(self, record: NodeRecord, unix_time: float) -> None:
        self._turn(unix_time)
        self._closed += cost_between(record, *self.month)

    def spending(
        self, nodes: Mapping[str, Node], running: Sequence[RunningJob], unix_time: float
    ) -> Spending:
        """A job commits its nodes until its time limit. One that has no limit commits nothing ahead."""
        self._turn(unix_time)
        busy_until: dict[str, float] = {}
        for job in running:
            end = min(job.started_at + (job.time_limit or 0), self.month.end)
            for name in job.nodes:
                if name in nodes and end > busy_until.get(name, unix_time):
                    busy_until[name] = end
        spent = sum(cost_between(node.record, self.month.start, unix_time) for node in nodes.values())
        committed = sum(cost_between(nodes[name].record, unix_time, end) for name, end in busy_until.items())
        ready = (node for node in nodes.values() if state_of(node) is NodeState.IDLE)
        return Spending(self._closed + spent, committed, self.month, sum(node.record.price for node in ready))

    def _turn(self, unix_time: float) -> None:
        if unix_time >= self.month.end:
            self.month, self._closed = month_of(unix_time, self._timezone), 0.0


def budget_cap(
    budget: float, spending: Spending, waiting: Sequence[Job], boot_time: float, unix_time: float
) -> Cap:
    """Near the end of the money, VMs boot a few at a time, so that each one's job commits before the next."""
    left = budget - spending.spent - spending.committed
    if left <= 0:
        return Cap(f"limits.budget of {budget:g} is spent or committed for this month", "limits.budget")
    longest = max((job.time_limit or 0 for job in waiting if not job.not_ready), default=0)
    hours = max(min(boot_time + longest, spending.month.end - unix_time), LEAST_BILLED) / 3600
    reason = f"what is left of limits.budget ({budget:g}) pays for no more VMs than are booting or idle"
    ceiling, paces = left / hours - spending.ready_price, not spending.ready_price
    return Cap(reason, "limits.budget", ceiling=ceiling, in_price=True, counts=BOOTING, paces=paces)
