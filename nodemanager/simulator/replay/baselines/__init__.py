"""Other autoscalers' policies on the same history, sizes, boot time and limits.

Where their behaviour is in doubt they get the benefit of it: they see every change at once, and a VM's bill
ends the moment that its idle time does.
"""

from collections.abc import Sequence

from nodemanager.settings.schema import Settings
from nodemanager.simulator.replay.baselines.arvados import Arvados
from nodemanager.simulator.replay.baselines.frame import Baseline
from nodemanager.simulator.replay.baselines.power_save import PowerSave
from nodemanager.simulator.replay.runs import Run
from nodemanager.simulator.traces import TraceJob

BASELINES: dict[str, type[Baseline]] = {"arvados": Arvados, "slurm-power-save": PowerSave}
IDLE_TIMES = (1, 10, 30, 60, 90, 150, 300, 600)


def usual_and_best(
    name: str, jobs: Sequence[TraceJob], settings: Settings, boot_time: float
) -> tuple[Run, Run]:
    """At its usual idle time, and at whichever of IDLE_TIMES is cheapest on these very jobs."""
    kind = BASELINES[name]
    usual = best = kind(settings, boot_time, kind.usual_idle).run(name, jobs)
    for idle in IDLE_TIMES:
        if idle != kind.usual_idle:
            run = kind(settings, boot_time, idle).run(name, jobs)
            best = min(best, run, key=lambda run: (run.never_ran, run.cost))
    return usual, best
