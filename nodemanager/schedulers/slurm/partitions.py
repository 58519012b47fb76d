"""A partition's limits, defaults and access lists, as `scontrol show partition` gives them."""

import re
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from nodemanager.schedulers.slurm import values

_OVERSUBSCRIBE = re.compile(r"(FORCE|YES):(\d+)")


class AccountLists(Enum):
    """How this Slurm applies AllowAccounts and DenyAccounts."""

    BY_NAME = auto()
    BY_TREE = auto()
    """An account in a list stands for those below it too."""
    IGNORED = auto()


class Access(NamedTuple):
    """Who may use a partition. An empty list of those allowed allows all."""

    allow_accounts: frozenset[str] = frozenset()
    deny_accounts: frozenset[str] = frozenset()
    allow_qos: frozenset[str] = frozenset()
    deny_qos: frozenset[str] = frozenset()
    allow_groups: frozenset[str] = frozenset()
    submit_hosts: frozenset[str] = frozenset()
    """AllocNodes: the hosts from which jobs may be submitted."""
    root_only: bool = False
    no_root: bool = False
    needs_reservation: bool = False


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
    max_memory_per_node_mib: int = 0
    access: Access = Access()
    whole_nodes: bool = False
    """Whether every job gets its nodes to itself."""
    one_user_per_node: bool = False
    jobs_per_cpu: int = 1
    """The count of OverSubscribe."""
    forces_sharing: bool = False
    """Whether `jobs_per_cpu` holds for every job, and not only for those that ask with --oversubscribe."""


def parse_partitions(text: str, config: Mapping[str, str]) -> dict[str, Partition]:
    lines = (values.pairs(line) for line in text.splitlines() if line.startswith("PartitionName="))
    return {fields["PartitionName"]: _partition(fields, config) for fields in lines}


def _partition(fields: Mapping[str, str], config: Mapping[str, str]) -> Partition:
    defaults = values.tres(config["JobDefaults"]) | values.tres(fields.get("JobDefaults", ""))
    memory_keys = ("DefMemPerCPU", "DefMemPerNode")
    memories = [
        *(values.number(fields.get(key, "")) for key in memory_keys),
        *(values.number(config[key]) for key in memory_keys),
    ]
    sharing = _OVERSUBSCRIBE.fullmatch(fields.get("OverSubscribe", ""))
    # Slurm 26.05 shows ExclusiveUser, ExclusiveTopo and OverSubscribe=EXCLUSIVE in this one field.
    exclusive = fields.get("Exclusive", "")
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
        max_memory_per_node_mib=_max_memory_per_node(fields, config),
        access=_access(fields),
        whole_nodes=fields.get("OverSubscribe") == "EXCLUSIVE" or exclusive in ("NODE", "TOPO"),
        one_user_per_node=fields.get("ExclusiveUser") == "YES" or exclusive == "USER",
        jobs_per_cpu=max(int(sharing[2]), 1) if sharing else 1,
        forces_sharing=sharing is not None and sharing[1] == "FORCE",
    )


def _max_memory_per_node(fields: Mapping[str, str], config: Mapping[str, str]) -> int:
    """Return MaxMemPerNode. A partition's own limit, of either kind, replaces the cluster's."""
    if values.number(fields.get("MaxMemPerCPU", "")):
        return 0
    return values.number(fields.get("MaxMemPerNode", "")) or values.number(config["MaxMemPerNode"])


def _access(fields: Mapping[str, str]) -> Access:
    def names(key: str) -> frozenset[str]:
        text = values.given(fields.get(key, ""))
        return frozenset() if text in ("", "ALL") else frozenset(text.split(","))

    hosts = fields.get("AllocNodes", "ALL")
    return Access(
        allow_accounts=frozenset(map(str.lower, names("AllowAccounts"))),
        deny_accounts=frozenset(map(str.lower, names("DenyAccounts"))),
        allow_qos=frozenset(map(str.lower, names("AllowQos"))),
        deny_qos=frozenset(map(str.lower, names("DenyQos"))),
        allow_groups=names("AllowGroups"),
        submit_hosts=frozenset(() if hosts == "ALL" else values.hosts(hosts)),
        root_only=fields.get("RootOnly") == "YES",
        no_root=fields.get("DisableRootJobs") == "YES",
        needs_reservation=fields.get("ReqResv") == "YES",
    )
