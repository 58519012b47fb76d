"""Searches for the cheapest policy settings that meet a mean wait, by replaying one trace under each."""

import logging
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Literal, NamedTuple

from nodemanager.settings.schema import Policy, Settings
from nodemanager.simulator.fakes.cloud.spot import SpotMarket
from nodemanager.simulator.replay.runner import replay
from nodemanager.simulator.traces import TraceJob

IDLE_GRACES_S = (10.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0)
CLOSE_AFTERS_S = (0.0, 30.0, 60.0, 600.0)
LAUNCH_WINDOWS_S = (0.0, 20.0, 60.0)
MOST_REPLAYS = 2 + len(IDLE_GRACES_S) + 1 + len(CLOSE_AFTERS_S) + len(LAUNCH_WINDOWS_S) + 3


class PolicyChoice(NamedTuple):
    """Values for the keys of `policy` that trade cost against wait."""

    idle_grace: float | Literal["auto"]
    close_after: float
    launch_window: float

    @classmethod
    def of(cls, policy: Policy) -> "PolicyChoice":
        return cls(policy.idle_grace, policy.close_after, policy.launch_window)

    @classmethod
    def shared_by_pools(cls, settings: Settings) -> "PolicyChoice | None":
        """Return the values that are in effect, or None if they differ from pool to pool."""
        choices = {cls.of(pool.policy) for pool in settings.pools.values()}
        return choices.pop() if len(choices) == 1 else None

    @property
    def as_written(self) -> dict[str, str]:
        return {key: value if value == "auto" else f"{value:.12g}s" for key, value in self._asdict().items()}

    def applied_to(self, settings: Settings) -> Settings:
        def changed(section: Any) -> Any:
            return section.model_copy(update={"policy": section.policy.model_copy(update=self._asdict())})

        pools = {name: changed(pool) for name, pool in settings.pools.items()}
        return settings.model_copy(update={"pools": pools, "policy": changed(settings).policy})


class TuningResult(NamedTuple):
    """The figures of a replay under one choice of settings."""

    choice: PolicyChoice | None
    """None stands for the settings as they are, if they differ from pool to pool."""
    cost: float
    mean_wait: float
    boots: int
    never_ran: int


def best(results: Iterable[TuningResult], max_wait_s: float) -> TuningResult:
    """Return the cheapest result that meets the wait or, if none does, the quickest.

    Running every job comes before both, so that a policy cannot win by leaving jobs out.
    """
    return min(results, key=lambda result: (result.never_ran, max(result.mean_wait, max_wait_s), result.cost))


def search(
    jobs: Sequence[TraceJob],
    settings: Settings,
    boot_time_s: float,
    market: SpotMarket,
    max_wait_s: float,
    processes: int,
    progress: Callable[[int], None],
) -> list[TuningResult]:
    """Vary one key at a time, starting from the best choice so far, and return every result.

    The first result is that of the settings as they are, each pool's own included.
    """
    results: dict[PolicyChoice | None, TuningResult] = {}
    pool = ProcessPoolExecutor(processes, initializer=logging.disable, initargs=(logging.ERROR,))
    usual = PolicyChoice.of(Policy())

    def attempt(*choices: PolicyChoice | None) -> PolicyChoice:
        new = [choice for choice in dict.fromkeys(choices) if choice not in results]
        for future in [
            pool.submit(replay_with, choice, jobs, settings, boot_time_s, market) for choice in new
        ]:
            result = future.result()
            results[result.choice] = result
            progress(len(results))
        return best((result for result in results.values() if result.choice), max_wait_s).choice or usual

    try:
        own = PolicyChoice.shared_by_pools(settings)
        quickest = PolicyChoice(IDLE_GRACES_S[-1], 0.0, 0.0)
        leader = attempt(own, usual, quickest, *(usual._replace(idle_grace=grace) for grace in IDLE_GRACES_S))
        leader = attempt(
            *(leader._replace(close_after=after) for after in CLOSE_AFTERS_S),
            *(leader._replace(launch_window=window) for window in LAUNCH_WINDOWS_S),
        )
        grace_s = boot_time_s / 3 if leader.idle_grace == "auto" else leader.idle_grace
        attempt(*(leader._replace(idle_grace=float(round(grace_s * times))) for times in (0.3, 0.5, 0.75)))
    finally:
        pool.shutdown(cancel_futures=True)
    return list(results.values())


def replay_with(
    choice: PolicyChoice | None,
    jobs: Sequence[TraceJob],
    settings: Settings,
    boot_time_s: float,
    market: SpotMarket,
) -> TuningResult:
    run = replay(jobs, choice.applied_to(settings) if choice else settings, boot_time_s, market)
    return TuningResult(choice, run.cost, run.mean_wait, len(run.vms), run.never_ran)
