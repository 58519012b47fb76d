"""The monthly budget: what is spent, and what running jobs commit. plan/funding.py applies it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from nodemanager.model.demand import RunningJob, busy_until
from nodemanager.model.fleet import Node
from nodemanager.model.records import LEAST_BILLED_S, NodeRecord
from nodemanager.settings.week import zone

_LONGEST_SUMMED_S = 366 * 86400.0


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
    committed_later: float = 0.0
    """What those nodes will cost after the month's end."""
    saved_by_spot: float = 0.0
    """The spot VMs' discount, less the work that reclaims have destroyed."""


def month_of(unix_time: float, timezone: str) -> Month:
    local = datetime.fromtimestamp(unix_time, zone(timezone))
    first = local.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    return Month(first.timestamp(), (first + timedelta(days=32)).replace(day=1).timestamp())


class MonthlyCost:
    """Keeps what ended VMs have cost in each month, so that their records need not be kept.

    The sums are by month, so that a clock which steps into another month and back loses nothing.
    """

    def __init__(self, timezone: str, ended: Iterable[NodeRecord], unix_time: float) -> None:
        self._timezone = timezone
        self._latest = month_of(unix_time, timezone)
        self._of_ended_vms: dict[Month, float] = defaultdict(float)
        self._saved_by_ended_vms: dict[Month, float] = defaultdict(float)
        self._boots_of_ended_vms: dict[tuple[str, Month], float] = defaultdict(float)
        for record in ended:
            self.add_ended(record)

    def month(self, unix_time: float) -> Month:
        if not self._latest.start <= unix_time < self._latest.end:
            self._latest = month_of(unix_time, self._timezone)
        return self._latest

    def add_ended(self, record: NodeRecord) -> None:
        for month in self._months_of(record):
            self._of_ended_vms[month] += record.cost_between(*month)
            self._saved_by_ended_vms[month] += _saved(record, *month)
            self._boots_of_ended_vms[record.account, month] += record.boot_cost_between(*month)

    def reopen(self, record: NodeRecord) -> None:
        """Undo `add_ended` for a VM that has turned out to be alive, and is billed as a node again."""
        for month in self._months_of(record):
            self._of_ended_vms[month] = max(self._of_ended_vms[month] - record.cost_between(*month), 0.0)
            self._saved_by_ended_vms[month] -= _saved(record, *month)
            self._boots_of_ended_vms[record.account, month] -= record.boot_cost_between(*month)

    def ended_boots(self, account: str, month: Month) -> float:
        """Return what the boots of the ended VMs that were launched for an account's jobs cost in a month."""
        return max(self._boots_of_ended_vms.get((account, month), 0.0), 0.0)

    def spending(self, nodes: Iterable[Node], running: Sequence[RunningJob], unix_time: float) -> Spending:
        """Add up the month so far. A job commits its nodes until its time limit, and without one, nothing."""
        month, job_ends = self.month(unix_time), busy_until(running)
        spent, committed, committed_later = self._of_ended_vms.get(month, 0.0), 0.0, 0.0
        saved = self._saved_by_ended_vms.get(month, 0.0)
        for node in nodes:
            spent += node.record.cost_between(month.start, unix_time)
            if node.record.spot or node.record.lost_s:
                saved += _saved(node.record, month.start, unix_time)
            if node.name in job_ends:
                committed += node.record.cost_between(unix_time, min(job_ends[node.name], month.end))
                committed_later += node.record.cost_between(month.end, job_ends[node.name])
        return Spending(spent, committed, month, committed_later, saved)

    def _months_of(self, record: NodeRecord) -> Iterator[Month]:
        end = max(record.ended_at or 0.0, record.launched_at + LEAST_BILLED_S)
        at = max(record.launched_at, end - _LONGEST_SUMMED_S)
        while at < end:
            month = self.month(at)
            yield month
            at = month.end


def _saved(record: NodeRecord, start: float, end: float) -> float:
    return record.spot_discount_between(start, end) - record.lost_work_between(start, end)
