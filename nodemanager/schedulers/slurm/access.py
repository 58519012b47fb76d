"""Decides whether a partition admits a job: by its state, its access lists and its limits."""

from nodemanager.model.demand import JobComponent
from nodemanager.schedulers.slurm import values
from nodemanager.schedulers.slurm.partitions import Access, AccountLists, Partition
from nodemanager.schedulers.slurm.rows import JobRequest
from nodemanager.schedulers.slurm.site import SiteInfo


def why_barred(
    name: str, request: JobRequest, whole: JobComponent, duration_s: float, site: SiteInfo
) -> str | None:
    """Return why the partition of this name cannot run the job, or None if it can."""
    partition = site.partitions.get(name, Partition())
    if not partition.up:
        return f"partition {name} is down"
    if refused := _who_is_refused(partition.access, request, site):
        return f"partition {name} does not admit {refused}"
    flags = site.accounting.qos_named(request.qos).flags
    if duration_s > (partition.max_time_s or duration_s) and "PartitionTimeLimit" not in flags:
        return f"its time limit is above that of partition {name}"
    if 0 < partition.max_nodes < whole.min_nodes and "PartitionMaxNodes" not in flags:
        return f"partition {name} allows a job {partition.max_nodes} nodes at most"
    if whole.min_nodes < partition.min_nodes and "PartitionMinNodes" not in flags:
        return f"partition {name} takes only jobs of {partition.min_nodes} nodes or more"
    cpus = max(whole.per_node.cpus, whole.min_cpus, *(group.each.cpus for group in whole.task_groups))
    if 0 < partition.max_cpus_per_node < cpus:
        return f"partition {name} allows {partition.max_cpus_per_node} CPUs on a node at most"
    if 0 < partition.max_memory_per_node_mib < whole.per_node.memory_mib + cpus * whole.memory_per_cpu_mib:
        return f"partition {name} allows a job {partition.max_memory_per_node_mib} MiB on a node at most"
    return None


def _who_is_refused(access: Access, request: JobRequest, site: SiteInfo) -> str | None:
    """Return what about the job the access lists refuse, as a noun phrase, or None if they admit it."""
    if access.needs_reservation and not values.given(request.reservation):
        return "jobs without a reservation"
    if access.no_root and request.user == "root":
        return "user root"
    if request.user not in site.administrators:
        groups = site.groups.get(request.user, access.allow_groups)
        if access.root_only or (access.allow_groups and groups.isdisjoint(access.allow_groups)):
            return f"user {request.user}"
    host = values.given(request.submit_host)
    if access.submit_hosts and host and host not in access.submit_hosts:
        return f"jobs from host {host}"
    accounts = {request.account}
    if site.account_lists is AccountLists.BY_TREE:
        accounts.update(association.account for association in site.accounting.lineage(request.association))
    is_ignored = site.account_lists is AccountLists.IGNORED
    if not is_ignored and not _admits(access.allow_accounts, access.deny_accounts, accounts):
        return f"account {request.account}" if values.given(request.account) else "jobs without an account"
    if values.given(request.qos) and not _admits(access.allow_qos, access.deny_qos, {request.qos}):
        return f"QOS {request.qos}"
    return None


def _admits(allowed: frozenset[str], denied: frozenset[str], names: set[str]) -> bool:
    """Apply a pair of lists. Slurm reads the second only if the first is not set."""
    return not allowed.isdisjoint(names) if allowed else denied.isdisjoint(names)
