"""Finds all the nodes of a job at once: each component in one pool and zone, on free capacity and new VMs."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count, islice
from operator import itemgetter
from typing import NamedTuple

from nodemanager.model.caps import Cap
from nodemanager.model.demand import Job, JobComponent
from nodemanager.model.machines import Offer, Resources
from nodemanager.policy.limits.ledger import LaunchOption
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.allowed_offers import AllowedOffers
from nodemanager.policy.plan.existing import Accepts, CapacityIndex, FreeCapacity, one_node_component
from nodemanager.policy.plan.expected_cost import Costs, JobCosts, Rank
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.purchase import Purchaser

OffersFor = Callable[[JobComponent, int], Iterable[Offer]]
"""Gives the offers that are worth trying for a component which needs at least so many new VMs."""
_PoolAndZone = tuple[str, str]
_SITE: _PoolAndZone = "", ""
"""Where the nodes are that we did not boot."""
MOST_ALTERNATIVES = 64
"""The most combinations of partition and features that are laid out for one job."""
MOST_LAYOUTS = 1024
"""The most launches that are tried for one component, the best first."""
_SPARE_NODES = 64
"""A component is first laid over only so many more nodes than it can use. A large fleet has thousands."""


class Layout(NamedTuple):
    """One way to run a component: its shares of nodes that are there, and the VMs that complete it."""

    shares: list[tuple[FreeCapacity, Resources]]
    spread: fit.Spread
    """What the shares leave for the new VMs to run."""
    launch: LaunchOption | None = None

    def pool_blocker(self, purchaser: Purchaser, too_soon: frozenset[str]) -> Cap | None:
        """Return the setting of the pool that forbids this layout's launch, if one does."""
        if self.launch is None:
            return None
        return purchaser.pool_blocker(self.launch.offer, len(self.shares) + self.launch.vms, too_soon)


def alternatives_of(job: Job) -> int:
    """Return the number of combinations of partition and features for which the job would be laid out."""
    if one_node_component(job.shape):
        return 1
    return 1 + sum(max(len(each.partitions), 1) * max(len(each.features), 1) - 1 for each in job.shape)


def launches_of(layouts: Sequence[Layout]) -> list[LaunchOption]:
    return [layout.launch for layout in layouts if layout.launch]


def nodes_of(layouts: Sequence[Layout]) -> set[FreeCapacity]:
    return {node for layout in layouts for node, _ in layout.shares}


def choose_affordable(
    job: Job, capacity: CapacityIndex, purchaser: Purchaser, too_soon: frozenset[str], accepts: Accepts | None
) -> list[Layout] | None:
    """Return the best layout for each component, such that the caps allow all their launches now."""

    def caps_allow(layouts: list[Layout]) -> bool:
        return not purchaser.ledger.blocker(launches_of(layouts))

    return choose(job, capacity, purchaser, too_soon, purchaser.allowed, caps_allow, accepts)


def choose(
    job: Job,
    capacity: CapacityIndex,
    purchaser: Purchaser,
    too_soon: frozenset[str],
    allowed: AllowedOffers,
    is_acceptable: Callable[[list[Layout]], bool],
    accepts: Accepts | None = None,
) -> list[Layout] | None:
    """Return, for each component in turn, the best layout that is acceptable with those chosen before it."""
    chosen: list[Layout] = []
    costs, offers_for = purchaser.costs, partial(allowed.for_component, too_soon=too_soon)
    for component in job.shape:
        for layout in ranked_layouts(job, component, capacity, costs, chosen, offers_for, accepts):
            if not layout.pool_blocker(purchaser, too_soon) and is_acceptable([*chosen, layout]):
                chosen.append(layout)
                break
        else:
            return None
    return chosen


def ranked_layouts(
    job: Job,
    component: JobComponent,
    capacity: CapacityIndex,
    costs: Costs,
    chosen: Sequence[Layout],
    offers_for: OffersFor,
    accepts: Accepts | None = None,
) -> Iterable[Layout]:
    """Return the component's layouts that avoid the nodes of `chosen`, best first.

    Layouts that buy nothing come first, and then those that buy, by rank.
    """
    offers, job_costs = costs.offers, costs.of(job, component)
    if one_node_component(job.shape):
        # Such a job has found no free capacity. Its launches are worked out only as far as they are read.
        launches = job_costs.best_first(offers_for(component, 1))
        return (Layout([], fit.Spread(component), launch) for launch in launches)
    taken = nodes_of(chosen)
    complete: list[Layout] = []
    buying: list[Iterator[tuple[Rank, Layout]]] = []
    for alternative in _alternatives(component):
        started = _start_layouts(job, alternative, capacity, offers, taken, accepts)
        complete += [layout for layout in started.values() if layout.spread.complete]
        buying.append(_completions(alternative, started, job_costs, offers, offers_for))
    if complete:
        return sorted(complete, key=lambda layout: max(each.node.availability for each, _ in layout.shares))
    return (layout for _, layout in islice(heapq.merge(*buying, key=itemgetter(0)), MOST_LAYOUTS))


