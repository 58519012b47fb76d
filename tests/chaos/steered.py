"""Chaos with `steer_jobs`, on a spot market that reclaims often. No job may be left with our features."""

import math
from random import Random

from nodemanager.simulator.fakes.cloud.spot import SpotMarket
from tests.chaos.simulation import Simulation

STRANDED = "of steering"
"""The name of one more promise: a job is kept to a size and a market only while such a VM is up or coming."""
SLACK_S = 200.0
"""The time allowed for the launch window, slow polls and the calls themselves."""
INTERRUPTIONS = {"small": 0.6, "medium": 0.1, "gpu": None}


class SteeredSimulation(Simulation):
    MAY_BE_KUBERNETES = False

    def __init__(self, seed, **options):
        self._draws = Random(f"{seed} steering")
        super().__init__(seed, **options)
        for cloud in self.clouds.values():
            cloud.market = SpotMarket(self._draws.choice([900, 3600, 86400]))
        self._stranded_since = {}
        self.loop.call_later(10, self._check_steering)

    def adapt(self, settings):
        """Make most pools buy spot and steer. A pool that an operator edits later does not steer."""
        pools = {}
        for name, pool in settings.pools.items():
            sizes = {
                size: each.model_copy(update={"interruptions": INTERRUPTIONS.get(size)})
                for size, each in pool.sizes.items()
            }
            markets = self._draws.choice([("spot", "on_demand")] * 3 + [pool.markets])
            pools[name] = pool.model_copy(update={"sizes": sizes, "markets": markets, "steer_jobs": True})
        return settings.model_copy(update={"pools": pools})

    def _check_steering(self):
        """Excused: the time in which no daemon can read the scheduler, and a launch of unknown outcome."""
        self.loop.call_later(10, self._check_steering)
        can_act = self.service and self.observer.knowledge().scheduler_is_fresh and self.scheduler.up
        steered = self.scheduler.snapshot().steered if can_act else {}
        if steered:
            self.reached["steered job"] += 1
        stranded = [job for job, steering in steered.items() if self._is_stranded(steering)]
        self._stranded_since = {job: self._stranded_since.get(job, self.now) for job in stranded}
        for job, since in self._stranded_since.items():
            # A new daemon plans only once it has listed its clouds, or has given up on that.
            unheard_s = 5 * max(cloud.poll for cloud in self.settings.clouds.values())
            if self.now - max(since, self.observer.started + unheard_s) > SLACK_S:
                self.checker.broken(
                    STRANDED, f"job {job} has been kept to {steered[job]} since {since:.0f} s"
                )

    def _is_stranded(self, steering):
        if not steering.sizes and steering.spot is None:
            return False
        view = self.service.view()
        if any(pause.pool is None and (pause.until or math.inf) > view.at for pause in view.pauses):
            return True
        records = (each.node.record for each in view.nodes)
        return not any(
            (not steering.sizes or record.size in steering.sizes) and steering.spot in (None, record.spot)
            for record in records
        )
