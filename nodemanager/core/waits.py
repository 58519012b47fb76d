"""Says which blocked and impossible jobs to log: each reason once, for as long as any job waits for it."""

from collections import defaultdict
from collections.abc import Set

from nodemanager.model.records import MOST_JOBS_NAMED, Decision, Kind
from nodemanager.model.wishlist import Verdict, Wishlist
from nodemanager.model.wording import name_jobs

_WORTH_LOGGING = (Verdict.BLOCKED, Verdict.IMPOSSIBLE)


def new_waits(wishlist: Wishlist, logged: Set[str], unix_time: float) -> tuple[list[Decision], set[str]]:
    """Return a decision for each reason that is not in `logged`, and the value of `logged` for next time."""
    reasons = {verdict.reason for _, _, verdict in wishlist.examined if verdict.kind in _WORTH_LOGGING}
    new = reasons - logged
    jobs: dict[str, dict[str, None]] = defaultdict(dict)
    if new:
        for job, _, verdict in wishlist.each_result():
            if verdict.reason in new:
                jobs[verdict.reason][job.id] = None
    decisions = []
    for reason, waiting in jobs.items():
        ids = tuple(waiting)
        decisions.append(
            Decision(unix_time, Kind.WAIT, f"{name_jobs(ids)}: {reason}", jobs=ids[:MOST_JOBS_NAMED])
        )
    return decisions, reasons
