"""Finds nodes that look healthy to the scheduler and yet fail the jobs sent to them."""

import math
from collections import Counter, deque
from collections.abc import Collection, Sequence

from nodemanager.model.demand import EndedJob, RunningJob

REMEMBERED = 2000
FAILING = 0.5
"""A user, or a cluster, that fails this share of jobs elsewhere says nothing about one node."""


class JobRecord:
    """The latest one-node jobs. A job on several nodes blames none of them."""

    def __init__(self) -> None:
        self._jobs: deque[EndedJob] = deque(maxlen=REMEMBERED)
        self._seen: set[EndedJob] = set()
        self._streaks: dict[str, Counter[str]] = {}
        """By node, each user's failures since the node's last success."""
        self.suspected: dict[str, str] = {}
        """As `suspects` last found."""

    def note(self, ended: Sequence[EndedJob]) -> list[EndedJob]:
        """Take in the scheduler's list of lately ended jobs, and return those that are news."""
        seen, self._seen = self._seen, set(ended)
        news = [job for job in ended if job not in seen and len(job.nodes) == 1]
        for job in sorted(news, key=lambda job: job.ended_at):
            self._jobs.append(job)
            if job.failed:
                self._streaks.setdefault(job.nodes[0], Counter())[job.user] += 1
            else:
                self._streaks.pop(job.nodes[0], None)
        return news

    def suspects(self, ours: Collection[str], running: Sequence[RunningJob]) -> dict[str, str]:
        """By node, why it is suspected."""
        self._streaks = {node: streak for node, streak in self._streaks.items() if node in ours}
        found = {}
        for node, streak in self._streaks.items():
            if _several(streak) and (users := self._blamed(node, streak, running)):
                found[node] = (
                    f"it failed {users.total()} jobs of {len(users)} users in a row, which its peers do not"
                )
        self.suspected = found
        return found

    def _blamed(self, node: str, streak: Counter[str], running: Sequence[RunningJob]) -> Counter[str] | None:
        elsewhere = [job for job in self._jobs if job.nodes[0] != node]
        failed, tried = Counter(j.user for j in elsewhere if j.failed), Counter(j.user for j in elsewhere)
        tried.update(job.user for job in running if node not in job.nodes)
        failing = {user for user in tried if failed[user] >= FAILING * tried[user]}
        users = Counter({user: count for user, count in streak.items() if user not in failing})
        peers_work = len(failing) < len(tried)
        return users if peers_work and _several(users) else None


def _several(failures: Counter[str]) -> bool:
    """Three users once each, or two users twice each: one broken array and one stray failure are not."""
    return len(failures) >= 3 or sum(count >= 2 for count in failures.values()) >= 2


def too_many_sick(sick: int, pool_size: int, share: float) -> bool:
    """Rounded up, so that a small pool can still replace one node."""
    return sick > math.ceil(pool_size * share - 1e-9)
