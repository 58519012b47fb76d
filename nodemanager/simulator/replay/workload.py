"""A job history as the configured sizes can run it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from nodemanager.settings.schema import Settings
from nodemanager.simulator.replay.lower_bound import Bound
from nodemanager.simulator.replay.runs import FITS_NO_SIZE, offer_index_of, split_by_fit, widest_node
from nodemanager.simulator.traces import Trace, TraceJob, read_trace
from nodemanager.simulator.traces.jobs import share

_SPREAD = "no size is as large as its nodes, so its tasks are spread over more of them"


@dataclass(frozen=True)
class Workload:
    """A trace, with its jobs sorted into those that the configured sizes can run and those they cannot."""

    name: str
    trace: Trace
    jobs: Sequence[TraceJob]
    """The jobs that some size can run."""
    misfits: Sequence[TraceJob]
    lower_bound: float
    cut: int = 0
    """The number of later jobs that were dropped to save time."""

    @classmethod
    def read(cls, path: Path, settings: Settings) -> "Workload":
        trace = read_trace(path, widest_node(settings))
        _spread_to_fit(trace, settings)
        jobs, misfits = split_by_fit(trace.jobs, settings)
        return cls(path.name, trace, jobs, misfits, _lower_bound(jobs, settings))

    def first(self, count: int | None, settings: Settings) -> "Workload":
        """Return the workload of only the first jobs."""
        jobs = self.jobs[:count]
        if not (cut := len(self.jobs) - len(jobs)):
            return self
        misfits = [job for job in self.misfits if job.submit <= jobs[-1].submit]
        return replace(self, jobs=jobs, misfits=misfits, lower_bound=_lower_bound(jobs, settings), cut=cut)

    @property
    def skipped(self) -> dict[str, int]:
        counts = {**self.trace.skipped, FITS_NO_SIZE: len(self.misfits)}
        return {cause: count for cause, count in counts.items() if count}

    @property
    def period(self) -> tuple[float, float]:
        """The first arrival, and the last end had no job waited."""
        jobs = self.jobs or self.misfits
        return jobs[0].submit, max(job.submit + job.runtime for job in jobs)


def _lower_bound(jobs: Sequence[TraceJob], settings: Settings) -> float:
    return Bound(offer_index_of(settings).offers).cost(jobs)


def _spread_to_fit(trace: Trace, settings: Settings) -> None:
    """Give each divisible job that fits no size the fewest nodes on which it does fit, as Slurm would."""
    offer_index, widest = offer_index_of(settings), widest_node(settings)

    @cache
    def fitting(shape: TraceJob) -> TraceJob:
        if offer_index.fitting(shape.part):
            return shape
        cpus, memory, gpus = (shape.nodes * each for each in (shape.cpus, shape.memory_mib, shape.gpus))
        for most_cpus in range(min(shape.cpus - 1, widest), 0, -1):
            nodes = share(cpus, most_cpus)
            if 0 < gpus < nodes:
                break
            wider = TraceJob("", 0, 0, share(cpus, nodes), share(memory, nodes), share(gpus, nodes), nodes)
            if offer_index.fitting(wider.part):
                return wider
        return shape

    for index, job in enumerate(trace.jobs):
        if job in trace.divisible:
            new = fitting(TraceJob("", 0, 0, job.cpus, job.memory_mib, job.gpus, job.nodes))
            if new.nodes != job.nodes:
                trace.caveats[_SPREAD] += 1
                trace.jobs[index] = job._replace(
                    cpus=new.cpus, memory_mib=new.memory_mib, gpus=new.gpus, nodes=new.nodes
                )
