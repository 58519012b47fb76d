"""Models of other autoscalers' policies, run on the same history, sizes, boot time and limits as ours.

Where their behaviour is in doubt, the models favour them: they see every change at once, and a VM's bill ends
the moment that its idle time does.
"""

from collections.abc import Sequence

from nodemanager.settings.schema import Settings
from nodemanager.simulator.replay.baselines.arvados import Arvados
from nodemanager.simulator.replay.baselines.base import Baseline
from nodemanager.simulator.replay.baselines.power_save import PowerSave
from nodemanager.simulator.replay.runs import Run
from nodemanager.simulator.traces import TraceJob

BASELINES: dict[str, type[Baseline]] = {"arvados": Arvados, "slurm-power-save": PowerSave}
IDLE_TIMES_S = (1, 10, 30, 60, 90, 150, 300, 600)


def usual_and_best(
    name: str, jobs: Sequence[TraceJob], settings: Settings, boot_time_s: float
) -> tuple[Run, Run]:
    """Run a baseline at its usual idle time, and at the one of `IDLE_TIMES_S` that costs least here."""
    kind = BASELINES[name]
    usual = best = kind(settings, boot_time_s, kind.usual_idle_s).run(name, jobs)
    for idle in IDLE_TIMES_S:
        if idle != kind.usual_idle_s:
            run = kind(settings, boot_time_s, idle).run(name, jobs)
            best = min(best, run, key=lambda run: (run.never_ran, run.cost))
    return usual, best
