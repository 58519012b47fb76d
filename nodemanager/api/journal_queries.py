"""The questions that the journal can answer, whether or not the daemon runs."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nodemanager.files.text import quoted
from nodemanager.journal import JournalReader
from nodemanager.model.errors import InputError
from nodemanager.model.records import Kind, Series
from nodemanager.reports import Report, times
from nodemanager.reports.cost import By, Day, cost
from nodemanager.reports.history import history, is_node
from nodemanager.reports.jobs import parent_of
from nodemanager.reports.nodes import recorded
from nodemanager.settings.week import zone

Count = Annotated[int, Field(ge=0, le=10**9)]


class Request(BaseModel):
    """A command's arguments, from the command line, a query or a JSON body."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, str_max_length=1000)


R = TypeVar("R", bound=Request)


def parsed(kind: type[R], arguments: Mapping[str, Any]) -> R:
    try:
        return kind.model_validate(arguments)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(": ".join([*map(quoted, first["loc"][:1]), first["msg"]])) from None


class Explain(Request):
    subject: str


class History(Request):
    subject: str | None = None
    since: str | None = None
    until: str | None = None
    kind: Kind | None = None
    limit: Annotated[Count, Field(ge=1)] = 100


class Cost(Request):
    by: By = "pool"
    since: str = "month"
    until: str | None = None
    """The last day or month that is included. By default, the first."""


class JournalQueries:
    def __init__(self, journal: JournalReader, now: float, timezone: str) -> None:
        self._journal, self._now, self._zone = journal, now, zone(timezone)

    def explain(self, asked: Explain) -> Report | None:
        """What is on record of a node or a job."""
        if record := self._journal.node(asked.subject):
            state = "unknown" if record.ended_at is None else "gone"
            reason = "only its record is left" if record.vm_id else "no VM was started for it"
            return recorded(record, self._now) | {"state": state, "reason": reason}
        for job in (asked.subject, parent_of(asked.subject)):
            if last := self._journal.decisions(job=job, limit=1):
                seen = {"verdict": "unknown", "reason": last[0].line, "seen_at": last[0].at}
                return {"kind": "job", "id": asked.subject} | seen
        return None

    def history(self, asked: History) -> Report:
        since, until = (
            default if text is None else times.moment(text, self._now, self._zone, ahead=False)
            for text, default in ((asked.since, -math.inf), (asked.until, math.inf))
        )
        kinds = [asked.kind] if asked.kind else []
        return history(self._journal, asked.subject, (since, until), kinds, asked.limit)

    def knows(self, subject: str) -> bool:
        return is_node(self._journal, subject) or self.explain(Explain(subject=subject)) is not None

    def cost(self, asked: Cost, today: Day | None = None) -> Report:
        """`today` is fresher than the journal's."""
        start = times.period(asked.since, self._now, self._zone)[0]
        end = times.period(asked.until or asked.since, self._now, self._zone)[1]
        if end <= start:
            raise InputError("the period ends before it begins")
        days = {sample.at: Day.of(sample) for sample in self._journal.samples(Series.WORK, start, end)}
        if today and start <= today.start < end:
            days[today.start] = today
        work = [each for day in days.values() for each in day.work.items()]
        end = max(min(end, self._now), start)
        return cost(self._journal.nodes(start, end), work, asked.by, start, end)


def unknown(subject: str) -> InputError:
    return InputError(
        f"there is no node or job {quoted(subject)} on record; `nodemanager status` lists the nodes, "
        "and a new job shows after the next poll"
    )
