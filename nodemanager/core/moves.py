"""Joins replacements and consolidation, which both move running jobs, to the plan and to the clock."""

import math

from nodemanager.core import consolidation, replacements
from nodemanager.core.state import ClusterState
from nodemanager.model.moves import MoveRequest


def request(state: ClusterState) -> MoveRequest | None:
    """Return the nodes for whose jobs the next plan is to find room, if there are any."""
    replacing = replacements.requested(state)
    if not (replacing or state.consolidating or state.candidates):
        return None
    candidates = {} if replacing.keys() - replacements.under_way(state) else state.candidates
    return MoveRequest(
        replacing,
        consolidating={name: state.movable(name).jobs for name in state.consolidating},
        candidates={name: state.movable(name).jobs for name in candidates if name not in state.to_replace},
        most_nodes=consolidation.most_nodes(state),
        due_to_go=frozenset(state.to_replace),
        shrunk=consolidation.shrunk_lately(state) if candidates else frozenset(),
    )


def follow_plan(state: ClusterState, request: MoveRequest | None) -> None:
    if request:
        replacements.follow_plan(state, request.replacing)
        consolidation.follow_plan(state, {**request.candidates, **request.consolidating})


def advance(state: ClusterState) -> None:
    if state.snapshot.movable:
        replacements.advance(state)
        consolidation.advance(state)


def next_deadline_mono(state: ClusterState) -> float:
    """Return when a move is next overdue, or the jobs are next counted."""
    if not (state.snapshot.movable and state.nodes):
        return math.inf
    moving = (*state.to_replace, *state.consolidating)
    deadlines = (state.nodes[name].move.deadline_mono or math.inf for name in moving)
    return min([consolidation.next_count_mono(state), *deadlines])
