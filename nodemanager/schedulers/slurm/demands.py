"""From a request to its demand, and from a job's state to whether more nodes would help it."""

import re
from typing import NamedTuple

from nodemanager.model.demand import JobComponent, Shape
from nodemanager.model.machines import Resources
from nodemanager.schedulers.slurm import quotas, shapes, values
from nodemanager.schedulers.slurm.accounting import JOBS, MINUTES
from nodemanager.schedulers.slurm.quotas import Limit
from nodemanager.schedulers.slurm.rows import Detail, Request, Row
from nodemanager.schedulers.slurm.site import Partition, Site

PARKED = "BadConstraints"
"""Slurm gives priority 0 to a job that no node or template fits, and does not look at it again."""

_NO_SHAPE: Shape = (JobComponent(Resources(cpus=1)),)
_WANTS_NODES = re.compile(
    r"(Resources|Priority|None|SchedDefer|NodeDown|BeginTime|Cleaning|Prolog|BurstBufferStageIn"
    rf"|PartitionNodeLimit|PartitionConfig|{PARKED}|Constraints)$"
    r"|ReqNodeNotAvail(?!, Reserved for maintenance)|Nodes required for job"
    # These go stale, so what they speak of is read from the job and its partition instead.
    r"|(Dependency|PartitionTimeLimit)$"
)
_COUNTED = "(Jobs|Cpu|Mem|Memory|Node|GRES|License|Billing)"
_SHARED_LIMIT = re.compile(rf"(QOS|Assoc)?(Grp|Max){_COUNTED}(PerUser|PerAccount)?(Limit)?")


class Demand(NamedTuple):
    shape: Shape = _NO_SHAPE
    not_ready: str | None = None
    time_limit: float | None = None
    tier: int = 0
    """Slurm serves partitions of a higher tier first."""
    shares: tuple[tuple[Limit, float], ...] = ()


def read_demand(request: Request, detail: Detail | None, site: Site) -> Demand:
    if detail is None:
        return Demand(not_ready="it has not been looked at yet")
    try:
        return _demand(request, detail, site)
    except (ValueError, IndexError, OverflowError) as error:
        return Demand(not_ready=f"its request cannot be modelled: {str(error)[:100]}")


def running_shares(request: Request, site: Site) -> list[tuple[Limit, float]]:
    use = values.tres(request.tres) | quotas.licences(request) | {JOBS: 1}
    return list(quotas.shared(quotas.limits_on(request, request.partitions, site), use))


def why_not_ready(row: Row, demand: Demand, throttled: bool, site: Site) -> str | None:
    reason = row.reason
    if row.priority == "0" and reason != PARKED:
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
        # Without a database, 23.11 says this of good jobs.
        or (reason == "InvalidAccount" and not site.accounting.associations)
    )
    return None if judged_by_us else f"Slurm gives the reason {reason[:100]}"


def _demand(request: Request, detail: Detail, site: Site) -> Demand:
    asked = {name: site.partitions.get(name, Partition()) for name in request.partitions.split(",")}
    whole = shapes.whole_part(request, detail, site, next(iter(asked.values())))
    time_limit = values.duration(request.time_limit)
    seconds = values.duration(request.time_min) or time_limit or 0.0
    flags = site.accounting.qos_flags.get(request.qos, frozenset())
    faults = {name: _partition_fault(name, each, whole, seconds, flags) for name, each in asked.items()}
    usable = [name for name, fault in faults.items() if not fault]
    names = usable or list(asked)
    if usable and "PartitionMaxNodes" not in flags and all(asked[name].max_nodes for name in names):
        whole = whole._replace(max_nodes=min(whole.max_nodes, max(asked[name].max_nodes for name in names)))
    shape = shapes.shape(request, detail, whole._replace(partitions=frozenset(names)))
    use = _use(request, shape, seconds)
    limits = _limits_in_all(request, names, site)
    not_ready = quotas.exceeded(limits, use) if usable else faults[names[0]]
    if values.given(request.reservation):
        not_ready = "it runs in a reservation"
    shares = tuple(share for share in quotas.shared(limits, use) if share[0].binds)
    return Demand(shape, not_ready, time_limit, max(asked[name].tier for name in names), shares)


def _partition_fault(
    name: str, partition: Partition, whole: JobComponent, seconds: float, qos_flags: frozenset[str]
) -> str | None:
    if not partition.up:
        return f"partition {name} is down"
    if seconds > (partition.max_time or seconds) and "PartitionTimeLimit" not in qos_flags:
        return f"its time limit is above that of partition {name}"
    if 0 < partition.max_nodes < whole.min_nodes and "PartitionMaxNodes" not in qos_flags:
        return f"partition {name} allows a job {partition.max_nodes} nodes at most"
    if whole.min_nodes < partition.min_nodes and "PartitionMinNodes" not in qos_flags:
        return f"partition {name} takes only jobs of {partition.min_nodes} nodes or more"
    if 0 < partition.max_cpus_per_node < max(whole.per_node.cpus, whole.min_cpus):
        return f"partition {name} allows {partition.max_cpus_per_node} CPUs on a node at most"
    return None


def _limits_in_all(request: Request, partitions: list[str], site: Site) -> list[Limit]:
    """A job that may run in several partitions is bound only by what binds it in each."""
    first, *others = (quotas.limits_on(request, name, site) for name in partitions)
    return [limit for limit in first if all(limit in other for other in others)]


def _use(request: Request, shape: Shape, seconds: float) -> dict[str, float]:
    cpus, memory, devices, _ = shapes.total([shapes.least(component) for component in shape])
    return {
        **values.tres(request.tres),
        **{f"gres/{name}": count for name, count in devices},
        **quotas.licences(request),
        "cpu": cpus,
        "mem": memory,
        quotas.NODES: sum(component.min_nodes for component in shape),
        JOBS: 1,
        MINUTES: seconds / 60,
    }
