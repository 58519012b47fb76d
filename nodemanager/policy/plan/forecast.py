"""What one plan expects: how long jobs will run, how long nodes will stay up, and how often VMs are lost."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from nodemanager.model.demand import Job, RunningJob
from nodemanager.policy.reclaim_rates import ReclaimRates
from nodemanager.policy.run_times import Reclaimed, RunTime, RunTimes

_NEVER_RECLAIMED = Reclaimed()
_OVERDUE_SHARE = 0.5
"""A job that has outrun its estimate is expected to go on for this share of its age."""


@dataclass(slots=True)
class Forecast:
    """The estimates for one plan. By default nothing has been learned."""

    unix_time: float = 0.0
    run_times: RunTimes = field(default_factory=RunTimes)
    rates: ReclaimRates = field(default_factory=lambda: ReclaimRates({}, {}))
    reclaimed: Mapping[str, Reclaimed] = field(default_factory=dict)
    """The jobs that have lost work to reclaims, by id."""
    jobs_on: Mapping[str, Mapping[str, RunningJob]] = field(default_factory=dict)
    """The running jobs on each node, by id."""
    staying: Container[str] = ()
    """The nodes that are paid for whatever runs on them, such as those of `min_nodes`."""
    _busy_s: dict[str, float] = field(default_factory=dict)

    def reclaims_of(self, job: Job | RunningJob) -> Reclaimed:
        return self.reclaimed.get(job.id, _NEVER_RECLAIMED)

    def run_time(self, job: Job | RunningJob) -> RunTime:
        return self.run_times.estimate(job, self.reclaims_of(job), self.unix_time)

    def busy_s(self, node: str) -> float:
        """Return for how much longer the node is likely to stay up if it gets no more jobs."""
        if node not in self._busy_s:
            left_s = map(self._left_s, self.jobs_on.get(node, {}).values())
            self._busy_s[node] = math.inf if node in self.staying else max(left_s, default=0.0)
        return self._busy_s[node]

    def _left_s(self, job: RunningJob) -> float:
        age_s = max(self.unix_time - job.started_at, 0.0)
        likely_s = max(self.run_time(job).mean_s - age_s, _OVERDUE_SHARE * age_s)
        return max(min(likely_s, (job.time_limit or math.inf) - age_s), 0.0)
