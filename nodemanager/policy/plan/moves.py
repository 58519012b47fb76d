"""Adds to the plan the room for running jobs that are to move: off nodes that must go, and to save money.

A node gets room for all of its jobs or for none, so that no VM is bought for a move that cannot happen.
"""

from dataclasses import replace

from nodemanager.model.moves import MoveRequest
from nodemanager.model.wishlist import JobVerdict, Wishlist
from nodemanager.policy.plan import consolidation
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.trial_plan import Planner, TrialPlan


def plan_with_moves(inputs: PlanInput, plan: Planner) -> Wishlist:
    request = inputs.moves
    if request is None:
        return plan(inputs)
    accepted, refused = _replace_nodes(inputs, plan, request)
    wishlist = accepted.wishlist()
    nodes = request.consolidating
    if request.candidates and not wishlist.launches:
        nodes = consolidation.choose_nodes(inputs, plan, request)
    if nodes:
        trial = TrialPlan(inputs, plan, {**accepted.moving, **nodes}, accepted.avoiding)
        if worthwhile := consolidation.judge(inputs, accepted, trial):
            wishlist = replace(trial.wishlist(), consolidation=worthwhile)
    return replace(wishlist, moves={**wishlist.moves, **refused})


def _replace_nodes(
    inputs: PlanInput, plan: Planner, request: MoveRequest
) -> tuple[TrialPlan, dict[str, JobVerdict]]:
    """Return a plan with the nodes that can be replaced, and the verdicts on those that cannot."""
    moving = request.replacing
    refused: dict[str, JobVerdict] = {}
    while True:
        trial = TrialPlan(inputs, plan, moving, request.due_to_go)
        if not trial.has_room:
            # At a limit, moving jobs to another old node is the only way to free a place for a new one.
            trial = TrialPlan(inputs, plan, moving)
        without_room = [name for name, verdict in trial.verdicts.items() if not verdict.kind.has_nodes]
        if not without_room:
            return trial, refused
        # At a limit, what the last nodes give up may be enough for the first.
        for name in without_room[len(without_room) // 2 :]:
            refused[name] = trial.verdicts[name]
            moving = {other: jobs for other, jobs in moving.items() if other != name}
