"""Converts the State=CLOUD nodes of slurm.conf to pools, and says what became of power saving's keys."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from nodemanager import clouds
from nodemanager.files.text import quoted
from nodemanager.model.errors import InputError
from nodemanager.schedulers.slurm import values
from nodemanager.schedulers.slurm.conf_file import ConfFile, Line, parse_conf
from nodemanager.settings.names import MAX_CLUSTER_LENGTH, Feature
from nodemanager.settings.schema import Section
from nodemanager.tools.conversion import Conversion, present
from nodemanager.tools.slurm_import.groups import Group, cloud_groups, pool_feature
from nodemanager.tools.slurm_import.partitions import partition_lines
from nodemanager.tools.slurm_import.sizes import size_name, size_of, slurmd_words

_KEEP_UP = "to keep nodes up, set a pool's `min_nodes`"
_REASONS = {
    "ResumeProgram": "the provider boots the VMs; move what the program sets up to `launch` and `boot`",
    "SuspendProgram": "the provider terminates the VMs",
    "ResumeFailProgram": "a VM that does not join is terminated, and another is tried",
    "ResumeRate": "see `limits.max_booting`",
    "SuspendRate": "terminations are paced by the cloud's answers",
    "SuspendTimeout": "a node's name is never used again, so nothing waits for it",
    "SuspendExcNodes": _KEEP_UP,
    "SuspendExcParts": _KEEP_UP,
    "SuspendExcStates": "a node that a person has drained is always kept",
}
_OWN_KEY = re.compile(
    r"^\s*(?:(?:NodeName|PartitionName|ClusterName|SlurmctldHost|ControlMachine)\s*=|Include\s+[^\s=:])",
    re.IGNORECASE | re.MULTILINE,
)
_SECTION = re.compile(r"^\s*\[[A-Za-z][^\]\n]*\]", re.MULTILINE)
_FEATURE = TypeAdapter(Feature)


def is_slurm_conf(path: Path, text: str) -> bool:
    """Tell a slurm.conf from an INI file."""
    return not _SECTION.search(text) and (path.name == "slurm.conf" or _OWN_KEY.search(text) is not None)


def convert(path: Path, text: str, provider_name: str) -> Conversion:
    provider = clouds.provider(provider_name)
    conf = parse_conf(path, text)
    if not (groups := cloud_groups(conf)):
        skipped = "".join(f"; {each}" for each in conf.skipped[:1])
        cure = "start from `nodemanager init` instead"
        raise InputError(
            f"{path}: no NodeName line has State=CLOUD, so there is no pool to make{skipped}; {cure}"
        )
    left_out, notes = [*conf.skipped], []
    pools = {}
    for name, group in groups.items():
        if not (size := size_name(group.line, provider_name)) and provider_name != "command":
            notes.append(
                f"pool {name}: rename its size to the cloud's name for {values.host_list(group.nodes)}"
            )
        if not group.partitions:
            notes.append(f"pool {name}: the nodes of {group.line.place} are in no partition")
        hardware = size_of(group.line)
        pools[name] = present(
            cloud=provider_name,
            max_nodes=len(group.nodes),
            features=[pool_feature(name), *_features(group.line, left_out)],
            whole_cores="cores" in hardware or None,
            launch=_blanks(provider.launch_settings, "image"),
            boot=present(conf_server=_conf_server(conf), slurmd_conf=slurmd_words(group.line) or None),
            policy=_timers(conf, group),
            sizes={size or name: {**hardware, "price": None}},
        )
    settings = {
        "cluster": _cluster(conf),
        "clouds": {provider_name: _blanks(provider.cloud_settings) | {"provider": provider_name}},
        "limits": {"max_nodes": sum(len(group.nodes) for group in groups.values())},
        "policy": {"memory_scaling": 1},
        "pools": pools,
    }
    notes += _general_notes(groups, pools)
    left_out += (
        f"{line.place}: {key}: {why}"
        for key, why in _REASONS.items()
        if (line := conf.settings.get(key.lower()))
    )
    return Conversion(settings, list(dict.fromkeys(left_out)), notes, list(partition_lines(conf, groups)))


def _cluster(conf: ConfFile) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", conf["ClusterName"].lower()).strip("-")
    return (name if name[:1].isalpha() else f"hpc-{name}")[:MAX_CLUSTER_LENGTH].rstrip("-")


def _blanks(section: type[Section], *also: str) -> dict[str, Any]:
    """Return the keys of a provider's section that the operator must fill in."""
    return {key: None for key, field in section.model_fields.items() if field.is_required() or key in also}


def _features(line: Line, left_out: list[str]) -> Iterator[str]:
    for feature in dict.fromkeys(line.items("Feature")):
        try:
            yield _FEATURE.validate_python(feature)
        except ValidationError:
            if not feature.startswith("instancetype="):  # That names the size, and comes back with it.
                left_out.append(
                    f"{line.place}: feature {quoted(feature)}: `features` does not allow the name"
                )


def _conf_server(conf: ConfFile) -> str | None:
    if "enable_configless" not in conf["SlurmctldParameters"].lower().split(","):
        return None
    port = conf["SlurmctldPort"].partition("-")[0]
    hosts = (f"[{host}]" if ":" in host else host for host in conf.controllers())
    return ",".join(host if port in ("", "6817") else f"{host}:{port}" for host in hosts) or None


def _timers(conf: ConfFile, group: Group) -> dict[str, str]:
    timers = {"idle_grace": "SuspendTime", "boot_timeout": "ResumeTimeout"}
    seconds = {ours: _longest(conf, group, key) for ours, key in timers.items()}
    return {key: f"{value}s" for key, value in seconds.items() if value}


def _longest(conf: ConfFile, group: Group, key: str) -> int | None:
    """Return the nodes' timer: the longest of their partitions', else the cluster's. None means never."""
    lines = [conf.partitions[name] for name in group.partitions if conf.partitions[name][key]]
    if not lines and key.lower() in conf.settings:
        lines = [conf.settings[key.lower()]]
    if any(line[key].upper() in ("INFINITE", "UNLIMITED", "NONE", "-1") for line in lines):
        return None
    return max((line.number(key, 0) for line in lines), default=None)


def _general_notes(groups: Mapping[str, Group], pools: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    yield f"the pools stand for {values.host_list(node for group in groups.values() for node in group.nodes)}"
    yield "each `memory` is the old RealMemory, which `memory_scaling: 1` offers to jobs in full"
    yield "prices decide which size is bought, as Weight did"
    if any("idle_grace" in pool.get("policy", ()) for pool in pools.values()):
        yield "`idle_grace` is the old SuspendTime; remove it to have it follow the workload"
    yield "docs/site.md, under Coming from power saving, has the steps of the move"
