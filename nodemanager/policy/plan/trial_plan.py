"""A plan that is made as if some nodes were gone, and their running jobs waited at the end of the queue."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

from nodemanager.model.capacity import Availability, NodeCapacity
from nodemanager.model.demand import Job
from nodemanager.model.moves import JobsByNode
from nodemanager.model.wishlist import Claim, JobVerdict, Launch, Verdict, Wishlist
from nodemanager.policy.limits.ledger import LaunchOption
from nodemanager.policy.plan.draft import empty_node
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.least_allocated import fit_when_spread

Planner = Callable[[PlanInput], Wishlist]

_NOTHING_TO_MOVE = JobVerdict(Verdict.STARTING, "it has no job left to move")


class TrialPlan:
    """The planner's answer to where the jobs of the nodes in `moving` would go."""

    def __init__(
        self, inputs: PlanInput, plan: Planner, moving: JobsByNode, avoiding: frozenset[str] = frozenset()
    ) -> None:
        """`avoiding` names nodes that the jobs may not be moved to."""
        self._inputs, self.moving, self.avoiding = inputs, moving, avoiding
        self._node_of = {job.id: name for name, jobs in moving.items() for job in jobs}
        jobs = _largest_first(_kept_off([job for each in moving.values() for job in each], avoiding))
        ours = [_withdrawn(node) if node.name in moving else node for node in inputs.ours]
        self._wishlist = plan(replace(inputs, waiting=[*inputs.waiting, *jobs], ours=ours))

    @cached_property
    def verdicts(self) -> dict[str, JobVerdict]:
        """For each of the nodes, the verdict on the job that is furthest from having room."""
        verdicts, order = dict.fromkeys(self.moving, _NOTHING_TO_MOVE), list(Verdict)
        for job, _, verdict in self._wishlist.results_of(self._node_of):
            name = self._node_of[job.id]
            if order.index(verdict.kind) > order.index(verdicts[name].kind):
                verdicts[name] = verdict._replace(reason=f"job {job.id} is {verdict.kind}: {verdict.reason}")
        return verdicts

    @property
    def has_room(self) -> bool:
        """Whether every job fits on a node that is up, is booting or may be launched."""
        return all(verdict.kind.has_nodes for verdict in self.verdicts.values())

    @cached_property
    def added_price(self) -> float:
        """The price for an hour of the VMs that this plan launches, or keeps although they have no job."""
        claimed = self._wishlist.claimed
        kept = (node for node in self._inputs.ours if node.name in claimed)
        price = sum(node.price for node in kept if node.unused or node.availability is Availability.BOOTING)
        return price + sum(launch.offer.price * launch.count for launch in self._wishlist.launches)

    def fits_when_spread(self) -> bool:
        """Return whether the jobs also fit if each goes to the emptiest node, in the order of their eviction.

        The planner packs tightly, but the scheduler spreads, and so may leave no node with room for the last.
        """
        launches, claimed = self._wishlist.launches, self._wishlist.claimed
        new = [empty_node(LaunchOption(each.offer, each.zone)) for each in launches for _ in each.loads]
        staying = [
            node for node in (*self._inputs.ours, *self._inputs.others) if node.name not in self.moving
        ]
        usable = [node for node in staying if node.availability is Availability.READY or node.name in claimed]
        jobs = [job for jobs in self.moving.values() for job in _largest_first(jobs)]
        return fit_when_spread(jobs, [*usable, *new])

    def delays_jobs_of(self, other: "TrialPlan") -> bool:
        """Return whether a job that has nodes in the other plan has none, or later ones, in this."""
        kinds = {job.id: verdict.kind for job, _, verdict in self._wishlist.examined}
        return any(
            verdict.kind.has_nodes and kinds.get(job.id) not in (verdict.kind, Verdict.STARTING)
            for job, _, verdict in other._wishlist.examined
        )

    def wishlist(self) -> Wishlist:
        """Return the plan with its claims and launches for the running jobs, which get no verdict."""
        wishlist, node_of = self._wishlist, self._node_of
        claimed = dict(wishlist.claimed)
        for name, claim in wishlist.claimed.items():
            if claim.job_id in node_of:
                claimed[name] = Claim(f"the jobs of node {node_of[claim.job_id]} are to move to it")
        return replace(
            wishlist,
            examined=[result for result in wishlist.results if result.job.id not in node_of],
            passed_over=None,
            claimed=claimed,
            launches=[self._with_reason(launch) for launch in wishlist.launches],
            moves=self.verdicts,
        )

    def _with_reason(self, launch: Launch) -> Launch:
        names = (self._node_of.get(job.id) for load in launch.loads for job, _ in load)
        name = next(filter(None, names), None)
        return replace(launch, why=f"node {name} is to be replaced, and {launch.why}") if name else launch


def _largest_first(jobs: Iterable[Job]) -> list[Job]:
    return sorted(jobs, key=lambda job: job.shape[0].per_node[:2], reverse=True)


def _kept_off(jobs: list[Job], names: frozenset[str]) -> list[Job]:
    """Return the jobs with these nodes excluded. Like jobs share a shape, so that they stay one group."""
    if not names:
        return jobs
    shapes = {job.shape: (job.shape[0]._replace(excluded=names),) for job in jobs}
    return [job._replace(shape=shapes[job.shape]) for job in jobs]


def _withdrawn(node: NodeCapacity) -> NodeCapacity:
    """Return the node as one that takes no job, and still counts against the limits."""
    availability = max(node.availability, Availability.UNAVAILABLE)
    return node._replace(availability=availability, reclaimable=False, drainable=False)
