"""Applies the rules by which jobs share a node: OverSubscribe, MaxCPUsPerNode and exclusive use."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from nodemanager.model.demand import JobComponent, RunningJob, Sharing
from nodemanager.model.snapshot import NodeReport
from nodemanager.schedulers.slurm import shapes
from nodemanager.schedulers.slurm.partitions import Partition
from nodemanager.schedulers.slurm.rows import JobRequest


class OneUser(NamedTuple):
    """The Detail of a job whose nodes run no other user's job. A node's detail is the set of its users."""

    user: str

    def times(self, free: frozenset[str] | None, most: int) -> int:
        return 0 if self.shortfall(free) else most

    def taken_from(self, free: frozenset[str] | None, count: int) -> frozenset[str]:
        return frozenset({self.user})

    def shortfall(self, free: frozenset[str] | None) -> str | None:
        return "runs another user's job" if free and free != {self.user} else None


class Occupant(NamedTuple):
    """A running job, and how it shares its nodes."""

    job: RunningJob
    sharing: Sharing | None
    excludes_other_users: bool


def sharing_of(request: JobRequest, partition: Partition) -> Sharing | None:
    """Return how the partition changes the share of a node that the job's CPUs take, if it does."""
    oversubscribes = partition.forces_sharing or request.oversubscribe == "YES"
    sharing = Sharing(partition.jobs_per_cpu if oversubscribes else 1, partition.max_cpus_per_node)
    return None if sharing == Sharing() else sharing


def excludes_other_users(request: JobRequest, partition: Partition) -> bool:
    return partition.one_user_per_node or shapes.sharing(request) == "USER"


def with_sharing(component: JobComponent, request: JobRequest, partition: Partition) -> JobComponent:
    """Return the component as it shares nodes in this partition."""
    if excludes_other_users(request, partition):
        component = component._replace(per_node=component.per_node._replace(detail=OneUser(request.user)))
    return component._replace(sharing=sharing_of(request, partition))


def with_occupants(
    reports: Mapping[str, NodeReport], occupants: Iterable[Occupant], waiting_users: Collection[str]
) -> dict[str, NodeReport]:
    """Correct what is free on each node, which Slurm reports as if no sharing rule applied."""
    by_node = defaultdict(list)
    for occupant in occupants:
        for name in occupant.job.nodes:
            by_node[name].append(occupant)
    corrected = dict(reports)
    for name in by_node.keys() & reports.keys():
        report, here = reports[name], by_node[name]
        users = frozenset(each.job.user for each in here)
        cpus = report.free.cpus
        if any(each.sharing for each in here):
            capacity = report.machine.capacity.cpus
            cpus = max(capacity - sum(_cpus_taken(each, capacity) for each in here), 0)
        if any(each.excludes_other_users for each in here) and users.isdisjoint(waiting_users):
            cpus = 0
        corrected[name] = report._replace(free=report.free._replace(cpus=cpus, detail=users))
    return corrected


def _cpus_taken(occupant: Occupant, capacity: float) -> float:
    """squeue gives only a job's total of CPUs, so they are taken to be spread evenly over its nodes."""
    cpus = min(occupant.job.cpus / len(occupant.job.nodes), capacity)
    return occupant.sharing.cpus_taken(cpus, capacity) if occupant.sharing else cpus
