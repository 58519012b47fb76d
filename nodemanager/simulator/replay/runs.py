"""The result of a replay under any policy: when and where each job ran, and the life of each VM."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nodemanager.model.machines import Offer
from nodemanager.policy.offers import make_offers
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.settings.schema import Settings
from nodemanager.simulator.fakes.cloud.state import MINIMUM_BILLED_S
from nodemanager.simulator.fakes.slurm.state import Attempt
from nodemanager.simulator.traces import TraceJob

FITS_NO_SIZE = "fits no size"
MOST_ATTEMPTS = 100
"""The number of runs after which a replay gives a job up. On spot alone, a long one might never finish."""


class JobRun(NamedTuple):
    """The start time and nodes of the run in which a job finished. `start` is None if it never did."""

    job: TraceJob
    start: float | None = None
    nodes: tuple[str, ...] = ()
    lost: tuple[Attempt, ...] = ()
    """The runs whose work was lost to a reclaim."""

    @property
    def attempts(self) -> int:
        return len(self.lost) + (self.start is not None)


class VmRun(NamedTuple):
    """One VM's life. `ready` is None if it never joined the scheduler."""

    name: str
    offer: Offer
    launched: float
    ready: float | None
    terminated: float
    reclaimed: bool = False

    @property
    def cost(self) -> float:
        return self.offer.price * max(self.terminated - self.launched, MINIMUM_BILLED_S) / 3600


@dataclass(frozen=True, slots=True)
class Run:
    """The jobs and VMs of one replay. Times are on the trace's own clock."""

    policy: str
    jobs: Sequence[JobRun]
    vms: Sequence[VmRun]

    @property
    def cost(self) -> float:
        return sum(vm.cost for vm in self.vms)

    @property
    def waits(self) -> list[float]:
        """The wait of each job that ran, in seconds. It lasts until the last attempt, so lost work counts."""
        return [run.start - run.job.submit for run in self.jobs if run.start is not None]

    @property
    def mean_wait(self) -> float:
        waits = self.waits
        return sum(waits) / len(waits) if waits else 0.0

    @property
    def never_ran(self) -> int:
        return sum(run.start is None for run in self.jobs)

    @property
    def restarted(self) -> int:
        return sum(bool(run.lost) for run in self.jobs)


def offer_index_of(settings: Settings) -> OfferIndex:
    return OfferIndex(settings, make_offers(settings))


def widest_node(settings: Settings) -> int:
    return max(size.cpus for pool in settings.pools.values() for size in pool.sizes.values())


def split_by_fit(jobs: Sequence[TraceJob], settings: Settings) -> tuple[list[TraceJob], list[TraceJob]]:
    """Return the jobs that some size can run, and those that none can."""
    offer_index = offer_index_of(settings)
    fits = {component: bool(offer_index.fitting(component)) for component in {job.part for job in jobs}}
    return [job for job in jobs if fits[job.part]], [job for job in jobs if not fits[job.part]]
