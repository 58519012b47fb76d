"""Searches the policy's settings for the cheapest that meets a mean wait, by replaying one trace for each."""

import logging
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Literal, NamedTuple

from nodemanager.settings.schema import Policy, Settings
from nodemanager.simulator.replay.runner import replay
from nodemanager.simulator.traces import TraceJob

GRACES = (10.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0)
CLOSINGS = (0.0, 30.0, 90.0, 600.0)
WINDOWS = (0.0, 20.0, 60.0)
MOST_REPLAYS = 2 + len(GRACES) + 1 + len(CLOSINGS) + len(WINDOWS) + 3


class Choice(NamedTuple):
    """The keys of `policy` that trade cost against wait."""

    idle_grace: float | Literal["auto"]
    close_after: float
    launch_window: float

    @classmethod
    def of(cls, policy: Policy) -> "Choice":
        return cls(policy.idle_grace, policy.close_after, policy.launch_window)

    def applied_to(self, settings: Settings) -> Settings:
        def changed(section: Any) -> Any:
            return section.model_copy(update={"policy": section.policy.model_copy(update=self._asdict())})

        pools = {name: changed(pool) for name, pool in settings.pools.items()}
        return settings.model_copy(update={"pools": pools, "policy": changed(settings).policy})


class Trial(NamedTuple):
    choice: Choice
    cost: float
    mean_wait: float
    boots: int
    never_ran: int


def best(trials: Iterable[Trial], max_wait: float) -> Trial:
    """The cheapest that meets the wait; failing that, the quickest. Leaving jobs out is no way to save."""
    return min(trials, key=lambda trial: (trial.never_ran, max(trial.mean_wait, max_wait), trial.cost))


def search(
    jobs: Sequence[TraceJob],
    settings: Settings,
    boot_time: float,
    max_wait: float,
    processes: int,
    progress: Callable[[int], None],
) -> list[Trial]:
    """One key at a time, from the best so far. The first trial is of the file's own top-level policy."""
    trials: dict[Choice, Trial] = {}
    pool = ProcessPoolExecutor(processes, initializer=logging.disable, initargs=(logging.ERROR,))

    def attempt(*choices: Choice) -> Choice:
        new = [choice for choice in dict.fromkeys(choices) if choice not in trials]
        for future in [pool.submit(_try, choice, jobs, settings, boot_time) for choice in new]:
            trial = future.result()
            trials[trial.choice] = trial
            progress(len(trials))
        return best(trials.values(), max_wait).choice

    try:
        own, usual = Choice.of(settings.policy), Choice.of(Policy())
        hasty = Choice(GRACES[-1], 0.0, 0.0)
        lead = attempt(own, usual, hasty, *(usual._replace(idle_grace=grace) for grace in GRACES))
        lead = attempt(
            *(lead._replace(close_after=after) for after in CLOSINGS),
            *(lead._replace(launch_window=window) for window in WINDOWS),
        )
        now = boot_time / 3 if lead.idle_grace == "auto" else lead.idle_grace
        attempt(*(lead._replace(idle_grace=float(round(now * times))) for times in (0.3, 0.5, 0.75)))
    finally:
        pool.shutdown(cancel_futures=True)
    return list(trials.values())


def _try(choice: Choice, jobs: Sequence[TraceJob], settings: Settings, boot_time: float) -> Trial:
    run = replay(jobs, choice.applied_to(settings), boot_time)
    return Trial(choice, run.cost, run.mean_wait, len(run.vms), run.never_ran)
