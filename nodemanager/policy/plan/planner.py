"""The planner: walks the queue in the scheduler's order, and finds capacity for each job by a list of steps.

What a job takes is deducted before the next job is looked at. Jobs like a refused one are passed over.
docs/architecture.md describes the same steps.
"""

from collections.abc import Callable, Mapping

from nodemanager.model.demand import Job
from nodemanager.model.wishlist import JobResult, JobVerdict, PassedOver, Wishlist
from nodemanager.policy.plan import account_budgets, explain, multinode
from nodemanager.policy.plan.draft import Draft, Unplaced
from nodemanager.policy.plan.existing import FirstFit
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.launch_window import apply_launch_window
from nodemanager.policy.plan.min_nodes import keep_min_nodes
from nodemanager.policy.plan.queue_index import JobGroup
from nodemanager.policy.plan.spreading import Spreader
from nodemanager.policy.plan.walk import SINGLE

_UNNEEDED = "only jobs of scheduler.no_launch_partitions use it, so it takes no more jobs and then goes"


def use_free_capacity(draft: Draft, todo: Unplaced) -> bool:
    """Put a one-node job on the first node that has capacity: ready, draining, booting, or planned."""
    found = todo.first_fit and todo.first_fit.claim(todo.job, todo.copies)
    if not found:
        return False
    draft.settle_on(todo, *found)
    return True


def uncordon_if_worth_it(draft: Draft, todo: Unplaced) -> bool:
    """Uncordon an expensive node, if the job is expected to cost less there than on a new VM."""
    return draft.uncordon_for(todo.job)


def repeat_refusal(draft: Draft, todo: Unplaced) -> bool:
    """Refuse a job if one of the same shape, further up the queue, has been refused."""
    if not draft.refusals:
        return False
    verdict = draft.refusals.get((todo.job.shape, draft.readiness.too_soon(todo.job)))
    if verdict:
        draft.refuse(todo, verdict)
    return verdict is not None


def launch_one_vm(draft: Draft, todo: Unplaced) -> bool:
    """Add a VM for a one-node job, of the size that purchase.py chooses."""
    if not todo.first_fit:
        return False
    packed = draft.purchaser.buy_one(todo.job, draft.readiness.too_soon(todo.job), draft.packer)
    if packed is None:
        return False
    draft.add_vm(packed.option)
    if todo.accepts:
        draft.steering.choose([todo.job, *packed.jobs], packed.option.offer.key)
    return True


def uncordon_instead_of_launch(draft: Draft, todo: Unplaced) -> bool:
    """Uncordon a node of any price for a one-node job, since no VM can be launched for it now."""
    return todo.first_fit is not None and uncordon_at_any_price(draft, todo)


def place_whole_job(draft: Draft, todo: Unplaced) -> bool:
    """Find all the nodes of one copy of a job, from free capacity and new VMs, or none of them."""
    if todo.first_fit:
        return False
    too_soon = draft.readiness.too_soon(todo.job)
    layouts = multinode.choose_affordable(todo.job, draft.capacity, draft.purchaser, too_soon, todo.accepts)
    if layouts:
        draft.launch_for(todo, layouts)
    return layouts is not None


def make_room(draft: Draft, todo: Unplaced) -> bool:
    """At a limit, shut down the fewest idle nodes that admit the job, and keep their place for it."""
    layouts = draft.among_idle_nodes.choose(todo.job, draft.readiness.too_soon(todo.job))
    if layouts is None:
        return False
    room = draft.among_idle_nodes.room_for(layouts, draft.order_of_reclaiming)
    if room.caps:
        draft.clear_room_for(todo, room)
    else:
        draft.launch_for(todo, layouts)
    return True


def uncordon_at_any_price(draft: Draft, todo: Unplaced) -> bool:
    """Uncordon a node of any price, as a last resort."""
    return draft.uncordon_for(todo.job, at_any_price=True)


def drain_busy_nodes(draft: Draft, todo: Unplaced) -> bool:
    """For the first job that a limit blocks, after `make_room_after`: drain the fewest busy nodes."""
    if draft.first_blocked or not draft.among_all_nodes.has_candidates:
        return False
    layouts = draft.among_all_nodes.choose(todo.job, draft.readiness.too_soon(todo.job))
    if layouts is None or not draft.purchaser.ledger.blocker(multinode.launches_of(layouts)):
        return False
    draft.first_blocked = todo.job.id
    if not draft.readiness.has_waited_for_room(todo.job):
        return False
    room = draft.among_all_nodes.room_for(layouts, draft.busy_nodes.order_of_draining)
    if draft.busy_nodes.will_do(todo.job, room):
        draft.keep_while_others_finish(todo, room)
    else:
        draft.clear_room_for(todo, room)
    return True


def refuse(draft: Draft, todo: Unplaced) -> bool:
    """Say why the job gets nothing: it is blocked, it waits for nodes that are there, or it is impossible."""
    too_soon = draft.readiness.too_soon(todo.job)
    verdict = explain.why_refused(todo.job, draft.empty_nodes, draft.capacity, draft.purchaser, too_soon)
    draft.refusals[todo.job.shape, too_soon] = verdict
    draft.refuse(todo, verdict)
    return True


