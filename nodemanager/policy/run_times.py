"""How long a job is likely to run, going by the jobs that the daemon has seen.

The latest like jobs count most: those of the same user, shape and time limit. The fewer of them there are,
the more the site's other jobs count and, on a new site, the job's time limit.
"""

import hashlib
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

from nodemanager.model.demand import EndedJob, Job, RunningJob
from nodemanager.model.records import Fact

FACT_PREFIX = "run times/"
LIKE_JOBS_KEPT = 12
SITE_JOBS_KEPT = 48
MOST_KINDS = 2000
"""The most combinations of user, shape and time limit that are remembered. The longest unused go first."""
_ESTIMATE_LIFE_S = 120.0
_LONGEST_GUESS_S = 86400.0
"""A longer time limit is often just the partition's, and says little about the job."""

Chances = list[tuple[float, float]]
"""Run times in seconds, each with its probability."""


@dataclass(frozen=True, slots=True, eq=False)
class RunTime:
    """The likely run time of a job. Like jobs share one object, which is compared by identity."""

    chances: Chances
    """The possible run times, shortest first."""
    mean_s: float
    like_jobs: int = 0
    """The number of like jobs that it was learned from."""
    is_learned: bool = False
    """Whether any job has been seen. Otherwise it is a guess."""
    reclaims: int = 0
    """The times that this job has lost its work to a reclaim."""

    def longest_of(self, count: float) -> float:
        """Return the expected run time of the longest of so many independent jobs."""
        expected_s = below = 0.0
        for seconds, chance in self.chances:
            expected_s += seconds * ((below + chance) ** count - below**count)
            below += chance
        return expected_s


class Reclaimed(NamedTuple):
    """The reclaims of one job. The journal stores the fields by position."""

    times: int = 0
    longest_s: float = 0.0
    """The longest of the runs that were lost. The job needs more than that."""


class _Likeness(NamedTuple):
    user: str
    shape_key: str
    time_limit: float | None

    @classmethod
    def of(cls, job: Job | RunningJob | EndedJob) -> "_Likeness":
        return cls(job.user, job.shape_key, job.time_limit)

    @property
    def fact_key(self) -> str:
        return FACT_PREFIX + hashlib.sha256(repr(tuple(self)).encode(errors="replace")).hexdigest()[:16]


class _Run(NamedTuple):
    started_at: float
    lasted_s: float
    time_limit: float | None


@dataclass(slots=True)
class _Jobs:
    """Some jobs that have ended lately, and those of the same kind that are running."""

    ended: deque[_Run]
    running: dict[str, RunningJob] = field(default_factory=dict)
    """By id, in the order in which they started."""

    def runs(self, usual_s: float, unix_time: float) -> list[_Run]:
        """Return the ended runs, and the running ones at twice their age.

        A running job says nothing while it is young, nor if it is from before the ended ones: of the jobs of
        its time, only the long ones are left. `usual_s` defines young if no job has ended.
        """
        most = self.ended.maxlen or 0
        usual_s = fmean(run.lasted_s for run in self.ended) if self.ended else usual_s
        since = min(run.started_at for run in self.ended) if len(self.ended) == most else -math.inf
        unfinished: list[_Run] = []
        for job in reversed(self.running.values()):
            if job.started_at < since or len(unfinished) == most:
                break
            likely_s = min(2 * (unix_time - job.started_at), job.time_limit or math.inf)
            if likely_s >= usual_s:
                unfinished.append(_Run(job.started_at, likely_s, job.time_limit))
        return [*self.ended, *unfinished]


