"""Limits the different requests of one user that are planned for, since each takes time in every plan."""

from collections import Counter
from collections.abc import Iterable

from nodemanager.model.demand import Job, Shape
from nodemanager.model.wishlist import JobVerdict, Verdict

MOST_REQUESTS = 2000
"""Each component of a heterogeneous job counts as one."""
BEYOND_LIMIT = JobVerdict(
    Verdict.NOT_READY,
    f"its owner has {MOST_REQUESTS:,} different requests ahead of it in the queue, and no more are planned "
    "for until some of those have started or been cancelled",
)


def beyond_limit(jobs: Iterable[Job], begin_by: float) -> set[tuple[str, Shape]]:
    """Return the users and shapes that are not planned for. The jobs come in the order of the queue.

    A job does not count if it is not ready, or begins after the Unix time `begin_by`.
    """
    within: set[tuple[str, Shape]] = set()
    beyond: set[tuple[str, Shape]] = set()
    requests: Counter[str] = Counter()
    for job in jobs:
        key = job.user, job.shape
        if job.user and not job.not_ready and job.begin_at <= begin_by and key not in within:
            requests[job.user] += len(job.shape)
            (within if requests[job.user] <= MOST_REQUESTS else beyond).add(key)
    return beyond
