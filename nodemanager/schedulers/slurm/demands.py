"""Works out what a job's request demands, and whether more nodes would help the job to start."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

from nodemanager.model.demand import JobComponent, Rule, Shape
from nodemanager.model.machines import Machine, Resources
from nodemanager.schedulers.slurm import access, quotas, reservations, shapes, sharing, values
from nodemanager.schedulers.slurm.accounting import MINUTES
from nodemanager.schedulers.slurm.partitions import Partition
from nodemanager.schedulers.slurm.quotas import Limit
from nodemanager.schedulers.slurm.reservations import Outlook
from nodemanager.schedulers.slurm.rows import JobDetail, JobRequest, JobRow
from nodemanager.schedulers.slurm.site import SiteInfo

BAD_CONSTRAINTS = "BadConstraints"
"""The reason of a job that no node or template fits. Slurm holds it at priority 0 and skips it."""

_NO_SHAPE: Shape = (JobComponent(Resources(cpus=1)),)
_NO_TIME_LIMIT_S = 60.0 * 2**32
"""What Slurm counts for a job without a time limit."""
_MAINTENANCE = ", Reserved for maintenance"
_WANTS_NODES = re.compile(
    r"(Resources|Priority|None|SchedDefer|NodeDown|BeginTime|Cleaning|Prolog|BurstBufferStageIn"
    rf"|PartitionNodeLimit|PartitionConfig|{BAD_CONSTRAINTS}|Constraints)$"
    rf"|ReqNodeNotAvail(?!{_MAINTENANCE})|Nodes required for job"
    # These reasons go stale, or speak of just one of the job's partitions, so we check the facts instead.
    r"|(Dependency|PartitionTimeLimit|PartitionDown|PartitionInactive)$"
)
_BARRED_SOMEWHERE = re.compile(r"(AccountNotAllowed|QOSNotAllowed|MaxMemPerLimit)$|Job's (account|QOS) not ")
_COUNTED = "(Jobs|Cpu|CPU|Mem|Memory|Node|GRES|License|Billing)"
_SHARED_LIMIT = re.compile(
    rf"(QOS|Assoc)?(Grp|Max){_COUNTED}((Run)?Min(ute)?s)?(PerUser|PerAccount)?(Limit)?"
)
_HELD_AFTER_A_FAILURE = re.compile(r"(launch|user.env.retrieval).failed.requeued.held|JobHoldMaxRequeue")


class Demand(NamedTuple):
    """What a request asks for, in the planner's terms."""

    shape: Shape = _NO_SHAPE
    not_ready: str | None = None
    time_limit: float | None = None
    tier: int = 0
    """The partition's PriorityTier. Slurm serves higher tiers first."""
    shares: tuple[tuple[Limit, float], ...] = ()
    """The limits that the job shares with other jobs, each with the amount that it takes."""
    begin_at: float = 0.0
    """The start of the job's reservation, if the job must wait for that."""
    has_other_partitions: bool = False
    """Whether some partition bars the job while another admits it."""
    valid_until: float = math.inf
    """The time at which a reservation changes this demand."""
    meets_maintenance: bool = False


@dataclass(frozen=True, slots=True)
class _SmallEnough:
    """The rule for a job that would take more of a large node than Slurm's limits allow it."""

    most_cpus: float
    also: Rule | None

    def __call__(self, machine: Machine) -> str | None:
        if machine.capacity.cpus > self.most_cpus:
            return f"has more than the {self.most_cpus:g} CPUs that Slurm's limits allow the job on a node"
        return self.also(machine) if self.also else None


def read_demand(request: JobRequest, detail: JobDetail | None, site: SiteInfo, unix_time: float) -> Demand:
    if detail is None:
        return Demand(not_ready="its details have not been read from Slurm yet")
    try:
        return _demand(request, detail, site, unix_time)
    except (ValueError, IndexError, OverflowError) as error:
        return Demand(not_ready=f"its request cannot be modelled: {str(error)[:100]}")


