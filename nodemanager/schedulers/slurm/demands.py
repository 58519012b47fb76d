"""Works out what a job's request demands, and whether more nodes would help the job to start."""

import re
from typing import NamedTuple

from nodemanager.model.demand import JobComponent, Shape
from nodemanager.model.machines import Resources
from nodemanager.schedulers.slurm import quotas, shapes, values
from nodemanager.schedulers.slurm.accounting import JOBS, MINUTES
from nodemanager.schedulers.slurm.quotas import Limit
from nodemanager.schedulers.slurm.rows import JobDetail, JobRequest, JobRow
from nodemanager.schedulers.slurm.site import Partition, SiteInfo

BAD_CONSTRAINTS = "BadConstraints"
"""The reason of a job that no node or template fits. Slurm holds it at priority 0 and skips it."""

_NO_SHAPE: Shape = (JobComponent(Resources(cpus=1)),)
_WANTS_NODES = re.compile(
    r"(Resources|Priority|None|SchedDefer|NodeDown|BeginTime|Cleaning|Prolog|BurstBufferStageIn"
    rf"|PartitionNodeLimit|PartitionConfig|{BAD_CONSTRAINTS}|Constraints)$"
    r"|ReqNodeNotAvail(?!, Reserved for maintenance)|Nodes required for job"
    # These two reasons go stale, so the job and its partition are checked directly instead.
    r"|(Dependency|PartitionTimeLimit)$"
)
_COUNTED = "(Jobs|Cpu|Mem|Memory|Node|GRES|License|Billing)"
_SHARED_LIMIT = re.compile(rf"(QOS|Assoc)?(Grp|Max){_COUNTED}(PerUser|PerAccount)?(Limit)?")


class Demand(NamedTuple):
    """What a request asks for, in the planner's terms."""

    shape: Shape = _NO_SHAPE
    not_ready: str | None = None
    time_limit: float | None = None
    tier: int = 0
    """The partition's PriorityTier. Slurm serves higher tiers first."""
    shares: tuple[tuple[Limit, float], ...] = ()
    """The limits that the job shares with other jobs, each with the amount that it takes."""


def read_demand(request: JobRequest, detail: JobDetail | None, site: SiteInfo) -> Demand:
    if detail is None:
        return Demand(not_ready="its details have not been read from Slurm yet")
    try:
        return _demand(request, detail, site)
    except (ValueError, IndexError, OverflowError) as error:
        return Demand(not_ready=f"its request cannot be modelled: {str(error)[:100]}")


def running_shares(request: JobRequest, site: SiteInfo) -> list[tuple[Limit, float]]:
    """Return the shared limits that a running job counts toward, each with the amount that it takes."""
    use = values.tres(request.tres) | quotas.licences(request) | {JOBS: 1}
    return list(quotas.shared(quotas.limits_on(request, request.partitions, site), use))


def why_not_ready(row: JobRow, demand: Demand, throttled: bool, site: SiteInfo) -> str | None:
    """Return why more nodes would not help this job now, or None if they would."""
    reason = row.reason
    if row.priority == "0" and reason != BAD_CONSTRAINTS:
        return "it is held"
    if reason == "DependencyNeverSatisfied":
        return "its dependency can never be met"
    if values.given(row.dependency):
        return "it depends on another job"
    if demand.not_ready or _WANTS_NODES.match(reason):
        return demand.not_ready
    licensed = any(limit.resource.startswith("license/") for limit, _ in demand.shares)
    judged_by_us = (
        (reason == "JobArrayTaskLimit" and throttled)
        or (reason == "Licenses" and licensed)
        or (demand.shares and _SHARED_LIMIT.fullmatch(reason))
        # Without a database, 23.11 gives this reason for valid jobs.
        or (reason == "InvalidAccount" and not site.accounting.associations)
    )
    return None if judged_by_us else f"Slurm gives the reason {reason[:100]}"


def _demand(request: JobRequest, detail: JobDetail, site: SiteInfo) -> Demand:
    asked = {name: site.partitions.get(name, Partition()) for name in request.partitions.split(",")}
    whole = shapes.whole_component(request, detail, site, next(iter(asked.values())))
    time_limit = values.duration(request.time_limit)
    duration_s = values.duration(request.time_min) or time_limit or 0.0
    flags = site.accounting.qos_flags.get(request.qos, frozenset())
    faults = {name: _partition_fault(name, each, whole, duration_s, flags) for name, each in asked.items()}
    usable = [name for name, fault in faults.items() if not fault]
    names = usable or list(asked)
    if usable and "PartitionMaxNodes" not in flags and all(asked[name].max_nodes for name in names):
        whole = whole._replace(max_nodes=min(whole.max_nodes, max(asked[name].max_nodes for name in names)))
    shape = shapes.shape(request, detail, whole._replace(partitions=frozenset(names)))
    use = _use(request, shape, duration_s)
    limits = _limits_in_all(request, names, site)
    not_ready = quotas.exceeded(limits, use) if usable else faults[names[0]]
    if values.given(request.reservation):
        not_ready = "it runs in a reservation"
    shares = tuple(share for share in quotas.shared(limits, use) if share[0].binds)
    return Demand(shape, not_ready, time_limit, max(asked[name].tier for name in names), shares)


def _partition_fault(
    name: str, partition: Partition, whole: JobComponent, duration_s: float, qos_flags: frozenset[str]
) -> str | None:
    """Return why the partition cannot run the job, or None if it can."""
    if not partition.up:
        return f"partition {name} is down"
    if duration_s > (partition.max_time_s or duration_s) and "PartitionTimeLimit" not in qos_flags:
        return f"its time limit is above that of partition {name}"
    if 0 < partition.max_nodes < whole.min_nodes and "PartitionMaxNodes" not in qos_flags:
        return f"partition {name} allows a job {partition.max_nodes} nodes at most"
    if whole.min_nodes < partition.min_nodes and "PartitionMinNodes" not in qos_flags:
        return f"partition {name} takes only jobs of {partition.min_nodes} nodes or more"
    if 0 < partition.max_cpus_per_node < max(whole.per_node.cpus, whole.min_cpus):
        return f"partition {name} allows {partition.max_cpus_per_node} CPUs on a node at most"
    return None


def _limits_in_all(request: JobRequest, partitions: list[str], site: SiteInfo) -> list[Limit]:
    """Return the limits that bind the job in every one of these partitions. It can avoid the others."""
    first, *others = (quotas.limits_on(request, name, site) for name in partitions)
    return [limit for limit in first if all(limit in other for other in others)]


def _use(request: JobRequest, shape: Shape, duration_s: float) -> dict[str, float]:
    """Return the least that the job takes of each resource that Slurm can limit."""
    cpus, memory, devices, _ = shapes.total([shapes.least(component) for component in shape])
    return {
        **values.tres(request.tres),
        **{f"gres/{name}": count for name, count in devices},
        **quotas.licences(request),
        "cpu": cpus,
        "mem": memory,
        quotas.NODES: sum(component.min_nodes for component in shape),
        JOBS: 1,
        MINUTES: duration_s / 60,
    }
