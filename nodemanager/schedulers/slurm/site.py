"""Reads what seldom changes in Slurm: the controller's configuration, partitions, limits and reservations."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from nodemanager.model.errors import SchedulerError
from nodemanager.model.machines import Machine
from nodemanager.model.vms import scheduler_identity
from nodemanager.schedulers.slurm import values
from nodemanager.schedulers.slurm.accounting import Accounting, read_accounting
from nodemanager.schedulers.slurm.commands import Commands
from nodemanager.schedulers.slurm.groups import groups_of
from nodemanager.schedulers.slurm.nodes import SlurmNode
from nodemanager.schedulers.slurm.partitions import AccountLists, Partition, parse_partitions
from nodemanager.schedulers.slurm.reservations import Reservation, parse_reservations

OLDEST_VERSION = (22, 5, 7)
_ACCOUNT_LISTS_BY_TREE = (23, 2)
CLOCK = "as of"
"""The key under which a Config holds the controller's time."""
_VERSION = re.compile(r"(\d+)\.(\d+)\.(\d+)")
_SETTING = re.compile(r"^(\S+) *= (.*)$", re.MULTILINE)


class Config(dict[str, str]):
    """The output of `scontrol show config`. A key that is unset, or that this version lacks, is empty."""

    def __missing__(self, key: str) -> str:
        return ""

    def options(self, key: str) -> dict[str, str]:
        """Parse a setting such as `a,b=2` into names and values, in lower case."""
        items = (item.strip().partition("=") for item in self[key].lower().split(",") if item)
        return {name: value for name, _, value in items}

    def number(self, key: str) -> int:
        """Return a setting's number without its unit, or 0 if it is not a number."""
        word = self[key].partition(" ")[0]
        return int(word) if word.isdigit() else 0

    @property
    def counts_memory(self) -> bool:
        return "memory" in self["SelectTypeParameters"].lower()


@dataclass(frozen=True)
class SiteInfo:
    """Everything but the job itself that a waiting job's demand depends on."""

    partitions: Mapping[str, Partition] = field(default_factory=dict)
    counts_memory: bool = True
    threads_per_core: int = 1
    """The most threads per core of any node or template."""
    licences: Mapping[str, int] = field(default_factory=dict)
    """How many of each licence this cluster's jobs and reservations may hold together."""
    accounting: Accounting = field(default_factory=Accounting)
    counts_threads: bool = False
    """True under CR_CPU, where a job takes whole cores but memory only for the CPUs that it asked for."""
    reservations: Mapping[str, Reservation] = field(default_factory=dict)
    account_lists: AccountLists = AccountLists.BY_NAME
    groups: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """For each waiting user whom this host knows, the partitions' AllowGroups that they may be in."""
    administrators: frozenset[str] = frozenset({"root"})
    """Root and the SlurmUser."""
    templates: frozenset[Machine] = frozenset()
    """The machines that our templates describe."""
    other_nodes: frozenset[str] = frozenset()
    """The names of the nodes that we did not boot."""
    no_launch_partitions: frozenset[str] = frozenset()


def read_config(commands: Commands) -> Config:
    text = commands.run("scontrol", "show", "config")
    config = Config((key, values.given(value.strip())) for key, value in _SETTING.findall(text))
    config[CLOCK] = text.partition("\n")[0].rpartition(" ")[2]
    if not config["SLURM_VERSION"] or not config["TreeWidth"]:
        raise SchedulerError("scontrol's configuration was cut short")
    return config


def identity_of(config: Config) -> str:
    """Return the controller's identity, from the settings in which two Slurms on one network differ.

    A backup controller has the same slurm.conf, and so the same identity. No saved state goes into it.
    """
    keys = ("ClusterName", "SlurmctldHost[0]", "SlurmctldPort", "StateSaveLocation")
    return scheduler_identity(*(config[key] for key in keys))


def read_site(
    commands: Commands, config: Config, nodes: Collection[SlurmNode], waiting_users: Collection[str]
) -> SiteInfo:
    """Read the partitions, limits and reservations. `nodes` are all nodes, templates included."""
    enforced = config.options("AccountingStorageEnforce")
    reports = [node.report for node in nodes]
    try:
        partitions = parse_partitions(commands.run("scontrol", "-a", "-o", "show", "partition"), config)
        account_lists = _account_lists(config)
        lists = [partition.access for partition in partitions.values()]
        needs_tree = account_lists is AccountLists.BY_TREE and any(
            each.allow_accounts or each.deny_accounts for each in lists
        )
        accounting = Accounting()
        if "limits" in enforced or needs_tree:
            accounting = read_accounting(commands, enforced, values.number(config[CLOCK]))
        return SiteInfo(
            partitions=partitions,
            counts_memory=config.counts_memory,
            threads_per_core=max((report.machine.threads_per_core for report in reports), default=1),
            licences=parse_licences(commands.run("scontrol", "-o", "show", "licenses")),
            accounting=accounting,
            counts_threads="CR_CPU" in config["SelectTypeParameters"].upper(),
            reservations=parse_reservations(commands.run("scontrol", "-a", "-o", "show", "reservation")),
            account_lists=account_lists,
            groups=groups_of(waiting_users, {group for each in lists for group in each.allow_groups}),
            administrators=frozenset({"root", config["SlurmUser"].partition("(")[0]}),
            templates=frozenset(node.report.machine for node in nodes if node.future and node.report.ours),
            other_nodes=frozenset(
                node.report.name for node in nodes if not (node.future or node.report.ours)
            ),
        )
    except (KeyError, ValueError) as error:
        raise SchedulerError(f"Slurm's partitions or limits cannot be read: {error!r}") from None


def parse_licences(text: str) -> dict[str, int]:
    """Return how many of each licence there are, without those that other clusters hold.

    A hierarchical resource has a line for each set of nodes. No job can take more than their sum.
    """
    counts: Counter[str] = Counter()
    for line in text.splitlines():
        if line.startswith("LicenseName="):
            each = values.pairs(line)
            ours = sum(int(each.get(key, 0)) for key in ("Free", "Used", "Reserved"))
            counts[each["LicenseName"]] += min(int(each["Total"]), ours)
    return dict(counts)


def _account_lists(config: Config) -> AccountLists:
    if is_older(config["SLURM_VERSION"], _ACCOUNT_LISTS_BY_TREE):
        return AccountLists.BY_NAME
    is_enforced = "associations" in config.options("AccountingStorageEnforce")
    return AccountLists.BY_TREE if is_enforced else AccountLists.IGNORED


def is_older(version_text: str, than: tuple[int, ...]) -> bool:
    match = _VERSION.search(version_text)
    return match is not None and tuple(map(int, match.groups())) < than


def why_too_old(version_text: str) -> str | None:
    """Return a message if this version of Slurm is too old to be served, or else None."""
    match = _VERSION.search(version_text)
    if not match or not is_older(version_text, OLDEST_VERSION):
        return None
    return (
        f"Slurm {match[0]} is too old: before 22.05.7 dynamic nodes are missing or unsafe "
        "(jobs land on FUTURE nodes, which also lose their dynamic flag)"
    )
