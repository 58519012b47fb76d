"""Carries out one consolidation at a time: chooses candidates, and drains the nodes that a plan picks.

policy/plan/consolidation.py decides what is worthwhile. Until a node is terminated, all can be undone.
"""

import math
from collections.abc import Iterator

from nodemanager.core import replacements, scale_down
from nodemanager.core.entries import JobCount, NodeEntry
from nodemanager.core.state import ClusterState
from nodemanager.model.capacity import Availability
from nodemanager.model.fleet import Cause, Shutdown
from nodemanager.model.moves import JobsByNode
from nodemanager.model.wishlist import Verdict
from nodemanager.policy.node.timeouts import wait_for_shutdown_window_s

LONGEST_INTERVAL_S = 30.0
"""The longest time between two counts of the movable jobs."""
MOST_CANDIDATES = 16
"""Each candidate costs a plan or two, so a larger fleet is searched by samples."""


def most_nodes(state: ClusterState) -> int:
    """Return how many nodes may be emptied now, beside those that are being replaced."""
    return state.most_disrupted - len(replacements.being_emptied(state))


def shrunk_lately(state: ClusterState) -> frozenset[str]:
    """Return the nodes that have lost jobs within `consolidate_after`. Those may soon be back."""
    return frozenset(
        name for name, entry in state.nodes.items() if _is_recent(state, entry, entry.move.shrank_at_mono)
    )


def follow_plan(state: ClusterState, requested: JobsByNode) -> None:
    """Begin, go on with or end the consolidation, as the plan that has just been accepted says."""
    consolidation, state.candidates = state.wishlist.consolidation, {}
    if consolidation is None:
        _give_up(state, "its jobs are no longer cheaper elsewhere, or a waiting job needs it")
        return
    state.consolidating = dict.fromkeys(consolidation.nodes)
    progress = len(consolidation.nodes), sum(len(requested[name]) for name in consolidation.nodes)
    has_room = _has_room(state)
    for name in consolidation.nodes:
        entry = state.nodes[name]
        entry.move.note_progress(progress, has_room, state.policy_for(entry.node), state.now.mono)


def next_count_mono(state: ClusterState) -> float:
    """Return when to count the movable jobs again: soon after any change, but not at every poll."""
    last = state.last_count
    if last is None:
        return state.now.mono
    waits = (pool.policy.consolidate_after for pool in state.settings.pools.values())
    interval_s = min([LONGEST_INTERVAL_S, *(wait / 2 for wait in waits if wait != "never")])
    soonest_mono = last.at_mono + max(interval_s, state.settings.scheduler.poll)
    has_changed = last.snapshot is not state.snapshot or last.revision != state.revision
    return soonest_mono if has_changed else max(soonest_mono, last.holds_until_mono)


def advance(state: ClusterState) -> None:
    if state.now.mono >= next_count_mono(state):
        _count_jobs(state)
    for name in list(state.consolidating):
        entry = state.nodes[name]
        if entry.node.terminating or (entry.node.shutdown and not _is_drained_for_it(entry)):
            del state.consolidating[name]
            entry.move.deadline_mono = None
            state.request_plan()
    for name in state.consolidating:
        if obstacle := _why_stop(state, state.nodes[name]):
            _give_up(state, obstacle)
            return
    if state.plan_is_current and state.wishlist.consolidation:
        _drain(state, state.wishlist.consolidation.reason)


def _drain(state: ClusterState, reason: str) -> None:
    """Drain all the nodes at once, so that no job is moved twice, and let only a few of them evict."""
    has_room, turns = _has_room(state), most_nodes(state)
    # A job that fits and does not start may be an evicted one that only its old node suits.
    jobs_wait = any(result.verdict.kind is Verdict.STARTING for result in state.wishlist.examined)
    for turn, name in enumerate(state.consolidating):
        node = state.nodes[name].node
        waits = not has_room or jobs_wait or turn >= turns
        if node.shutdown:
            state.put_node(node._replace(shutdown=node.shutdown._replace(awaits_its_turn=waits)))
        elif has_room:
            scale_down.begin(state, node, Shutdown(Cause.CONSOLIDATED, reason, awaits_its_turn=waits))


