"""Keeps jobs that cannot be requeued off spot nodes, by adding those nodes to each job's ExcNodeList.

A constraint could not do that: Slurm has no "not", and static nodes would lack the opposite feature. Slurm
turns the names into slots that later nodes reuse, so the lists are renewed before any undrain. They are
also renewed before a node is deleted: a newer Slurm refuses to update a job whose list names a missing node.
"""

from collections import defaultdict
from collections.abc import Mapping

from nodemanager.model.errors import SchedulerError
from nodemanager.model.machines import SPOT_FEATURE
from nodemanager.model.snapshot import NodeReport
from nodemanager.schedulers.slurm import jobs, steering, values
from nodemanager.schedulers.slurm.commands import Commands
from nodemanager.schedulers.slurm.shapes import is_non_preemptible


def spot_nodes(nodes: Mapping[str, NodeReport]) -> set[str]:
    return {name for name, node in nodes.items() if node.ours and SPOT_FEATURE in node.machine.features}


def exclude_spot_nodes(commands: Commands, cluster: str, nodes: Mapping[str, NodeReport]) -> None:
    """Make each such waiting job exclude every spot node, and drop the names of nodes that have gone."""
    rows = jobs.listing(commands, "PENDING", "JobID", "Requeue", "BatchFlag", "Feature", "ReqNodes")
    non_preemptible = {
        job: number
        for job, (number, requeue, batch, constraint, named) in rows.items()
        if is_non_preemptible(requeue, batch, steering.split(constraint, cluster).own) and not named
    }
    if not non_preemptible:
        return
    lines = commands.run("squeue", "-a", "-h", "--local", "-t", "PENDING", "-o", "%A %x").splitlines()
    excluded = {number: text for number, _, text in (line.partition(" ") for line in lines)}
    by_text = defaultdict(list)
    for job, number in non_preemptible.items():
        if number in excluded:
            by_text[excluded[number]].append(job)
    spot, by_setting = spot_nodes(nodes), defaultdict[str, list[str]](list)
    for text, ids in by_text.items():
        try:
            current = set(values.hosts(text))
        except ValueError:
            raise SchedulerError(f"squeue's list of excluded nodes is garbled for job {ids[0]}") from None
        if (wanted := spot | (current & nodes.keys())) != current:
            by_setting[f"ExcNodeList={values.host_list(wanted)}"] += ids
    jobs.update(commands, by_setting)
