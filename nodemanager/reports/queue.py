"""The waiting jobs, grouped by verdict for `status`."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from nodemanager.model.demand import array_of
from nodemanager.model.wishlist import JobResult, JobVerdict, Verdict
from nodemanager.reports import Report
from nodemanager.reports.listing import Selection, has_words, some_of_each

_MAX_ROWS = 30
_JOBS_NAMED = 8
_URGENCY = (Verdict.IMPOSSIBLE, Verdict.BLOCKED, Verdict.BOOTING, Verdict.STARTING, Verdict.NOT_READY)
_SHARED_REASONS = {
    Verdict.STARTING: "they fit on nodes that are up",
    Verdict.BOOTING: "they fit on nodes that are booting",
}
"""The reasons for groups whose jobs' own reasons differ only in the nodes that they name."""


class JobGroup(NamedTuple):
    """The waiting jobs that are shown in one row."""

    verdict: JobVerdict
    """The verdict on the group's first job."""
    reason: str
    copies: int
    results: Sequence[JobResult]

    def row(self) -> Report:
        jobs = list(dict.fromkeys(result.job.id for result in self.results))
        users = list(filter(None, dict.fromkeys(result.job.user for result in self.results)))
        return {
            "verdict": self.verdict.kind,
            "reason": self.reason,
            "setting": self.verdict.setting,
            "settings": self.verdict.settings,
            "count": self.copies,
            "jobs": jobs[:_JOBS_NAMED],
            "users": users[:_JOBS_NAMED],
            "user_count": len(users),
            "since": min(map(attrgetter("job.submitted_at"), self.results)),
        }


def queue_listing(groups: Sequence[JobGroup], selection: Selection) -> Report:
    """Return the fields that list the queue. With a filter, a row counts and names only the matching jobs."""
    if words := selection.words:
        # A task's id finds its array, because the tasks wait as one job.
        words = {array_of(word) for word in words}
        groups = group_jobs([each for group in groups for each in group.results if _matches(each, words)])
    shown = groups if selection.whole_queue else some_of_each(groups, _MAX_ROWS, attrgetter("verdict.kind"))
    return {
        "queue": [group.row() for group in shown],
        "jobs_left_out": sum(group.copies for group in groups) - sum(group.copies for group in shown),
    }


def _matches(result: JobResult, words: set[str]) -> bool:
    job, _, verdict = result
    return has_words(words, verdict.kind, _shown_reason(verdict), job.id, job.user)


def _shown_reason(verdict: JobVerdict) -> str:
    return _SHARED_REASONS.get(verdict.kind, verdict.reason)


def group_jobs(results: Sequence[JobResult]) -> list[JobGroup]:
    """Return the groups, those that most need an operator first."""
    members: dict[tuple[Verdict, str, str], list[JobResult]] = defaultdict(list)
    for verdict, alike in groupby(results, attrgetter("verdict")):
        members[verdict.kind, _shown_reason(verdict), verdict.setting] += alike
    groups = [
        JobGroup(alike[0].verdict, reason, sum(map(attrgetter("copies"), alike)), alike)
        for (_, reason, _), alike in members.items()
    ]
    return sorted(groups, key=lambda group: (_URGENCY.index(group.verdict.kind), -group.copies))
