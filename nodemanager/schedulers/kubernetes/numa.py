"""Models the kubelet's admission of pinned CPUs, whole cores and NUMA nodes, which the scheduler ignores."""

import math
from typing import NamedTuple

from nodemanager.schedulers.kubernetes.amounts import CPU, MEMORY, is_gpu, is_sidecar, read_amounts, requested
from nodemanager.schedulers.kubernetes.api import Json
from nodemanager.settings.schema import Kubelet, Size


class CpusAndGpus(NamedTuple):
    """A number of CPUs and GPUs."""

    cpus: int
    gpus: int


class PinnedResources(NamedTuple):
    """The CPUs and GPUs that each of a pod's containers would have to itself."""

    running: tuple[CpusAndGpus, ...]
    init: tuple[CpusAndGpus, ...]


class NumaNodes(NamedTuple):
    """A machine's NUMA nodes: what is free on each, and how the kubelet allocates from them."""

    free: tuple[CpusAndGpus, ...]
    """The free CPUs and GPUs of each NUMA node, or of the whole machine if the kubelet does not align."""
    counts_cpus: bool
    counts_gpus: bool
    core: int
    """The number of CPUs in whose multiples containers are pinned."""
    per_pod: bool
    """Whether a whole pod, and not only each container, must fit into one NUMA node."""

    def admit(self, pins: PinnedResources) -> "NumaNodes | str":
        """Return what is left after the pod, or why the kubelet would reject it.

        Like the kubelet, this takes the first NUMA node that fits.
        """
        running, init = (
            [
                CpusAndGpus(cpus if self.counts_cpus else 0, gpus if self.counts_gpus else 0)
                for cpus, gpus in group
            ]
            for group in pins
        )
        for share in running + init:
            if share.cpus % self.core:
                return f"pins only whole cores of {self.core} CPUs, not {share.cpus}"
        # Containers inherit an init container's CPUs, and with them its NUMA node.
        if self.per_pod or any(map(any, init)):
            whole = CpusAndGpus(sum(share.cpus for share in running), sum(share.gpus for share in running))
            stages = [whole, *init]
            running = [CpusAndGpus(max(share.cpus for share in stages), max(share.gpus for share in stages))]
        free = list(self.free)
        for cpus, gpus in running:
            index = next(
                (i for i, numa_node in enumerate(free) if numa_node.cpus >= cpus and numa_node.gpus >= gpus),
                None,
            )
            if index is None:
                counts = ((cpus, "CPUs to pin"), (gpus, "GPUs"))
                wanted = " and ".join(f"{count} {what}" for count, what in counts if count)
                return f"has no NUMA node with {wanted}" if len(free) > 1 else f"has not {wanted}"
            free[index] = CpusAndGpus(free[index].cpus - cpus, free[index].gpus - gpus)
        return self._replace(free=tuple(free))

    def after(self, pins: PinnedResources) -> "NumaNodes":
        """Return what is left beside a running pod. If it seems not to fit, assume that nothing is free."""
        left = self.admit(pins)
        return (
            left if isinstance(left, NumaNodes) else self._replace(free=(CpusAndGpus(0, 0),) * len(self.free))
        )


def numa_nodes_of(size: Size, kubelet: Kubelet, allocatable_millis: int) -> NumaNodes | None:
    """Return the NUMA nodes of an empty machine, or None if its kubelet neither pins nor aligns."""
    static = kubelet.cpu_manager_policy == "static"
    count = size.numa_nodes if kubelet.topology_manager_policy == "single-numa-node" else 1
    if not static and count == 1:
        return None
    core = size.cpus // size.cores if kubelet.full_pcpus_only and size.cores else 1
    # The static policy demands some reserve, takes it from the first cores, and loses their siblings too.
    reserved = max(math.ceil(size.cpus - allocatable_millis / 1000), math.ceil(size.reserved_cpus), 1)
    each, free = size.cpus // count, []
    for index in range(count):
        cpus = each - min(max(reserved - index * each, 0), each)
        free.append(CpusAndGpus(cpus - cpus % core, size.gpus // count))
    evenly = count > 1 and size.gpus % count == 0
    return NumaNodes(tuple(free), static, evenly, core, kubelet.topology_manager_scope == "pod")


def read_pins(spec: Json) -> PinnedResources | None:
    """Return what the pod's containers would have to themselves, or None if they would have nothing."""
    init = spec.get("initContainers") or ()
    guaranteed = not spec.get("resources") and all(map(_is_guaranteed, [*init, *spec["containers"]]))
    running: list[CpusAndGpus] = []
    once: list[CpusAndGpus] = []
    for container in [*init, *spec["containers"]]:
        amounts = requested(container)
        cpus = amounts[CPU] // 1000 if guaranteed and amounts[CPU] % 1000 == 0 else 0
        share = CpusAndGpus(cpus, sum(count for name, count in amounts.items() if is_gpu(name)))
        if not any(share):
            continue
        if container in init and not is_sidecar(container):
            once.append(share)
        else:
            running.append(share)
    return PinnedResources(tuple(running), tuple(once)) if running or once else None


def _is_guaranteed(container: Json) -> bool:
    if not (stated := (container.get("resources") or {}).get("limits")):
        return False
    limits, requests = read_amounts(stated), requested(container)
    return all(0 < limits[name] == requests[name] for name in (CPU, MEMORY))
