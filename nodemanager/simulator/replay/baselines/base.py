"""The base class of the baselines: a clock, VMs that shut down when idle, and the configured limits."""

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
from nodemanager.simulator.replay.runs import JobRun, Run, VmRun, offer_index_of
from nodemanager.simulator.traces import TraceJob


@dataclass(slots=True, eq=False)
class BaselineVm:
    """A VM in a baseline's run. Times are on the trace's clock."""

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
    """Replays jobs under another autoscaler's policy. A subclass places the jobs and launches the VMs."""

    usual_idle_s: float

    def __init__(self, settings: Settings, boot_time_s: float, idle_time_s: float) -> None:
        self.loop = VirtualLoop()
        self.offer_index = offer_index_of(settings)
        self.jobs: Sequence[TraceJob] = ()
        self._boot_time_s, self._idle_time_s = boot_time_s, idle_time_s
        caps = [cap for cap in limit_caps(settings) if not cap.paces]
        self._caps = {
            offer.key: [cap for cap in caps if cap.scope.covers(LaunchOption(offer, "").place)]
            for offer in self.offer_index.offers
        }
        self._used: dict[str, float] = defaultdict(float)
        self._boots = 0
        self._runs: list[JobRun] = []
        self._gone: list[VmRun] = []

    @abstractmethod
    def submitted(self, index: int) -> None:
        """Handle the arrival of `jobs[index]`."""

    @abstractmethod
    def ended(self, index: int, vms: Sequence[BaselineVm]) -> None:
        """Handle the end of `jobs[index]`, which ran on `vms`."""

    @abstractmethod
    def removed(self, vm: BaselineVm) -> None:
        """Handle the shutdown of an idle VM."""

    def run(self, name: str, jobs: Sequence[TraceJob]) -> Run:
        self.jobs, self._runs = jobs, [JobRun(job) for job in jobs]
        for index, job in enumerate(jobs):
            self.loop.run_until(job.submit)
            self.submitted(index)
        self.loop.run_until(float("inf"))
        vms = sorted(self._gone, key=lambda vm: vm.launched)
        return Run(f"{name}, idle {format_duration(self._idle_time_s)}", self._runs, vms)

    def may_launch(self, offer: Offer, count: int, *, from_nothing: bool = False) -> bool:
        """Return whether the limits allow `count` more VMs or, with `from_nothing`, so many in an empty
        fleet.
        """
        return all(
            (0 if from_nothing else self._used[cap.setting]) + count * cap.charge(offer.key, offer.price)
            <= cap.ceiling + 1e-7
            for cap in self._caps[offer.key]
        )

    def offers_for(self, job: TraceJob) -> list[Offer]:
        """Return the offers that fit the job and that the limits could ever allow, cheapest first."""
        pools = self.offer_index.settings.pools
        return [
            offer
            for offer in self.offer_index.fitting(job.part)
            if job.nodes <= (pools[offer.key.pool].max_job_nodes or job.nodes)
            and self.may_launch(offer, job.nodes, from_nothing=True)
        ]

    def launch(self, offer: Offer) -> BaselineVm:
        self._boots += 1
        self._count(offer, 1)
        now = self.loop.monotonic()
        return BaselineVm(self._boots, offer, now, now + self._boot_time_s, offer.machine.capacity)

    def occupy(self, vm: BaselineVm) -> None:
        vm.jobs += 1
        if vm.expiry:
            vm.expiry.cancel()

    def start(self, index: int, vms: Sequence[BaselineVm], start_time: float) -> None:
        job = self.jobs[index]
        self._runs[index] = JobRun(job, start_time, tuple(vm.name for vm in vms))
        self.loop.call_at(start_time + job.runtime, partial(self._end, index, vms))

    def start_idle_timer(self, vm: BaselineVm) -> None:
        vm.expiry = self.loop.call_later(self._idle_time_s, partial(self._expire, vm))

    def is_wanted(self, vm: BaselineVm) -> bool:
        return False

    def _end(self, index: int, vms: Sequence[BaselineVm]) -> None:
        for vm in vms:
            vm.jobs -= 1
            if not vm.jobs:
                self.start_idle_timer(vm)
        self.ended(index, vms)

    def _expire(self, vm: BaselineVm) -> None:
        if self.is_wanted(vm):
            self.start_idle_timer(vm)
            return
        self._count(vm.offer, -1)
        self._gone.append(VmRun(vm.name, vm.offer, vm.launched, vm.ready, self.loop.monotonic()))
        self.removed(vm)

    def _count(self, offer: Offer, step: int) -> None:
        for cap in self._caps[offer.key]:
            self._used[cap.setting] += step * cap.charge(offer.key, offer.price)
