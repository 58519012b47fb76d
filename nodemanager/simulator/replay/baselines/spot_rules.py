"""The fixed rules by which a site could put jobs on spot, with partitions or a `job_submit` plugin."""

import math
from typing import NamedTuple

from nodemanager.model.machines import Offer
from nodemanager.simulator.traces import TraceJob

_HOUR_S = 3600


class SpotRule(NamedTuple):
    """Which jobs may run on which spot sizes. Any job may run on demand."""

    name: str
    most_reclaims: int = 10
    """The number of reclaims after which a job runs on demand."""
    longest_time_limit_s: float = math.inf
    most_interruptions: float = 1.0

    def allows_job(self, job: TraceJob, reclaims: int) -> bool:
        return reclaims < self.most_reclaims and (job.time_limit or math.inf) <= self.longest_time_limit_s

    def allows_size(self, offer: Offer) -> bool:
        return (1.0 if offer.interruptions is None else offer.interruptions) <= self.most_interruptions


ALL_SPOT = SpotRule("all on spot")
SPOT_RULES = (
    ALL_SPOT,
    SpotRule("on demand after a reclaim", most_reclaims=1),
    SpotRule("spot for time limits up to 4h", longest_time_limit_s=4 * _HOUR_S),
    SpotRule("spot for time limits up to 24h", longest_time_limit_s=24 * _HOUR_S),
    SpotRule("spot for time limits up to 96h", longest_time_limit_s=96 * _HOUR_S),
    SpotRule("spot sizes with interruptions up to 10%", most_interruptions=0.1),
)
