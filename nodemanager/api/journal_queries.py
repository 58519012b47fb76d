"""The queries that the journal can answer, whether or not the daemon is running."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nodemanager.files.text import quoted
from nodemanager.journal import JournalReader
from nodemanager.model.errors import InputError
from nodemanager.model.records import Kind, Series
from nodemanager.reports import Report, times
from nodemanager.reports.cost import DailyWork, GroupBy, cost
from nodemanager.reports.history import history, is_node
from nodemanager.reports.jobs import parent_of
from nodemanager.reports.nodes import record_report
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
        for job in (request.subject, parent_of(request.subject)):
            if last := self._journal.decisions(job=job, limit=1):
                seen = {"verdict": "unknown", "reason": last[0].line, "seen_at": last[0].at}
                return {"kind": "job", "id": request.subject} | seen
        return None

    def history(self, request: HistoryRequest) -> Report:
        since, until = -math.inf, math.inf
        if request.since is not None:
            since = times.moment(request.since, self._now, self._zone, ahead=False)
        if request.until is not None:
            until = times.moment(request.until, self._now, self._zone, ahead=False)
        kinds = [request.kind] if request.kind else []
        return history(self._journal, request.subject, (since, until), kinds, request.limit)

    def knows(self, subject: str) -> bool:
        return is_node(self._journal, subject) or self.explain(ExplainRequest(subject=subject)) is not None

    def cost(self, request: CostRequest, today: DailyWork | None = None) -> Report:
        """Return the cost report. `today` is the sampler's figure, which is newer than the journal's."""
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
        work = [each for day in days.values() for each in day.work.items()]
        end = max(min(end, self._now), start)
        return cost(self._journal.nodes(start, end), work, request.by, start, end)


def unknown_subject(subject: str) -> InputError:
    return InputError(
        f"there is no node or job {quoted(subject)} on record; `nodemanager status` lists the nodes, "
        "and a new job shows after the next poll"
    )
