"""Places a job that has a topology spread, an affinity or an anti-affinity, given the jobs placed before it.

The scheduler spreads only over the domains that have a node. The job's owner means all of them, so a domain
in which a VM could be bought is first counted as an empty one.
"""

from nodemanager.model.capacity import Availability
from nodemanager.model.demand import Job, JobComponent
from nodemanager.model.machines import Machine
from nodemanager.model.topology import Choices, Domains
from nodemanager.model.wishlist import JobVerdict, Verdict
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.draft import Draft, Unplaced
from nodemanager.policy.plan.existing import Accepts, FirstFit, FreeCapacity
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.packing import Packer


def place(draft: Draft, domains: Domains, job: Job) -> Job | None:
    """Give the job a verdict, unless a cap forbids its VM. Then return the job as that VM must suit it."""
    todo, [component], offers = Unplaced(job, 1, None), job.shape, draft.inputs.offers
    allowed = domains.choices(job)
    best = domains.choices(job, _could_buy(component, offers))
    with_followers = best.on_new_vm.shape[0].per_node

    def is_allowed(free: FreeCapacity) -> bool:
        return allowed.accepts(free.label, free.node.machine)

    def is_best(free: FreeCapacity) -> bool:
        if free.node.availability is Availability.READY:
            return is_allowed(free)  # The scheduler will put the job there, whatever we buy.
        has_room = with_followers == component.per_node or fit.times(with_followers, free.free)
        return bool(has_room) and best.accepts(free.label, free.node.machine)

    if _use_free(draft, todo, is_best) or _launch(draft, todo, best.on_new_vm):
        return None
    alone = _without_followers(allowed, component)
    if _use_free(draft, todo, is_allowed) or _launch(draft, todo, alone):
        return None
    fitting = offers.fitting(component)
    if fitting and not offers.fitting(alone.shape[0]):
        why = fit.mismatch(alone.shape[0], fitting[0].machine)
        draft.refuse(todo, JobVerdict(Verdict.NOT_READY, f"no new node would help, because it {why}"))
        return None
    return alone._replace(copies=1)


def _use_free(draft: Draft, todo: Unplaced, accepts: Accepts) -> bool:
    # Each job searches afresh, because a domain that was full opens again as the others fill.
    found = FirstFit(todo.job.shape[0], draft.capacity, accepts).claim(todo.job, 1)
    if found:
        draft.settle_on(todo, *found)
    return found is not None


def _launch(draft: Draft, todo: Unplaced, on_new_vm: Job) -> bool:
    """Add a VM of the size that is best value for the like jobs which it can expect, and use it."""
    purchaser, job = draft.purchaser, todo.job
    packer = Packer(purchaser.costs, [(draft.position, on_new_vm, on_new_vm.copies)])
    packed = purchaser.buy_one(on_new_vm, draft.readiness.too_soon(job), lambda: packer)
    if packed:
        node = draft.add_vm(packed.option)
        node.take(fit.need(job.shape[0], node.node.machine), job)
        draft.settle_on(todo, node, 1)
    return packed is not None


def _could_buy(component: JobComponent, offers: OfferIndex) -> list[Machine]:
    options = (option for offer in offers.fitting(component) for option in offers.options(offer, component))
    return [option.offer.machine_in(option.zone) for option in options]


def _without_followers(choices: Choices, component: JobComponent) -> Job:
    job = choices.on_new_vm
    return job._replace(shape=(job.shape[0]._replace(per_node=component.per_node),))
