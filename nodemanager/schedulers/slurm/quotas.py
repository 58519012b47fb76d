"""Finds which of Slurm's own limits bind a job: licences, and those of its QOS, partition and association."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nodemanager.schedulers.slurm.accounting import JOBS, MINUTES, Limits, LimitScope
from nodemanager.schedulers.slurm.rows import JobRequest
from nodemanager.schedulers.slurm.site import SiteInfo

NODES = "node"
_SUMMED = (LimitScope.GROUP, LimitScope.BUDGET)
_LICENCE = re.compile(r"([^:*]+)(?:[:*](\d+))?")
_UNITS = {"cpu": "CPUs", "mem": "MiB of memory", NODES: "nodes", JOBS: "running jobs", "gres/gpu": "GPUs"}


class Limit(NamedTuple):
    """One of Slurm's limits, as it applies to one job."""

    name: str
    """A noun phrase for messages, such as "the limit of 8 CPUs in QOS normal"."""
    scope: LimitScope
    resource: str
    most: int
    binds: bool = True
    """False if another limit overrides this one for the job. The job still counts toward it for others."""


def limits_on(request: JobRequest, partition: str, site: SiteInfo) -> list[Limit]:
    """Return every limit on a job that runs in this partition.

    Among limits of one kind, the partition's QOS overrides the job's QOS, and both override the association.
    """
    accounting = site.accounting
    names = [site.partitions[partition].qos if partition in site.partitions else "", request.qos]
    if "OverPartQOS" in accounting.qos_flags.get(request.qos, ()):
        names.reverse()
    found: list[Limit] = []
    for name in dict.fromkeys(names):
        found += _named(f"QOS {name}", accounting.qos.get(name, {}), request, _kinds(found))
    taken = _kinds(found)
    if (LimitScope.ACCOUNT, JOBS) in taken:
        taken.add((LimitScope.USER, JOBS))
    association, own = accounting.associations.get(request.association), True
    while association:
        # A user's association has inherited all but the limits on groups.
        limits = {kind: most for kind, most in association.limits.items() if own or kind[0] in _SUMMED}
        found += _named(association.title, limits, None, taken)
        association, own = accounting.associations.get(association.parent or ""), False
    for name, count in licences(request).items():
        most = site.licences.get(name.removeprefix("license/"))
        if count and most is not None:
            title = f"the limit of {most} on licence {name.removeprefix('license/')}"
            found.append(Limit(title, LimitScope.GROUP, name, most))
    return found


def licences(request: JobRequest) -> dict[str, int]:
    """Return the job's licences, named as in Slurm's limits. Alternatives (`a|b`) are not counted."""
    if request.licences == "(null)" or "|" in request.licences:
        return {}
    matches = (_LICENCE.fullmatch(item) for item in re.split("[,;]", request.licences))
    return {f"license/{match[1]}": int(match[2] or 1) for match in matches if match}


def exceeded(limits: list[Limit], use: Mapping[str, float]) -> str | None:
    """Return why the job could not start even with no other job running, or None."""
    for limit in limits:
        if limit.binds and limit.scope is LimitScope.BUDGET and not limit.most and use.get(limit.resource):
            return f"{limit.name} is used up"
        if limit.binds and limit.scope is not LimitScope.BUDGET and use.get(limit.resource, 0) > limit.most:
            return f"it alone exceeds {limit.name}"
    return None


def shared(limits: list[Limit], use: Mapping[str, float]) -> Iterator[tuple[Limit, float]]:
    """Yield the limits that the job shares with other jobs, each with the amount that it takes."""
    for limit in limits:
        taken = use.get(limit.resource)
        if taken and limit.scope not in (LimitScope.JOB, LimitScope.BUDGET):
            yield limit, taken


def _kinds(limits: list[Limit]) -> set[tuple[LimitScope, str]]:
    return {(limit.scope, limit.resource) for limit in limits}


def _named(
    owner: str, limits: Limits, request: JobRequest | None, taken: set[tuple[LimitScope, str]]
) -> list[Limit]:
    """Build a named Limit for each of an owner's limits.

    Those of a kind in `taken` are overridden. `request` is given for a QOS, whose limits hold for each user
    and each account separately.
    """
    whom = {LimitScope.JOB: " for one job"}
    if request:
        whom |= {
            LimitScope.USER: f" for user {request.user}",
            LimitScope.ACCOUNT: f" for account {request.account}",
        }
    named = []
    for (scope, resource), most in limits.items():
        unit = _UNITS.get(resource, resource)
        if scope is LimitScope.BUDGET:
            name = f"the budget of {resource} {MINUTES} of {owner}"
        else:
            name = f"the limit of {most} {unit}{whom.get(scope, '')} {'in' if request else 'on'} {owner}"
        named.append(Limit(name, scope, resource, most, (scope, resource) not in taken))
    return named
