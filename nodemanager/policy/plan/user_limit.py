"""Limits the different requests of one user that are planned for, since each takes time in every plan."""

from collections import Counter

from nodemanager.model.demand import Shape
from nodemanager.model.wishlist import JobVerdict, Verdict
from nodemanager.policy.plan.queue_index import QueueIndex

MOST_REQUESTS = 2000
"""Each component of a heterogeneous job counts as one."""
BEYOND_LIMIT = JobVerdict(
    Verdict.NOT_READY,
    f"its owner has {MOST_REQUESTS:,} different requests ahead of it in the queue, and no more are planned "
    "for until some of those have started or been cancelled",
)


def beyond_limit(queue: QueueIndex, begin_by: float) -> set[tuple[str, Shape]]:
    """Return the users and shapes that are not planned for.

    A job that is not ready does not count. One that begins after the Unix time `begin_by` counts last.
    """
    groups = queue.by_key.values()
    if sum([len(group.shape) for group in groups]) <= MOST_REQUESTS:
        return set()
    within: set[tuple[str, Shape]] = set()
    beyond: set[tuple[str, Shape]] = set()
    requests: Counter[str] = Counter()
    for group in sorted(groups, key=lambda group: (group.jobs[0].begin_at > begin_by, group.sort_keys[0])):
        job = group.jobs[0]
        key = job.user, job.shape
        if job.user and not job.not_ready and key not in within:
            requests[job.user] += len(job.shape)
            (within if requests[job.user] <= MOST_REQUESTS else beyond).add(key)
    return beyond
