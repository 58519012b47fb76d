"""Reads the limits of each QOS and association from the controller (`scontrol show assoc_mgr`)."""

import contextlib
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from types import MappingProxyType
from typing import NamedTuple

from nodemanager.model.errors import SchedulerError
from nodemanager.schedulers.slurm.commands import Commands

JOBS = "jobs"
MINUTES = "minutes"
"""JOBS and MINUTES are pseudo-resources, limited like Slurm's own TRES such as `cpu` and `gres/gpu`."""
TIMES_MINUTES = " minutes"
"""Ends the name of a resource that is multiplied by the job's time limit, as in `cpu minutes`."""


class LimitScope(Enum):
    """What a limit applies to."""

    GROUP = auto()
    """All running jobs of a QOS or an association together."""
    USER = auto()
    ACCOUNT = auto()
    BUDGET = auto()
    """All jobs of a QOS or an association, the ended ones too (GrpTRESMins)."""
    JOB = auto()
    NODE = auto()
    """One job's use, divided by its nodes."""
    JOB_MINIMUM = auto()
    WALL_TIME_LEFT = auto()
    """What is left of GrpWall. Slurm tests each job against it alone."""


Limits = Mapping[tuple[LimitScope, str], float]


class Meter(NamedTuple):
    """What one limit counts, whatever its figure."""

    owner: str
    """The QOS, association or licence that has the limit, as a noun phrase."""
    scope: LimitScope
    resource: str
    whom: str = ""
    """The user or account, for a QOS's limit that holds for each separately."""


_KEYS = {
    "GrpJobs": (LimitScope.GROUP, JOBS),
    "GrpTRES": (LimitScope.GROUP, ""),
    "GrpTRESRunMins": (LimitScope.GROUP, TIMES_MINUTES),
    "GrpTRESMins": (LimitScope.BUDGET, TIMES_MINUTES),
    "GrpWall": (LimitScope.WALL_TIME_LEFT, MINUTES),
    "MaxJobs": (LimitScope.USER, JOBS),
    "MaxJobsPU": (LimitScope.USER, JOBS),
    "MaxTRESPU": (LimitScope.USER, ""),
    "MaxTRESRunMinsPU": (LimitScope.USER, TIMES_MINUTES),
    "MaxJobsPA": (LimitScope.ACCOUNT, JOBS),
    "MaxTRESPA": (LimitScope.ACCOUNT, ""),
    "MaxTRESRunMinsPA": (LimitScope.ACCOUNT, TIMES_MINUTES),
    "MaxWallPJ": (LimitScope.JOB, MINUTES),
    "MaxTRESPJ": (LimitScope.JOB, ""),
    "MaxTRESMinsPJ": (LimitScope.JOB, TIMES_MINUTES),
    "MaxTRESPN": (LimitScope.NODE, ""),
    "MinTRESPJ": (LimitScope.JOB_MINIMUM, ""),
}
"""For each of Slurm's keys, its scope, and what follows the name of the TRES in our name of the resource."""
_SETTING = re.compile(rf"\b({'|'.join(_KEYS)})=([^\s}}]+)")
_LIMIT = re.compile(r"(?:^|,)(?:([^=,]+)=)?(\d+)(?:\(([\d.]+)\))?")
_FOR_ONE = re.compile(r"([^\s(]+)(?:\(\d+\))?=\{([^}]*)\}")
"""A QOS repeats some limits for each user and each account that has jobs."""
_IDENTITY = re.compile(r" Account=(.*?) UserName=([^\s(]*)\S* Partition=(\S*) .*?\bID=(\d+) ")
_PARENT = re.compile(r" ParentAccount=(.+?)\(\d+\) ")
_QOS = re.compile(r"QOS=(.+?)\(\d+\) ")
_DATABASE_TIMEOUT_S = 5.0


class Association(NamedTuple):
    """A user's or an account's entry in Slurm's accounting hierarchy."""

    title: str
    account: str
    parent: str | None
    """The id of the parent association."""
    limits: Limits


class Qos(NamedTuple):
    """A quality of service."""

    limits: Limits = MappingProxyType({})
    flags: frozenset[str] = frozenset()
    usage_factor: float = 1.0
    """What the minutes of its jobs are multiplied by when they are charged."""
    limit_factor: float | None = None
    """What the GrpTRES and MaxTRES of its jobs' associations are multiplied by."""


