"""Counts what running jobs leave of the limits that waiting jobs share with them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from nodemanager.model.demand import RunningJob
from nodemanager.schedulers.slurm import quotas
from nodemanager.schedulers.slurm.accounting import Accounting, Meter
from nodemanager.schedulers.slurm.quotas import Limit

Shares = Sequence[tuple[Limit, float]]


def headroom(
    limits: Iterable[Limit], running: Iterable[tuple[RunningJob, Shares]], accounting: Accounting
) -> dict[str, float]:
    """Return what is left of each limit, by its name.

    Use is counted from the same listing as the jobs, because Slurm's own counters are from another moment.
    Minutes are the exception, since only Slurm knows how many it has charged: to its counters are added the
    jobs that have started since they were read.
    """
    used: dict[Meter, float] = defaultdict(float)
    hosts: dict[Meter, set[str]] = defaultdict(set)
    for job, shares in running:
        for limit, taken in shares:
            if limit.meter.resource == quotas.NODES:
                hosts[limit.meter].update(job.nodes)  # Slurm counts a shared node once.
            elif limit.meter not in accounting.minutes_left or job.started_at >= accounting.read_at:
                used[limit.meter] += taken
    left = {}
    for limit in limits:
        most = accounting.minutes_left.get(limit.meter, limit.most)
        left[limit.name] = max(most - used[limit.meter] - len(hosts[limit.meter]), 0)
    return left


def quotas_held(
    limits: Iterable[Limit], running: Iterable[tuple[RunningJob, Shares]], accounting: Accounting
) -> dict[str, tuple[tuple[str, float], ...]]:
    """Return what each running job gives back to these limits when it ends. Minutes are never given back."""
    names: dict[Meter, list[str]] = defaultdict(list)
    for limit in limits:
        if limit.meter not in accounting.minutes_left:
            names[limit.meter].append(limit.name)
    held = {
        job.id: tuple((name, taken) for limit, taken in shares for name in names.get(limit.meter, ()))
        for job, shares in running
    }
    return {job_id: amounts for job_id, amounts in held.items() if amounts}