class RunTimes:
    """What has been learned about run times. Each change that must be stored returns Facts."""

    def __init__(self, facts: Mapping[str, Any] | None = None) -> None:
        self._kinds: dict[_Likeness, _Jobs] = {}
        """The jobs of each likeness. The one in which a job has ended last comes last."""
        self._site = _Jobs(deque(maxlen=SITE_JOBS_KEPT))
        self._estimates: dict[tuple[str, str, float | None], dict[Reclaimed, RunTime]] = {}
        """A cache, which lasts until a like job ends, or for _ESTIMATE_LIFE_S."""
        self._estimated_at = 0.0
        self._site_runs: dict[tuple[float, float], list[_Run]] = {}
        """A cache of the site's runs, since finding them can go through all running jobs."""
        self.stored = {key: value for key, value in (facts or {}).items() if key.startswith(FACT_PREFIX)}
        """The facts that hold the ended runs. Their values are replaced, and never changed in place."""
        for user, shape_key, time_limit, runs in sorted(self.stored.values(), key=lambda v: sum(v[3][-1])):
            ended = [_Run(started_at, max(lasted_s, 1.0), time_limit) for started_at, lasted_s in runs]
            self._jobs_like(_Likeness(user, shape_key, time_limit)).ended.extend(ended)
            self._site.ended.extend(ended)

    def started(self, job: RunningJob) -> None:
        self._site_runs.clear()
        if job.shape_key:
            self._jobs_like(_Likeness.of(job)).running[job.id] = self._site.running[job.id] = job

    def stopped(self, job: RunningJob) -> None:
        """Note that a job no longer runs, whether it has ended or was requeued."""
        likeness = _Likeness.of(job)
        self._site_runs.clear()
        self._site.running.pop(job.id, None)
        if like := self._kinds.get(likeness):
            like.running.pop(job.id, None)
            if not like.running and not like.ended:
                del self._kinds[likeness]

    def learn(self, jobs: Iterable[EndedJob]) -> list[Fact]:
        self._site_runs.clear()
        changed: dict[_Likeness, _Jobs] = {}
        for job in jobs:
            if job.shape_key and 0 < job.started_at <= job.ended_at:
                likeness = _Likeness.of(job)
                like = changed[likeness] = self._jobs_like(likeness)
                self._kinds[likeness] = self._kinds.pop(likeness)
                run = _Run(job.started_at, max(job.ended_at - job.started_at, 1.0), job.time_limit)
                self._estimates.pop(likeness, None)
                like.ended.append(run)
                self._site.ended.append(run)
        facts = [
            Fact(likeness.fact_key, [*likeness, [[run.started_at, run.lasted_s] for run in like.ended]])
            for likeness, like in changed.items()
        ]
        self.stored.update((fact.key, fact.value) for fact in facts)
        return facts + self._forget_oldest()

    def ended(self) -> Iterator[EndedJob]:
        """Yield the ended jobs that are remembered. Their ids, nodes and outcomes are not."""
        for (user, shape_key, limit), like in self._kinds.items():
            for started_at, lasted_s, _ in like.ended:
                yield EndedJob("", (), user, False, started_at, started_at + lasted_s, limit, shape_key)

    def estimate(self, job: Job | RunningJob, reclaimed: Reclaimed, unix_time: float) -> RunTime:
        """Return the job's likely run time. At one time, like jobs get the same object."""
        if abs(unix_time - self._estimated_at) > _ESTIMATE_LIFE_S:
            self._estimates, self._site_runs, self._estimated_at = {}, {}, unix_time
        likeness = job.user, job.shape_key, job.time_limit
        try:
            return self._estimates[likeness][reclaimed]
        except KeyError:
            estimate = self._estimate(job, reclaimed, unix_time)
            return self._estimates.setdefault(likeness, {}).setdefault(reclaimed, estimate)

    def _estimate(self, job: Job | RunningJob, reclaimed: Reclaimed, unix_time: float) -> RunTime:
        limit_s = job.time_limit or math.inf
        chances = _guess(job.time_limit)
        usual_s = 0.0 if self._site.ended else _mean_s(chances)  # It counts only while no job has ended.
        if (usual_s, unix_time) not in self._site_runs:
            self._site_runs[usual_s, unix_time] = self._site.runs(usual_s, unix_time)
        others = self._site_runs[usual_s, unix_time]
        others_s = [min(run.lasted_s * _scale(run.time_limit, job.time_limit), limit_s) for run in others]
        chances = _mix(chances, others_s, min(len(others) / SITE_JOBS_KEPT, 1.0))
        like = self._kinds.get(_Likeness.of(job))
        like_s = [run.lasted_s for run in like.runs(_mean_s(chances), unix_time)] if like else []
        # One like job counts about as much as all else that is known, and a full set counts alone.
        doubt = max(1 - len(like_s) / LIKE_JOBS_KEPT, 0.0)
        chances = _mix(chances, like_s, len(like_s) / (len(like_s) + doubt))
        possible = [each for each in chances if each[0] > reclaimed.longest_s]
        chances = _condensed(possible or [(min(2 * reclaimed.longest_s, limit_s), 1.0)])
        return RunTime(chances, _mean_s(chances), len(like_s), bool(others), reclaimed.times)

    def _jobs_like(self, likeness: _Likeness) -> _Jobs:
        if likeness not in self._kinds:
            self._kinds[likeness] = _Jobs(deque(maxlen=LIKE_JOBS_KEPT))
        return self._kinds[likeness]

    def _forget_oldest(self) -> list[Fact]:
        if len(self._kinds) <= MOST_KINDS:
            return []
        oldest = [likeness for likeness, like in self._kinds.items() if like.ended][:-MOST_KINDS]
        for likeness in oldest:
            self._kinds[likeness].ended.clear()
            del self.stored[likeness.fact_key]
            if not self._kinds[likeness].running:
                del self._kinds[likeness]
        return [Fact(likeness.fact_key, None) for likeness in oldest]


def _guess(time_limit: float | None) -> Chances:
    """Return the run times to expect while no job has been seen: mostly short, and now and then long."""
    if not time_limit:
        return [(300.0, 1 / 3), (3600.0, 1 / 3), (43200.0, 1 / 3)]
    longest_s = min(time_limit, _LONGEST_GUESS_S)
    return [(longest_s / 10, 0.75), (longest_s, 0.25)]


def _scale(from_limit: float | None, to_limit: float | None) -> float:
    """Return how much longer a job runs for having another time limit. Limits exaggerate the difference."""
    return math.sqrt(to_limit / from_limit) if from_limit and to_limit else 1.0


def _mix(before: Chances, run_times_s: list[float], share: float) -> Chances:
    """Give these run times that share of the probability, and leave the rest to the earlier ones."""
    kept = [(seconds, chance * (1 - share)) for seconds, chance in before] if share < 1 else []
    return kept + [(seconds, share / len(run_times_s)) for seconds in run_times_s]


def _condensed(chances: Chances) -> Chances:
    """Merge the run times that are within a factor of two, sort them, and make the chances add up to 1."""
    sums: dict[int, tuple[float, float]] = {}
    for seconds, chance in chances:
        _, power = math.frexp(seconds)
        weighted_s, weight = sums.get(power, (0.0, 0.0))
        sums[power] = weighted_s + seconds * chance, weight + chance
    total = sum(weight for _, weight in sums.values())
    return sorted((weighted_s / weight, weight / total) for weighted_s, weight in sums.values())


def _mean_s(chances: Chances) -> float:
    return sum([seconds * chance for seconds, chance in chances])