STEPS: tuple[Callable[[Draft, Unplaced], bool], ...] = (
    use_free_capacity,
    uncordon_if_worth_it,
    repeat_refusal,
    launch_one_vm,
    uncordon_instead_of_launch,
    place_whole_job,
    make_room,
    uncordon_at_any_price,
    drain_busy_nodes,
    refuse,
)
"""For each job, the first step that makes progress wins, and the list starts again until every copy of the
job has a verdict. A step that only adds capacity leaves the claiming of it to the next round."""
STEERED_STEPS = (use_free_capacity, uncordon_if_worth_it, launch_one_vm, place_whole_job)
"""A steered job tries these first, on only the nodes that are worth taking."""


def plan(inputs: PlanInput, backed_off: Mapping[str, JobVerdict] | None = None) -> Wishlist:
    """Return the wishlist for a queue and a fleet. The jobs in `backed_off` get that verdict and no node."""
    draft = Draft(inputs, backed_off or {})
    passed_over = _walk_queue(draft) if inputs.waiting else None
    claimed = draft.claimed_by_jobs()
    for pool, count in inputs.min_nodes.items():
        keep_min_nodes(draft, pool, count, claimed)
    for name in sorted(draft.fleet.unneeded):
        if name not in claimed:
            draft.to_drain.setdefault(name, _UNNEEDED)
    if inputs.spent_accounts:
        draft.to_drain = dict(account_budgets.nodes_to_drain(inputs, claimed)) | draft.to_drain
    wishlist = apply_launch_window(draft.wishlist(claimed, passed_over), inputs)
    return inputs.funding.apply(wishlist) if inputs.funding else wishlist


def _walk_queue(draft: Draft) -> PassedOver:
    walk, jobs, groups = draft.walk, draft.queue.jobs, draft.walk.groups
    spreader = Spreader(draft, draft.domains) if draft.domains else None
    searches: dict[JobGroup, FirstFit] = {}
    for position in walk.positions_to_examine(draft.results):
        job, group = jobs[position], groups[position]
        # Most jobs are like an earlier one and need only the first step, so that is tried directly.
        search = searches.get(group)
        if search and job.copies == 1 and (found := search.claim(job, 1)):
            draft.record_on(job, *found)
            continue
        draft.position, refusal = position, None
        if search:
            refusal = _run_steps(draft, Unplaced(job, job.copies, search)).refusal
        elif spreader and spreader.applies_to(job):
            _place_constrained(draft, spreader, job)
        elif verdict := draft.readiness.not_now(job):
            draft.results.append(JobResult(job, job.copies, verdict))
            walk.refuse_group(group, verdict)
        elif job.quotas:
            refusal = _place_within_quotas(draft, job)
        else:
            todo = _place(draft, job, job.copies)
            refusal = todo.refusal
            if todo.first_fit and group is not SINGLE and not draft.steering.applies_to(job):
                searches[group] = todo.first_fit
        is_refused_whole = draft.results[-1].copies == job.copies
        if refusal and is_refused_whole:
            walk.refuse_group_for_now(group, refusal, bool(job.quotas))
    return walk.passed_over()


def _place(draft: Draft, job: Job, copies: int) -> Unplaced:
    """Run the steps for so many copies of the job."""
    if (alternatives := multinode.alternatives_of(job)) > multinode.MOST_ALTERNATIVES:
        todo = Unplaced(job, copies, None)
        draft.refuse(todo, explain.too_many_alternatives(alternatives))
        return todo
    unplaced = _place_steered(draft, job, copies) if draft.steering.applies_to(job) else copies
    return _run_steps(draft, Unplaced(job, unplaced, draft.capacity.first_fit(job.shape)))


def _run_steps(draft: Draft, todo: Unplaced) -> Unplaced:
    while todo.copies:
        for step in STEPS:
            if step(draft, todo):
                break
    return todo


def _place_constrained(draft: Draft, spreader: Spreader, job: Job) -> None:
    """Place a job whose place depends on other jobs. The steps only make room for it, or refuse it."""
    if blocked := spreader.place(job):
        _run_steps(draft, Unplaced(blocked, 1, None))
        draft.results[-1] = draft.results[-1]._replace(job=job)


def _place_steered(draft: Draft, job: Job, copies: int) -> int:
    """Place the copies for which a worthwhile node or a new VM can be had, and return how many are left."""
    while copies:
        # Each purchase adds to the job's chosen offers, and so changes its filter.
        accepts = draft.steering.filter_for(job, job.shape[0])
        todo = Unplaced(job, copies, draft.capacity.first_fit(job.shape, accepts), accepts)
        if not any(step(draft, todo) for step in STEERED_STEPS):
            break
        copies = todo.copies
    return copies


def _place_within_quotas(draft: Draft, job: Job) -> JobVerdict | None:
    """Place only the copies that the scheduler's own limits, such as a QOS or a licence, would let run.

    Return the verdict on the last copies, if they get no node.
    """
    copies, tightest = draft.headroom.allows(job)
    todo = _place(draft, job, copies)
    if copies > todo.refused:
        draft.headroom.take(job, copies - todo.refused)
        draft.walk.note_less_headroom()
    if copies == job.copies:
        return todo.refusal
    draft.results.append(JobResult(job, job.copies - copies, explain.over_quota(tightest)))
    return draft.results[-1].verdict