def running_shares(request: JobRequest, site: SiteInfo) -> list[tuple[Limit, float]]:
    """Return the shared limits that a running job counts toward, each with the amount that it takes."""
    minutes = (values.duration(request.time_limit) or _NO_TIME_LIMIT_S) / 60
    use = quotas.use_of(values.tres(request.tres), request, minutes, site)
    limits = quotas.limits_on(request, request.partitions, site, {})
    if values.given(request.reservation) in site.reservations:
        # Its reservation's licences are counted as held whether or not they are in use.
        held = {quotas.LICENCE + name for name in site.reservations[request.reservation].licences}
        limits = [limit for limit in limits if limit.meter.resource not in held]
    return list(quotas.shared(limits, use, request, site))


def why_not_ready(row: JobRow, demand: Demand, throttled: bool, site: SiteInfo) -> str | None:
    """Return why more nodes would not help this job now, or None if they would."""
    reason = row.reason
    if row.priority == "0" and _HELD_AFTER_A_FAILURE.match(reason):
        return (
            f"Slurm holds it because it failed to start on a node ({reason}); that node's slurmd log has the "
            f"cause, and `scontrol release {row.id}` lets it try again"
        )
    if row.priority == "0" and reason != BAD_CONSTRAINTS:
        return "it is held"
    if reason == "DependencyNeverSatisfied":
        return "its dependency can never be met"
    if values.given(row.dependency):
        return "it depends on another job"
    if demand.not_ready or _WANTS_NODES.match(reason):
        return demand.not_ready
    licensed = any(limit.meter.resource.startswith(quotas.LICENCE) for limit, _ in demand.shares)
    judged_by_us = (
        (reason == "JobArrayTaskLimit" and throttled)
        or (reason == "Licenses" and licensed)
        # While no node is up, Slurm keeps these two reasons after their reservation has gone.
        or reason == "Reservation"
        or (reason.endswith(_MAINTENANCE) and not demand.meets_maintenance)
        or (demand.shares and _SHARED_LIMIT.fullmatch(reason))
        or (demand.has_other_partitions and _BARRED_SOMEWHERE.match(reason))
        # Without a database, 23.11 gives this reason for valid jobs.
        or (reason == "InvalidAccount" and not site.accounting.associations)
    )
    return None if judged_by_us else f"Slurm gives the reason {reason[:100]}"


def _demand(request: JobRequest, detail: JobDetail, site: SiteInfo, unix_time: float) -> Demand:
    asked = {name: site.partitions.get(name, Partition()) for name in request.partitions.split(",")}
    time_limit = values.duration(request.time_limit)
    least_time_s = values.duration(request.time_min) or time_limit or 0.0
    longest_s = least_time_s or min(each.max_time_s or _NO_TIME_LIMIT_S for each in asked.values())
    own = values.given(request.reservation)
    outlook = reservations.outlook(site.reservations, own, list(asked), longest_s, unix_time)
    # Partitions differ in their defaults and rules. Those of one in which we can buy are what matter.
    names = sorted(asked, key=lambda name: not any(name in each.partitions for each in site.templates))
    wholes = {name: shapes.whole_component(request, detail, site, asked[name]) for name in names}
    faults = {name: _why_not_in(name, request, wholes[name], least_time_s, site, outlook) for name in names}
    usable = [name for name in names if not faults[name]]
    names = usable or names
    whole = wholes[names[0]]._replace(partitions=frozenset(names))
    whole = whole._replace(excluded=whole.excluded | outlook.excluded)
    flags = site.accounting.qos_named(request.qos).flags
    if usable and "PartitionMaxNodes" not in flags and all(asked[name].max_nodes for name in names):
        whole = whole._replace(max_nodes=min(whole.max_nodes, max(asked[name].max_nodes for name in names)))
    limits = _limits_in_all(request, names, site, outlook)
    shape = shapes.shape(request, detail, _within_cpu_limits(whole, limits))
    shape = tuple(sharing.with_sharing(component, request, asked[names[0]]) for component in shape)
    use = {**quotas.use_of(_tres(request, shape, site), request, longest_s / 60, site)}
    use[MINUTES] = least_time_s / 60
    not_ready = (
        outlook.not_ready
        or faults[names[0]]
        or _why_it_would_straddle(shape, site)
        or quotas.exceeded(limits, use, sum(component.max_nodes for component in shape))
    )
    return Demand(
        shape,
        not_ready,
        time_limit,
        tier=max(asked[name].tier for name in names),
        shares=tuple(share for share in quotas.shared(limits, use, request, site) if share[0].binds),
        begin_at=outlook.begin_at,
        has_other_partitions=0 < len(usable) < len(asked),
        valid_until=outlook.valid_until,
        meets_maintenance=outlook.meets_maintenance,
    )


