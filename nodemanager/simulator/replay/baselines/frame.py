"""What the baselines share: a clock, VMs that go when they have been idle, and the file's limits."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from nodemanager.actors.runtime.loop import ScheduledCall, VirtualLoop
from nodemanager.files.units import format_duration
from nodemanager.model.machines import Offer, Resources
from nodemanager.policy.limits.ledger import LaunchOption, limit_caps
from nodemanager.settings.schema import Settings
from nodemanager.simulator.replay.runs import JobRun, Run, VmRun, market_of
from nodemanager.simulator.traces import TraceJob


@dataclass(slots=True, eq=False)
class Vm:
    number: int
    offer: Offer
    launched: float
    ready: float
    free: Resources
    jobs: int = 0
    expiry: ScheduledCall | None = None

    @property
    def name(self) -> str:
        return f"vm-{self.number}"


class Baseline(ABC):
    usual_idle: float

    def __init__(self, settings: Settings, boot_time: float, idle_time: float) -> None:
        self.loop = VirtualLoop()
        self.market = market_of(settings)
        self.jobs: Sequence[TraceJob] = ()
        self._boot_time, self._idle_time = boot_time, idle_time
        caps = [cap for cap in limit_caps(settings) if not cap.paces]
        self._caps = {
            offer.key: [cap for cap in caps if cap.scope.covers(LaunchOption(offer, "").place)]
            for offer in self.market.offers
        }
        self._used: dict[str, float] = defaultdict(float)
        self._boots = 0
        self._runs: list[JobRun] = []
        self._gone: list[VmRun] = []

    @abstractmethod
    def submitted(self, index: int) -> None: ...

    @abstractmethod
    def ended(self, index: int, vms: Sequence[Vm]) -> None: ...

    @abstractmethod
    def removed(self, vm: Vm) -> None: ...

    def run(self, name: str, jobs: Sequence[TraceJob]) -> Run:
        self.jobs, self._runs = jobs, [JobRun(job) for job in jobs]
        for index, job in enumerate(jobs):
            self.loop.run_until(job.submit)
            self.submitted(index)
        self.loop.run_until(float("inf"))
        vms = sorted(self._gone, key=lambda vm: vm.launched)
        return Run(f"{name}, idle {format_duration(self._idle_time)}", self._runs, vms)

    def may_launch(self, offer: Offer, count: int, *, from_nothing: bool = False) -> bool:
        return all(
            (0 if from_nothing else self._used[cap.setting]) + count * cap.charge(offer.price)
            <= cap.ceiling + 1e-7
            for cap in self._caps[offer.key]
        )

    def offers_for(self, job: TraceJob) -> list[Offer]:
        """Cheapest first, of those that the limits could ever allow."""
        pools = self.market.settings.pools
        return [
            offer
            for offer in self.market.fitting(job.part)
            if job.nodes <= (pools[offer.key.pool].max_job_nodes or job.nodes)
            and self.may_launch(offer, job.nodes, from_nothing=True)
        ]

    def launch(self, offer: Offer) -> Vm:
        self._boots += 1
        self._count(offer, 1)
        now = self.loop.monotonic()
        return Vm(self._boots, offer, now, now + self._boot_time, offer.machine.capacity)

    def occupy(self, vm: Vm) -> None:
        vm.jobs += 1
        if vm.expiry:
            vm.expiry.cancel()

    def start(self, index: int, vms: Sequence[Vm], at: float) -> None:
        job = self.jobs[index]
        self._runs[index] = JobRun(job, at, tuple(vm.name for vm in vms))
        self.loop.call_at(at + job.runtime, partial(self._end, index, vms))

    def rest(self, vm: Vm) -> None:
        """Start its idle time."""
        vm.expiry = self.loop.call_later(self._idle_time, partial(self._expire, vm))

    def is_wanted(self, vm: Vm) -> bool:
        return False

    def _end(self, index: int, vms: Sequence[Vm]) -> None:
        for vm in vms:
            vm.jobs -= 1
            if not vm.jobs:
                self.rest(vm)
        self.ended(index, vms)

    def _expire(self, vm: Vm) -> None:
        if self.is_wanted(vm):
            self.rest(vm)
            return
        self._count(vm.offer, -1)
        self._gone.append(VmRun(vm.name, vm.offer, vm.launched, vm.ready, self.loop.monotonic()))
        self.removed(vm)

    def _count(self, offer: Offer, step: int) -> None:
        for cap in self._caps[offer.key]:
            self._used[cap.setting] += step * cap.charge(offer.price)
