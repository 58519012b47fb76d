"""Slurm's two passes that start jobs: main and backfill.

Neither knows which node was bought for which job.
"""

import math
from collections.abc import Callable, Iterator, Mapping

from nodemanager.simulator.fakes.slurm.backfill import Reservations
from nodemanager.simulator.fakes.slurm.fit import Allocation
from nodemanager.simulator.fakes.slurm.node_index import NodeIndex
from nodemanager.simulator.fakes.slurm.queue import Group, ModelQueue
from nodemanager.simulator.fakes.slurm.state import ModelNode, Submission

Start = Callable[[Submission, Allocation], None]


def main_pass(queue: ModelQueue, node_index: NodeIndex, headroom: Mapping[str, float], start: Start) -> bool:
    """Start jobs in priority order, and return whether any job blocked its partition.

    A job blocks if the nodes that it needs are up but busy, or if it wants more nodes than the partition has
    up.
    """
    blocked: set[str] = set()
    barred: set[ModelNode] = set()
    for group, submission in _within_quota(queue, node_index, headroom):
        shape = submission.job.shape
        partitions = shape[0].partitions
        if partitions and partitions <= blocked:
            continue
        found = _place(group, node_index)
        if found and not barred.isdisjoint(found):
            found = node_index.place(shape, barred)
        if found:
            start(submission, found)
        elif node_index.could_serve(shape[0]) or node_index.is_short_of_nodes(shape[0]):
            if not partitions:
                return True
            blocked |= partitions
            barred |= node_index.in_partitions(partitions)
    return bool(blocked)


def backfill_pass(
    queue: ModelQueue, node_index: NodeIndex, headroom: Mapping[str, float], start: Start, now_mono: float
) -> None:
    """Start any job that, going by time limits, delays no job ahead of it."""
    reservations = Reservations(node_index, now_mono)
    for group, submission in _within_quota(queue, node_index, headroom):
        job = submission.job
        found = None if reservations.rules_out(job) else _place(group, node_index)
        found = reservations.avoid(job, found) if found else None
        if found:
            start(submission, found)
        else:
            reservations.pass_over(job)


def _within_quota(
    queue: ModelQueue, node_index: NodeIndex, headroom: Mapping[str, float]
) -> Iterator[tuple[Group, Submission]]:
    for group, submission in queue.in_turn():
        if not node_index:
            return
        quotas = submission.job.quotas
        if not quotas or all(amount <= headroom.get(name, math.inf) for name, amount in quotas):
            yield group, submission


def _place(group: Group, node_index: NodeIndex) -> Allocation | None:
    shape = group.members[0].job.shape
    found = node_index.place(shape) if node_index.gained(shape, group.failed_version) else None
    if found is None:
        group.failed_version = node_index.version
    return found
