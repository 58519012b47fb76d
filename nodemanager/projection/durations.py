"""How long each job runs in a projection: as long as like jobs did, or else until its time limit."""

import math
from collections import Counter

from nodemanager.model.demand import RunningJob
from nodemanager.policy.run_times import RunTimes


class Durations:
    """Gives each job its run time. Without `run_times`, every job runs until its time limit."""

    def __init__(self, run_times: RunTimes | None) -> None:
        self._run_times = run_times
        self._given: Counter[tuple[str, str, float | None]] = Counter()
        self.used_like_jobs = False

    def of(self, job: RunningJob, age_s: float) -> float:
        """Return the whole run time of a job that has run for `age_s`. It is infinite if nothing tells."""
        limit_s = job.time_limit or math.inf
        seen_s = self._run_times.of_ended_like(job) if self._run_times else []
        if not seen_s:
            return limit_s
        self.used_like_jobs = True
        longer_s = sorted(seconds for seconds in seen_s if seconds > age_s)
        if not longer_s:
            return min(2 * age_s, limit_s)
        # Like jobs get the seen times in turn, from the median outward, so that they do not all end at once.
        kind = job.user, job.shape_key, job.time_limit
        turn = self._given[kind] % len(longer_s)
        self._given[kind] += 1
        offset = -(turn + 1) // 2 if turn % 2 else turn // 2
        return min(longer_s[len(longer_s) // 2 + offset], limit_s)
