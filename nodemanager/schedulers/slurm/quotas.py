"""Finds which of Slurm's own limits bind a job: licences, and those of its QOS, partition and association."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nodemanager.schedulers.slurm import values
from nodemanager.schedulers.slurm.accounting import JOBS, MINUTES, TIMES_MINUTES, Limits, LimitScope, Meter
from nodemanager.schedulers.slurm.rows import JobRequest
from nodemanager.schedulers.slurm.site import SiteInfo

NODES = "node"
LICENCE = "license/"
"""Begins a licence's name among Slurm's TRES."""
_SHARED = (LimitScope.GROUP, LimitScope.USER, LimitScope.ACCOUNT, LimitScope.BUDGET)
_NOT_INHERITED = (LimitScope.GROUP, LimitScope.BUDGET, LimitScope.WALL_TIME_LEFT)
_UNITS = {
    "cpu": "CPUs",
    "cpu minutes": "CPU minutes",
    "mem": "MiB of memory",
    NODES: "nodes",
    JOBS: "running jobs",
    "gres/gpu": "GPUs",
    "gres/gpu minutes": "GPU minutes",
}
_TITLES = {
    LimitScope.GROUP: "the limit of {amount}",
    LimitScope.USER: "the limit of {amount}{for_user}",
    LimitScope.ACCOUNT: "the limit of {amount}{for_account}",
    LimitScope.BUDGET: "the budget of {amount}",
    LimitScope.JOB: "the limit of {amount} for one job",
    LimitScope.NODE: "the limit of {amount} for one job on a node",
    LimitScope.JOB_MINIMUM: "the minimum of {amount} for one job",
    LimitScope.WALL_TIME_LEFT: "the {amount} that are left of GrpWall",
}

Use = Mapping[str, float]
"""What a job takes of each resource, by the names in Slurm's limits."""


class Limit(NamedTuple):
    """One of Slurm's limits, as it applies to one job."""

    name: str
    """A noun phrase for messages, such as "the limit of 8 CPUs in QOS normal"."""
    meter: Meter
    most: float
    binds: bool = True
    """False if another limit overrides this one for the job. The job still counts toward it for others."""


def limits_on(
    request: JobRequest, partition: str, site: SiteInfo, reserved_licences: Mapping[str, int]
) -> list[Limit]:
    """Return every limit on a job that runs in this partition.

    Among limits of one kind, the partition's QOS overrides the job's QOS, and both override the association.
    """
    accounting = site.accounting
    names = [site.partitions[partition].qos if partition in site.partitions else "", request.qos]
    if "OverPartQOS" in accounting.qos_named(request.qos).flags:
        names.reverse()
    found: list[Limit] = []
    for name in dict.fromkeys(names):
        found += _named(f"QOS {name}", accounting.qos_named(name).limits, request, _kinds(found))
    taken = _kinds(found)
    if (LimitScope.ACCOUNT, JOBS) in taken:
        taken.add((LimitScope.USER, JOBS))
    factors = (accounting.qos_named(name).limit_factor for name in names)
    factor = next((each for each in factors if each), 1.0)
    for index, association in enumerate(accounting.lineage(request.association)):
        # A user's association has inherited all but the limits on groups.
        limits = {
            kind: _with_factor(kind, most, factor)
            for kind, most in association.limits.items()
            if index == 0 or kind[0] in _NOT_INHERITED
        }
        found += _named(association.title, limits, None, taken)
    for name, count in values.licences(request.licences).items():
        if count and name in site.licences:
            most = max(site.licences[name] - reserved_licences.get(name, 0), 0)
            meter = Meter(f"licence {name}", LimitScope.GROUP, LICENCE + name)
            found.append(Limit(f"the limit of {most} on licence {name}", meter, most))
    return found


def use_of(tres: Use, request: JobRequest, minutes: float, site: SiteInfo) -> Use:
    """Add to a job's TRES its licences, itself as one job, and each TRES times its minutes."""
    qos = site.accounting.qos_named(request.qos)
    tested_minutes = minutes * qos.usage_factor if "UsageFactorSafe" in qos.flags else minutes
    licences = {LICENCE + name: count for name, count in values.licences(request.licences).items()}
    use = {**tres, **licences}
    return use | {name + TIMES_MINUTES: count * tested_minutes for name, count in use.items()} | {JOBS: 1}


def exceeded(limits: list[Limit], use: Use, most_nodes: int) -> str | None:
    """Return why the job could not start even with no other job running, or None."""
    for limit in limits:
        scope, taken = limit.meter.scope, use.get(limit.meter.resource, 0)
        if not limit.binds or scope is LimitScope.BUDGET:
            continue
        if scope is LimitScope.JOB_MINIMUM:
            if taken < limit.most:
                return f"it asks for less than {limit.name}"
        elif scope is LimitScope.WALL_TIME_LEFT and not limit.most:
            return f"GrpWall of {limit.meter.owner} is used up"
        elif (taken // most_nodes if scope is LimitScope.NODE else taken) > limit.most:
            return f"it alone exceeds {limit.name}"
    return None


def most_cpus_on_a_node(limits: list[Limit]) -> float | None:
    """Return the most CPUs that the limits let the job take on one node, or None if they set no bound."""
    on_cpus = (limit for limit in limits if limit.binds and limit.meter.resource == "cpu")
    return min(
        (each.most for each in on_cpus if each.meter.scope is not LimitScope.JOB_MINIMUM), default=None
    )


def shared(
    limits: list[Limit], use: Use, request: JobRequest, site: SiteInfo
) -> Iterator[tuple[Limit, float]]:
    """Yield the limits that the job shares with other jobs, each with the amount that it takes."""
    qos = site.accounting.qos_named(request.qos)
    for limit in limits:
        taken = use.get(limit.meter.resource, 0)
        if limit.meter.resource.endswith(TIMES_MINUTES) and "UsageFactorSafe" not in qos.flags:
            # Slurm charges the minutes times the factor, but tests the plain minutes against the limit.
            taken = min(taken * qos.usage_factor, max(taken, limit.most))
        if taken and limit.meter.scope in _SHARED:
            yield limit, taken


def _kinds(limits: list[Limit]) -> set[tuple[LimitScope, str]]:
    return {(limit.meter.scope, limit.meter.resource) for limit in limits}


def _with_factor(kind: tuple[LimitScope, str], most: float, factor: float) -> float:
    """Apply a QOS's LimitFactor to one of an association's limits, if that is GrpTRES or MaxTRES."""
    scope, resource = kind
    is_tres = resource not in (JOBS, MINUTES) and not resource.endswith(TIMES_MINUTES)
    return float(int(most * factor)) if is_tres and scope in (LimitScope.GROUP, LimitScope.JOB) else most


def _named(
    owner: str, limits: Limits, request: JobRequest | None, taken: set[tuple[LimitScope, str]]
) -> list[Limit]:
    """Build a named Limit for each of an owner's limits.

    Those of a kind in `taken` are overridden. `request` is given for a QOS, whose limits hold for each user
    and each account separately.
    """
    whom = {LimitScope.USER: request.user, LimitScope.ACCOUNT: request.account} if request else {}
    named = []
    for (scope, resource), most in limits.items():
        title = _TITLES[scope].format(
            amount=f"{most:.0f} {_UNITS.get(resource, resource)}",
            for_user=f" for user {request.user}" if request else "",
            for_account=f" for account {request.account}" if request else "",
        )
        meter = Meter(owner, scope, resource, whom.get(scope, ""))
        name = f"{title} {'in' if request else 'on'} {owner}"
        named.append(Limit(name, meter, most, (scope, resource) not in taken))
    return named
