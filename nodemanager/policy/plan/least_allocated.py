"""Places jobs as kube-scheduler's default score does: each on the node that it leaves emptiest."""

from bisect import insort
from collections.abc import Iterable
from functools import partial
from itertools import islice

from nodemanager.model.capacity import NodeCapacity
from nodemanager.model.demand import Job, JobComponent
from nodemanager.model.machines import Resources
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.existing import FreeCapacity

_MOST_COMPARED = 16
"""The number of the emptiest nodes that are scored for one job. The scheduler also scores only some."""
_NOTHING = Resources()


def fit_when_spread(jobs: Iterable[Job], nodes: Iterable[NodeCapacity]) -> bool:
    """Return whether all these one-node jobs find a node, in this order."""
    emptiest_first = sorted((FreeCapacity(node, node.free) for node in nodes), key=_share_allocated)
    for job in jobs:
        [component] = job.shape
        fitting = islice(filter(partial(_has_room, component), emptiest_first), _MOST_COMPARED)
        chosen = min(fitting, key=partial(_share_allocated, more=component.per_node), default=None)
        if chosen is None:
            return False
        emptiest_first.remove(chosen)
        chosen.take(fit.need(component, chosen.node.machine), job)
        insort(emptiest_first, chosen, key=_share_allocated)
    return True


def _has_room(component: JobComponent, free: FreeCapacity) -> bool:
    machine = free.node.machine
    return bool(fit.times(fit.need(component, machine), free.free)) and not fit.mismatch(component, machine)


def _share_allocated(free: FreeCapacity, more: Resources = _NOTHING) -> float:
    """Return the mean of the shares of the node's CPUs and of its memory that would be taken."""
    has = free.node.machine.capacity
    cpus_left = (free.cpus - more.cpus) / (has.cpus or 1)
    memory_left = (free.memory - more.memory_mib) / (has.memory_mib or 1)
    return 1 - (cpus_left + memory_left) / 2
