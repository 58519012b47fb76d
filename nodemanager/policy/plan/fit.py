"""Whether a job fits a node, and what it takes there."""

from collections.abc import Hashable, Sequence

from nodemanager.model.demand import JobComponent
from nodemanager.model.machines import ANY_PARTITION, SPOT_FEATURE, Devices, Machine, Resources

_BARE = Machine(Resources())


def mismatch(component: JobComponent, machine: Machine) -> str | None:
    """Return why the machine is unsuitable however much is free on it, as a clause about the machine."""
    if (
        component.partitions
        and machine.partitions != ANY_PARTITION
        and not component.partitions & machine.partitions
    ):
        return f"is not in partition {' or '.join(sorted(component.partitions))}"
    if component.features and not any(wanted <= machine.features for wanted in component.features):
        return f"lacks feature {'&'.join(sorted(component.features[0] - machine.features))}"
    if component.scratch_mib > machine.scratch_mib:
        return f"has {machine.scratch_mib} MiB of scratch disk, not {component.scratch_mib}"
    if component.non_preemptible and SPOT_FEATURE in machine.features:
        return "is on spot, and the job cannot be requeued"
    return component.rule(machine) if component.rule else None


def allows_node(component: JobComponent, name: str) -> bool:
    """Return whether the job's lists of required and of excluded nodes allow this one."""
    return name not in component.excluded and (component.only is None or name in component.only)


def conditions(component: JobComponent) -> Hashable:
    """Return all that `mismatch` reads of the component, as a key for caching its result."""
    return (
        component.partitions,
        component.features,
        component.scratch_mib,
        component.non_preemptible,
        component.rule,
    )


def need(component: JobComponent, machine: Machine, tasks: Sequence[int] | None = None) -> Resources:
    """Return what the component takes of this machine, with so many tasks of each group (by default one)."""
    cpus, memory, devices, detail = component.per_node
    if component.task_groups:
        counts = dict(devices)
        for task_group, count in zip(
            component.task_groups, tasks or [1] * len(component.task_groups), strict=True
        ):
            cpus += count * task_group.each.cpus
            memory += count * task_group.each.memory_mib
            for name, each in task_group.each.devices:
                counts[name] = counts.get(name, 0) + count * each
        devices = tuple(sorted(counts.items()))
    cpus = max(cpus, component.min_cpus, machine.capacity.cpus if component.all_cpus else 0) or 1
    if machine.threads_per_core > 1:
        cpus += -cpus % machine.threads_per_core
    if component.memory_per_cpu_mib:
        memory += int(cpus) * component.memory_per_cpu_mib
    if component.all_memory:
        memory = max(memory, machine.capacity.memory_mib)
    if component.sharing:
        cpus = component.sharing.cpus_taken(cpus, machine.capacity.cpus)
    return Resources(cpus, memory, devices, detail)


def is_uniform(component: JobComponent) -> bool:
    """Return whether the component takes the same of every machine that hands out single threads."""
    return not (component.all_cpus or component.all_memory or component.sharing)


def least(component: JobComponent) -> Resources:
    """Return the least that the component takes of any machine."""
    return need(component, _BARE)


def device_count(devices: Devices) -> int:
    """Return the number of devices of all kinds together, for a quick first test."""
    return sum([count for _, count in devices if count > 0]) if devices else 0


def shortfall(needed: Resources, free: Resources) -> str | None:
    """Return the first resource of which there is too little, as a clause about the machine."""
    if needed.cpus > free.cpus:
        return f"has {round(free.cpus, 3):g} CPUs, not {round(needed.cpus, 3):g}"
    if needed.memory_mib > free.memory_mib:
        return f"has {free.memory_mib} MiB of usable memory, not {needed.memory_mib}"
    have = dict(free.devices)
    for name, count in needed.devices:
        if count > have.get(name, 0):
            return f"has {have.get(name, 0)} {name}, not {count}"
    return needed.detail.shortfall(free.detail) if needed.detail else None


