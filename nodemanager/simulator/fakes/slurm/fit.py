"""What a job takes from a node. Written apart from the policy, so that each is a check on the other."""

from collections.abc import Iterable, Sequence

from nodemanager.model.demand import Part
from nodemanager.model.machines import Machine, Resources
from nodemanager.simulator.fakes.slurm.state import Node

Allocation = dict[Node, Resources]


def add(base: Resources, more: Resources, times: int = 1) -> Resources:
    devices = base.devices
    if more.devices:
        counts = dict(devices)
        for name, count in more.devices:
            counts[name] = counts.get(name, 0) + times * count
        devices = tuple(sorted(item for item in counts.items() if item[1]))
    return Resources(base.cpus + times * more.cpus, base.memory_mib + times * more.memory_mib, devices)


def grant(part: Part, machine: Machine, free: Resources, units: Sequence[int] = ()) -> Resources | None:
    """What the node gives for `units` of each portion (by default one), or None if it cannot."""
    need = part.per_node
    if need.cpus > free.cpus or need.memory_mib > free.memory_mib or not _suits(part, machine):
        return None
    for index, portion in enumerate(part.portions):
        need = add(need, portion.each, units[index] if units else 1)
    whole, threads = machine.capacity, machine.threads_per_core
    cpus = -(-max(need.cpus, part.min_cpus, 1) // threads) * threads
    if part.all_cpus:
        cpus = max(cpus, whole.cpus)
    memory = max(need.memory_mib + cpus * part.memory_per_cpu_mib, whole.memory_mib * part.all_memory)
    if cpus > free.cpus or memory > free.memory_mib:
        return None
    if need.devices:
        spare = dict(free.devices)
        if any(count > spare.get(name, 0) for name, count in need.devices):
            return None
    return Resources(cpus, int(memory), need.devices)


def _suits(part: Part, machine: Machine) -> bool:
    return (
        part.scratch_mib <= machine.scratch_mib
        and (not part.features or any(wanted <= machine.features for wanted in part.features))
        and (not part.partitions or not part.partitions.isdisjoint(machine.partitions))
    )


def may_use(part: Part, node: Node) -> bool:
    return node.name not in part.excluded and (part.only is None or node.name in part.only)


def spread(part: Part, nodes: Iterable[Node]) -> Allocation | None:
    """Fill nodes, each of which has room for the least share, in the order given until the part is whole."""
    taken: Allocation = {}
    left = [portion.units for portion in part.portions]
    for node in nodes:
        units = _most_units(part, node, left, keep=max(part.min_nodes - len(taken) - 1, 0))
        share = grant(part, node.machine, node.free, units)
        assert share is not None
        taken[node] = share
        left = [max(wanted - placed, 0) for wanted, placed in zip(left, units, strict=True)]
        # A job that names a range of nodes, and no tasks, takes as many as it can get.
        enough = part.min_nodes if part.portions else part.max_nodes
        if len(taken) >= max(part.max_nodes, part.min_nodes) or (len(taken) >= enough and not any(left)):
            break
    return taken if len(taken) >= part.min_nodes and not any(left) else None


def _most_units(part: Part, node: Node, left: Sequence[int], keep: int) -> list[int]:
    """As many of each portion as fit, with `keep` left over for the nodes that must follow."""
    units = [1] * len(left)
    for index, portion in enumerate(part.portions):
        most = min(left[index] - keep, portion.most_per_node or left[index])
        while units[index] < most:
            units[index] += 1
            if grant(part, node.machine, node.free, units) is None:
                units[index] -= 1
                break
    return units
