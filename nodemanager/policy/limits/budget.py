"""The monthly budget: what is spent, what running jobs commit, and what that leaves for launches."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from nodemanager.model.caps import BOOTING, Cap, CapKind
from nodemanager.model.demand import Job, RunningJob, busy_until
from nodemanager.model.fleet import Node
from nodemanager.model.records import NodeRecord
from nodemanager.policy.node.states import NodeState, state_of
from nodemanager.settings.week import zone

LEAST_BILLED_S = 60.0


class Month(NamedTuple):
    """A calendar month, in Unix times."""

    start: float
    end: float


class Spending(NamedTuple):
    """The money of the current month."""

    spent: float
    committed: float
    """What the nodes of running jobs will cost until those jobs' time limits, or the month's end."""
    month: Month
    idle_price: float
    """The price per hour of the nodes that are in service and have no job."""


def month_of(unix_time: float, timezone: str) -> Month:
    local = datetime.fromtimestamp(unix_time, zone(timezone))
    first = local.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    return Month(first.timestamp(), (first + timedelta(days=32)).replace(day=1).timestamp())


def cost_between(record: NodeRecord, start: float, end: float) -> float:
    """Return what a VM cost between two Unix times, at its configured price. A live VM runs until `end`."""
    if record.ended_at is not None:
        if record.vm_id is None:
            return 0.0
        end = min(end, max(record.ended_at, record.launched_at + LEAST_BILLED_S))
    return record.price * max(end - max(start, record.launched_at), 0) / 3600


class MonthlyCost:
    """Keeps the sum of what ended VMs cost in the current month, so that their records need not be kept."""

    def __init__(self, timezone: str, ended: Iterable[NodeRecord], unix_time: float) -> None:
        self._timezone = timezone
        self.month = month_of(unix_time, timezone)
        self._of_ended_vms = sum(cost_between(record, *self.month) for record in ended)

    def add_ended(self, record: NodeRecord, unix_time: float) -> None:
        self._start_new_month(unix_time)
        self._of_ended_vms += cost_between(record, *self.month)

    def reopen(self, record: NodeRecord, unix_time: float) -> None:
        """Undo `add_ended` for a VM that has turned out to be alive, and is billed as a node again."""
        self._start_new_month(unix_time)
        self._of_ended_vms = max(self._of_ended_vms - cost_between(record, *self.month), 0.0)

    def spending(self, nodes: Iterable[Node], running: Sequence[RunningJob], unix_time: float) -> Spending:
        """Add up the month so far. A job commits its nodes until its time limit, and without one, nothing."""
        self._start_new_month(unix_time)
        job_ends = busy_until(running)
        spent = committed = idle_price = 0.0
        for node in nodes:
            spent += cost_between(node.record, self.month.start, unix_time)
            if node.name in job_ends:
                committed += cost_between(node.record, unix_time, min(job_ends[node.name], self.month.end))
            if state_of(node) is NodeState.IDLE:
                idle_price += node.record.price
        return Spending(self._of_ended_vms + spent, committed, self.month, idle_price)

    def _start_new_month(self, unix_time: float) -> None:
        if unix_time >= self.month.end:
            self.month, self._of_ended_vms = month_of(unix_time, self._timezone), 0.0


def budget_cap(
    budget: float, spending: Spending, waiting: Sequence[Job], boot_time_s: float, unix_time: float
) -> Cap:
    """Return the cap that the budget puts on launches.

    Near the end of the money, VMs boot a few at a time, so that each one's job is counted as committed
    before the next is launched.
    """
    left = budget - spending.spent - spending.committed
    if left <= 0:
        reason = f"limits.budget of {budget:g} is spent or committed for this month"
        return Cap(CapKind.BUDGET_SPENT, reason, "limits.budget")
    longest_job_s = max((job.time_limit or 0 for job in waiting if not job.not_ready), default=0)
    hours = max(min(boot_time_s + longest_job_s, spending.month.end - unix_time), LEAST_BILLED_S) / 3600
    return Cap(
        CapKind.BUDGET_LOW,
        f"what is left of limits.budget ({budget:g}) pays for no more VMs than are booting or idle",
        "limits.budget",
        ceiling=left / hours - spending.idle_price,
        in_price=True,
        counts=BOOTING,
        paces=not spending.idle_price,
    )
