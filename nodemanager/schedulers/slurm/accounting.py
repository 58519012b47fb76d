"""Reads the limits of each QOS and association from the controller (`scontrol show assoc_mgr`)."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from nodemanager.model.errors import SchedulerError
from nodemanager.schedulers.slurm import values
from nodemanager.schedulers.slurm.commands import Commands

JOBS = "jobs"
MINUTES = "minutes"
"""JOBS and MINUTES are pseudo-resources, limited like Slurm's own TRES such as `cpu` and `gres/gpu`."""


class LimitScope(Enum):
    """What a limit applies to: a whole group of jobs, one user's, one account's, or a single job."""

    GROUP = auto()
    USER = auto()
    ACCOUNT = auto()
    JOB = auto()
    BUDGET = auto()
    """A budget of resource-minutes (GrpTRESMins). Its figure is 1 while some are left, and then 0."""


Limits = Mapping[tuple[LimitScope, str], int]

_KEYS = {
    "GrpJobs": (LimitScope.GROUP, JOBS),
    "GrpTRES": (LimitScope.GROUP, ""),
    "GrpTRESMins": (LimitScope.BUDGET, ""),
    "MaxJobs": (LimitScope.USER, JOBS),
    "MaxJobsPU": (LimitScope.USER, JOBS),
    "MaxTRESPU": (LimitScope.USER, ""),
    "MaxJobsPA": (LimitScope.ACCOUNT, JOBS),
    "MaxTRESPA": (LimitScope.ACCOUNT, ""),
    "MaxWallPJ": (LimitScope.JOB, MINUTES),
    "MaxTRESPJ": (LimitScope.JOB, ""),
}
_SETTING = re.compile(rf"\b({'|'.join(_KEYS)})=([^\s}}]+)")
_LIMIT = re.compile(r"(?:^|,)(?:([^=,]+)=)?(\d+)(?:\((\d+)\))?")
_IDENTITY = re.compile(r" Account=(.*?) UserName=([^\s(]*)\S* Partition=(\S*) .*?\bID=(\d+) ")
_PARENT = re.compile(r" ParentAccount=(.+?)\(\d+\) ")
_QOS = re.compile(r"QOS=(.+?)\(\d+\) ")
_DATABASE_TIMEOUT_S = 5.0


class Association(NamedTuple):
    """A user's or an account's entry in Slurm's accounting hierarchy."""

    title: str
    parent: str | None
    """The id of the parent association."""
    limits: Limits


@dataclass(frozen=True)
class Accounting:
    """Every association and QOS, with its limits."""

    associations: Mapping[str, Association] = field(default_factory=dict)
    """The associations, by id."""
    qos: Mapping[str, Limits] = field(default_factory=dict)
    qos_flags: Mapping[str, frozenset[str]] = field(default_factory=dict)


def read_accounting(commands: Commands) -> Accounting:
    listing = commands.run("scontrol", "-o", "show", "assoc_mgr", "flags=assoc,qos")
    flags = ""
    # Only the database knows the flags, and Slurm goes on scheduling while that is down.
    with contextlib.suppress(SchedulerError):
        flags = commands.run(
            "sacctmgr", "-nP", "show", "qos", "format=name,flags", timeout_s=_DATABASE_TIMEOUT_S
        )
    return parse_accounting(listing, flags)


def parse_accounting(listing: str, flags: str) -> Accounting:
    lines = listing.split("\n")
    records, qos = [], {}
    for line in lines:
        if match := _IDENTITY.search(line):
            records.append((match, line))
        if match := _QOS.match(line):
            qos[match[1]] = _limits(line)
    accounts = {match[1]: match[4] for match, _ in records if not match[2]}
    associations = {}
    for match, line in records:
        account, user, partition, identity = match.groups()
        if user:
            title = f"user {user} in account {account}"
            if partition:
                title += f" and partition {partition}"
            parent = accounts.get(account)
        else:
            title, above = f"account {account}", _PARENT.search(line)
            parent = accounts.get(above[1]) if above else None
        associations[identity] = Association(title, parent, _limits(line))
    rows = (row.partition("|") for row in flags.splitlines())
    return Accounting(
        associations,
        qos,
        {name: frozenset(values.given(names).split(",")) for name, _, names in rows},
    )


def _limits(line: str) -> Limits:
    """Parse the limits on one line. A QOS repeats them for each user and account that has jobs."""
    limits = {}
    for key, text in set(_SETTING.findall(line)):
        scope, resource = _KEYS[key]
        for name, most, used in _LIMIT.findall(text):
            figure = int(most)
            if scope is LimitScope.BUDGET:
                figure = 1 if int(used or 0) < figure else 0
            limits[scope, resource or name] = figure
    return dict(sorted(limits.items(), key=lambda item: (item[0][0].value, item[0][1])))
