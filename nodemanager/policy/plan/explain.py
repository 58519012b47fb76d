"""The planner's verdicts: where a job has capacity, or why it gets none."""

from collections.abc import Sequence
from functools import partial

from nodemanager.model.capacity import Availability
from nodemanager.model.caps import Cap
from nodemanager.model.demand import Job, JobComponent
from nodemanager.model.machines import Offer
from nodemanager.model.wishlist import JobVerdict, Verdict
from nodemanager.policy.limits.ledger import Ledger
from nodemanager.policy.plan import multinode
from nodemanager.policy.plan.allowed_offers import AllowedOffers
from nodemanager.policy.plan.empty_nodes import EmptyNodes
from nodemanager.policy.plan.existing import CapacityIndex, FreeCapacity
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.purchase import Purchaser

MOST_NODES = 65536
"""Slurm's highest `MaxNodeCount`. Kubernetes supports fewer."""


def has_capacity(nodes: Sequence[FreeCapacity]) -> JobVerdict:
    """Return the verdict on a job that the plan has put on these nodes. The slowest of them decides it."""
    slowest = nodes[0] if len(nodes) == 1 else max(nodes, key=lambda each: each.node.availability)
    if slowest.node.availability is Availability.DEFERRED and slowest.verdict:
        return slowest.verdict
    names = tuple([each.node.name for each in nodes if each.node.name])
    where = slowest.node.name or f"a new {slowest.node.place.size}"
    if len(nodes) > 1:
        where += f" and {len(nodes) - 1} more"
    if slowest.node.availability <= Availability.DRAINING:
        return JobVerdict(Verdict.STARTING, f"it fits on {where}", names)
    return JobVerdict(Verdict.BOOTING, f"it fits on {where}, still booting", names)


def waits_for_room(caps: Sequence[Cap]) -> JobVerdict:
    verdict = JobVerdict.blocked_by(caps)
    return verdict._replace(reason=f"{verdict.reason}, so it waits for other nodes to go")


def over_quota(quota: str) -> JobVerdict:
    return JobVerdict(Verdict.NOT_READY, f"it would exceed {quota}")


def too_many_alternatives(count: int) -> JobVerdict:
    return JobVerdict(
        Verdict.NOT_READY,
        f"its nodes could have {count:,} combinations of partition and features, and no VM is bought for a "
        f"job of several nodes that has over {multinode.MOST_ALTERNATIVES}; name fewer",
    )


def why_refused(
    job: Job, all_nodes: EmptyNodes, capacity: CapacityIndex, purchaser: Purchaser, too_soon: frozenset[str]
) -> JobVerdict:
    """Return why no step found nodes for the job: the caps on its best layout, or that it has no layout."""
    if sum(component.min_nodes for component in job.shape) > MOST_NODES:
        return JobVerdict(
            Verdict.IMPOSSIBLE, f"it needs more than the {MOST_NODES:,} nodes that a cluster can have"
        )
    open_pools = AllowedOffers(purchaser.offers, Ledger([], {}))
    in_open_pools = partial(open_pools.for_component, too_soon=too_soon)

    def in_any_pool(component: JobComponent, _vms: int) -> list[Offer]:
        return purchaser.offers.fitting(component)

    best: list[multinode.Layout] = []
    for component in job.shape:
        layouts = partial(multinode.ranked_layouts, job, component, capacity, purchaser.costs, best)
        allowed = (each for each in layouts(in_open_pools) if not each.pool_blocker(purchaser, too_soon))
        layout = next(allowed, None) or next(iter(layouts(in_any_pool)), None)
        if layout is None:
            return _why_no_layout(component, all_nodes, purchaser.offers)
        best.append(layout)
    caps = [cap for layout in best if (cap := layout.pool_blocker(purchaser, too_soon))]
    return JobVerdict.blocked_by(caps + purchaser.ledger.blockers(multinode.launches_of(best)))


def _why_no_layout(component: JobComponent, all_nodes: EmptyNodes, offers: OfferIndex) -> JobVerdict:
    if component.only is not None:
        names = ", ".join(sorted(component.only))
        return JobVerdict(Verdict.NOT_READY, f"it asks for node {names}, which has too little free for it")
    if all_nodes.could_run(component):
        return JobVerdict(Verdict.NOT_READY, "no size can run it, so it waits for existing nodes")
    return JobVerdict(Verdict.IMPOSSIBLE, offers.why_none_fits(component))
