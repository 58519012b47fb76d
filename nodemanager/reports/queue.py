"""The waiting jobs, grouped by verdict for `status`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from nodemanager.model.demand import Job, array_of
from nodemanager.model.wishlist import JobVerdict, Verdict, Wishlist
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


@dataclass(slots=True)
class VerdictGroup:
    """The waiting jobs that are shown in one row."""

    verdict: JobVerdict
    """The verdict on the group's first job."""
    reason: str
    jobs: list[Job] = field(default_factory=list)
    copies_of_each: list[int] = field(default_factory=list)

    @property
    def copies(self) -> int:
        return sum(self.copies_of_each)

    def matching(self, words: set[str]) -> "VerdictGroup":
        group = VerdictGroup(self.verdict, self.reason)
        for job, copies in zip(self.jobs, self.copies_of_each, strict=True):
            if has_words(words, self.verdict.kind, self.reason, job.id, job.user):
                group.jobs.append(job)
                group.copies_of_each.append(copies)
        return group

    def row(self) -> Report:
        users = list(filter(None, dict.fromkeys(map(attrgetter("user"), self.jobs))))
        return {
            "verdict": self.verdict.kind,
            "reason": self.reason,
            "setting": self.verdict.setting,
            "settings": self.verdict.settings,
            "count": self.copies,
            "jobs": _first_ids(self.jobs),
            "users": users[:_JOBS_NAMED],
            "user_count": len(users),
            "since": min(map(attrgetter("submitted_at"), self.jobs)),
        }


def queue_listing(groups: Sequence[VerdictGroup], selection: Selection) -> Report:
    """Return the fields that list the queue. With a filter, a row counts and names only the matching jobs."""
    if words := selection.words:
        # A task's id finds its array, because the tasks wait as one job.
        words = {array_of(word) for word in words}
        groups = _by_urgency(group.matching(words) for group in groups)
    shown = groups if selection.whole_queue else some_of_each(groups, _MAX_ROWS, attrgetter("verdict.kind"))
    return {
        "queue": [group.row() for group in shown],
        "jobs_left_out": sum(group.copies for group in groups) - sum(group.copies for group in shown),
    }


def group_jobs(wishlist: Wishlist) -> list[VerdictGroup]:
    """Return the groups, those that most need an operator first."""
    groups: dict[tuple[Verdict, str, str], VerdictGroup] = {}
    by_verdict_id: dict[int, VerdictGroup] = {}  # Many jobs share one verdict, which is slow to hash.
    for job, copies, verdict in wishlist.each_result():
        if (group := by_verdict_id.get(id(verdict))) is None:
            reason = _SHARED_REASONS.get(verdict.kind, verdict.reason)
            group = groups.setdefault((verdict.kind, reason, verdict.setting), VerdictGroup(verdict, reason))
            by_verdict_id[id(verdict)] = group
        group.jobs.append(job)
        group.copies_of_each.append(copies)
    return _by_urgency(groups.values())


def _by_urgency(groups: Iterable[VerdictGroup]) -> list[VerdictGroup]:
    with_jobs = (group for group in groups if group.jobs)
    return sorted(with_jobs, key=lambda group: (_URGENCY.index(group.verdict.kind), -group.copies))


def _first_ids(jobs: Iterable[Job]) -> list[str]:
    ids: dict[str, None] = {}
    for job in jobs:
        ids[job.id] = None
        if len(ids) == _JOBS_NAMED:
            break
    return list(ids)
