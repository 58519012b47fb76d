"""Models how a backfill pass reserves nodes for the jobs that it could not start."""

import heapq
import math
from bisect import bisect_left
from collections import Counter

from nodemanager.model.demand import Job, JobComponent
from nodemanager.simulator.fakes.slurm.fit import Allocation, add, grant
from nodemanager.simulator.fakes.slurm.node_index import NodeIndex
from nodemanager.simulator.fakes.slurm.state import ModelNode, Task

WINDOW_S = 86400.0
"""Slurm's `bf_window`. No nodes are reserved for a job that would start later than this."""
DEPTH = 3
"""The most jobs that get a reservation in one pass.

Slurm has no such limit, but it makes the model much faster.
"""


class Reservations:
    """The nodes that one backfill pass has reserved, each with the time at which its job would start."""

    def __init__(self, node_index: NodeIndex, now_mono: float) -> None:
        self._node_index = node_index
        self._now_mono = now_mono
        self._depth_left = DEPTH
        self._unplanned: list[Job] = []
        self._reserved: dict[ModelNode, float] = {}
        self._starts: list[float] = []
        self._unreserved: dict[int, Counter[tuple[float, int]]] = {}

    def pass_over(self, job: Job) -> None:
        """Note a job that cannot start now.

        Only a job of one component and a stated node count gets a reservation.
        """
        component = job.shape[0]
        if (
            self._depth_left
            and len(job.shape) == 1
            and not component.task_groups
            and self._node_index.could_serve(component)
        ):
            self._depth_left -= 1
            self._unplanned.append(job)

    def rules_out(self, job: Job) -> bool:
        """Return True if the unreserved nodes clearly lack the CPUs or memory for the job.

        This quick test saves most of the full searches in a long queue.
        """
        if not self._reserved:
            return False
        end_mono = self._end_of(job)
        overrun = bisect_left(self._starts, end_mono)
        if (spare := self._unreserved.get(overrun)) is None:
            spare = self._node_index.count_by_free_resources() - Counter(
                node.free[:2] for node in self._barred(end_mono)
            )
            self._unreserved[overrun] = spare
        component = job.shape[0]
        cpus, memory, _, _ = component.per_node
        return (
            sum(n for free, n in spare.items() if free[0] >= cpus and free[1] >= memory) < component.min_nodes
        )

    def avoid(self, job: Job, found: Allocation) -> Allocation | None:
        """Return `found`, or another allocation, that delays no reserved job.

        Return None if there is none.
        """
        # Reserving is slow, so it is put off until there is a job that a reservation could stop.
        while self._unplanned:
            self._reserve(self._unplanned.pop(0).shape[0])
        self._unreserved.clear()
        barred = self._barred(self._end_of(job))
        return found if barred.isdisjoint(found) else self._node_index.place(job.shape, barred)

    def _end_of(self, job: Job) -> float:
        return self._now_mono + (job.time_limit or math.inf)

    def _barred(self, end_mono: float) -> set[ModelNode]:
        """Return the nodes with free resources that are reserved from before `end_mono`."""
        return {
            node
            for node, start in self._reserved.items()
            if start < end_mono and self._node_index.has_free_cpus(node)
        }

    def _reserve(self, component: JobComponent) -> None:
        """Reserve the whole nodes on which the job component can start soonest."""
        nodes = (node for node in self._node_index.suited(component) if node not in self._reserved)
        choices = (
            (max(_earliest_start(component, node), self._now_mono), node.weight, node.index, node)
            for node in nodes
        )
        soonest = heapq.nsmallest(component.min_nodes, choices)
        start = soonest[-1][0] if len(soonest) == component.min_nodes else math.inf
        if start <= self._now_mono + WINDOW_S:
            self._reserved |= {choice[3]: start for choice in soonest}
            self._starts = sorted([*self._starts, start])


def _earliest_start(component: JobComponent, node: ModelNode) -> float:
    """Return the monotonic time at which the node can take the component, going by its jobs' time limits."""
    if not node.outlook:
        node.outlook.append((-math.inf, node.free))
        for task in sorted(node.tasks, key=_deadline):
            node.outlook.append((_deadline(task), add(node.outlook[-1][1], node.tasks[task])))
    for when, free in node.outlook:
        if when == math.inf or (
            free.cpus >= component.per_node.cpus and grant(component, node.machine, free)
        ):
            return when
    return math.inf


def _deadline(task: Task) -> float:
    return (task.start or 0.0) + (task.array.job.time_limit or math.inf)