@dataclass(frozen=True)
class Accounting:
    """Every association and QOS, with its limits."""

    associations: Mapping[str, Association] = field(default_factory=dict)
    """The associations, by id."""
    qos: Mapping[str, Qos] = field(default_factory=dict)
    minutes_left: Mapping[Meter, float] = field(default_factory=dict, compare=False)
    """What Slurm's own counters leave of each limit on minutes. They change too often to be compared."""
    read_at: float = field(default=0.0, compare=False)
    """The controller's time just before the counters were read."""

    def qos_named(self, name: str) -> Qos:
        return self.qos.get(name) or Qos()

    def lineage(self, association_id: str) -> Iterator[Association]:
        """Yield an association and all those above it."""
        association = self.associations.get(association_id)
        while association:
            yield association
            association = self.associations.get(association.parent or "")


def read_accounting(commands: Commands, enforced: Collection[str], unix_time: float) -> Accounting:
    """`enforced` holds the words of AccountingStorageEnforce."""
    listing = commands.run("scontrol", "-o", "show", "assoc_mgr", "flags=assoc,qos")
    options = ""
    # Only the database knows these, and Slurm goes on scheduling while that is down.
    with contextlib.suppress(SchedulerError):
        columns = "format=name,flags,usagefactor,limitfactor"
        options = commands.run("sacctmgr", "-nP", "show", "qos", columns, timeout_s=_DATABASE_TIMEOUT_S)
    return parse_accounting(listing, options, enforced, unix_time)


def parse_accounting(listing: str, options: str, enforced: Collection[str], unix_time: float) -> Accounting:
    """Parse the controller's listing, and sacctmgr's table of each QOS's flags and factors."""
    reader = _LimitReader(enforced)
    records, qos = [], {}
    for line in listing.split("\n"):
        if match := _IDENTITY.search(line):
            records.append((match, line))
        if match := _QOS.match(line):
            qos[match[1]] = Qos(reader.read(f"QOS {match[1]}", line))
    for row in options.splitlines():
        name, flags, usage_factor, limit_factor = row.rsplit("|", 3)
        qos[name] = qos.get(name, Qos())._replace(
            flags=frozenset(flags.split(",")),
            usage_factor=float(usage_factor or 1),
            limit_factor=float(limit_factor) if limit_factor else None,
        )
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
        associations[identity] = Association(title, account, parent, reader.read(title, line))
    return Accounting(associations, qos, reader.minutes_left, unix_time)


class _LimitReader:
    """Parses the limits on each line of the listing, and collects what is left of those on minutes."""

    def __init__(self, enforced: Collection[str]) -> None:
        self._enforced = enforced
        self.minutes_left: dict[Meter, float] = {}

    def read(self, owner: str, line: str) -> Limits:
        if "limits" not in self._enforced:
            return {}
        limits = {}
        parts = [("", _FOR_ONE.sub("", line)), *_FOR_ONE.findall(line)] if "={" in line else [("", line)]
        for whom, text in parts:
            for key, figures in _SETTING.findall(text):
                scope, ending = _KEYS[key]
                for name, most, used in _LIMIT.findall(figures):
                    meter, left = Meter(owner, scope, name + ending, whom), int(most) - float(used or 0)
                    limits[scope, meter.resource] = float(most)
                    if scope is LimitScope.WALL_TIME_LEFT:
                        limits[scope, meter.resource] = self._budget_left(math.ceil(left))
                    elif scope is LimitScope.BUDGET:
                        self.minutes_left[meter] = self._budget_left(left, _committed(text, name))
                    elif ending == TIMES_MINUTES and scope is not LimitScope.JOB:
                        self.minutes_left[meter] = left
        return dict(sorted(limits.items(), key=lambda item: (item[0][0].value, item[0][1])))

    def _budget_left(self, unspent: float, committed: float = 0) -> float:
        """Without `safe`, Slurm starts any job until the budget is spent, and then ends it."""
        if "safe" in self._enforced:
            return max(unspent - committed, 0)
        return math.inf if unspent > 0 else 0


def _committed(line: str, tres: str) -> int:
    """Return the minutes of this TRES that running jobs may still use. Slurm always counts them."""
    match = re.search(rf" GrpTRESRunMins=(?:\S*,)?{re.escape(tres)}=\w+\((\d+)\)", line)
    return int(match[1]) if match else 0
