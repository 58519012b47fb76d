"""Works out what one job needs of its nodes.

A request that cannot be modelled raises ValueError, whose message is a clause about the job.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from nodemanager.model.demand import JobComponent, Rule, Shape, TaskGroup
from nodemanager.model.machines import GPU, SPOT_FEATURE, Devices, Machine, Resources, gpus
from nodemanager.schedulers.slurm import values
from nodemanager.schedulers.slurm.constraints import Alternatives, Constraint, parse_constraint
from nodemanager.schedulers.slurm.partitions import Partition
from nodemanager.schedulers.slurm.rows import JobDetail, JobRequest
from nodemanager.schedulers.slurm.site import SiteInfo


class _Tasks(NamedTuple):
    """A job's tasks, and what each of them needs."""

    tasks: int
    cpus: int
    """The CPUs of each task."""
    devices: Devices
    per_node: int
    """The tasks on each node, or 0 if they may be spread freely."""


class _PerGpu(NamedTuple):
    """The CPUs and memory that a job gets with each GPU."""

    cpus: int
    memory_mib: int

    def around(self, devices: Devices, cpus: int = 0) -> Resources:
        """Return these devices with their CPUs and memory. The tasks' `cpus` overlap with the GPUs' CPUs."""
        count = dict(devices).get(GPU, 0)
        return Resources(max(cpus, count * self.cpus), count * self.memory_mib, devices)


@dataclass(frozen=True, slots=True)
class _WithAllGpus:
    """The rule for an exclusive job, which takes all of a node's GPUs and its memory per GPU for each."""

    memory_mib: int

    def __call__(self, machine: Machine) -> str | None:
        if machine.capacity.gpus * self.memory_mib <= machine.capacity.memory_mib:
            return None
        return f"lacks {self.memory_mib} MiB for each of its GPUs, all of which an exclusive job takes"


@dataclass(frozen=True, slots=True)
class _WithSockets:
    """The rule for a job that needs several sockets on each node, besides any other rule that it has."""

    sockets: int
    other: Rule | None

    def __call__(self, machine: Machine) -> str | None:
        if machine.sockets < self.sockets:
            return f"has fewer than {self.sockets} sockets"
        return self.other(machine) if self.other else None


def whole_component(
    request: JobRequest, detail: JobDetail, site: SiteInfo, partition: Partition
) -> JobComponent:
    """Return the whole job as one component, before its constraint or its node list divides it."""
    named = values.hosts(request.named_nodes)
    nodes = values.tres(request.tres).get("node", 1)
    nodes = max(nodes, min(len(named), detail.max_nodes or len(named)), 1)
    sockets = _sockets(request, detail)
    on_node = _sum(map(values.devices, [request.gres_per_node, *[request.gres_per_socket] * sockets]))
    in_job = values.devices(request.gres_per_job)
    tasks = _tasks(request, detail, site, nodes, on_node, in_job)
    if tasks.per_node:
        nodes = max(nodes, math.ceil(tasks.tasks / tasks.per_node))
    placed = {name for name, _ in on_node + tasks.devices}
    in_job = tuple(item for item in in_job if item[0].partition(":")[0] not in placed)
    per_gpu = _per_gpu(request, tasks, partition)
    component = _spread(tasks, on_node, in_job, per_gpu)
    with_gpus = per_gpu.memory_mib and GPU in dict(on_node + in_job + tasks.devices)
    memory = 0 if with_gpus else values.amount(request.memory, "M")
    component = component._replace(
        per_node=total([component.per_node, Resources(0, 0 if detail.memory_is_per_cpu else memory)]),
        min_nodes=nodes,
        max_nodes=max(nodes, _most_nodes(tasks, component.task_groups, detail, nodes)),
        min_cpus=max(component.min_cpus, int(request.min_cpus), _cores_wanted(request)),
        memory_per_cpu_mib=memory if detail.memory_is_per_cpu else 0,
        all_cpus=partition.whole_nodes or sharing(request) == "NODE",
        all_memory=site.counts_memory and not memory and not with_gpus,
        scratch_mib=values.amount(request.scratch, "M"),
        excluded=frozenset(values.hosts(detail.excluded)),
    )
    if component.all_cpus and with_gpus:
        component = component._replace(rule=_WithAllGpus(per_gpu.memory_mib))
    if sockets > 1:
        component = component._replace(rule=_WithSockets(sockets, component.rule))
    if request.contiguous == "1" and nodes > 1:
        raise ValueError("it asks for contiguous nodes")
    if component.max_nodes == 1 or not component.task_groups:
        component = _evenly(component)
    return _with_fixed_memory(component) if site.counts_threads and site.threads_per_core > 1 else component


