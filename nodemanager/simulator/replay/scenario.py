"""What a replay is given, and what its reader must be told about that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from nodemanager.files.durations import format_duration
from nodemanager.model.wording import counted
from nodemanager.simulator.fakes.cloud.spot import SpotMarket
from nodemanager.simulator.replay.site import Site
from nodemanager.simulator.replay.workload import Workload
from nodemanager.simulator.traces import TraceJob
from nodemanager.simulator.traces.jobs import UNREADABLE, Doubt

_NOTABLE_SHARE = 0.01
"""The share of a history's work from which leaving it out changes the answer."""
_POOL_KEYS = ("min_nodes", "max_nodes", "max_price_per_hour", "max_job_nodes")


@dataclass(frozen=True)
class Scenario:
    """A history, the settings, and what is assumed of the cloud."""

    workload: Workload
    site: Site
    boot_time_s: float
    market: SpotMarket

    def warnings(self) -> Iterator[str]:
        """Yield what may make the answer wrong for the history as a whole."""
        workload, trace = self.workload, self.workload.trace
        if workload.cut:
            yield (
                f"Only the first {len(workload.jobs):,} of {len(workload.jobs) + workload.cut:,} jobs were "
                "replayed (--first), and every figure is for those alone."
            )
        if self._misfits_matter():
            yield self._misfits()
        if count := trace.skipped[UNREADABLE]:
            yield (
                f"{counted(count, 'row')} could not be read, so the cost may be too low. "
                f"The first is {trace.first_unreadable}."
            )
        yield from (_caveat(text, count) for text, count in trace.caveats.items() if isinstance(text, Doubt))
        yield from self.site.warnings

    def notes(self) -> Iterator[str]:
        """Yield the other assumptions, and the settings that single pools have."""
        trace = self.workload.trace
        yield f"Slurm and the cloud are models, in which a VM boots in {format_duration(self.boot_time_s)}."
        for name, pool in self.site.document.data["pools"].items():
            own = {key: pool.get(key) for key in _POOL_KEYS} | (pool.get("policy") or {})
            words = [f"{key}: {_yaml(value)}" for key, value in own.items() if value is not None]
            if words := words + ["a schedule"] * bool(pool.get("schedule")):
                yield f"Pool {name} has settings of its own: {', '.join(words)}."
        if self.workload.misfits and not self._misfits_matter():
            yield self._misfits()
        if skipped := "; ".join(f"{cause} ({count:,})" for cause, count in trace.skipped.items()):
            yield f"Rows left out: {skipped}."
        yield from (_caveat(text, n) for text, n in trace.caveats.items() if not isinstance(text, Doubt))

    def _misfit_shares(self) -> dict[str, float]:
        left_out, kept = _work(self.workload.misfits), _work(self.workload.jobs)
        return {kind: work / (work + kept[kind]) for kind, work in left_out.items() if work}

    def _misfits_matter(self) -> bool:
        return max(self._misfit_shares().values(), default=0) >= _NOTABLE_SHARE

    def _misfits(self) -> str:
        misfits = self.workload.misfits
        shares = ", ".join(
            f"{share:.1%} of the {kind} hours" for kind, share in self._misfit_shares().items()
        )
        job = max(misfits, key=lambda job: job.runtime * job.nodes * job.cpus)
        gpus = f", {counted(job.gpus, 'GPU')}" if job.gpus else ""
        return (
            f"The cost leaves out {counted(len(misfits), 'job')} that no size fits{', with ' * bool(shares)}"
            f"{shares}. The largest, {job.id[:60]}, needs {counted(job.cpus, 'CPU')}{gpus} and "
            f"{job.memory_mib:,} MiB on a node; add such a size."
        )


def _work(jobs: Sequence[TraceJob]) -> dict[str, float]:
    return {
        "CPU": sum(job.runtime * job.nodes * job.cpus for job in jobs),
        "memory": sum(job.runtime * job.nodes * job.memory_mib for job in jobs),
        "GPU": sum(job.runtime * job.nodes * job.gpus for job in jobs),
    }


def _caveat(text: str, count: int) -> str:
    return f"For {counted(count, 'job')}, {text}."


def _yaml(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
