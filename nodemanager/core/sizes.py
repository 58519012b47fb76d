"""Learns each size's real CPUs and memory from new nodes, and rechecks a figure that hinders jobs."""

import math
from dataclasses import dataclass

from nodemanager.core import clocks, offers
from nodemanager.core.actions import SyncTemplates
from nodemanager.core.state import ClusterState
from nodemanager.model.demand import JobComponent
from nodemanager.model.fleet import Node
from nodemanager.model.machines import Machine
from nodemanager.model.records import Kind
from nodemanager.model.wishlist import Verdict
from nodemanager.policy.limits.backoff import backoff_s
from nodemanager.policy.offers import make_offers
from nodemanager.policy.plan import fit

SIZE_RECHECK_S = 3600.0
_LONGEST_SIZE_RECHECK_S = 86400.0
_RECHECKS = "size rechecks"
"""The key of the journal's fact."""


@dataclass(frozen=True, slots=True)
class _Rechecks:
    """The back-off of the rechecks as the journal has it. Each recheck can cost a boot."""

    count: int
    next_at_mono: float


def recover(state: ClusterState) -> None:
    if recalled := clocks.recall(state, _RECHECKS, _Rechecks):
        stored, shift_s = recalled
        state.size_rechecks, state.size_recheck_at_mono = stored.count, stored.next_at_mono + shift_s


def learn_capacity(state: ClusterState, node: Node) -> bool:
    """Learn a size's CPUs and memory from a node's first report. Return True if its offer must change."""
    report, offer = node.report, state.offer_for(node)
    if report is None or report.invalid or not report.dynamic or offer is None or state.is_outdated(node):
        return False
    if offer.key in state.snapshot.machines:
        return False  # The scheduler says what this size offers, and knows better.
    has, expected = report.machine.capacity, offer.machine.capacity
    fact = state.learned.learn_capacity(node.record.pool, node.record.size, has)
    if fact is None:
        return False
    state.store(fact)
    if (has.cpus, has.memory_mib) == (expected.cpus, expected.memory_mib):
        return False
    reason = f"size {offer.key.size} has {has.cpus} CPUs and {has.memory_mib} MiB of usable memory"
    state.log(Kind.LEARN, reason, [node.name])
    return True


def publish_learned(state: ClusterState) -> None:
    """Put changed capacities into the offers, and into the scheduler's templates."""
    offers.rebuild(state)
    state.emit(SyncTemplates(state.offers.offers))
    state.size_recheck_at_mono = state.now.mono + backoff_s(
        state.size_rechecks, SIZE_RECHECK_S, _LONGEST_SIZE_RECHECK_S
    )
    if state.size_rechecks:
        state.store(
            clocks.stamped(state, _RECHECKS, _Rechecks(state.size_rechecks, state.size_recheck_at_mono))
        )


def recheck_sizes(state: ClusterState) -> None:
    """Forget a learned capacity if a job that gets no node would fit the size as the file describes it.

    The node that it was learned from may have been faulty, and no VM would ever be bought to correct it.
    """
    if not state.snapshot.waiting or state.now.mono < state.size_recheck_at_mono:
        return
    state.size_recheck_at_mono = state.now.mono + SIZE_RECHECK_S
    refused = (Verdict.BLOCKED, Verdict.IMPOSSIBLE, Verdict.NOT_READY)
    results = state.wishlist.examined
    shapes = {job.shape for job, _, verdict in results if verdict.kind in refused and not job.not_ready}
    components = {component for shape in shapes for component in shape}
    if not components:
        return
    forgotten = False
    for offer in make_offers(state.settings, None, state.snapshot.partitions):
        pool, size, _ = offer.key
        learned = state.offers.by_key[offer.key].machine
        if (pool, size) not in state.learned.capacities or not fit.shortfall(
            offer.machine.capacity, learned.capacity
        ):
            continue
        if any(_needs_more_vms(each, learned, offer.machine) for each in components):
            state.store(state.learned.forget_capacity(pool, size))
            state.log(
                Kind.LEARN, f"size {size} is tried again as the file describes it, for jobs that need that"
            )
            forgotten = True
    if forgotten:
        state.size_rechecks += 1
        publish_learned(state)


def _needs_more_vms(component: JobComponent, learned: Machine, configured: Machine) -> bool:
    if fit.mismatch(component, configured):
        return False
    return (fit.vms_needed(component, learned) or math.inf) > (
        fit.vms_needed(component, configured) or math.inf
    )
