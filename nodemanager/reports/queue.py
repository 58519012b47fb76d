"""The waiting jobs, grouped by verdict for `status`."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from nodemanager.model.wishlist import JobResult, JobVerdict, Verdict
from nodemanager.reports import Report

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
        named = [result.job for result in self.results[:_JOBS_NAMED]]
        return {
            "verdict": self.verdict.kind,
            "reason": self.reason,
            "setting": self.verdict.setting,
            "settings": self.verdict.settings,
            "count": self.copies,
            "jobs": list(dict.fromkeys(job.id for job in named)),
            "users": list(dict.fromkeys(job.user for job in named if job.user)),
            "since": min(map(attrgetter("job.submitted_at"), self.results)),
        }


def group_jobs(results: Sequence[JobResult]) -> list[JobGroup]:
    """Return the groups, those that most need an operator first."""
    members: dict[tuple[Verdict, str, str], list[JobResult]] = defaultdict(list)
    for verdict, alike in groupby(results, attrgetter("verdict")):
        members[verdict.kind, _SHARED_REASONS.get(verdict.kind, verdict.reason), verdict.setting] += alike
    groups = [
        JobGroup(alike[0].verdict, reason, sum(map(attrgetter("copies"), alike)), alike)
        for (_, reason, _), alike in members.items()
    ]
    return sorted(groups, key=lambda group: (_URGENCY.index(group.verdict.kind), -group.copies))
