"""What has been spent on each recent day and in each month, and what this month is likely to come to."""

from collections.abc import Sequence
from datetime import tzinfo

from nodemanager.journal import JournalReader
from nodemanager.model.records import NodeRecord
from nodemanager.reports import Report, times
from nodemanager.reports.cost import rows_by_period

_DAY_S = 86400.0
_BASIS_S = 7 * _DAY_S
"""The past from which a month is forecast. A whole week weighs working days and weekends rightly."""
_DAYS_SHOWN, _MONTHS_SHOWN = 31, 12


class SpendHistory:
    """Answers the query `spend`. It remembers past months, so that a year's records are read only once."""

    def __init__(self, journal: JournalReader) -> None:
        self._journal = journal
        self._past_months: dict[tuple[float, float], float] = {}

    def report(self, budget: Report, now: float, zone: tzinfo) -> Report:
        """Return the totals, oldest first. They begin with the first VM that the journal has."""
        first_launch = min(self._journal.first_launch(), now)
        since = max(first_launch, now - (_DAYS_SHOWN - 1) * _DAY_S)
        days = times.named_periods("day", since, now, zone)
        rows = rows_by_period(days, self._journal.nodes(min(days.values())[0]), ())
        months = list(times.named_periods("month", first_launch, now, zone).items())[-_MONTHS_SHOWN:]
        return {
            "days": [{"name": name, "total": round(sum(row.values()), 6)} for name, row in rows.items()],
            "months": [{"name": name, "total": self._month_total(span, now)} for name, span in months],
            "forecast": forecast(self._journal, budget, now, zone),
        }

    def _month_total(self, span: tuple[float, float], now: float) -> float:
        if span in self._past_months:
            return self._past_months[span]
        total = round(_cost(self._journal.nodes(*span), *span), 6)
        if span[1] < now - _DAY_S:  # Until then a launch of unknown outcome may still change it.
            self._past_months[span] = total
        return total


def forecast(journal: JournalReader, budget: Report, now: float, zone: tzinfo) -> Report:
    """Estimate this month's total: what is spent, and the rest of the month at the last week's mean rate.

    It is never below what running jobs have committed. Above that, `limits.budget` caps it.
    """
    start, end = times.period("month", now, zone)
    since = min(max(journal.first_launch(), now - _BASIS_S), now)
    records = journal.nodes(min(since, start))
    per_second = _cost(records, since, now) / (now - since) if now > since else 0.0
    spent = max(_cost(records, start, now), budget["spent"] if budget["resets_at"] == end else 0.0)
    amount, limit, runs_out_at = spent + per_second * (end - now), budget["limit"], None
    if limit is not None and amount > limit:
        amount, runs_out_at = limit, now + (limit - spent) / per_second if limit > spent else now
    return {
        "amount": round(max(amount, spent + budget["committed"]), 6),
        "basis": now - since,
        "budget_runs_out_at": runs_out_at,
    }


def _cost(records: Sequence[NodeRecord], start: float, end: float) -> float:
    return sum(record.cost_between(start, end) for record in records)
