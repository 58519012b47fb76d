"""Handles every query and command to a running daemon, from the control socket or from HTTP."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Annotated, Any, TypeVar

from pydantic import Field

from nodemanager.actors.runtime.loop import Loop
from nodemanager.api.journal_queries import (
    ApiRequest,
    CostRequest,
    Count,
    ExplainRequest,
    HistoryRequest,
    JournalQueries,
    parse_request,
    unknown_subject,
)
from nodemanager.api.lookup import Lookup, is_present, vm_name
from nodemanager.api.reuse import Reused
from nodemanager.api.sampler import SAMPLE_EVERY_S, UsageSampler
from nodemanager.app import Service
from nodemanager.core import events
from nodemanager.core.view import View
from nodemanager.files.text import quoted
from nodemanager.journal import JournalReader
from nodemanager.model.errors import InputError, NodeManagerError
from nodemanager.model.wording import some_of
from nodemanager.reports import Report, times
from nodemanager.reports.listing import Selection
from nodemanager.reports.spend import SpendHistory
from nodemanager.reports.status import budget, common_fields, status
from nodemanager.reports.trend import trend
from nodemanager.settings.week import zone

T = TypeVar("T")

_LOOP_TIMEOUT_S = 10.0
_JOURNAL_TIMEOUT_S = 3.0
_FIRST_READS_TIMEOUT_S = 5.0


class StatusRequest(ApiRequest):
    """The arguments of `status`."""

    search: str = ""
    offset: Count = 0
    limit: Count | None = None
    whole_queue: bool = False


class TrendRequest(ApiRequest):
    """The arguments of `trend`."""

    since: str = "6h"


class ReleaseRequest(ApiRequest):
    """The arguments of `release`."""

    node: str


class HoldRequest(ReleaseRequest):
    """The arguments of `hold`."""

    duration: str | None = None


class RetireRequest(ApiRequest):
    """The arguments of `retire`."""

    node: str | None = None
    force: bool = False
    jobs: list[str] | None = None
    """The jobs that the operator agreed to kill with `force`. If another has started, nothing is done."""
    outdated: bool = False
    max_unavailable: Annotated[Count, Field(ge=1)] = 1


class ResumeRequest(ApiRequest):
    """The arguments of `resume`."""

    pool: str | None = None


class PauseRequest(ResumeRequest):
    """The arguments of `pause`."""

    until: str | None = None
    reason: str = ""


class ApiHandlers:
    """Answers queries and passes commands to the daemon.

    Create it on the loop's thread. After that, any thread may use it.
    """

    def __init__(
        self,
        loop: Loop,
        service: Callable[[], Service],
        journal: JournalReader,
        reload: Callable[[str], str] | None = None,
        sample_every_s: float = SAMPLE_EVERY_S,
    ) -> None:
        """Start the sampler. `service` returns the current Service, because a reload replaces it."""
        self._loop, self._service, self._journal, self._reloader = loop, service, journal, reload
        self._thread = threading.get_ident()
        self.sampler = UsageSampler(loop, service, journal, sample_every_s)
        self._spend_history = SpendHistory(journal)
        self._views = Reused[View](loop)
        self._spends = Reused[Report](loop)
        self._lookup = Lookup(loop, self.view, journal)

    def answer(self, command: str, arguments: Mapping[str, Any], by: str) -> Report:
        """Run a query or a command, and return its report. `by` names the caller for the journal."""
        if command in QUERIES:
            model, query = QUERIES[command]
            view = self.view()
            return common_fields(view) | query(self, view, parse_request(model, arguments))
        if command in COMMANDS:
            model, handler = COMMANDS[command]
            return {"message": handler(self, parse_request(model, arguments), by)}
        raise InputError(f"there is no command {quoted(command)}")

    def view(self) -> View:
        return self._on_loop(lambda: self._views.get("view", self._service().view))

    def _on_loop(self, action: Callable[[], T]) -> T:
        """Run `action` on the loop's thread and return its result. If the wait times out, it never starts."""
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
            return outcome.result(_LOOP_TIMEOUT_S)
        except TimeoutError:
            outcome.cancel()
            raise NodeManagerError(f"the daemon did not answer within {_LOOP_TIMEOUT_S:g} s") from None

    def _send_command(self, command: events.Command, check: Callable[[], None] = lambda: None) -> str:
        """Send a command to the daemon, unless `check` raises, and return the daemon's answer.

        The answer waits until the command is in the journal, but for no longer than `_JOURNAL_TIMEOUT_S`.
        """
        written = threading.Event()

        def steer() -> str:
            check()
            self._forget_answers()
            answer = self._service().steer(command)
            self.sampler.update()
            self._service().record((), written)
            return answer

        answer = self._on_loop(steer)
        if threading.get_ident() != self._thread:
            written.wait(_JOURNAL_TIMEOUT_S)
        return answer

    def _forget_answers(self) -> None:
        self._views.forget()
        self._spends.forget()
        self._lookup.forget()

    def _queries(self, view: View) -> JournalQueries:
        return JournalQueries(self._journal, view.at, view.settings.timezone)

    def _status(self, view: View, request: StatusRequest) -> Report:
        return status(view, Selection(request.search, request.offset, request.limit, request.whole_queue))

    def _explain(self, view: View, request: ExplainRequest) -> Report:
        if view.standby and view.standby.holder:
            raise NodeManagerError(f"this daemon stands by for {view.standby.holder}; ask there")
        return self._lookup.explain(view, vm_name(view, request.subject))

    def _history(self, view: View, request: HistoryRequest) -> Report:
        queries, subject = self._queries(view), request.subject
        if subject is not None and not queries.knows(subject) and not is_present(view, subject):
            raise unknown_subject(subject)
        return queries.history(request)

    def _cost(self, view: View, request: CostRequest) -> Report:
        running = self._on_loop(self.sampler.jobs.running) if request.by == "job" else ()
        return self._queries(view).cost(request, budget(view), self.sampler.today, running)

    def _spend(self, view: View, _: ApiRequest) -> Report:
        local = zone(view.settings.timezone)

        def work_out() -> Report:
            # A reused answer keeps its own time.
            return {"at": view.at, **self._spend_history.report(budget(view), view.at, local)}

        return self._spends.get("spend", work_out)

    def _trend(self, view: View, request: TrendRequest) -> Report:
        since = times.moment(request.since, view.at, zone(view.settings.timezone), ahead=False)
        return trend(self._journal, since, view.at)

    def _hold(self, request: HoldRequest, by: str) -> str:
        duration_s = None if request.duration is None else times.duration(request.duration)
        return self._send_command(events.HoldNode(request.node, duration_s, by=by))

    def _release(self, request: ReleaseRequest, by: str) -> str:
        return self._send_command(events.ReleaseNode(request.node, by=by))

    def _retire(self, request: RetireRequest, by: str) -> str:
        if request.outdated == (request.node is not None) or (request.outdated and request.force):
            raise InputError("name one node, or ask for those that are outdated; only one node can be forced")
        if request.node is None:
            return self._send_command(events.RetireOutdated(request.max_unavailable, by=by))

        def check() -> None:
            if request.force and request.jobs is not None:
                running = self._service().view().snapshot.running
                new = [job.id for job in running if request.node in job.nodes and job.id not in request.jobs]
                if new:
                    raise NodeManagerError(f"job {some_of(new)} has started there since; nothing was done")

        return self._send_command(events.RetireNode(request.node, request.force, by=by), check)

    def _pause(self, request: PauseRequest, by: str) -> str:
        until, view = None, self.view()
        if request.until is not None:
            until = times.moment(
                request.until, self._loop.unix_time(), zone(view.settings.timezone), ahead=True
            )
        return self._send_command(events.PausePools(request.pool, until, request.reason, by=by))

    def _resume(self, request: ResumeRequest, by: str) -> str:
        return self._send_command(events.ResumePools(request.pool, by=by))

    def _reload(self, _: ApiRequest, by: str) -> str:
        if self._reloader is None:
            raise NodeManagerError("this process cannot reload its configuration")
        try:
            answer = self._reloader(by)
        except NodeManagerError as error:
            raise type(error)(
                f"{error}\nThe reload is refused, and the old settings stay in force."
            ) from error
        # Wait for the new actors' first reads, so that the operator's next command sees the fleet.
        self._forget_answers()
        deadline_mono = time.monotonic() + _FIRST_READS_TIMEOUT_S
        while self.view().stale and time.monotonic() < deadline_mono:
            time.sleep(0.1)
        return answer


QUERIES: dict[str, tuple[type[ApiRequest], Callable[[ApiHandlers, View, Any], Report]]] = {
    "status": (StatusRequest, ApiHandlers._status),
    "explain": (ExplainRequest, ApiHandlers._explain),
    "history": (HistoryRequest, ApiHandlers._history),
    "cost": (CostRequest, ApiHandlers._cost),
    "spend": (ApiRequest, ApiHandlers._spend),
    "trend": (TrendRequest, ApiHandlers._trend),
}
COMMANDS: dict[str, tuple[type[ApiRequest], Callable[[ApiHandlers, Any, str], str]]] = {
    "hold": (HoldRequest, ApiHandlers._hold),
    "release": (ReleaseRequest, ApiHandlers._release),
    "retire": (RetireRequest, ApiHandlers._retire),
    "pause": (PauseRequest, ApiHandlers._pause),
    "resume": (ResumeRequest, ApiHandlers._resume),
    "reload": (ApiRequest, ApiHandlers._reload),
}
