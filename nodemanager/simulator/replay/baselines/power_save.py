"""Slurm's own power saving, with every size defined as CLOUD nodes and Weight by price.

Jobs share nodes. Each is given its nodes as it is submitted: those that are up before those that boot, and
those before any that is powered down, each by Weight. It then stays bound to them, whatever falls idle.
"""

import math
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Sequence

from nodemanager.model.demand import JobComponent
from nodemanager.model.machines import Offer
from nodemanager.policy.plan import fit
from nodemanager.settings.schema import Settings
from nodemanager.simulator.replay.baselines.frame import Baseline, Vm

TICK = 30.0
"""Slurm looks this often for jobs whose nodes have booted."""


def _rank(vm: Vm) -> tuple[float, int]:
    return vm.offer.price, vm.number


class PowerSave(Baseline):
    usual_idle = 300

    def __init__(self, settings: Settings, boot_time: float, idle_time: float) -> None:
        super().__init__(settings, boot_time, idle_time)
        self._roomy: list[Vm] = []
        """Those with a free CPU, by Weight."""
        self._offers: dict[JobComponent, list[Offer]] = {}
        self._waiting: dict[JobComponent, deque[int]] = {}
        """For a limit."""

    def submitted(self, index: int) -> None:
        job = self.jobs[index]
        if (component := job.part) not in self._offers:
            self._offers[component] = self.offers_for(job)
        if component in self._waiting or not self._place(index, component):
            self._waiting.setdefault(component, deque()).append(index)

    def ended(self, index: int, vms: Sequence[Vm]) -> None:
        component = self.jobs[index].part
        for vm in vms:
            if not vm.free.cpus:
                insort(self._roomy, vm, key=_rank)
            vm.free = fit.minus(vm.free, fit.need(component, vm.offer.machine), -1)
        self._retry()

    def removed(self, vm: Vm) -> None:
        del self._roomy[bisect_left(self._roomy, _rank(vm), key=_rank)]
        self._retry()

    def _retry(self) -> None:
        for component, queue in sorted(self._waiting.items(), key=lambda entry: entry[1][0]):
            while queue and self._place(queue[0], component):
                queue.popleft()
            if not queue:
                del self._waiting[component]

    def _place(self, index: int, component: JobComponent) -> bool:
        now, vms = self.loop.monotonic(), self._room_for(component)
        if missing := component.min_nodes - len(vms):
            offer = next(
                (offer for offer in self._offers[component] if self.may_launch(offer, missing)), None
            )
            if offer is None:
                return False
            for _ in range(missing):
                vms.append(self.launch(offer))
                insort(self._roomy, vms[-1], key=_rank)
        for vm in vms:
            self.occupy(vm)
            vm.free = fit.minus(vm.free, fit.need(component, vm.offer.machine))
            if not vm.free.cpus:
                del self._roomy[bisect_left(self._roomy, _rank(vm), key=_rank)]
        ready = max(vm.ready for vm in vms)
        self.start(index, vms, now if ready <= now else math.ceil(ready / TICK) * TICK)
        return True

    def _room_for(self, component: JobComponent) -> list[Vm]:
        up: list[Vm] = []
        booting: list[Vm] = []
        now, (cpus, memory, _, _) = self.loop.monotonic(), component.per_node
        for vm in self._roomy:
            free = vm.free
            if (
                free.cpus >= cpus
                and free.memory_mib >= memory
                and fit.times(fit.need(component, vm.offer.machine), free)
            ):
                (up if vm.ready <= now else booting).append(vm)
                if len(up) == component.min_nodes:
                    break
        return (up + booting)[: component.min_nodes]
