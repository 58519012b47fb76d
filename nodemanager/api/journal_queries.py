"""The queries that the journal can answer, whether or not the daemon is running."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nodemanager.files.text import quoted
from nodemanager.journal import JournalReader
from nodemanager.model.errors import InputError
from nodemanager.model.records import JobRecord, Kind, Series
from nodemanager.reports import Report, times
from nodemanager.reports.cost import DailyWork, GroupBy, cost, rows_by, rows_by_job, rows_by_period
from nodemanager.reports.history import history, is_node
from nodemanager.reports.jobs import job_of, parent_of
from nodemanager.reports.nodes import record_report
from nodemanager.reports.past_jobs import past_job
from nodemanager.reports.spend import forecast
from nodemanager.settings.week import zone

Count = Annotated[int, Field(ge=0, le=10**9)]


class ApiRequest(BaseModel):
    """The arguments of a query or a command, from the command line, a query string or a JSON body."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, str_max_length=1000)


R = TypeVar("R", bound=ApiRequest)


def parse_request(model: type[R], arguments: Mapping[str, Any]) -> R:
    """Validate the arguments against a request model. Raise InputError for the first mistake."""
    try:
        return model.model_validate(arguments)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(": ".join([*map(quoted, first["loc"][:1]), first["msg"]])) from None


class ExplainRequest(ApiRequest):
    """The arguments of `explain`."""

    subject: str


class HistoryRequest(ApiRequest):
    """The arguments of `history`."""

    subject: str | None = None
    since: str | None = None
    until: str | None = None
    kind: Kind | None = None
    limit: Annotated[Count, Field(ge=1)] = 100


class CostRequest(ApiRequest):
    """The arguments of `cost`."""

    by: GroupBy = "pool"
    since: str = "month"
    until: str | None = None
    """The last day or month that is included. The default is `since`."""


class JournalQueries:
    """Answers `explain`, `history` and `cost` from the journal, as of the Unix time `now`."""

    def __init__(self, journal: JournalReader, now: float, timezone: str) -> None:
        self._journal, self._now, self._zone = journal, now, zone(timezone)

    def explain(self, request: ExplainRequest) -> Report | None:
        """Return what the journal holds on a node or a job, or None if it holds nothing."""
        if record := self._journal.node(request.subject):
            state = "unknown" if record.ended_at is None else "gone"
            reason = "only the journal's record of it is left" if record.vm_id else "no VM was started for it"
            return record_report(record, self._now) | {"state": state, "reason": reason}
        return past_job(self._journal, request.subject) or past_job(self._journal, job_of(request.subject))

    def history(self, request: HistoryRequest) -> Report:
        since, until = -math.inf, math.inf
        if request.since is not None:
            since = times.moment(request.since, self._now, self._zone, ahead=False)
        if request.until is not None:
            until = times.moment(request.until, self._now, self._zone, ahead=False)
        kinds = [request.kind] if request.kind else []
        return history(self._journal, request.subject, (since, until), kinds, request.limit)

    def knows(self, subject: str) -> bool:
        return is_node(self._journal, subject) or any(
            past_job(self._journal, job) for job in {subject, parent_of(subject)}
        )

    def cost(
        self,
        request: CostRequest,
        budget: Report,
        today: DailyWork | None = None,
        running: Sequence[JobRecord] = (),
    ) -> Report:
        """Return the cost report. `today` and `running` are the sampler's, and newer than the journal."""
        start = times.period(request.since, self._now, self._zone)[0]
        end = times.period(request.until or request.since, self._now, self._zone)[1]
        if end <= start:
            raise InputError("the period ends before it begins")
        days = {
            sample.at: DailyWork.from_sample(sample)
            for sample in self._journal.samples(Series.WORK, start, end)
        }
        if today and start <= today.start < end:
            days[today.start] = today
        is_this_month = (start, end) == times.period("month", self._now, self._zone)
        end = max(min(end, self._now), start)
        records, work = self._journal.nodes(start, end), list(days.values())
        if request.by == "job":
            rows = rows_by_job(self._work_by_job(running, start, end), records, work, start, end)
        elif request.by in ("day", "month"):
            first = min(max(start, self._journal.first_launch()), end)
            periods = times.named_periods(request.by, first, end, self._zone) if records else {}
            within = {name: (max(span[0], start), span[1]) for name, span in periods.items()}
            rows = rows_by_period(within, records, work)
        else:
            rows = rows_by(request.by, records, work, start, end)
        expected = forecast(self._journal, budget, self._now, self._zone) if is_this_month else None
        return cost(rows, records, request.by, start, end) | {"forecast": expected}

    def _work_by_job(self, running: Sequence[JobRecord], start: float, end: float) -> dict[str, float]:
        costs = self._journal.job_costs(start, end)
        costs.update((record.key, record.cost) for record in running if start <= record.since < end)
        work: dict[str, float] = defaultdict(float)
        for (job_id, _), amount in costs.items():
            work[job_id] += amount
        return work


def unknown_subject(subject: str) -> InputError:
    return InputError(
        f"there is no node or job {quoted(subject)} in the scheduler as last read, nor on record; "
        "`nodemanager status` lists the nodes, and a new job shows after the next poll"
    )
