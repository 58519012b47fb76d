"""Where a job that has failed to start is tried next: on other nodes, first in another partition or size."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from nodemanager.model.demand import Job, JobComponent, Rule, positions_of
from nodemanager.model.machines import Machine, OfferKey
from nodemanager.model.wishlist import JobVerdict, Launch, Wishlist
from nodemanager.policy.plan.charges import Charge
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.planner import plan

_Elsewhere = Callable[[JobComponent, tuple[OfferKey, ...]], JobComponent]


@dataclass(frozen=True, slots=True)
class _OtherSizes:
    """A Rule that rejects the machines of some offers, which are known by their features."""

    features: frozenset[frozenset[str]]
    jobs_own_rule: Rule | None

    def __call__(self, machine: Machine) -> str | None:
        if machine.features in self.features:
            return "is of a size on which the job did not start"
        return self.jobs_own_rule(machine) if self.jobs_own_rule else None


def plan_elsewhere(
    inputs: PlanInput, charges: Mapping[str, Charge], backed_off: Mapping[str, JobVerdict]
) -> Wishlist:
    """Plan with each charged job kept away from where it failed. One that then gets no node goes back."""
    if not charges:
        return plan(inputs)
    positions = list(positions_of(charges, inputs.waiting))
    originals = {inputs.waiting[position].id: inputs.waiting[position] for position in positions}
    to_move = {job_id for job_id, charge in charges.items() if charge.offers and job_id not in backed_off}
    elsewhere = cache(partial(_elsewhere, inputs.offers))
    while True:
        changed = {
            job_id: _changed(job, charges[job_id], elsewhere if job_id in to_move else None)
            for job_id, job in originals.items()
            if job_id not in backed_off
        }
        waiting = list(inputs.waiting)
        for position in positions:
            waiting[position] = changed.get(waiting[position].id, waiting[position])
        wishlist = plan(replace(inputs, waiting=waiting), backed_off)
        have_nodes = {job.id for job, _, verdict in wishlist.examined if verdict.kind.has_nodes}
        unserved = {job_id for job_id in to_move & originals.keys() if not originals[job_id].not_ready}
        unserved -= have_nodes
        if not unserved:
            break
        to_move -= unserved
    examined = [
        each._replace(job=originals[each.job.id]) if each.job.id in changed else each
        for each in wishlist.examined
    ]
    launches = [_with_true_reason(launch, charges, to_move) for launch in wishlist.launches]
    return replace(wishlist, examined=examined, launches=launches)


def _with_true_reason(launch: Launch, charges: Mapping[str, Charge], moved: Collection[str]) -> Launch:
    """Say so if a launch avoids a size on which its job failed. The planner did not see that size."""
    for job, _ in launch.loads[0][:1]:
        if job.id in moved and launch.offer.key not in charges[job.id].offers:
            failed = charges[job.id].offers[-1]
            return replace(launch, why=f"job {job.id} did not start on {failed.size} of pool {failed.pool}")
    return launch


def _changed(job: Job, charge: Charge, elsewhere: _Elsewhere | None) -> Job:
    """Return the job without the nodes on which it failed and, with `elsewhere`, without their like."""
    shape = []
    for component in job.shape:
        if component.only is None:
            if elsewhere:
                component = elsewhere(component, charge.offers)
            component = component._replace(excluded=component.excluded | charge.nodes)
        shape.append(component)
    return job._replace(shape=tuple(shape))


def _elsewhere(offers: OfferIndex, component: JobComponent, failed_on: Sequence[OfferKey]) -> JobComponent:
    """Keep the component off as many of the failed offers as leaves it a size to buy, the latest first."""
    failed = [offers.by_key[key] for key in failed_on if key in offers.by_key]
    may_have_gpus = any(offer.machine.capacity.gpus for offer in offers.fitting(component))
    for oldest in range(len(failed)):
        machines = [offer.machine for offer in failed[oldest:]]
        choices = []
        if untried := component.partitions.difference(*(machine.partitions for machine in machines)):
            choices.append(component._replace(partitions=untried))
        features = frozenset(machine.features for machine in machines)
        choices.append(component._replace(rule=_OtherSizes(features, component.rule)))
        for choice in choices:
            fitting = offers.fitting(choice)
            if fitting and (may_have_gpus or not fitting[0].machine.capacity.gpus):
                return choice
    return component
