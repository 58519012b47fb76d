"""Writes the slurm.conf lines that a configuration needs."""

from collections.abc import Sequence

from nodemanager.model.machines import Offer, cluster_feature
from nodemanager.settings.schema import Settings

WIDEST_TREE = 65533
SCHEDULER_PARAMETERS = "bf_interval=5,bf_continue,batch_sched_delay=1"
SPARE_NODES = 1000


def node_records(settings: Settings, offers: Sequence[Offer]) -> int:
    """Return the most node records that nodemanager adds to Slurm: VMs, templates and the lease.

    While templates are being replaced, one offer has both its old and its new ones.
    """
    templates = [offer.templates for offer in offers]
    return settings.limits.max_nodes + sum(templates) + max(templates, default=0) + 1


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
        f"DefMemPerCPU={memory_per_cpu(offers)}",
        f"# VMs, templates and the lease need {needed}. The rest is for static nodes and for growth.",
        f"MaxNodeCount={needed + SPARE_NODES}",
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


def memory_per_cpu(offers: Sequence[Offer]) -> int:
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
