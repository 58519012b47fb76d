"""Retires a node whose jobs can be evicted only once they have room elsewhere, and few nodes at a time.

The planner finds or buys the room (policy/plan/moves.py), and keeps it until the jobs have moved.
"""

from collections.abc import Iterator

from nodemanager.core import commands, scale_down
from nodemanager.core.entries import Retirement
from nodemanager.core.state import ClusterState
from nodemanager.model.fleet import Cause, Shutdown
from nodemanager.model.moves import JobsByNode
from nodemanager.model.wishlist import Verdict


def requested(state: ClusterState) -> JobsByNode:
    """Return the nodes that are being replaced, and those whose turn it is, each with its jobs."""
    jobs = {name: state.movable(name).jobs for name in under_way(state)}
    disrupted = {*being_emptied(state), *state.consolidating}
    for name, retirement in state.to_replace.items():
        entry = state.nodes[name]
        has_turn = entry.node.leaving_for_good or len(disrupted) < retirement.most_nodes
        is_paused = entry.move.paused_until_mono > state.now.mono
        if has_turn and not is_paused and not state.movable(name).why_not_now:
            jobs[name] = state.movable(name).jobs
            disrupted.add(name)
    return jobs


def being_emptied(state: ClusterState) -> list[str]:
    """Return the nodes that count against `max_disrupted`. One whose evictions are refused keeps its turn."""
    entries = ((name, state.nodes[name]) for name in state.to_replace)
    return [name for name, entry in entries if entry.move.is_under_way or entry.node.leaving_for_good]


def under_way(state: ClusterState) -> list[str]:
    return [name for name in state.to_replace if state.nodes[name].move.is_under_way]


def follow_plan(state: ClusterState, replacing: JobsByNode) -> None:
    """Note how far each replacement has got, by the plan that has just been accepted."""
    for name, jobs in replacing.items():
        entry, verdict = state.nodes[name], state.wishlist.moves[name]
        policy = state.policy_for(entry.node)
        if verdict.kind.has_nodes:
            entry.move.note_progress(len(jobs), verdict.kind is Verdict.STARTING, policy, state.now.mono)
            continue
        if entry.move.is_under_way:
            entry.move.give_up(verdict.reason, policy, state.now.mono)
        else:
            entry.move.postpone(verdict.reason, state.now.mono)
        state.invalidate_plan()  # It is another node's turn.


def advance(state: ClusterState) -> None:
    """Update which nodes must go, retire those whose jobs have room, and give up on those that are stuck."""
    to_replace = dict(_retirements(state))
    for name in state.to_replace.keys() - to_replace.keys():
        state.nodes[name].move.deadline_mono = None
    if to_replace != state.to_replace:
        state.to_replace = to_replace
        state.request_plan()
    for name in under_way(state):
        node, timers = state.nodes[name].node, state.nodes[name].move
        verdict = state.wishlist.moves.get(name)
        has_room = verdict is not None and verdict.kind is Verdict.STARTING
        if has_room and not node.leaving_for_good and not state.movable(name).why_not_now:
            reason = f"{to_replace[name].reason}, and its jobs have room on other nodes"
            scale_down.begin(state, node, Shutdown(Cause.RETIRED, reason))
        elif timers.is_overdue(state.now.mono):
            why = "its jobs did not move" if has_room else "its replacement did not become ready"
            timers.give_up(why, state.policy_for(node), state.now.mono)
            state.request_plan()


def _retirements(state: ClusterState) -> Iterator[tuple[str, Retirement]]:
    """Yield the nodes that must go and have jobs to move."""
    outdated = {node.name for node in commands.to_roll_out(state)}
    # This runs at every reconcile, and nearly every node has no cause to go.
    names = [
        name
        for name, entry in state.nodes.items()
        if entry.node.shutdown or name in outdated or (entry.assessed and entry.assessed.assessment.cause)
    ]
    for name in names:
        entry = state.nodes[name]
        node = entry.node
        assessment = entry.assessed.assessment if entry.assessed else None
        if name in state.consolidating or not state.may_act_on(node):
            continue
        if node.shutdown and node.shutdown.cause in (Cause.RETIRED, Cause.INTERRUPTED):
            # An emptied node keeps its turn until it is gone, which gives the moved jobs time to start.
            if entry.move.is_under_way or state.movable(name).jobs:
                yield name, Retirement(node.shutdown.reason, 0)
        elif name in outdated and state.rollout and state.needs_replacement(node):
            yield name, Retirement(commands.OUTDATED, state.rollout)
        elif assessment and assessment.cause is Cause.RETIRED and state.needs_replacement(node):
            yield name, Retirement(assessment.reason, state.most_disrupted)
