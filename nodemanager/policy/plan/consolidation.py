"""Finds nodes whose jobs would cost less on the other nodes, or on cheaper new ones.

Each set of nodes is judged by the planner itself, so what is then bought is what was judged. Every
consolidation lowers the fleet's price by a margin, so none can undo an earlier one.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodemanager.model.capacity import NodeCapacity
from nodemanager.model.moves import Consolidation, JobsByNode, MoveRequest
from nodemanager.model.wording import counted, money
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.trial_plan import Planner, TrialPlan

LEAST_SAVING = 0.15
"""The share of the nodes' price that must be saved. It pays for the evictions, and for the time in which old
and new nodes are both billed."""
MOST_MERGED = 4
"""The most nodes that are replaced together by a cheaper one."""
ENOUGH_JOBS = 100
"""The number of jobs to move at which a consolidation takes no further node. It bounds the search."""


def choose_nodes(inputs: PlanInput, plan: Planner, request: MoveRequest) -> JobsByNode:
    """Return the candidates to consolidate next, the emptiest first, or nothing if none is worth it."""
    inputs = replace(inputs, waiting=())
    candidates = sorted((node for node in inputs.ours if node.name in request.candidates), key=_share_used)
    base_price = TrialPlan(inputs, plan, {}).added_price

    def jobs_of(nodes: Sequence[NodeCapacity]) -> JobsByNode:
        return {node.name: request.candidates[node.name] for node in nodes}

    def saving(nodes: Sequence[NodeCapacity]) -> float:
        trial = TrialPlan(inputs, plan, jobs_of(nodes), request.due_to_go | request.shrunk)
        saved = _price(nodes, inputs) - (trial.added_price - base_price)
        return saved if saved > 0 and trial.has_room and trial.fits_when_spread() else 0.0

    chosen: list[NodeCapacity] = []
    saved = 0.0
    for node in candidates:
        jobs = sum(map(len, jobs_of(chosen).values()))
        if len(chosen) < max(request.most_nodes, MOST_MERGED) and jobs < ENOUGH_JOBS:
            with_node = saving([*chosen, node])
            if _is_enough(with_node - saved, _price([node], inputs)):
                chosen, saved = [*chosen, node], with_node
    if chosen:
        return jobs_of(chosen)
    worthwhile = (
        nodes for nodes in _sets_to_merge(candidates) if _is_enough(saving(nodes), _price(nodes, inputs))
    )
    return jobs_of(next(worthwhile, ()))


def judge(inputs: PlanInput, before: TrialPlan, after: TrialPlan) -> Consolidation | None:
    """Return the consolidation of the nodes that only `after` moves, if it is worthwhile and harms no job."""
    nodes = tuple(name for name in after.moving if name not in before.moving)
    price = _price([node for node in inputs.ours if node.name in nodes], inputs)
    saving = price - (after.added_price - before.added_price)
    if not after.has_room or after.delays_jobs_of(before) or not _is_enough(saving, price):
        return None
    whose = f"its jobs and those of {counted(len(nodes) - 1, 'other node')}" if nodes[1:] else "its jobs"
    amount = money(saving, inputs.offers.settings.currency)
    return Consolidation(nodes, f"moving {whose} saves {amount} an hour (policy.consolidate_after)")


def _sets_to_merge(candidates: Sequence[NodeCapacity]) -> Iterator[Sequence[NodeCapacity]]:
    """Yield the emptiest two, three and so on of each zone: one larger VM may cost less than they do."""
    by_zone = defaultdict(list)
    for node in candidates:
        by_zone[node.place.zone].append(node)
    for nodes in by_zone.values():
        for count in range(2, min(len(nodes), MOST_MERGED) + 1):
            yield nodes[:count]


def _is_enough(saving: float, price: float) -> bool:
    return price > 0 and saving >= LEAST_SAVING * price


def _price(nodes: Sequence[NodeCapacity], inputs: PlanInput) -> float:
    """Return the nodes' price. A fall since their launch lowers their bill too, so it is no saving."""
    offers = ((node, inputs.offers.by_key.get(node.place.offer)) for node in nodes)
    return sum(min(node.price, offer.price) if offer else node.price for node, offer in offers)


def _share_used(node: NodeCapacity) -> float:
    """Return the larger of the shares of the node's CPUs and of its memory that jobs have taken."""
    has, free = node.machine.capacity, node.free
    return max(1 - free.cpus / (has.cpus or 1), 1 - free.memory_mib / (has.memory_mib or 1))
