"""Places a job that has a topology spread, an affinity or an anti-affinity, given the jobs placed before it.

The scheduler spreads only over the domains that have a node. The job's owner means all of them, so a domain
in which a VM could be bought is first counted as an empty one.
"""

from collections.abc import Hashable

from nodemanager.model.capacity import Availability
from nodemanager.model.demand import Job, JobComponent
from nodemanager.model.machines import Machine
from nodemanager.model.topology import Choices, Domains
from nodemanager.model.wishlist import JobVerdict, Verdict
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.backlog import Unserved
from nodemanager.policy.plan.draft import Draft, Unplaced
from nodemanager.policy.plan.existing import FirstFit, FreeCapacity
from nodemanager.policy.plan.packing import Packer


class Spreader:
    """Places the constrained jobs of one plan."""

    def __init__(self, draft: Draft, domains: Domains) -> None:
        self._draft, self._domains = draft, domains
        self._like_jobs: dict[Hashable, _LikeJobs] = {}

    def applies_to(self, job: Job) -> bool:
        return self._domains.is_constrained(job) and not self._draft.readiness.not_now(job)

    def place(self, job: Job) -> Job | None:
        """Give the job a verdict, unless a cap forbids its VM. Then return it as that VM must suit it."""
        likeness = self._domains.likeness(job)
        if likeness not in self._like_jobs:
            self._like_jobs[likeness] = _LikeJobs(self._draft, self._domains, job.shape[0])
        return self._like_jobs[likeness].place(job)


class _LikeJobs:
    """Places the jobs that have the same choices, and keeps what one has found out for the next."""

    def __init__(self, draft: Draft, domains: Domains, component: JobComponent) -> None:
        self._draft, self._domains, self._component = draft, domains, component
        self._could_buy = self._machines_on_offer()
        self._not_full = FirstFit(component, draft.capacity, self._is_not_full)
        self._with_room = FirstFit(component, draft.capacity)
        self._refused_at: int | None = None
        """The number of placed jobs when one of these last found no node. Only another can change that."""
        self._allowed: Choices
        """What the scheduler would accept for the present job."""
        self._best: Choices
        """What would spread the present job over all the domains on offer."""

    def place(self, job: Job) -> Job | None:
        draft, todo = self._draft, Unplaced(job, 1, None)
        self._allowed = self._domains.choices(job)
        alone = self._allowed.on_new_vm
        alone = alone._replace(shape=(alone.shape[0]._replace(per_node=self._component.per_node),))
        if self._refused_at != draft.jobs_placed:
            self._best = self._domains.choices(job, self._could_buy)
            # Each job searches anew, because a zone that was full opens again as the others fill.
            if self._use(todo, self._not_full.onward(self._is_best)) or self._launch(
                todo, self._best.on_new_vm
            ):
                return None
            if self._use(todo, self._with_room.onward(self._is_allowed)) or self._launch(todo, alone):
                return None
            self._refused_at = draft.jobs_placed
        fitting = draft.inputs.offers.fitting(self._component)
        if fitting and not draft.inputs.offers.fitting(alone.shape[0]):
            why = fit.mismatch(alone.shape[0], fitting[0].machine)
            draft.refuse(todo, JobVerdict(Verdict.NOT_READY, f"no new node would help, because it {why}"))
            return None
        return alone._replace(copies=1)

    def _is_allowed(self, free: FreeCapacity) -> bool:
        return self._allowed.accepts(free.label, free.node.machine)

    def _is_best(self, free: FreeCapacity) -> bool:
        if free.node.availability is Availability.READY:
            return self._is_allowed(free)  # The scheduler will put the job there, whatever we buy.
        with_followers = self._best.on_new_vm.shape[0].per_node
        has_room = with_followers == self._component.per_node or fit.times(with_followers, free.free)
        return bool(has_room) and self._best.accepts(free.label, free.node.machine)

    def _is_not_full(self, free: FreeCapacity) -> bool:
        choices = self._allowed if free.node.availability is Availability.READY else self._best
        return not choices.is_full(free.label, free.node.machine)

    def _use(self, todo: Unplaced, search: FirstFit) -> bool:
        found = search.claim(todo.job, 1)
        if found:
            self._draft.settle_on(todo, *found)
        return found is not None

    def _launch(self, todo: Unplaced, on_new_vm: Job) -> bool:
        """Add a VM of the size that is best value for the like jobs which it can expect, and use it."""
        draft, job = self._draft, todo.job
        packer = Packer(draft.purchaser.costs, [Unserved([on_new_vm], [0])])
        packed = draft.purchaser.buy_one(on_new_vm, draft.readiness.too_soon(job), lambda: packer)
        if packed:
            node = draft.add_vm(packed.option)
            node.take(fit.need(self._component, node.node.machine), job)
            draft.settle_on(todo, node, 1)
        return packed is not None

    def _machines_on_offer(self) -> list[Machine]:
        offers = self._draft.inputs.offers
        options = (
            each
            for offer in offers.fitting(self._component)
            for each in offers.options(offer, self._component)
        )
        return [option.offer.machine_in(option.zone) for option in options]