def shape(request: JobRequest, detail: JobDetail, whole: JobComponent) -> Shape:
    """Divide the job into components, by the nodes that it names or the counts in its constraint."""
    constraint = parse_constraint(values.given(request.constraint))
    non_preemptible = is_non_preemptible(request.requeue, request.batch, request.constraint)
    whole = whole._replace(features=_features(constraint.every), non_preemptible=non_preemptible)
    named = frozenset(values.hosts(request.named_nodes))
    if named and constraint.counted:
        raise ValueError("it both names nodes and counts features")
    # Newer versions show a maximum of one node for a job that states none, and raise it to fit the counts.
    if 1 < detail.max_nodes < sum(count for _, count in constraint.counted):
        raise ValueError("its constraint counts more nodes than it allows")
    if len(named) >= whole.min_nodes:
        return (whole._replace(only=named, max_nodes=min(whole.max_nodes, len(named))),)
    if named:
        even = _evenly(whole)
        rest = _sized(even, whole.min_nodes - len(named))._replace(excluded=whole.excluded | named)
        return _sized(even, len(named))._replace(only=named), rest
    return _by_counts(whole, constraint) if constraint.counted else (whole,)


def is_non_preemptible(requeue: str, batch: str, constraint: str) -> bool:
    """Return whether the job must stay off spot nodes, because Slurm would not requeue it.

    Slurm requeues only batch jobs. A job whose constraint names the spot market has accepted the risk.
    """
    return "0" in (requeue, batch) and SPOT_FEATURE not in constraint


def sharing(request: JobRequest) -> str:
    """Return `NODE`, `USER` or `MCS` for the kinds of --exclusive, and anything else for a shared job.

    Newer versions of Slurm have a column for this; older ones show it under OverSubscribe.
    """
    if request.exclusive:
        return "NODE" if request.exclusive == "TOPO" else request.exclusive
    return "NODE" if request.oversubscribe == "NO" else request.oversubscribe


def least(component: JobComponent) -> Resources:
    """Return the least that the component takes over all its nodes, if they do not round CPUs up."""
    spread = [_times(task_group.each, task_group.tasks) for task_group in component.task_groups]
    cpus, memory, devices, _ = total([_times(component.per_node, component.min_nodes), *spread])
    cpus = max(cpus, component.min_cpus * component.min_nodes)
    return Resources(cpus, memory + int(cpus) * component.memory_per_cpu_mib, devices)


def total(shares: list[Resources]) -> Resources:
    cpus, memories, devices, _ = zip(*shares, strict=True)
    return Resources(sum(cpus), sum(memories), _sum(devices))


def _tasks(
    request: JobRequest, detail: JobDetail, site: SiteInfo, nodes: int, on_node: Devices, in_job: Devices
) -> _Tasks:
    tasks, cpus = max(values.number(request.tasks), 1), max(values.number(request.cpus_per_task), 1)
    per_node = values.number(request.tasks_per_node) or _tasks_on_sockets(request, detail)
    if tasks > nodes and int(request.cpus) < tasks:  # --overcommit
        tasks, per_node = nodes, 0
    if request.sockets_cores_threads.endswith(":1"):
        cpus *= site.threads_per_core  # One thread of each core is used, and the others are taken too.
    if request.tasks_per_core == "1":
        cpus += -cpus % site.threads_per_core
    devices = values.devices(request.gres_per_task)
    if detail.tasks_per_gpu and GPU not in dict(on_node) and not per_node:
        kind = next((name.partition(":")[2] for name, _ in in_job if name.startswith(f"{GPU}:")), None)
        tasks, cpus = math.ceil(tasks / detail.tasks_per_gpu), cpus * detail.tasks_per_gpu
        devices = gpus(1, kind)
    if not per_node and tasks <= nodes:
        per_node = 1
    return _Tasks(tasks, cpus, devices, per_node)


def _sockets(request: JobRequest, detail: JobDetail) -> int:
    """Return the fewest sockets of each node: --sockets-per-node, or as many as --ntasks-per-socket needs."""
    asked = max(values.number(request.sockets_cores_threads.partition(":")[0]), 1)
    on_node = values.number(request.tasks_per_node)
    if not on_node and detail.max_nodes:
        on_node = math.ceil(values.number(request.tasks) / detail.max_nodes)
    on_socket = values.number(request.tasks_per_socket)
    return max(asked, math.ceil(on_node / on_socket)) if on_socket else asked


def _tasks_on_sockets(request: JobRequest, detail: JobDetail) -> int:
    """Return the tasks that --ntasks-per-socket allows on a node with the fewest sockets, or else 0."""
    most = values.number(request.tasks_per_socket) * _sockets(request, detail)
    return min(most, max(values.number(request.tasks), 1))


def _cores_wanted(request: JobRequest) -> int:
    return values.number(request.sockets_cores_threads.split(":")[1])


def _per_gpu(request: JobRequest, tasks: _Tasks, partition: Partition) -> _PerGpu:
    """Return the job's CPUs and memory per GPU. Partition defaults apply if it seems to have set none."""
    cpus = dict(values.devices(request.cpus_per_gres)).get(GPU, 0)
    memory = dict(values.devices(request.memory_per_gres)).get(GPU, 0)
    if not cpus and tasks.cpus == 1:
        cpus = partition.cpus_per_gpu
    has_default_memory = values.amount(request.memory, "M") == partition.default_memory
    if not memory and has_default_memory:
        memory = partition.memory_per_gpu
    return _PerGpu(cpus, memory)


