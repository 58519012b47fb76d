"""Gathers what `simulate` finds out about one trace, and writes it as CSV and JSON files."""

import csv
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nodemanager.simulator.replay import figures
from nodemanager.simulator.replay.answer import Answer, for_replay
from nodemanager.simulator.replay.baselines import BaselineRun
from nodemanager.simulator.replay.policy_search import TuningResult
from nodemanager.simulator.replay.runs import JobRun, Run, VmRun
from nodemanager.simulator.replay.scenario import Scenario
from nodemanager.simulator.replay.workload import Workload as Workload


@dataclass(frozen=True)
class Study:
    """The replay of one workload under our policy, and under any baselines."""

    scenario: Scenario
    run: Run
    baselines: Sequence[BaselineRun] = ()
    with_defaults: TuningResult | None = None
    """The replay with the default values of the keys that `tune` varies, if the file has others."""

    @cached_property
    def answer(self) -> Answer:
        return for_replay(self.scenario, self.run, self.baselines, self.with_defaults)

    @cached_property
    def summary(self) -> dict[str, Any]:
        scenario, workload = self.scenario, self.scenario.workload
        market = scenario.market if scenario.site.settings.buys_spot else None
        return {
            **self.answer.as_json(),
            **figures.figures(self.run),
            "lower_bound": workload.lower_bound,
            "bill": figures.bill(self.run),
            "sizes": figures.by_size(self.run),
            "trace": workload.name,
            "format": workload.trace.format,
            "skipped": workload.skipped,
            "boot_time": scenario.boot_time_s,
            "reclaim_period": market.period_s if market else None,
            "seed": market.seed if market else None,
            "baselines": list(map(figures.of_baseline, self.baselines)),
        }

    def write(self, folder: Path) -> None:
        misfits = self.scenario.workload.misfits
        jobs = sorted([*self.run.jobs, *map(JobRun, misfits)], key=lambda run: run.job.submit)
        _write_csv(folder / "jobs.csv", "id,submit,start,end,nodes,attempts", map(_job_row, jobs))
        header = "name,size,price,launched,ready,terminated,market,reclaimed"
        _write_csv(folder / "nodes.csv", header, map(_vm_row, self.run.vms))
        (folder / "summary.json").write_text(json.dumps(self.summary, indent=2) + "\n", encoding="utf-8")


def _vm_row(vm: VmRun) -> tuple[object, ...]:
    times = map(_format_seconds, (vm.launched, vm.ready, vm.terminated))
    market = "spot" if vm.offer.key.spot else "on_demand"
    return vm.name, vm.offer.key.size, vm.offer.price, *times, market, int(vm.reclaimed)


def _job_row(run: JobRun) -> tuple[object, ...]:
    job, start, nodes, _ = run
    # A spreadsheet would run such an id as a formula.
    name = f"'{job.id}" if job.id.startswith(("=", "+", "-", "@")) else job.id
    end = None if start is None else start + job.runtime
    return name, *map(_format_seconds, (job.submit, start, end)), " ".join(nodes), run.attempts


def _format_seconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.6f}".rstrip("0").rstrip(".")


def _write_csv(path: Path, header: str, rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header.split(","))
        writer.writerows(rows)
