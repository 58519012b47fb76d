"""How long each job runs in a projection: as long as earlier jobs did, or else until its time limit."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

from nodemanager.model.demand import EndedJob, RunningJob

_FEWEST_OF_A_USER = 12
"""The ended jobs that a user needs for them to say something of another kind of job. A few may be trials."""


class Durations:
    """Gives each job its run time. With no ended jobs to go by, every job runs until its time limit."""

    def __init__(self, ended: Iterable[EndedJob]) -> None:
        self._seen: dict[Hashable, list[float]] = defaultdict(list)
        """The run times of each kind of job and of each user, as shares of the time limit if there is one."""
        for job in ended:
            for group in _groups(job):
                self._seen[group].append((job.ended_at - job.started_at) / (job.time_limit or 1))
        for seen in self._seen.values():
            seen.sort()
        self._given: Counter[Hashable] = Counter()
        self.used_ended_jobs = False

    def of(self, job: RunningJob, age_s: float) -> float:
        """Return the whole run time of a job that has run for `age_s`. It is infinite if nothing tells."""
        limit_s, unit_s = job.time_limit or math.inf, job.time_limit or 1
        like, of_user = _groups(job)
        for group, fewest in ((like, 1), (of_user, _FEWEST_OF_A_USER)):
            seen = self._seen.get(group, [])
            longer = seen[bisect_right(seen, age_s / unit_s) :]
            if longer and len(seen) >= fewest:
                self.used_ended_jobs = True
                return min(unit_s * self._next_of(group, longer), limit_s)
        if like in self._seen:  # It has outrun them all.
            self.used_ended_jobs = True
            return min(2 * age_s, limit_s)
        return limit_s

    def _next_of(self, group: Hashable, times: list[float]) -> float:
        """Hand out the times in turn, from the median outward, so that like jobs do not all end at once."""
        turn = self._given[group] % len(times)
        self._given[group] += 1
        offset = -(turn + 1) // 2 if turn % 2 else turn // 2
        return times[len(times) // 2 + offset]


def _groups(job: RunningJob | EndedJob) -> tuple[Hashable, Hashable]:
    """Return the key of the job's like jobs, and that of its user's jobs."""
    return (job.user, job.shape_key, job.time_limit), (job.user, job.time_limit is None)
