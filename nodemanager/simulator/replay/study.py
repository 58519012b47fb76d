"""Gathers what `simulate` finds out about one trace, and writes it as CSV and JSON files."""

import csv
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nodemanager.settings.schema import Settings
from nodemanager.simulator.fakes.cloud.spot import SpotMarket
from nodemanager.simulator.replay import figures
from nodemanager.simulator.replay.lower_bound import Bound
from nodemanager.simulator.replay.runs import (
    FITS_NO_SIZE,
    JobRun,
    Run,
    VmRun,
    offer_index_of,
    split_by_fit,
    widest_node,
)
from nodemanager.simulator.traces import Trace, TraceJob, read_trace


@dataclass(frozen=True)
class Workload:
    """A trace, with its jobs sorted into those that the configured sizes can run and those they cannot."""

    name: str
    trace: Trace
    jobs: Sequence[TraceJob]
    """The jobs that some size can run."""
    misfits: Sequence[TraceJob]
    lower_bound: float

    @classmethod
    def read(cls, path: Path, settings: Settings) -> "Workload":
        trace = read_trace(path, widest_node(settings))
        jobs, misfits = split_by_fit(trace.jobs, settings)
        return cls(path.name, trace, jobs, misfits, Bound(offer_index_of(settings).offers).cost(jobs))

    @property
    def skipped(self) -> dict[str, int]:
        counts = {**self.trace.skipped, FITS_NO_SIZE: len(self.misfits)}
        return {cause: count for cause, count in counts.items() if count}


@dataclass(frozen=True)
class Study:
    """The replay of one workload under our policy, and under any baselines."""

    workload: Workload
    boot_time_s: float
    run: Run
    baselines: Sequence[Run] = ()
    market: SpotMarket | None = None
    """The spot market that was assumed, if any pool buys spot."""

    @cached_property
    def summary(self) -> dict[str, Any]:
        workload = self.workload
        return {
            **figures.figures(self.run),
            "lower_bound": workload.lower_bound,
            "bill": figures.bill(self.run),
            "sizes": figures.by_size(self.run),
            "trace": workload.name,
            "format": workload.trace.format,
            "skipped": workload.skipped,
            "boot_time": self.boot_time_s,
            "reclaim_period": self.market.period_s if self.market else None,
            "seed": self.market.seed if self.market else None,
            "baselines": [figures.figures(run) for run in self.baselines],
        }

    def write(self, folder: Path) -> None:
        jobs = sorted([*self.run.jobs, *map(JobRun, self.workload.misfits)], key=lambda run: run.job.submit)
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
