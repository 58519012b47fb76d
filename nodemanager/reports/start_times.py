"""The part of `explain` that says when a waiting job will start, or why nobody can tell."""

import math
from collections.abc import Callable
from functools import cached_property

from nodemanager.core.view import View
from nodemanager.model.caps import CapKind
from nodemanager.model.demand import Job
from nodemanager.model.wishlist import JobVerdict, Verdict
from nodemanager.policy.plan.claims import CLAIM_TIMEOUT
from nodemanager.projection.estimates import Ending, Starts, starts
from nodemanager.projection.timeline import HORIZON_S
from nodemanager.reports import Report
from nodemanager.reports.formatting import span

CpuLimit = Callable[[], Callable[[], bool]]
"""Starts a clock for one projection, and returns its test of whether that must stop."""

UNTIL_READ = "unknown, until the scheduler can be read again"

_SHORTAGES = (CapKind.SOLD_OUT, CapKind.QUOTA, CapKind.RECLAIMED)


def no_cpu_limit() -> Callable[[], bool]:
    return lambda: False


class StartTimes:
    """The estimates for the first so many waiting tasks of one job. A projection is played on first use."""

    def __init__(self, view: View, job: Job, tasks: int, cpu_limit: CpuLimit) -> None:
        self._view, self._job, self._tasks, self._cpu_limit = view, job, tasks, cpu_limit

    def of(self, verdict: JobVerdict, rank: int) -> Report:
        """Return the fields for the task that has `rank` of the job's waiting tasks ahead of it."""
        at, clause = self._estimate(verdict, rank)
        by_limits = self._by_limits.times[rank : rank + 1] if at is not None else []
        return {
            "starts_at": at,
            "start": clause,
            "starts_at_by_limits": next(iter(by_limits), None),
            "not_before": self._job.begin_at if self._job.begin_at > self._view.at else None,
        }

    def _estimate(self, verdict: JobVerdict, rank: int) -> tuple[float | None, str]:
        if verdict.kind is Verdict.IMPOSSIBLE:
            return None, "never, unless the job asks for less or a pool gets a size that fits"
        if self._job.not_ready:
            return None, "unknown: when the scheduler lets it; more nodes would not help"
        if self._view.scheduler_unread:
            return None, UNTIL_READ
        if not verdict.nodes and self._depends_on_other_jobs():
            return None, "unknown: its spread or affinity makes it depend on where other pods run"
        if self._job.begin_at > self._view.at + HORIZON_S:
            return None, f"unknown: its begin time is more than {span(HORIZON_S)} away"
        likely = self._likely
        if rank >= len(likely.times):
            return None, f"unknown: {likely.doubt or _why_unknown(self._view, likely, verdict)}"
        at = likely.times[rank]
        return at, "an estimate, " + ", ".join(self._grounds(verdict, at))

    def _depends_on_other_jobs(self) -> bool:
        topology = self._view.snapshot.topology
        return topology is not None and topology.domains([self._job], {}) is not None

    def _grounds(self, verdict: JobVerdict, at: float) -> list[str]:
        """Return the phrases that say what the estimate rests on."""
        likely, grounds = self._likely, []
        kinds = {cap.kind for cap in likely.caps.values()}
        if at <= self._job.begin_at + 1:
            return ["by its begin time"]
        if verdict.kind is Verdict.STARTING:
            return ["for the scheduler's next pass"]
        if verdict.kind is Verdict.BOOTING:
            return ["if the boot takes as long as usual"]
        if verdict.setting == CLAIM_TIMEOUT:
            return ["by the end of its back-off, if it then starts on the nodes that it gets"]
        pauses = (cap for cap in likely.caps.values() if cap.kind is CapKind.PAUSE)
        if any((self._view.end_of(cap) or math.inf) <= at for cap in pauses):
            grounds.append("by the end of the pause")
        if at >= self._view.spending.month.end:
            grounds.append("in the next month")
        if likely.jobs_ended:
            grounds.append(by_run_times(likely))
        if not kinds.isdisjoint(_SHORTAGES):
            grounds.append("if the cloud has a VM for it at the next try")
        return [*grounds, "if no new job goes ahead of it"]

    @cached_property
    def _likely(self) -> Starts:
        return starts(self._view, self._job.id, self._tasks, self._cpu_limit(), by_time_limits=False)

    @cached_property
    def _by_limits(self) -> Starts:
        if not self._likely.used_ended_jobs:
            return self._likely
        return starts(self._view, self._job.id, self._tasks, self._cpu_limit(), by_time_limits=True)


def by_run_times(ending: Ending) -> str:
    return "by the run times of earlier jobs" if ending.used_ended_jobs else "by the jobs' time limits"


def cut_short(view: View, ending: Ending) -> str:
    return f"probably not within {span(ending.reached - view.at)}, and too many jobs wait to look further"


def _why_unknown(view: View, likely: Starts, verdict: JobVerdict) -> str:
    verdict = likely.last_refusal or verdict
    if likely.was_cut_short:
        return cut_short(view, likely)
    if verdict.cap and verdict.cap.kind is CapKind.PAUSE:
        return "not before `nodemanager resume`"
    if verdict.cap and verdict.cap.kind.is_backoff:
        return "not before what blocks it is mended"
    settings = " and ".join(verdict.settings)
    if likely.has_endless_jobs:
        raised = f", or for a change to {settings}" if settings else ""
        return f"it waits for jobs that have no time limit and are unlike any that has ended{raised}"
    horizon = f"nothing is expected to make room for it within {span(HORIZON_S)}"
    if not settings:
        return horizon
    node = likely.kept_node
    unless = f", unless it is enough that {node} goes; `nodemanager explain {node}` says what keeps it up"
    return f"{horizon}; it needs a change to {settings}{unless if node else ''}"
