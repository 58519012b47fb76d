"""Slurm's two ways of starting jobs. Neither knows which node was bought for which job."""

import math
from collections.abc import Callable, Iterator, Mapping

from nodemanager.simulator.fakes.slurm.backfill import Reservations
from nodemanager.simulator.fakes.slurm.fit import Allocation
from nodemanager.simulator.fakes.slurm.node_index import Room
from nodemanager.simulator.fakes.slurm.queue import Group, Queue
from nodemanager.simulator.fakes.slurm.state import Node, Submission

Start = Callable[[Submission, Allocation], None]


def main_pass(queue: Queue, room: Room, headroom: Mapping[str, float], start: Start) -> bool:
    """Start jobs in order. True if one blocked its partition, as a job does whose nodes are up and busy,
    or that wants more nodes than the partition has up."""
    blocked: set[str] = set()
    barred: set[Node] = set()
    for group, submission in _within_quota(queue, room, headroom):
        shape = submission.job.shape
        partitions = shape[0].partitions
        if partitions and partitions <= blocked:
            continue
        found = _place(group, room)
        if found and not barred.isdisjoint(found):
            found = room.place(shape, barred)
        if found:
            start(submission, found)
        elif room.could_serve(shape[0]) or room.is_short_of_nodes(shape[0]):
            if not partitions:
                return True
            blocked |= partitions
            barred |= room.in_partitions(partitions)
    return bool(blocked)


def backfill_pass(queue: Queue, room: Room, headroom: Mapping[str, float], start: Start, now: float) -> None:
    """Start any job that, going by time limits, delays none ahead of it."""
    reservations = Reservations(room, now)
    for group, submission in _within_quota(queue, room, headroom):
        job = submission.job
        found = None if reservations.rules_out(job) else _place(group, room)
        if found and (found := reservations.avoid(job, found)):
            start(submission, found)
        else:
            reservations.pass_over(job)


def _within_quota(
    queue: Queue, room: Room, headroom: Mapping[str, float]
) -> Iterator[tuple[Group, Submission]]:
    for group, submission in queue.in_turn():
        if not room:
            return
        quotas = submission.job.quotas
        if not quotas or all(amount <= headroom.get(name, math.inf) for name, amount in quotas):
            yield group, submission


def _place(group: Group, room: Room) -> Allocation | None:
    shape = group.members[0].job.shape
    found = room.place(shape) if room.gained(shape, group.failed_at) else None
    if found is None:
        group.failed_at = room.version
    return found
