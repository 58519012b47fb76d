"""Works out what a job takes from a node. It shares no code with the planner, so each checks the other."""

from collections.abc import Iterable, Sequence

from nodemanager.model.demand import JobComponent
from nodemanager.model.machines import Machine, Resources
from nodemanager.simulator.fakes.slurm.state import ModelNode

Allocation = dict[ModelNode, Resources]


def add(base: Resources, more: Resources, times: int = 1) -> Resources:
    devices = base.devices
    if more.devices:
        counts = dict(devices)
        for name, count in more.devices:
            counts[name] = counts.get(name, 0) + times * count
        devices = tuple(sorted(item for item in counts.items() if item[1]))
    return Resources(base.cpus + times * more.cpus, base.memory_mib + times * more.memory_mib, devices)


def grant(
    component: JobComponent, machine: Machine, free: Resources, tasks: Sequence[int] = ()
) -> Resources | None:
    """Return the resources that the component takes on this node, or None if it does not fit.

    `tasks` is the number of tasks of each task group on the node, by default one of each.
    """
    need = component.per_node
    if need.cpus > free.cpus or need.memory_mib > free.memory_mib or not _suits(component, machine):
        return None
    for index, task_group in enumerate(component.task_groups):
        need = add(need, task_group.each, tasks[index] if tasks else 1)
    whole, threads = machine.capacity, machine.threads_per_core
    cpus = max(need.cpus, component.min_cpus) or 1
    if threads > 1:
        cpus += -cpus % threads
    if component.all_cpus:
        cpus = max(cpus, whole.cpus)
    memory = need.memory_mib + cpus * component.memory_per_cpu_mib
    if component.all_memory:
        memory = max(memory, whole.memory_mib)
    if cpus > free.cpus or memory > free.memory_mib:
        return None
    if need.devices:
        spare = dict(free.devices)
        if any(count > spare.get(name, 0) for name, count in need.devices):
            return None
    return Resources(cpus, int(memory), need.devices)


def _suits(component: JobComponent, machine: Machine) -> bool:
    return (
        component.scratch_mib <= machine.scratch_mib
        and (not component.features or any(wanted <= machine.features for wanted in component.features))
        and (not component.partitions or not component.partitions.isdisjoint(machine.partitions))
    )


def may_use(component: JobComponent, node: ModelNode) -> bool:
    return node.name not in component.excluded and (component.only is None or node.name in component.only)


def spread(component: JobComponent, nodes: Iterable[ModelNode]) -> Allocation | None:
    """Fill the nodes in the given order until the whole component is placed, or return None.

    Each of the nodes must have enough free resources for the component's smallest share.
    """
    taken: Allocation = {}
    left = [task_group.tasks for task_group in component.task_groups]
    for node in nodes:
        tasks = _most_tasks(component, node, left, keep=max(component.min_nodes - len(taken) - 1, 0))
        share = grant(component, node.machine, node.free, tasks)
        assert share is not None
        taken[node] = share
        left = [max(wanted - placed, 0) for wanted, placed in zip(left, tasks, strict=True)]
        # A job that names a range of nodes, and no tasks, takes as many as it can get.
        enough = component.min_nodes if component.task_groups else component.max_nodes
        if len(taken) >= max(component.max_nodes, component.min_nodes) or (
            len(taken) >= enough and not any(left)
        ):
            break
    return taken if len(taken) >= component.min_nodes and not any(left) else None


def _most_tasks(component: JobComponent, node: ModelNode, left: Sequence[int], keep: int) -> list[int]:
    """Return how many tasks of each group fit on the node, leaving `keep` for the nodes that must follow."""
    tasks = [1] * len(left)
    for index, task_group in enumerate(component.task_groups):
        most = min(left[index] - keep, task_group.most_per_node or left[index])
        while tasks[index] < most:
            tasks[index] += 1
            if grant(component, node.machine, node.free, tasks) is None:
                tasks[index] -= 1
                break
    return tasks
