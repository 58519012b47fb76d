"""Keeps a job that VMs were bought for from running partly on those and partly on the site's own nodes.

Such a job's constraint gains our cluster's feature, which every node of ours has. It is written in
parentheses, so that it can be told from a user's own and taken off again, even after a restart.
"""

from collections import defaultdict
from collections.abc import Collection

from nodemanager.model.machines import cluster_feature
from nodemanager.schedulers.slurm import jobs, values
from nodemanager.schedulers.slurm.commands import Commands


def own_constraint(constraint: str, cluster: str) -> str:
    """Return a job's constraint as its owner wrote it."""
    ours = _ours(cluster)
    return "(null)" if constraint == ours else constraint.removesuffix(f"&{ours}")


def keep_on_vms(commands: Commands, cluster: str, wanted: Collection[str]) -> None:
    """Add our feature to the waiting jobs with these ids, and take it off all others."""
    by_setting = defaultdict(list)
    for job, (leader, offset, constraint) in jobs.listing(
        commands, "PENDING", "HetJobID", "HetJobOffset", "Feature"
    ).items():
        is_part = leader != "N/A"
        own = values.given(own_constraint(constraint, cluster))
        is_wanted = (leader if is_part else job.partition("_[")[0]) in wanted
        desired = "&".join(filter(None, (own, _ours(cluster)))) if is_wanted else own
        if desired != values.given(constraint):
            by_setting[f"Features={desired}"].append(f"{leader}+{offset}" if is_part else job)
    jobs.update(commands, by_setting)


def _ours(cluster: str) -> str:
    return f"({cluster_feature(cluster)})"
