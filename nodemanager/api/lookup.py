"""Answers `explain` for a running daemon: from its view, from its journal, or with why it cannot tell."""

import re
import threading
import time
from collections.abc import Callable

from nodemanager.api.journal_queries import ExplainRequest, JournalQueries, unknown_subject
from nodemanager.api.reuse import Reused
from nodemanager.core.view import View
from nodemanager.journal import JournalReader
from nodemanager.model.demand import array_of
from nodemanager.model.errors import InputError
from nodemanager.model.ports import Clock
from nodemanager.reports import Report
from nodemanager.reports.jobs import explain_job, is_in_queue, stale_sources
from nodemanager.reports.nodes import explain_node

PROJECTION_CPU_S = 2.0
"""The CPU time after which a projection stops, and the time that it was to find is called unknown."""
NEW_JOB_WAIT_S = 5.0
"""The longest wait for a read of the scheduler that would show a job which has only just been submitted."""
_MOST_WAITING = 2


class Lookup:
    """Create it on the loop's thread. Projections run on the thread of whoever asks, one at a time."""

    def __init__(self, clock: Clock, view: Callable[[], View], journal: JournalReader) -> None:
        self._view, self._journal = view, journal
        self._loop_thread = threading.get_ident()
        self._reports = Reused[Report | None](clock)
        self._may_wait = threading.Semaphore(_MOST_WAITING)

    def forget(self) -> None:
        self._reports.forget()

    def explain(self, view: View, subject: str) -> Report:
        report = self._find(view, subject)
        is_unknown = report is None or report.get("verdict") == "unknown"
        if is_unknown and not view.scheduler_unread and _may_be_new(view, subject):
            view, was_read = self._next_read(view, subject)
            report = self._find(view, subject)
            if report is None and not was_read:
                reason = "if it has just been submitted, it shows once the scheduler has been read again"
                return _unknown(view, subject, reason)
        if report:
            return report
        if view.scheduler_unread:
            return _unknown(
                view, subject, "the scheduler cannot be read, and the job was not seen before that"
            )
        if is_in_queue(view, array := array_of(subject)):
            raise InputError(f"array {array} has no task {subject} that waits or runs, and none is on record")
        raise unknown_subject(subject)

    def _find(self, view: View, subject: str) -> Report | None:
        def work_out() -> Report | None:
            return explain_node(view, subject, _cpu_limit) or explain_job(view, subject, _cpu_limit)

        if is_present(view, subject):
            # A change of state, such as the job's start, must show at once.
            return self._reports.get((subject, _outline(view, subject)), work_out)
        queries = JournalQueries(self._journal, view.at, view.settings.timezone)
        report = queries.explain(ExplainRequest(subject=subject))
        if report and report["kind"] == "job":
            # A fresh queue lacks the job, so it has left. Otherwise even one that had left may be back.
            # On a large cluster a view is reused, and so may be older than the journal's word on a new job.
            is_fresh = not view.scheduler_unread and report["seen_at"] < view.at
            verdict = "gone" if is_fresh else report["verdict"]
            return report | {"verdict": verdict, "stale": stale_sources(view)}
        return report

    def _next_read(self, view: View, subject: str) -> tuple[View, bool]:
        """Wait for the job to show, or for a read that began after now. Also return whether either came."""
        if threading.get_ident() == self._loop_thread or not self._may_wait.acquire(blocking=False):
            return view, False
        try:
            # The next poll to end may have begun already.
            wanted_poll, deadline_mono = view.poll + 2, time.monotonic() + NEW_JOB_WAIT_S
            while time.monotonic() < deadline_mono and not view.scheduler_unread:
                if view.poll >= wanted_poll or _is_planned(view, subject):
                    return view, True
                time.sleep(0.1)
                view = self._view()
            return view, view.scheduler_unread
        finally:
            self._may_wait.release()


def vm_name(view: View, subject: str) -> str:
    """Return the VM's name if the subject is the scheduler's own name for its node, and else the subject."""
    reports = view.snapshot.nodes.values()
    return next((each.name for each in reports if each.alias and each.alias == subject), subject)


def is_present(view: View, subject: str) -> bool:
    """Return whether the view has a node or a job of that name."""
    is_node = subject in view.snapshot.nodes or any(each.node.name == subject for each in view.nodes)
    return is_node or is_in_queue(view, subject)


def _is_planned(view: View, job_id: str) -> bool:
    return job_id in view.outlooks or any(job.id == job_id for job in view.snapshot.running)


def _outline(view: View, subject: str) -> object:
    """Return the least that must be the same for an earlier report to be given again."""
    states: list[str] = [each.state for each in view.nodes if each.node.name == subject]
    states += [each.verdict.kind for each in view.wishlist.results_of({array_of(subject)})][:1]
    return tuple(states), any(job.id == subject for job in view.snapshot.running), *stale_sources(view)


def _may_be_new(view: View, subject: str) -> bool:
    """Return whether the name is a pod's, or a job's number above all those in the queue."""
    if view.settings.scheduler.type != "slurm":
        return "/" in subject
    ids = (
        job.id for jobs in (view.snapshot.waiting, view.snapshot.running, view.snapshot.ended) for job in jobs
    )
    return _number(subject) > max(map(_number, ids), default=0)


def _number(job_id: str) -> int:
    digits = re.match(r"\d{1,10}", job_id)
    return int(digits[0]) if digits else 0


def _unknown(view: View, subject: str, reason: str) -> Report:
    return {
        "kind": "job",
        "id": subject,
        "verdict": "unknown",
        "reason": reason,
        "stale": stale_sources(view),
    }


def _cpu_limit() -> Callable[[], bool]:
    deadline_s = time.thread_time() + PROJECTION_CPU_S
    return lambda: time.thread_time() > deadline_s