def misfit(component: JobComponent, machine: Machine) -> str | None:
    """Return why this machine, even when empty, could not be one of the component's nodes."""
    return mismatch(component, machine) or shortfall(need(component, machine), machine.capacity)


def times(needed: Resources, free: Resources) -> int:
    """Return how many times `needed` fits into `free`."""
    cpus, memory, devices, detail = needed
    count = free.cpus // cpus
    if memory and free.memory_mib < count * memory:
        count = free.memory_mib // memory
    if devices and count > 0:
        have = dict(free.devices)
        for name, each in devices:
            if each:
                count = min(count, have.get(name, 0) // each)
    if count <= 0:
        return 0
    return int(detail.times(free.detail, int(count)) if detail else count)


def share_of(component: JobComponent, machine: Machine) -> float:
    """Return the largest share that the component takes of the machine's CPUs, memory or GPUs."""
    needed, has = need(component, machine), machine.capacity
    pairs = (needed.cpus, has.cpus), (needed.memory_mib, has.memory_mib), (needed.gpus, has.gpus)
    return min(max((part / whole for part, whole in pairs if whole), default=1.0), 1.0)


def minus(free: Resources, needed: Resources, count: int = 1) -> Resources:
    cpus, memory, devices, detail = free
    if needed.detail:
        detail = needed.detail.taken_from(detail, count)
    if needed.devices:
        taken = dict(needed.devices)
        devices = tuple([(name, have - count * taken.get(name, 0)) for name, have in devices])
    return Resources(cpus - count * needed.cpus, memory - count * needed.memory_mib, devices, detail)


def vms_needed(component: JobComponent, machine: Machine) -> int | None:
    """Return how many empty machines of this kind the component needs, or None if that is too many."""
    return Spread(component).more_needed(machine)


class Spread:
    """Lays one component over nodes, one node at a time. Each node takes as many tasks as it can."""

    def __init__(self, component: JobComponent) -> None:
        self.component = component
        self.nodes = 0
        self._left = [task_group.tasks for task_group in component.task_groups]

    def copy(self) -> "Spread":
        other = Spread(self.component)
        other.nodes, other._left = self.nodes, list(self._left)
        return other

    @property
    def complete(self) -> bool:
        return self.nodes >= self.component.min_nodes and all(left <= 0 for left in self._left)

    def tasks_on(self, machine: Machine, free: Resources) -> list[int] | None:
        """Return the most tasks of each group that the next node could take, or None if not even one each."""
        tasks = [1] * len(self._left)
        if not times(need(self.component, machine, tasks), free):
            return None
        later_nodes = max(self.component.min_nodes - self.nodes - 1, 0)
        for index, task_group in enumerate(self.component.task_groups):
            low, high = 1, min(self._left[index] - later_nodes, task_group.most_per_node or task_group.tasks)
            while low < high:
                tasks[index] = (low + high + 1) // 2
                if times(need(self.component, machine, tasks), free):
                    low = tasks[index]
                else:
                    high = tasks[index] - 1
            tasks[index] = low
        return tasks

    def add(self, machine: Machine, free: Resources) -> Resources | None:
        """Use this node too and return what is taken there, or return None if it cannot be used."""
        if self.nodes >= self.component.max_nodes or (tasks := self.tasks_on(machine, free)) is None:
            return None
        self.nodes += 1
        self._left = [left - count for left, count in zip(self._left, tasks, strict=True)]
        return need(self.component, machine, tasks)

    def more_needed(self, machine: Machine) -> int | None:
        """Return how many more empty machines of this kind complete it, or None if no allowed number does."""
        if (tasks := self.tasks_on(machine, machine.capacity)) is None:
            return None
        by_group = (-(-left // count) for left, count in zip(self._left, tasks, strict=True))
        count = max([self.component.min_nodes - self.nodes, *by_group])
        return count if self.nodes + count <= self.component.max_nodes else None