def _spread(tasks: _Tasks, on_node: Devices, in_job: Devices, per_gpu: _PerGpu) -> JobComponent:
    """Divide the job's needs into a fixed amount for each node, and task groups that may go on any."""
    each = Resources(tasks.cpus, 0, tasks.devices)
    floating = [TaskGroup(count, per_gpu.around(unit)) for unit, count in _units(in_job)]
    if not tasks.per_node:
        fixed = per_gpu.around(on_node)
        task_group = TaskGroup(tasks.tasks, per_gpu.around(tasks.devices, tasks.cpus))
        floating_cpus = sum(least(JobComponent(Resources(), task_groups=(one,))).cpus for one in floating)
        if floating_cpus >= tasks.tasks * tasks.cpus:
            task_group = task_group._replace(each=task_group.each._replace(cpus=0))
        else:
            floating = [one._replace(each=one.each._replace(cpus=0)) for one in floating]
        return JobComponent(fixed._replace(cpus=0), task_groups=(task_group, *floating), min_cpus=fixed.cpus)
    cpus, _, devices, _ = _times(each, tasks.per_node)
    fixed = per_gpu.around(_sum([on_node, devices]), int(cpus))
    if any(task_group.each.cpus for task_group in floating):
        return JobComponent(fixed._replace(cpus=0), task_groups=tuple(floating), min_cpus=fixed.cpus)
    return JobComponent(fixed, task_groups=tuple(floating))


def _units(devices: Devices) -> Iterable[tuple[Devices, int]]:
    """Yield each kind of device as a single unit, with the number of such units."""
    untyped = dict(devices)
    for name, count in devices:
        if (base := name.partition(":")[0]) != name:
            untyped[base] -= count
            yield ((base, 1), (name, 1)), count
    yield from ((((name, 1),), count) for name, count in untyped.items() if count and ":" not in name)


def _most_nodes(tasks: _Tasks, task_groups: tuple[TaskGroup, ...], detail: JobDetail, nodes: int) -> int:
    """Return the most nodes that the job can use. Each gets a task, and a unit of every task group."""
    most = min((task_group.tasks for task_group in task_groups), default=nodes)
    if detail.max_nodes:
        return min(most, detail.max_nodes)
    # Slurm shows one task both for `-n1`, which keeps a job on one node, and for no -n at all.
    return nodes if tasks.per_node and detail.likely_nodes <= nodes else most


def _evenly(component: JobComponent) -> JobComponent:
    """Return the component with its task groups shared out equally over its fewest nodes."""
    shares = [
        _times(task_group.each, math.ceil(task_group.tasks / component.min_nodes))
        for task_group in component.task_groups
    ]
    per_node = total([component.per_node, *shares])
    per_node = per_node._replace(cpus=max(per_node.cpus, component.min_cpus))
    return component._replace(per_node=per_node, task_groups=(), min_cpus=0, max_nodes=component.min_nodes)


def _with_fixed_memory(component: JobComponent) -> JobComponent:
    """Turn memory per CPU into a fixed amount, which does not grow when CPUs are rounded up to cores."""

    def fixed(share: Resources) -> Resources:
        return share._replace(memory_mib=share.memory_mib + int(share.cpus) * component.memory_per_cpu_mib)

    least_cpus = component.per_node.cpus + sum(group.each.cpus for group in component.task_groups)
    if component.all_cpus or component.min_cpus > least_cpus:
        return component
    task_groups = tuple(
        task_group._replace(each=fixed(task_group.each)) for task_group in component.task_groups
    )
    return component._replace(
        per_node=fixed(component.per_node), task_groups=task_groups, memory_per_cpu_mib=0
    )


def _by_counts(whole: JobComponent, constraint: Constraint) -> Shape:
    """Return a component for each counted feature of the constraint, and one for any other nodes."""
    rest = whole.min_nodes - sum(count for _, count in constraint.counted)
    even = _evenly(whole._replace(min_nodes=whole.min_nodes - min(rest, 0)))
    components = [
        _sized(even, count)._replace(features=_features(alternatives))
        for alternatives, count in constraint.counted
    ]
    return (*components, _sized(even, rest)) if rest > 0 else tuple(components)


def _sized(component: JobComponent, nodes: int) -> JobComponent:
    return component._replace(min_nodes=nodes, max_nodes=nodes)


def _features(alternatives: Alternatives) -> Alternatives:
    return alternatives if all(alternatives) else ()


def _times(resources: Resources, count: int) -> Resources:
    cpus, memory, devices, _ = resources
    return Resources(cpus * count, memory * count, tuple((name, each * count) for name, each in devices))


def _sum(lists: Iterable[Devices]) -> Devices:
    return tuple(sorted(sum((Counter(dict(devices)) for devices in lists), Counter[str]()).items()))