def _why_stop(state: ClusterState, entry: NodeEntry) -> str:
    name = entry.node.name
    if not (entry.capacity and entry.capacity.drainable):
        return f"{name} may not be drained at present"
    if entry.move.is_overdue(state.now.mono):
        return state.movable(name).why_not_now or "its consolidation made no progress"
    return state.movable(name).why_not_emptied


def _give_up(state: ClusterState, obstacle: str) -> None:
    """End the consolidation, if there is one. `scale_down.cancel_wanted` then undrains its nodes."""
    names, state.consolidating = state.consolidating, {}
    for name in names:
        entry = state.nodes[name]
        entry.move.give_up(obstacle, state.policy_for(entry.node), state.now.mono)
        state.request_plan()


def _count_jobs(state: ClusterState) -> None:
    """Count each node's movable jobs, and have the next plan look at the nodes where that has settled."""
    for name, entry in state.nodes.items():
        entry.move.count_jobs(len(state.movable(name).jobs), state.now.mono)
    if not state.consolidating and most_nodes(state) > 0:
        names = [name for name, entry in state.nodes.items() if _is_candidate(state, entry)]
        if len(names) > MOST_CANDIDATES:
            names = state.random.sample(names, MOST_CANDIDATES)
        state.candidates = dict.fromkeys(names)
    # What forbids an eviction can end with no change to any node or job.
    if state.candidates or state.to_replace:
        state.request_plan()
    if len(state.candidates) == MOST_CANDIDATES:
        holds_until_mono = state.now.mono
    else:
        ends = (end for entry in state.nodes.values() for end in _ends_of_waits(state, entry))
        holds_until_mono = min((end for end in ends if end > state.now.mono), default=math.inf)
    state.last_count = JobCount(state.now.mono, state.snapshot, state.revision, holds_until_mono)


def _ends_of_waits(state: ClusterState, entry: NodeEntry) -> Iterator[float]:
    policy, timers = state.policy_for(entry.node), entry.move
    yield timers.paused_until_mono
    if policy.consolidate_after != "never":
        yield timers.changed_at_mono + policy.consolidate_after
        yield timers.shrank_at_mono + policy.consolidate_after
    if timers.jobs:
        yield state.now.mono + _wait_for_window_s(state, entry)


def _wait_for_window_s(state: ClusterState, entry: NodeEntry) -> float:
    age_s = state.now.unix - entry.node.record.launched_at
    return wait_for_shutdown_window_s(state.policy_for(entry.node), age_s)


def _is_candidate(state: ClusterState, entry: NodeEntry) -> bool:
    node, capacity, movable = entry.node, entry.capacity, state.movable(entry.node.name)
    if not (capacity and capacity.drainable and capacity.availability is Availability.READY):
        return False
    if not movable.jobs or movable.why_not_emptied or movable.why_not_now or node.name in state.to_replace:
        return False
    policy, pool = state.policy_for(node), state.settings.pools.get(node.record.pool)
    if policy.consolidate_after == "never" or pool is None or pool.launch.is_prepaid():
        return False
    if _wait_for_window_s(state, entry):
        return False
    has_settled = not _is_recent(state, entry, entry.move.changed_at_mono)
    return has_settled and entry.move.paused_until_mono <= state.now.mono


def _is_recent(state: ClusterState, entry: NodeEntry, at_mono: float) -> bool:
    wait_s = state.policy_for(entry.node).consolidate_after
    return wait_s != "never" and state.now.mono < at_mono + wait_s


def _is_drained_for_it(entry: NodeEntry) -> bool:
    return entry.node.shutdown is not None and entry.node.shutdown.cause is Cause.CONSOLIDATED


def _has_room(state: ClusterState) -> bool:
    return all(state.wishlist.moves[name].kind is Verdict.STARTING for name in state.consolidating)
