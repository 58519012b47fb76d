"""The baseline that models Slurm's own power saving, with every size as CLOUD nodes and Weight by price."""

import math
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Sequence

from nodemanager.policy.plan import fit
from nodemanager.settings.schema import Settings
from nodemanager.simulator.fakes.cloud.spot import SpotMarket
from nodemanager.simulator.replay.baselines.base import Baseline, BaselineVm, Request, Tuning

TICK_S = 30.0
"""The interval at which Slurm looks for jobs whose nodes have booted."""


def _rank(vm: BaselineVm) -> tuple[float, int]:
    return vm.offer.price, vm.number


class PowerSave(Baseline):
    """Lets jobs share nodes, and gives each job its nodes as soon as it is submitted.

    It prefers nodes that are up, then booting ones, then powered-down ones, each by Weight. The job then
    stays bound to those nodes, even if others become idle.
    """

    title = "Slurm's own power saving"
    usual_idle_s = 300

    def __init__(self, settings: Settings, boot_time_s: float, tuning: Tuning, market: SpotMarket) -> None:
        super().__init__(settings, boot_time_s, tuning, market)
        self._with_free_cpus: list[BaselineVm] = []
        """The VMs with a free CPU, by Weight."""
        self._waiting: dict[Request, deque[int]] = {}
        """The indexes of the jobs that a limit holds back."""

    def submitted(self, index: int) -> None:
        request = self.request_of(index)
        if request in self._waiting or not self._place(index, request):
            self._waiting.setdefault(request, deque()).append(index)

    def released(self, index: int, vms: Sequence[BaselineVm]) -> None:
        component = self.jobs[index].part
        for vm in vms:
            if not vm.free.cpus:
                insort(self._with_free_cpus, vm, key=_rank)
            vm.free = fit.minus(vm.free, fit.need(component, vm.offer.machine), -1)
        self._retry()

    def removed(self, vm: BaselineVm) -> None:
        if vm.free.cpus:
            del self._with_free_cpus[bisect_left(self._with_free_cpus, _rank(vm), key=_rank)]
        self._retry()

    def _retry(self) -> None:
        for request, queue in sorted(self._waiting.items(), key=lambda entry: entry[1][0]):
            while queue and self._place(queue[0], request):
                queue.popleft()
            if not queue:
                del self._waiting[request]

    def _place(self, index: int, request: Request) -> bool:
        now, component, vms = self.loop.monotonic(), request.component, self._vms_for(request)
        if missing := component.min_nodes - len(vms):
            offer = next(
                (offer for offer in self.offers_for(request) if self.may_launch(offer, missing)), None
            )
            if offer is None:
                return False
            for _ in range(missing):
                vms.append(self.launch(offer))
                insort(self._with_free_cpus, vms[-1], key=_rank)
        for vm in vms:
            vm.free = fit.minus(vm.free, fit.need(component, vm.offer.machine))
            if not vm.free.cpus:
                del self._with_free_cpus[bisect_left(self._with_free_cpus, _rank(vm), key=_rank)]
        ready = max(vm.ready for vm in vms)
        self.start(index, vms, now if ready <= now else math.ceil(ready / TICK_S) * TICK_S)
        return True

    def _vms_for(self, request: Request) -> list[BaselineVm]:
        component = request.component
        up: list[BaselineVm] = []
        booting: list[BaselineVm] = []
        now, (cpus, memory, _, _) = self.loop.monotonic(), component.per_node
        for vm in self._with_free_cpus:
            free = vm.free
            if (
                free.cpus >= cpus
                and free.memory_mib >= memory
                and self.rule_allows(request, vm.offer)
                and fit.times(fit.need(component, vm.offer.machine), free)
            ):
                (up if vm.ready <= now else booting).append(vm)
                if len(up) == component.min_nodes:
                    break
        return (up + booting)[: component.min_nodes]
