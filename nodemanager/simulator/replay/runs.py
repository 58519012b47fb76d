"""What a replay gives, under any policy: when each job ran and where, and each VM's life."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nodemanager.model.machines import Offer
from nodemanager.policy.offers import make_offers
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.settings.schema import Settings
from nodemanager.simulator.fakes.cloud.state import MINIMUM_BILLED
from nodemanager.simulator.traces import TraceJob

FITS_NO_SIZE = "fits no size"


class JobRun(NamedTuple):
    job: TraceJob
    start: float | None = None
    nodes: tuple[str, ...] = ()


class VmRun(NamedTuple):
    name: str
    offer: Offer
    launched: float
    ready: float | None
    terminated: float

    @property
    def cost(self) -> float:
        return self.offer.price * max(self.terminated - self.launched, MINIMUM_BILLED) / 3600


@dataclass(frozen=True, slots=True)
class Run:
    """Times are on the trace's own clock."""

    policy: str
    jobs: Sequence[JobRun]
    vms: Sequence[VmRun]

    @property
    def cost(self) -> float:
        return sum(vm.cost for vm in self.vms)

    @property
    def waits(self) -> list[float]:
        """Of the jobs that ran."""
        return [start - job.submit for job, start, _ in self.jobs if start is not None]

    @property
    def mean_wait(self) -> float:
        waits = self.waits
        return sum(waits) / len(waits) if waits else 0.0

    @property
    def never_ran(self) -> int:
        return sum(run.start is None for run in self.jobs)


def market_of(settings: Settings) -> OfferIndex:
    return OfferIndex(settings, make_offers(settings))


def widest_node(settings: Settings) -> int:
    return max(size.cpus for pool in settings.pools.values() for size in pool.sizes.values())


def sift(jobs: Sequence[TraceJob], settings: Settings) -> tuple[list[TraceJob], list[TraceJob]]:
    """The jobs that some size can run, and the others."""
    market = market_of(settings)
    fits = {component: bool(market.fitting(component)) for component in {job.part for job in jobs}}
    return [job for job in jobs if fits[job.part]], [job for job in jobs if not fits[job.part]]
