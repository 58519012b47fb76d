"""Whether a job fits a node, and what it takes there."""

from collections.abc import Hashable, Sequence

from nodemanager.model.demand import Part
from nodemanager.model.machines import SPOT_FEATURE, Devices, Machine, Resources
from nodemanager.policy.offers import ANY_PARTITION

_BARE = Machine(Resources())


def mismatch(part: Part, machine: Machine) -> str | None:
    """Why no amount of free room on this machine would do, as a clause about the machine."""
    if part.partitions and machine.partitions != ANY_PARTITION and not part.partitions & machine.partitions:
        return f"is not in partition {' or '.join(sorted(part.partitions))}"
    if part.features and not any(wanted <= machine.features for wanted in part.features):
        return f"lacks feature {'&'.join(sorted(part.features[0] - machine.features))}"
    if part.scratch_mib > machine.scratch_mib:
        return f"has {machine.scratch_mib} MiB of scratch disk, not {part.scratch_mib}"
    if part.steady and SPOT_FEATURE in machine.features:
        return "is on spot, and the job cannot be requeued"
    return part.rule(machine) if part.rule else None


def conditions(part: Part) -> Hashable:
    """All that `mismatch` reads of it."""
    return part.partitions, part.features, part.scratch_mib, part.steady, part.rule


def need(part: Part, machine: Machine, units: Sequence[int] | None = None) -> Resources:
    """What the part takes of this machine with so many units of each portion; by default, one of each."""
    cpus, memory, devices, detail = part.per_node
    if part.portions:
        counts = dict(devices)
        for portion, count in zip(part.portions, units or [1] * len(part.portions), strict=True):
            cpus += count * portion.each.cpus
            memory += count * portion.each.memory_mib
            for name, each in portion.each.devices:
                counts[name] = counts.get(name, 0) + count * each
        devices = tuple(sorted(counts.items()))
    cpus = max(cpus, part.min_cpus, machine.capacity.cpus if part.all_cpus else 0) or 1
    if machine.threads_per_core > 1:
        cpus += -cpus % machine.threads_per_core
    if part.memory_per_cpu_mib:
        memory += int(cpus) * part.memory_per_cpu_mib
    if part.all_memory:
        memory = max(memory, machine.capacity.memory_mib)
    return Resources(cpus, memory, devices, detail)


def is_uniform(part: Part) -> bool:
    """Whether it takes the same of every machine that hands out single threads."""
    return not (part.all_cpus or part.all_memory)


def least(part: Part) -> Resources:
    """What it takes at least, of any machine."""
    return need(part, _BARE)


def device_count(devices: Devices) -> int:
    """Of all kinds together, for a quick first test."""
    return sum([count for _, count in devices if count > 0]) if devices else 0


def shortfall(needed: Resources, free: Resources) -> str | None:
    """The first thing of which there is too little, as a clause about the machine."""
    if needed.cpus > free.cpus:
        return f"has {round(free.cpus, 3):g} CPUs, not {round(needed.cpus, 3):g}"
    if needed.memory_mib > free.memory_mib:
        return f"has {free.memory_mib} MiB of usable memory, not {needed.memory_mib}"
    have = dict(free.devices)
    for name, count in needed.devices:
        if count > have.get(name, 0):
            return f"has {have.get(name, 0)} {name}, not {count}"
    return needed.detail.shortfall(free.detail) if needed.detail else None


def misfit(part: Part, machine: Machine) -> str | None:
    """Why this machine, when empty, could not be one of the part's nodes."""
    return mismatch(part, machine) or shortfall(need(part, machine), machine.capacity)


def times(needed: Resources, free: Resources) -> int:
    """How many times `needed` fits into `free`."""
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


def minus(free: Resources, needed: Resources, count: int = 1) -> Resources:
    cpus, memory, devices, detail = free
    if needed.detail:
        detail = needed.detail.taken_from(detail, count)
    if needed.devices:
        taken = dict(needed.devices)
        devices = tuple([(name, have - count * taken.get(name, 0)) for name, have in devices])
    return Resources(cpus - count * needed.cpus, memory - count * needed.memory_mib, devices, detail)


class Spread:
    """Lays one part over nodes, one node at a time, each taking as many units as it can."""

    def __init__(self, part: Part) -> None:
        self.part = part
        self.nodes = 0
        self._left = [portion.units for portion in part.portions]

    def copy(self) -> "Spread":
        twin = Spread(self.part)
        twin.nodes, twin._left = self.nodes, list(self._left)
        return twin

    @property
    def complete(self) -> bool:
        return self.nodes >= self.part.min_nodes and all(left <= 0 for left in self._left)

    def units_on(self, machine: Machine, free: Resources) -> list[int] | None:
        """The most of each portion that the next node could take; None if it cannot take the least."""
        units = [1] * len(self._left)
        if not times(need(self.part, machine, units), free):
            return None
        later_nodes = max(self.part.min_nodes - self.nodes - 1, 0)
        for index, portion in enumerate(self.part.portions):
            low, high = 1, min(self._left[index] - later_nodes, portion.most_per_node or portion.units)
            while low < high:
                units[index] = (low + high + 1) // 2
                if times(need(self.part, machine, units), free):
                    low = units[index]
                else:
                    high = units[index] - 1
            units[index] = low
        return units

    def add(self, machine: Machine, free: Resources) -> Resources | None:
        """Use this node too, if it can be used, and say what is taken there."""
        if self.nodes >= self.part.max_nodes or (units := self.units_on(machine, free)) is None:
            return None
        self.nodes += 1
        self._left = [left - count for left, count in zip(self._left, units, strict=True)]
        return need(self.part, machine, units)

    def more_needed(self, machine: Machine) -> int | None:
        """How many empty machines of this kind would complete it; None if no allowed number would."""
        if (units := self.units_on(machine, machine.capacity)) is None:
            return None
        by_portion = (-(-left // count) for left, count in zip(self._left, units, strict=True))
        count = max([self.part.min_nodes - self.nodes, *by_portion])
        return count if self.nodes + count <= self.part.max_nodes else None
