"""Finds nodes that look healthy to the scheduler, and yet lack their GPUs or fail the jobs sent to them."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Sequence

from nodemanager.model.demand import EndedJob, RunningJob
from nodemanager.model.fleet import Node
from nodemanager.model.machines import Offer
from nodemanager.model.snapshot import DrainState

JOBS_KEPT = 2000
FAILING_SHARE = 0.5
"""A user who fails this share of jobs on other nodes is no evidence against one node."""


class JobHistory:
    """The one-node jobs that ended lately. A failed job of several nodes blames none of them."""

    def __init__(self) -> None:
        self._jobs: deque[EndedJob] = deque(maxlen=JOBS_KEPT)
        self._seen: set[EndedJob] = set()
        self._streaks: dict[str, Counter[str]] = {}
        """For each node, each user's failed jobs since the node's last successful one."""
        self.suspected: dict[str, str] = {}
        """The last result of `find_suspects`."""

    def add(self, ended: Sequence[EndedJob]) -> list[EndedJob]:
        """Take in the scheduler's list of lately ended jobs, and return the one-node jobs that are new."""
        seen, self._seen = self._seen, set(ended)
        new = [job for job in ended if job not in seen and len(job.nodes) == 1]
        for job in sorted(new, key=lambda job: job.ended_at):
            self._jobs.append(job)
            if job.failed:
                self._streaks.setdefault(job.nodes[0], Counter())[job.user] += 1
            else:
                self._streaks.pop(job.nodes[0], None)
        return new

    def find_suspects(self, ours: Collection[str], running: Sequence[RunningJob]) -> dict[str, str]:
        """Return the nodes that fail jobs which other nodes do not, each with the reason."""
        self._streaks = {node: streak for node, streak in self._streaks.items() if node in ours}
        self.suspected = {}
        patterns = {node: streak for node, streak in self._streaks.items() if _is_pattern(streak)}
        if not patterns:
            return self.suspected
        tried = _JobsByUser([*self._jobs, *running])
        failed = _JobsByUser([job for job in self._jobs if job.failed])
        for node, streak in patterns.items():
            if users := _unexplained(streak, tried.apart_from(node), failed.apart_from(node)):
                self.suspected[node] = (
                    f"it failed {users.total()} jobs of {len(users)} users in a row, unlike other nodes"
                )
        return self.suspected


class _JobsByUser:
    """The number of each user's jobs, in all and on each node."""

    def __init__(self, jobs: Sequence[EndedJob | RunningJob]) -> None:
        self._in_all = Counter(job.user for job in jobs)
        self._users_on: dict[str, list[str]] = defaultdict(list)
        for job in jobs:
            for node in job.nodes:
                self._users_on[node].append(job.user)

    def apart_from(self, node: str) -> Counter[str]:
        return self._in_all - Counter(self._users_on[node])


def _unexplained(streak: Counter[str], tried: Counter[str], failed: Counter[str]) -> Counter[str]:
    """Return a node's failures by users whose jobs work elsewhere, if those still form a pattern.

    `tried` and `failed` count the jobs on the other nodes.
    """
    failing_users = {user for user in tried if failed[user] >= FAILING_SHARE * tried[user]}
    users = Counter({user: count for user, count in streak.items() if user not in failing_users})
    other_nodes_work = len(failing_users) < len(tried)
    return users if other_nodes_work and _is_pattern(users) else Counter()


def _is_pattern(failures: Counter[str]) -> bool:
    """Require three users once each, or two users twice each. One broken array and a stray failure fail."""
    return len(failures) >= 3 or sum(count >= 2 for count in failures.values()) >= 2


def lacks_gpus(node: Node, offer: Offer | None) -> bool:
    """Return whether a new node has registered with fewer GPUs than its size has, and expects no more."""
    report = node.report
    if offer is None or report is None or report.drain_state is not DrainState.STARTUP or report.awaits:
        return False
    return node.record.ready_at is None and report.machine.capacity.gpus < offer.machine.capacity.gpus


def too_many_unhealthy(unhealthy: int, pool_size: int, max_share: float) -> bool:
    """Apply `max_unhealthy`. It is rounded up, so that a small pool can still replace one node."""
    return unhealthy > math.ceil(pool_size * max_share - 1e-9)
