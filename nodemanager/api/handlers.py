"""Every question and command that a running daemon takes, whichever way it comes."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Annotated, Any, TypeVar

from pydantic import Field

from nodemanager.actors.runtime.loop import Loop
from nodemanager.api.journal_queries import (
    Cost,
    Count,
    Explain,
    History,
    JournalQueries,
    Request,
    parsed,
    unknown,
)
from nodemanager.api.sampler import SAMPLE_EVERY, UsageSampler
from nodemanager.app import Service
from nodemanager.core import events
from nodemanager.core.view import View
from nodemanager.files.text import quoted
from nodemanager.journal import JournalReader
from nodemanager.model.errors import InputError, NodeManagerError
from nodemanager.model.wording import some_of
from nodemanager.reports import Report, times
from nodemanager.reports.jobs import explain_job
from nodemanager.reports.listing import Selection
from nodemanager.reports.nodes import explain_node
from nodemanager.reports.status import stamp, status
from nodemanager.reports.trend import trend
from nodemanager.settings.week import zone

T = TypeVar("T")

_PATIENCE = 10.0
_JOURNAL_PATIENCE = 3.0
_FIRST_READS = 5.0
_REUSE = 20
"""A view is reused for this many times as long as it took, so that readers get little of the loop."""
_NEGLIGIBLE = 0.005


class Status(Request):
    search: str = ""
    offset: Count = 0
    limit: Count | None = None


class Trend(Request):
    since: str = "6h"


class Release(Request):
    node: str


class Hold(Release):
    duration: str | None = None


class Retire(Request):
    node: str | None = None
    force: bool = False
    jobs: list[str] | None = None
    """With `force`: those whose death was agreed to. If others run there by now, nothing is done."""
    outdated: bool = False
    max_unavailable: Annotated[Count, Field(ge=1)] = 1


class Resume(Request):
    pool: str | None = None


class Pause(Resume):
    until: str | None = None
    reason: str = ""


class ApiHandlers:
    """Make it on the loop's thread; then any thread may use it."""

    def __init__(
        self,
        loop: Loop,
        service: Callable[[], Service],
        journal: JournalReader,
        reload: Callable[[str], str] | None = None,
        sample_every: float = SAMPLE_EVERY,
    ) -> None:
        """`service` gives the current one, which a reload replaces."""
        self._loop, self._service, self._journal, self._reloader = loop, service, journal, reload
        self._thread = threading.get_ident()
        self.books = UsageSampler(loop, service, journal, sample_every)
        self._latest: View | None = None
        self._reuse_until = 0.0

    def answer(self, command: str, arguments: Mapping[str, Any], by: str) -> Report:
        if command in QUESTIONS:
            kind, question = QUESTIONS[command]
            view = self.view()
            return stamp(view) | question(self, view, parsed(kind, arguments))
        if command in ORDERS:
            kind, order = ORDERS[command]
            return {"message": order(self, parsed(kind, arguments), by)}
        raise InputError(f"there is no command {quoted(command)}")

    def view(self) -> View:
        return self._on_loop(self._recent_view)

    def _recent_view(self) -> View:
        if self._latest is None or self._loop.monotonic() >= self._reuse_until:
            began = time.thread_time()
            self._latest = self._service().view()
            took = time.thread_time() - began
            self._reuse_until = self._loop.monotonic() + (_REUSE * took if took > _NEGLIGIBLE else 0)
        return self._latest

    def _on_loop(self, action: Callable[[], T]) -> T:
        """What has timed out is not done later."""
        if threading.get_ident() == self._thread:
            return action()
        outcome: Future[T] = Future()

        def run() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(action())
                except NodeManagerError as error:
                    outcome.set_exception(error)

        self._loop.post(run)
        try:
            return outcome.result(_PATIENCE)
        except TimeoutError:
            outcome.cancel()
            raise NodeManagerError(f"the daemon did not answer within {_PATIENCE:g} s") from None

    def _steer(self, command: events.Command, check: Callable[[], None] = lambda: None) -> str:
        """Answers once the command is in the journal, unless that takes long."""
        written = threading.Event()

        def steer() -> str:
            check()
            self._reuse_until = 0.0
            answer = self._service().steer(command)
            self.books.update()
            self._service().record((), written)
            return answer

        answer = self._on_loop(steer)
        if threading.get_ident() != self._thread:
            written.wait(_JOURNAL_PATIENCE)
        return answer

    def _archive(self, view: View) -> JournalQueries:
        return JournalQueries(self._journal, view.at, view.settings.timezone)

    def _status(self, view: View, asked: Status) -> Report:
        return status(view, Selection(asked.search, asked.offset, asked.limit))

    def _explain(self, view: View, asked: Explain) -> Report:
        report = _explained(view, asked.subject) or self._archive(view).explain(asked)
        if report is None:
            raise unknown(asked.subject)
        return report | ({"verdict": "gone"} if report.get("verdict") == "unknown" and not view.stale else {})

    def _history(self, view: View, asked: History) -> Report:
        archive, subject = self._archive(view), asked.subject
        if subject is not None and not archive.knows(subject) and not _explained(view, subject):
            raise unknown(subject)
        return archive.history(asked)

    def _cost(self, view: View, asked: Cost) -> Report:
        return self._archive(view).cost(asked, self.books.today)

    def _trend(self, view: View, asked: Trend) -> Report:
        since = times.moment(asked.since, view.at, zone(view.settings.timezone), ahead=False)
        return trend(self._journal, since, view.at)

    def _hold(self, asked: Hold, by: str) -> str:
        seconds = None if asked.duration is None else times.duration(asked.duration)
        return self._steer(events.HoldNode(asked.node, seconds, by=by))

    def _release(self, asked: Release, by: str) -> str:
        return self._steer(events.ReleaseNode(asked.node, by=by))

    def _retire(self, asked: Retire, by: str) -> str:
        if asked.outdated == (asked.node is not None) or (asked.outdated and asked.force):
            raise InputError("name one node, or ask for those that are outdated; only one node can be forced")
        if asked.node is None:
            return self._steer(events.RetireOutdated(asked.max_unavailable, by=by))

        def check() -> None:
            if asked.force and asked.jobs is not None:
                running = self._service().view().snapshot.running
                if new := [job.id for job in running if asked.node in job.nodes and job.id not in asked.jobs]:
                    raise NodeManagerError(f"job {some_of(new)} has started there since; nothing was done")

        return self._steer(events.RetireNode(asked.node, asked.force, by=by), check)

    def _pause(self, asked: Pause, by: str) -> str:
        until, view = None, self.view()
        if asked.until is not None:
            until = times.moment(
                asked.until, self._loop.unix_time(), zone(view.settings.timezone), ahead=True
            )
        return self._steer(events.PausePools(asked.pool, until, asked.reason, by=by))

    def _resume(self, asked: Resume, by: str) -> str:
        return self._steer(events.ResumePools(asked.pool, by=by))

    def _reload(self, _: Request, by: str) -> str:
        if self._reloader is None:
            raise NodeManagerError("this process does not reload")
        try:
            answer = self._reloader(by)
        except NodeManagerError as error:
            raise type(error)(
                f"{error}\nThe reload is refused, and the old settings stay in force."
            ) from error
        # So that the next command sees the fleet, and not new actors that have read nothing yet.
        self._reuse_until, deadline = 0.0, time.monotonic() + _FIRST_READS
        while self.view().stale and time.monotonic() < deadline:
            time.sleep(0.1)
        return answer


def _explained(view: View, subject: str) -> Report | None:
    return explain_node(view, subject) or explain_job(view, subject)


QUESTIONS: dict[str, tuple[type[Request], Callable[[ApiHandlers, View, Any], Report]]] = {
    "status": (Status, ApiHandlers._status),
    "explain": (Explain, ApiHandlers._explain),
    "history": (History, ApiHandlers._history),
    "cost": (Cost, ApiHandlers._cost),
    "trend": (Trend, ApiHandlers._trend),
}
ORDERS: dict[str, tuple[type[Request], Callable[[ApiHandlers, Any, str], str]]] = {
    "hold": (Hold, ApiHandlers._hold),
    "release": (Release, ApiHandlers._release),
    "retire": (Retire, ApiHandlers._retire),
    "pause": (Pause, ApiHandlers._pause),
    "resume": (Resume, ApiHandlers._resume),
    "reload": (Request, ApiHandlers._reload),
}
