"""Models of other autoscalers' policies, run on the same history, sizes, boot time and limits as ours.

Where their behaviour is in doubt, the models favour them: they see every change at once, a reclaimed job is
requeued at once, and a VM's bill ends the moment that its idle time does.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from nodemanager.settings.schema import Settings
from nodemanager.simulator.fakes.cloud.spot import SpotMarket
from nodemanager.simulator.replay.baselines.arvados import Arvados
from nodemanager.simulator.replay.baselines.base import Baseline, Tuning
from nodemanager.simulator.replay.baselines.power_save import PowerSave
from nodemanager.simulator.replay.baselines.spot_rules import ALL_SPOT, SPOT_RULES
from nodemanager.simulator.replay.runs import Run
from nodemanager.simulator.traces import TraceJob

BASELINES: dict[str, type[Baseline]] = {"arvados": Arvados, "slurm-power-save": PowerSave}
DEFAULT_BASELINE = "slurm-power-save"
"""What a Slurm site would use in place of nodemanager."""
IDLE_TIMES_S = (1, 10, 30, 60, 90, 150, 300, 600)
_FIRST_IDLE_TIME_S = 30


class BaselineRun(NamedTuple):
    """A run of one of BASELINES. It is both usual and best if the usual setting is the cheapest."""

    name: str
    run: Run
    is_usual: bool
    is_best: bool

    @property
    def setting(self) -> str:
        labels = ["as usually set"] * self.is_usual + ["at its best in hindsight"] * self.is_best
        return ", and ".join(labels)


def run_baselines(
    names: Sequence[str], jobs: Sequence[TraceJob], settings: Settings, boot_time_s: float, market: SpotMarket
) -> list[BaselineRun]:
    runs = []
    for name in names:
        usual, best = usual_and_best(name, jobs, settings, boot_time_s, market)
        is_same = usual.policy == best.policy
        runs.append(BaselineRun(name, usual, is_usual=True, is_best=is_same))
        if not is_same:
            runs.append(BaselineRun(name, best, is_usual=False, is_best=True))
    return runs


def usual_and_best(
    name: str,
    jobs: Sequence[TraceJob],
    settings: Settings,
    boot_time_s: float,
    market: SpotMarket = SpotMarket(),  # noqa: B008 - a tuple, and so safe to share
) -> tuple[Run, Run]:
    """Run a baseline as it is usually set up, and as it costs least here in hindsight."""
    kind = BASELINES[name]
    best = best_tuning(name, jobs, settings, boot_time_s, [market])
    usual_run, best_run = (
        kind(settings, boot_time_s, tuning, market).run(name, jobs)
        for tuning in (Tuning(kind.usual_idle_s), best)
    )
    return usual_run, best_run


def best_tuning(
    name: str, jobs: Sequence[TraceJob], settings: Settings, boot_time_s: float, markets: Sequence[SpotMarket]
) -> Tuning:
    """Return the idle time and spot rule that cost least over these markets together.

    The two are varied in turn, until neither improves.
    """
    kind = BASELINES[name]
    rules = SPOT_RULES if settings.buys_spot else (ALL_SPOT,)

    @cache
    def outcome(tuning: Tuning) -> tuple[int, float]:
        runs = [kind(settings, boot_time_s, tuning, market).run(name, jobs) for market in markets]
        return sum(run.never_ran for run in runs), sum(run.cost for run in runs)

    best, before = Tuning(_FIRST_IDLE_TIME_S), None
    while best != before:
        before = best
        best = min((best._replace(spot_rule=rule) for rule in rules), key=outcome)
        best = min((best._replace(idle_time_s=idle_s) for idle_s in IDLE_TIMES_S), key=outcome)
    return best
