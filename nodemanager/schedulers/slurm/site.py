"""Reads what seldom changes in Slurm: the controller's configuration, its partitions and its limits."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from nodemanager.model.errors import SchedulerError
from nodemanager.model.vms import scheduler_identity
from nodemanager.schedulers.slurm import values
from nodemanager.schedulers.slurm.accounting import Accounting, read_accounting
from nodemanager.schedulers.slurm.commands import Commands

OLDEST_VERSION = (22, 5, 7)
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


class Partition(NamedTuple):
    """A partition's state, limits and defaults. For a count or an amount, 0 means that none is set."""

    up: bool = True
    tier: int = 1
    max_time_s: float | None = None
    min_nodes: int = 0
    max_nodes: int = 0
    max_cpus_per_node: int = 0
    qos: str = ""
    cpus_per_gpu: int = 0
    memory_per_gpu: int = 0
    default_memory: int = 0


@dataclass(frozen=True)
class SiteInfo:
    """Everything but the job itself that a waiting job's demand depends on."""

    partitions: Mapping[str, Partition] = field(default_factory=dict)
    counts_memory: bool = True
    threads_per_core: int = 1
    """The most threads per core of any node or template."""
    licences: Mapping[str, int] = field(default_factory=dict)
    accounting: Accounting = field(default_factory=Accounting)
    counts_threads: bool = False
    """True under CR_CPU, where a job takes whole cores but memory only for the CPUs that it asked for."""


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


def read_site(commands: Commands, config: Config, threads_per_core: int) -> SiteInfo:
    try:
        return SiteInfo(
            parse_partitions(commands.run("scontrol", "-a", "-o", "show", "partition"), config),
            config.counts_memory,
            threads_per_core,
            parse_licences(commands.run("scontrol", "-o", "show", "licenses")),
            read_accounting(commands) if "limits" in config["AccountingStorageEnforce"] else Accounting(),
            "CR_CPU" in config["SelectTypeParameters"].upper(),
        )
    except (KeyError, ValueError) as error:
        raise SchedulerError(f"Slurm's partitions or limits cannot be read: {error!r}") from None


def parse_partitions(text: str, config: Config) -> dict[str, Partition]:
    lines = (values.pairs(line) for line in text.splitlines() if line.startswith("PartitionName="))
    return {fields["PartitionName"]: _partition(fields, config) for fields in lines}


def parse_licences(text: str) -> dict[str, int]:
    """Return how many of each licence this cluster's jobs may hold together."""
    lines = (values.pairs(line) for line in text.splitlines() if line.startswith("LicenseName="))
    return {
        each["LicenseName"]: min(
            int(each["Total"]) - int(each.get("Reserved", 0)), int(each["Free"]) + int(each["Used"])
        )
        for each in lines
    }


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


def _partition(fields: Mapping[str, str], config: Config) -> Partition:
    defaults = values.tres(config["JobDefaults"]) | values.tres(fields.get("JobDefaults", ""))
    memory_keys = ("DefMemPerCPU", "DefMemPerNode")
    memories = [
        *(values.number(fields.get(key, "")) for key in memory_keys),
        *map(config.number, memory_keys),
    ]
    return Partition(
        up=fields["State"] in ("UP", "DRAIN"),  # A draining partition still runs what is queued.
        tier=int(fields["PriorityTier"]),
        max_time_s=values.duration(fields["MaxTime"]),
        min_nodes=values.number(fields["MinNodes"]),
        max_nodes=values.number(fields["MaxNodes"]),
        max_cpus_per_node=values.number(fields["MaxCPUsPerNode"]),
        qos=values.given(fields["QoS"]),
        cpus_per_gpu=defaults.get("DefCpuPerGPU", 0),
        memory_per_gpu=defaults.get("DefMemPerGPU", 0),
        default_memory=next(filter(None, memories), 0),
    )