def _start_layouts(
    job: Job,
    component: JobComponent,
    capacity: CapacityIndex,
    offers: OfferIndex,
    taken: Collection[FreeCapacity],
    accepts: Accepts | None,
) -> dict[_PoolAndZone, Layout]:
    """Spread the component over the nodes of each pool and zone: over the first few, if those complete it."""

    def spread_over(nodes: list[FreeCapacity]) -> dict[_PoolAndZone, Layout]:
        groups = _by_pool_and_zone(filter(accepts, nodes), taken)
        if _SITE in groups and _would_straddle(job, capacity, offers):
            del groups[_SITE]
        return {where: _gather(component, group) for where, group in groups.items()}

    few = component.max_nodes + _SPARE_NODES
    first_nodes = capacity.every(component, most=few)
    started, saw_every_node = spread_over(first_nodes), len(first_nodes) < few
    if saw_every_node or any(layout.spread.complete for layout in started.values()):
        return started
    return spread_over(capacity.every(component))


def _would_straddle(job: Job, capacity: CapacityIndex, offers: OfferIndex) -> bool:
    """Return whether a heterogeneous job fits wholly on VMs, and only in part on the site's own nodes."""
    if len(job.shape) == 1 or not all(map(offers.fitting, job.shape)):
        return False
    chosen: list[Layout] = []
    for component in job.shape:
        nodes = _by_pool_and_zone(capacity.every(component), nodes_of(chosen)).get(_SITE, [])
        chosen.append(_gather(component, nodes))
    return not all(layout.spread.complete for layout in chosen)


def _alternatives(component: JobComponent) -> Iterator[JobComponent]:
    """Yield the component once for each partition and set of features, since all its nodes share those."""
    if len(component.partitions) < 2 and len(component.features) < 2:
        yield component
        return
    for partition in [frozenset({name}) for name in sorted(component.partitions)] or [frozenset()]:
        for features in component.features or (frozenset(),):
            yield component._replace(partitions=partition, features=(features,))


def _by_pool_and_zone(
    nodes: Iterable[FreeCapacity], taken: Collection[FreeCapacity]
) -> dict[_PoolAndZone, list[FreeCapacity]]:
    groups = defaultdict(list)
    for each in nodes:
        if each not in taken:
            groups[each.node.place.pool, each.node.place.zone].append(each)
    return groups


def _gather(component: JobComponent, nodes: list[FreeCapacity]) -> Layout:
    """Spread as much of the component as fits over these nodes."""
    in_order = _fill(component, nodes)
    if in_order.spread.complete or not component.task_groups:
        return in_order
    # Nodes with little free may have used up the number of nodes that the job allows. Try the largest first.
    tasks_on = fit.Spread(component).tasks_on
    return _fill(
        component, sorted(nodes, key=lambda each: -sum(tasks_on(each.node.machine, each.free) or ()))
    )


def _fill(component: JobComponent, nodes: list[FreeCapacity]) -> Layout:
    spread, shares = fit.Spread(component), []
    for each in nodes:
        if spread.complete:
            break
        if needed := spread.add(each.node.machine, each.free):
            shares.append((each, needed))
    return Layout(shares, spread)


def _completions(
    component: JobComponent,
    started: Mapping[_PoolAndZone, Layout],
    costs: JobCosts,
    offers: OfferIndex,
    offers_for: OffersFor,
) -> Iterator[tuple[Rank, Layout]]:
    """Yield, best first, each launch that completes a started layout in its pool and zone, or an empty one.

    The offers come by priority and then by price, so few of them need be tried in order to find the best.
    """
    nothing = Layout([], fit.Spread(component))
    most_started = max((layout.spread.nodes for layout in started.values()), default=0)
    fewest_vms = max(component.min_nodes - most_started, 1)
    ranked: list[tuple[Rank, int, Layout]] = []
    numbers = count()
    for offer in offers_for(component, fewest_vms):
        at_best = Rank(-offer.priority, False, round(offer.price * fewest_vms, 9), fewest_vms)
        while ranked and ranked[0][0] <= at_best:
            rank, _, layout = heapq.heappop(ranked)
            yield rank, layout
        for option in offers.options(offer, component):
            for start in (started.get((offer.key.pool, option.zone)), nothing):
                if start and (vms := start.spread.more_needed(offer.machine)):
                    launch = option._replace(vms=vms)
                    rank = costs.rank(launch, nodes=len(start.shares) + vms)
                    heapq.heappush(ranked, (rank, next(numbers), start._replace(launch=launch)))
    yield from ((rank, layout) for rank, _, layout in sorted(ranked))
