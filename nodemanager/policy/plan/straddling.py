"""Finds the jobs that a plan puts on our nodes, but that could also spread over the site's own."""

from collections.abc import Collection, Sequence
from functools import cached_property

from nodemanager.model.capacity import NodeCapacity
from nodemanager.model.demand import Job
from nodemanager.model.machines import Machine
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.multinode import Layout


class Straddling:
    """Collects those jobs during one plan."""

    def __init__(self, others: Collection[NodeCapacity]) -> None:
        """`others` are the nodes that we did not boot."""
        self._others = others
        self._on_vms: set[str] = set()
        self._on_site: set[str] = set()

    @cached_property
    def _site_machines(self) -> set[Machine]:
        return {node.machine for node in self._others}

    def note(self, job: Job, layouts: Sequence[Layout]) -> None:
        """Record where the plan puts one copy of a job."""
        if not self._others or not job.steerable or job.id in self._on_site:
            return
        if any(not each.node.place.pool for layout in layouts for each, _ in layout.shares):
            self._on_site.add(job.id)
        elif job.id not in self._on_vms and self._could_straddle(job):
            self._on_vms.add(job.id)

    def keep_on_vms(self) -> frozenset[str]:
        """Return the jobs to restrict. An array stays free while any of its tasks fits on the site."""
        return frozenset(self._on_vms - self._on_site)

    def _could_straddle(self, job: Job) -> bool:
        if sum(component.max_nodes for component in job.shape) < 2:
            return False
        return any(not fit.misfit(part, machine) for part in job.shape for machine in self._site_machines)
