"""Writes the slurm.conf lines that a configuration needs, and reads the partitions from slurm.conf."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from nodemanager.model.machines import Offer, cluster_feature
from nodemanager.schedulers.slurm import values
from nodemanager.settings.schema import Settings

WIDEST_TREE = 65533
SCHEDULER_PARAMETERS = "bf_interval=5,bf_continue,batch_sched_delay=1"
EVERY_NODE = "*"
_SPARE_NODES = 1000
_DEEPEST_INCLUDE = 8


def node_records(settings: Settings, offers: Sequence[Offer]) -> int:
    """Return the most node records that nodemanager adds to Slurm: VMs, templates and the lease."""
    return settings.limits.max_nodes + sum(offer.templates for offer in offers) + 1


def gres_types(offers: Sequence[Offer]) -> list[str]:
    return sorted({name for offer in offers for name, _ in offer.machine.capacity.devices if ":" not in name})


def conf_lines(settings: Settings, offers: Sequence[Offer]) -> str:
    """Return the text that `nodemanager slurm-conf` prints."""
    needed = node_records(settings, offers)
    lines = [
        f"# For nodemanager's cluster {settings.cluster}. Merge with slurm.conf, then restart slurmctld.",
        "SelectType=select/cons_tres",
        "SelectTypeParameters=CR_Core_Memory",
        "# Without a default, a job that names no memory takes all of its node's.",
        f"DefMemPerCPU={_memory_per_cpu(offers)}",
        f"# VMs, templates and the lease need {needed}. The rest is for static nodes and for growth.",
        f"MaxNodeCount={needed + _SPARE_NODES}",
        "# Nodes that come and go cannot forward messages to one another.",
        f"TreeWidth={WIDEST_TREE}",
        "# Backfill starts the jobs that queue behind one whose node is still booting.",
        "SchedulerType=sched/backfill",
        f"SchedulerParameters={SCHEDULER_PARAMETERS}",
    ]
    if types := gres_types(offers):
        lines += ["# The image's gres.conf must declare these too.", f"GresTypes={','.join(types)}"]
    if any(pool.boot.conf_server for pool in settings.pools.values()):
        lines.append("SlurmctldParameters=enable_configless")
    lines += [
        "# A partition takes in nodes by feature. One with Nodes=ALL has them already.",
        f"NodeSet={settings.cluster}_nodes Feature={cluster_feature(settings.cluster)}",
        f"PartitionName={settings.cluster} Nodes={settings.cluster}_nodes Default=YES",
    ]
    for name, feature in _own_features(settings).items():
        if name != settings.cluster:
            lines += [f"NodeSet={name}_pool Feature={feature}", f"PartitionName={name} Nodes={name}_pool"]
    return "\n".join(lines) + "\n"


def partition_features(path: str) -> dict[str, frozenset[str]] | None:
    """Return the features by which each partition selects nodes, or None if the file cannot be read.

    They come from slurm.conf because no command shows them.
    """
    try:
        lines = [
            {k.lower(): v.strip('"') for k, v in values.pairs(line).items()} for line in _lines(Path(path))
        ]
    except OSError:
        return None
    sets = {line["nodeset"]: line.get("feature", "").split(",") for line in lines if "nodeset" in line}
    partitions, default = {}, ""
    for line in (line for line in lines if "partitionname" in line):
        nodes = line.get("nodes", default)
        if line["partitionname"].upper() == "DEFAULT":
            default = nodes
        else:
            features = [feature for name in nodes.split(",") for feature in sets.get(name, ())]
            partitions[line["partitionname"]] = frozenset(
                [EVERY_NODE] if nodes.upper() == "ALL" else features
            )
    return partitions


def _lines(path: Path, depth: int = 0) -> Iterator[str]:
    """Yield the lines of slurm.conf without comments, with continuations joined and includes followed."""
    text = re.sub(r"#.*", "", path.read_text(errors="replace"))
    for line in re.sub(r"\\\s*\n", " ", text).splitlines():
        words = line.split()
        if len(words) == 2 and words[0].lower() == "include" and depth < _DEEPEST_INCLUDE:
            yield from _lines(path.parent / words[1], depth + 1)
        else:
            yield line


def _memory_per_cpu(offers: Sequence[Offer]) -> int:
    """Return a DefMemPerCPU with which jobs can fill every CPU of every size."""
    shares = (offer.machine.capacity.memory_mib // int(offer.machine.capacity.cpus) for offer in offers)
    return max(min(shares, default=0) // 100 * 100, 100)


def _own_features(settings: Settings) -> dict[str, str]:
    """Return, for each pool that has one, a feature that no other pool has."""
    features = [feature for pool in settings.pools.values() for feature in set(pool.features)]
    owns = {
        name: [f for f in pool.features if features.count(f) == 1] for name, pool in settings.pools.items()
    }
    return {name: own[0] for name, own in owns.items() if own}
