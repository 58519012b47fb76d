"""The nodes that one backfill pass keeps for the jobs that it has passed over."""

import heapq
import math
from bisect import bisect_left
from collections import Counter

from nodemanager.model.demand import Job, JobComponent
from nodemanager.simulator.fakes.slurm.fit import Allocation, add, grant
from nodemanager.simulator.fakes.slurm.node_index import Room
from nodemanager.simulator.fakes.slurm.state import Node, Task

WINDOW = 86400.0
"""Slurm's `bf_window`: no nodes are kept for a job whose start is further off."""
DEPTH = 3
"""Slurm keeps nodes for every job that it passes over; doing so for the first few is much faster."""


class Reservations:
    def __init__(self, room: Room, now: float) -> None:
        self._room = room
        self._now = now
        self._depth_left = DEPTH
        self._unplanned: list[Job] = []
        self._kept: dict[Node, float] = {}
        self._starts: list[float] = []
        self._spare: dict[int, Counter[tuple[float, int]]] = {}

    def pass_over(self, job: Job) -> None:
        """Nodes are kept only for a job that says how many it needs, and of one kind."""
        component = job.shape[0]
        if (
            self._depth_left
            and len(job.shape) == 1
            and not component.task_groups
            and self._room.could_serve(component)
        ):
            self._depth_left -= 1
            self._unplanned.append(job)

    def rules_out(self, job: Job) -> bool:
        """A quick test by CPUs and memory alone, which spares a long queue most of its searches."""
        if not self._kept:
            return False
        until = self._end_of(job)
        overrun = bisect_left(self._starts, until)
        if (spare := self._spare.get(overrun)) is None:
            spare = self._room.census() - Counter(node.free[:2] for node in self._barred(until))
            self._spare[overrun] = spare
        component = job.shape[0]
        cpus, memory, _, _ = component.per_node
        return (
            sum(n for free, n in spare.items() if free[0] >= cpus and free[1] >= memory) < component.min_nodes
        )

    def avoid(self, job: Job, found: Allocation) -> Allocation | None:
        """That allocation, or another, if it delays no job that was passed over."""
        # Planning is dear, so it waits until there is a job that it could stop.
        while self._unplanned:
            self._reserve(self._unplanned.pop(0).shape[0])
        self._spare.clear()
        barred = self._barred(self._end_of(job))
        return found if barred.isdisjoint(found) else self._room.place(job.shape, barred)

    def _end_of(self, job: Job) -> float:
        return self._now + (job.time_limit or math.inf)

    def _barred(self, until: float) -> set[Node]:
        return {node for node, start in self._kept.items() if start < until and self._room.offers(node)}

    def _reserve(self, component: JobComponent) -> None:
        """Keep the whole nodes on which the part can start soonest."""
        nodes = (node for node in self._room.suited(component) if node not in self._kept)
        choices = (
            (max(_room_at(component, node), self._now), node.weight, node.index, node) for node in nodes
        )
        soonest = heapq.nsmallest(component.min_nodes, choices)
        if len(soonest) == component.min_nodes and (start := soonest[-1][0]) <= self._now + WINDOW:
            self._kept |= {choice[3]: start for choice in soonest}
            self._starts = sorted([*self._starts, start])


def _room_at(component: JobComponent, node: Node) -> float:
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
