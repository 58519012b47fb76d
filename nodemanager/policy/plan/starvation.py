"""`policy.make_room_after`: drains busy nodes, so that a limit does not starve the first job in the queue.

Without it, the jobs behind would keep every node busy, and the VM that the first job needs would never fit.
"""

import math
from functools import cached_property

from nodemanager.model.capacity import Availability, NodeCapacity
from nodemanager.model.demand import Job
from nodemanager.policy.plan.empty_nodes import EmptyNodes
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.make_room import Room


class BusyNodes:
    """When the nodes will be free, going by the time limits of their jobs."""

    def __init__(self, inputs: PlanInput) -> None:
        self._inputs = inputs

    def order_of_draining(self, node: NodeCapacity) -> tuple[bool, bool, float, float, str]:
        """Nodes that are drained already come first, so that the choice is stable. Then come those that are
        free soonest, and among equals the most expensive."""
        return not node.unused, not node.drained_for_limit, self._free_at(node), -node.price, node.name

    def will_do(self, job: Job, room: Room) -> bool:
        """Return whether nodes that are up will be free for the job by the time that the victims are.

        The scheduler keeps such nodes for its first job, so none need be drained.
        """
        victims_free_at = max((self._free_at(node) for node in room.victims), default=0.0)
        free_by_then = [
            node
            for node in (*self._inputs.ours, *self._inputs.others)
            if node.availability <= Availability.DRAINING and self._free_at(node) <= victims_free_at
        ]
        return len(job.shape) == 1 and EmptyNodes(free_by_then).could_run(job.shape[0])

    def _free_at(self, node: NodeCapacity) -> float:
        return self._job_ends.get(node.name, 0.0)

    @cached_property
    def _job_ends(self) -> dict[str, float]:
        """For each busy node, when its last time limit runs out. A job without one never ends."""
        ends: dict[str, float] = {}
        for job in self._inputs.running:
            end = job.started_at + (job.time_limit or math.inf)
            for name in job.nodes:
                if end > ends.get(name, 0.0):
                    ends[name] = end
        return ends
