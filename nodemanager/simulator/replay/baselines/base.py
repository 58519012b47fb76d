"""The base class of the baselines: a clock, VMs that are reclaimed or shut down when idle, and the limits."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import NamedTuple

from nodemanager.actors.runtime.loop import ScheduledCall, VirtualLoop
from nodemanager.files.units import format_duration
from nodemanager.model.demand import JobComponent
from nodemanager.model.machines import Offer, Resources
from nodemanager.policy.limits.ledger import LaunchOption, limit_caps
from nodemanager.settings.schema import Settings
from nodemanager.simulator.fakes.cloud.spot import SpotMarket
from nodemanager.simulator.fakes.slurm.state import Attempt
from nodemanager.simulator.replay.baselines.spot_rules import ALL_SPOT, SpotRule
from nodemanager.simulator.replay.runs import MOST_ATTEMPTS, JobRun, Run, VmRun, offer_index_of
from nodemanager.simulator.traces import TraceJob


class Tuning(NamedTuple):
    """What a site can set in a baseline."""

    idle_time_s: float
    spot_rule: SpotRule = ALL_SPOT


class Request(NamedTuple):
    """What a job asks for, once the spot rule has been applied to it."""

    component: JobComponent
    may_use_spot: bool


@dataclass(slots=True, eq=False)
class BaselineVm:
    """A VM in a baseline's run. Times are on the trace's clock."""

    number: int
    offer: Offer
    launched: float
    ready: float
    free: Resources
    jobs: dict[int, None] = field(default_factory=dict)
    """The indexes of the jobs that run on it, or are bound to it while it boots."""
    expiry: ScheduledCall | None = None
    reclaim: ScheduledCall | None = None
    is_gone: bool = False

    @property
    def name(self) -> str:
        return f"vm-{self.number}"


class Baseline(ABC):
    """Replays jobs under another autoscaler's policy. A subclass places the jobs and launches the VMs."""

    title: str
    """The other autoscaler's name in a sentence."""
    usual_idle_s: float

    def __init__(self, settings: Settings, boot_time_s: float, tuning: Tuning, market: SpotMarket) -> None:
        self.loop = VirtualLoop()
        self.offer_index = offer_index_of(settings)
        self.jobs: Sequence[TraceJob] = ()
        self._boot_time_s, self._tuning, self._market = boot_time_s, tuning, market
        self._buys_spot = settings.buys_spot
        self._random = Random(f"{market.seed} reclaims")
        caps = [cap for cap in limit_caps(settings) if not cap.paces]
        self._caps = {
            offer.key: [cap for cap in caps if cap.scope.covers(LaunchOption(offer, "").place)]
            for offer in self.offer_index.offers
        }
        self._used: dict[str, float] = defaultdict(float)
        self._offers: dict[Request, list[Offer]] = {}
        self._boots = 0
        self._runs: list[JobRun] = []
        self._placed: dict[int, tuple[Sequence[BaselineVm], ScheduledCall]] = {}
        """For each job that has VMs, those and the timer of its end."""
        self._gone: list[VmRun] = []

    @abstractmethod
    def submitted(self, index: int) -> None:
        """Handle the arrival of `jobs[index]`, or its return to the queue."""

    @abstractmethod
    def released(self, index: int, vms: Sequence[BaselineVm]) -> None:
        """Handle the end of `jobs[index]`, or its requeue. `vms` are those of its VMs that are still up."""

    @abstractmethod
    def removed(self, vm: BaselineVm) -> None:
        """Handle the shutdown of an idle VM, or the reclaim of any."""

    def run(self, name: str, jobs: Sequence[TraceJob]) -> Run:
        self.jobs, self._runs = jobs, [JobRun(job) for job in jobs]
        for index, job in enumerate(jobs):
            self.loop.run_until(job.submit)
            self.submitted(index)
        self.loop.run_until(math.inf)
        policy = f"{name}, idle {format_duration(self._tuning.idle_time_s)}"
        if self._buys_spot:
            policy += f", {self._tuning.spot_rule.name}"
        return Run(policy, self._runs, sorted(self._gone, key=lambda vm: vm.launched))

    def may_launch(self, offer: Offer, count: int, *, from_nothing: bool = False) -> bool:
        """Return whether the limits allow `count` more VMs or, with `from_nothing`, so many in an empty
        fleet.
        """
        return all(
            (0 if from_nothing else self._used[cap.setting]) + count * cap.charge(offer.key, offer.price)
            <= cap.ceiling + 1e-7
            for cap in self._caps[offer.key]
        )

    def request_of(self, index: int) -> Request:
        job, _, _, lost = self._runs[index]
        return Request(job.part, self._buys_spot and self._tuning.spot_rule.allows_job(job, len(lost)))

    def rule_allows(self, request: Request, offer: Offer) -> bool:
        return not offer.key.spot or (request.may_use_spot and self._tuning.spot_rule.allows_size(offer))

    def offers_for(self, request: Request) -> list[Offer]:
        """Return the offers that fit the job and that the limits could ever allow, cheapest first.

        The spot rule applies unless it would leave the job none.
        """
        if request not in self._offers:
            pools, nodes = self.offer_index.settings.pools, request.component.min_nodes
            offers = [
                offer
                for offer in self.offer_index.fitting(request.component)
                if nodes <= (pools[offer.key.pool].max_job_nodes or nodes)
                and self.may_launch(offer, nodes, from_nothing=True)
            ]
            self._offers[request] = [offer for offer in offers if self.rule_allows(request, offer)] or offers
        return self._offers[request]

    def launch(self, offer: Offer) -> BaselineVm:
        self._boots += 1
        self._count(offer, 1)
        now = self.loop.monotonic()
        vm = BaselineVm(self._boots, offer, now, now + self._boot_time_s, offer.machine.capacity)
        if offer.key.spot:
            lifetime_s = self._market.lifetime_s(offer.key.size, offer.interruptions, self._random)
            if lifetime_s < math.inf:
                vm.reclaim = self.loop.call_later(lifetime_s, partial(self._reclaim, vm))
        return vm

    def start(self, index: int, vms: Sequence[BaselineVm], start_time: float) -> None:
        for vm in vms:
            vm.jobs[index] = None
            if vm.expiry:
                vm.expiry.cancel()
        run = self._runs[index]
        self._runs[index] = run._replace(start=start_time, nodes=tuple(vm.name for vm in vms))
        self._placed[index] = vms, self.loop.call_at(start_time + run.job.runtime, partial(self._end, index))

    def start_idle_timer(self, vm: BaselineVm) -> None:
        vm.expiry = self.loop.call_later(self._tuning.idle_time_s, partial(self._expire, vm))

    def is_wanted(self, vm: BaselineVm) -> bool:
        return False

    def _end(self, index: int) -> None:
        vms, timer = self._placed.pop(index)
        timer.cancel()
        vms = [vm for vm in vms if not vm.is_gone]
        for vm in vms:
            del vm.jobs[index]
            if not vm.jobs:
                self.start_idle_timer(vm)
        self.released(index, vms)

    def _expire(self, vm: BaselineVm) -> None:
        if self.is_wanted(vm):
            self.start_idle_timer(vm)
        else:
            self._remove(vm, reclaimed=False)

    def _reclaim(self, vm: BaselineVm) -> None:
        self._remove(vm, reclaimed=True)
        now = self.loop.monotonic()
        for index in vm.jobs:
            job, start, nodes, lost = self._runs[index]
            if start is not None and start <= now:
                lost = (*lost, Attempt(start, now, nodes))
            self._runs[index] = JobRun(job, lost=lost)
            self._end(index)
        for index in vm.jobs:
            if self._runs[index].attempts < MOST_ATTEMPTS:
                self.submitted(index)

    def _remove(self, vm: BaselineVm, reclaimed: bool) -> None:
        vm.is_gone = True
        for timer in filter(None, (vm.expiry, vm.reclaim)):
            timer.cancel()
        self._count(vm.offer, -1)
        now = self.loop.monotonic()
        ready = vm.ready if vm.ready <= now else None
        self._gone.append(VmRun(vm.name, vm.offer, vm.launched, ready, now, reclaimed))
        self.removed(vm)

    def _count(self, offer: Offer, step: int) -> None:
        for cap in self._caps[offer.key]:
            self._used[cap.setting] += step * cap.charge(offer.key, offer.price)