def _why_not_in(
    name: str, request: JobRequest, whole: JobComponent, duration_s: float, site: SiteInfo, outlook: Outlook
) -> str | None:
    """Return why no node may be bought for the job in this partition, or None if one may."""
    if fault := access.why_barred(name, request, whole, duration_s, site) or outlook.closed.get(name):
        return fault
    if name in site.no_launch_partitions:
        return f"partition {name} is in scheduler.no_launch_partitions, so it runs only on nodes that are up"
    return None


def _why_it_would_straddle(shape: Shape, site: SiteInfo) -> str | None:
    """Refuse a job that names one of the site's own nodes and needs others too."""
    named = shape[0].only or frozenset()
    if len(shape) > 1 and (theirs := named & site.other_nodes):
        return f"it asks for node {min(theirs)}, and no VM is bought for a job that would run beside that"
    return None


def _limits_in_all(
    request: JobRequest, partitions: list[str], site: SiteInfo, outlook: Outlook
) -> list[Limit]:
    """Return the limits that bind the job in every partition where we can buy. It can avoid the others."""
    ours = [name for name in partitions if any(name in each.partitions for each in site.templates)]
    first, *others = (
        quotas.limits_on(request, name, site, outlook.licences_held) for name in ours or partitions
    )
    return [limit for limit in first if all(limit in other for other in others)]


def _within_cpu_limits(whole: JobComponent, limits: list[Limit]) -> JobComponent:
    """Keep a job off large nodes if it would fill them and so pass a limit. Slurm does not spread it out."""
    most = quotas.most_cpus_on_a_node(limits)
    if most is None or not (whole.all_cpus or shapes.least(whole).cpus // whole.min_nodes > most):
        return whole
    return whole._replace(rule=_SmallEnough(most, whole.rule))


def _tres(request: JobRequest, shape: Shape, site: SiteInfo) -> dict[str, float]:
    """Return the least that the job takes of each of Slurm's TRES."""
    amounts = [shapes.least(_on_smallest_size(component, site)) for component in shape]
    cpus, memory, devices, _ = shapes.total(amounts)
    return {
        **values.tres(request.tres),
        **{f"gres/{name}": count for name, count in devices},
        "cpu": cpus,
        "mem": memory,
        quotas.NODES: sum(component.min_nodes for component in shape),
    }


def _on_smallest_size(component: JobComponent, site: SiteInfo) -> JobComponent:
    """Give an exclusive job all the CPUs of the smallest size that holds it, since limits count them all."""
    if not component.all_cpus:
        return component
    needed = component.per_node
    sizes = (each.capacity for each in site.templates if not component.partitions.isdisjoint(each.partitions))
    large_enough = (
        size.cpus
        for size in sizes
        if size.cpus >= needed.cpus and size.memory_mib >= needed.memory_mib and size.gpus >= needed.gpus
    )
    return component._replace(min_cpus=max(min(large_enough, default=0), component.min_cpus))
