"""A plan while it is being made: the capacity that is left, the VMs added so far, and the verdicts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, compress, count

from nodemanager.model.capacity import Availability, NodeCapacity
from nodemanager.model.demand import Job, Shape
from nodemanager.model.machines import OfferKey
from nodemanager.model.topology import Domains
from nodemanager.model.wishlist import Claim, JobResult, JobVerdict, Launch, PassedOver, Wishlist
from nodemanager.policy.limits.ledger import LaunchOption, Ledger
from nodemanager.policy.plan import explain
from nodemanager.policy.plan.backlog import Backlog
from nodemanager.policy.plan.cordoned import CordonedNodes
from nodemanager.policy.plan.empty_nodes import EmptyNodes
from nodemanager.policy.plan.existing import CapacityIndex, FirstFit, FreeCapacity
from nodemanager.policy.plan.expected_cost import Costs
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.make_room import Room, RoomMaker
from nodemanager.policy.plan.multinode import Layout, launches_of
from nodemanager.policy.plan.packing import Packer
from nodemanager.policy.plan.purchase import Purchaser
from nodemanager.policy.plan.readiness import Headroom, Readiness
from nodemanager.policy.plan.starvation import BusyNodes
from nodemanager.policy.plan.steering import NodeFilter, Steering
from nodemanager.policy.plan.straddling import Straddling
from nodemanager.policy.plan.walk import PlannersWalk, Walk


@dataclass(slots=True)
class Unplaced:
    """The copies of one job that have no verdict yet."""

    job: Job
    copies: int
    first_fit: FirstFit | None
    """The search for free capacity, if the job needs just one node."""
    accepts: NodeFilter | None = None
    """Which nodes are worth taking, while the job is being steered."""
    refused: int = 0
    refusal: JobVerdict | None = None
    """The verdict on the refused copies."""


@dataclass(slots=True)
class _NewVms:
    """The new VMs of one offer in one zone. They share `empty` and `verdict`, which saves making each."""

    option: LaunchOption
    empty: NodeCapacity
    verdict: JobVerdict
    nodes: list[FreeCapacity] = field(default_factory=list)
    ranks: list[int] = field(default_factory=list)
    spans: list[slice] = field(default_factory=list)
    """The spans of `nodes` that were each added for one job of several nodes."""

    def launches(self, why: str) -> Iterator[Launch]:
        """Yield a launch for each job that needs several of the VMs, and one for all the other VMs."""
        offer, zone, indexes = self.option.offer, self.option.zone, range(len(self.nodes))
        batches = [(list(indexes[span]), True) for span in self.spans]
        taken = {index for batch, _ in batches for index in batch}
        if rest := [index for index in indexes if index not in taken]:
            batches.append((rest, False))
        for batch, all_or_nothing in sorted(batches):
            loads, ranks = [self.nodes[index].jobs for index in batch], [self.ranks[index] for index in batch]
            yield Launch(offer, zone, loads, ranks, why, all_or_nothing)


class Draft:
    """What the planner's steps read and change. Its parts are built on first use: most plans need few."""

    def __init__(self, inputs: PlanInput, backed_off: Mapping[str, JobVerdict]) -> None:
        self.inputs = inputs
        self.fleet = inputs.indexed_fleet()
        self.domains = _domains(inputs)
        self.queue = inputs.queue_index.update(self.domains.queue) if self.domains else inputs.indexed_queue()
        self.jobs_placed = 0
        """The number of jobs that have been added to `domains`."""
        self.readiness = Readiness(inputs, self.queue, backed_off)
        self.headroom = Headroom(inputs.headroom)
        self._costs = Costs(inputs.offers, inputs.forecast, inputs.boot_time_s)
        self.steering = Steering(self._costs, inputs.steered)
        self.results: list[JobResult] = []
        self.to_reclaim: dict[str, str] = {}
        self.to_drain: dict[str, str] = {}
        self.refusals: dict[tuple[Shape, frozenset[str]], JobVerdict] = {}
        """By shape and by the pools that were too soon. Caps only tighten, so like jobs are refused too."""
        self.first_blocked: str | None = None
        self._straddling = Straddling(inputs.others)
        self.position = 0
        """The position in the queue of the job that is being placed."""
        self._new_vms: dict[tuple[OfferKey, str], _NewVms] = {}

    @cached_property
    def capacity(self) -> CapacityIndex:
        least = min([group.least_memory for group in self.queue.by_key.values()], default=0)
        of_use = (node for node in self.fleet.with_room if node.free.memory_mib >= least or node.reclaimable)
        return CapacityIndex([FreeCapacity(node, node.free) for node in of_use])

    @cached_property
    def walk(self) -> PlannersWalk:
        singles = set(self.readiness.singles())
        if self.domains:
            singles.update(compress(count(), map(self.domains.is_constrained, self.queue.jobs)))
        return PlannersWalk(self.queue, singles)

    @cached_property
    def cordoned(self) -> CordonedNodes:
        return CordonedNodes(self.fleet.cordoned, self.steering)

    @cached_property
    def purchaser(self) -> Purchaser:
        return Purchaser(self._costs, Ledger(self.inputs.caps, self.fleet.billing))

    @cached_property
    def among_idle_nodes(self) -> RoomMaker:
        idle = (each.node for each in self.capacity.all if each.node.reclaimable)
        return RoomMaker(idle, self.capacity, self.purchaser, self.to_reclaim)

    @cached_property
    def among_all_nodes(self) -> RoomMaker:
        return RoomMaker(self.fleet.drainable.values(), self.capacity, self.purchaser, self.to_reclaim)

    @cached_property
    def busy_nodes(self) -> BusyNodes:
        return BusyNodes(self.inputs)

    @cached_property
    def empty_nodes(self) -> EmptyNodes:
        return EmptyNodes(chain(self.inputs.others, self.inputs.ours))

    @cached_property
    def _backlog(self) -> Backlog:
        backlog = Backlog(self.capacity, self.headroom, self.readiness, self.steering, self.domains)
        backlog.look_from(self.position, Walk(self.queue, self.walk.singles))
        return backlog

    @cached_property
    def _packer(self) -> Packer:
        return Packer(self._costs, self._backlog.without_capacity)

    def packer(self) -> Packer:
        """Return the packer, which knows the jobs from the present one on that have no capacity."""
        self._packer.skip_to(self.queue.sort_keys[self.position])
        return self._packer

    def order_of_reclaiming(self, node: NodeCapacity) -> tuple[int, bool, float]:
        """Draining nodes come first, so that one plan after another chooses the same victims. Then come the
        nodes that no job further down the queue wants, and among equals the most expensive."""
        return -node.availability, node.name in self._backlog.wanted_nodes, -node.price

    def settle(self, todo: Unplaced, copies: int, verdict: JobVerdict) -> None:
        """Record the verdict on some copies of the job."""
        self.results.append(JobResult(todo.job, copies, verdict))
        todo.copies -= copies

    def refuse(self, todo: Unplaced, verdict: JobVerdict) -> None:
        """Record that the rest of the job's copies get no node."""
        todo.refused, todo.refusal = todo.copies, verdict
        self.settle(todo, todo.copies, verdict)

    def add_node(self, node: NodeCapacity) -> FreeCapacity:
        """Add a node to the free capacity. Jobs like those that have been refused may fit on it."""
        self.walk.note_new_node()
        return self.capacity.add(node)

    def uncordon_for(self, job: Job, *, at_any_price: bool = False) -> bool:
        """Add the cordoned node on which the job costs least. Return False if none will do."""
        node = self.fleet.cordoned and self.cordoned.take_best(job, at_any_price)
        if node:
            self.add_node(node)
        return bool(node)

    def add_vm(self, option: LaunchOption) -> FreeCapacity:
        """Add one VM to the launches, and to the free capacity. The ledger must have admitted it."""
        key = option.offer.key, option.zone
        if key not in self._new_vms:
            empty = empty_node(option)
            self._new_vms[key] = _NewVms(
                option, empty, explain.has_capacity([FreeCapacity(empty, empty.free)])
            )
        vms = self._new_vms[key]
        vms.ranks.append(len(self.capacity.all))
        node = self.add_node(vms.empty)
        node.verdict = vms.verdict
        vms.nodes.append(node)
        if self.domains:
            self.domains.add_node(node.label, node.node.machine)
        return node

    def settle_on(self, todo: Unplaced, node: FreeCapacity, copies: int) -> None:
        """Record that some copies of a one-node job have taken their share of this node."""
        self.record_on(todo.job, node, copies)
        todo.copies -= copies

    def record_on(self, job: Job, node: FreeCapacity, copies: int) -> None:
        if node.verdict is None:
            node.verdict = explain.has_capacity([node])
        self.results.append(JobResult(job, copies, node.verdict))
        self._count_in_domains(job, node)

    def _count_in_domains(self, job: Job, node: FreeCapacity) -> None:
        if self.domains:
            self.domains.add_job(job, node.label, node.node.machine)
            self.jobs_placed += 1

    def launch_for(self, todo: Unplaced, layouts: list[Layout]) -> None:
        """Give one copy of the job these nodes, launching the new ones now."""
        self.purchaser.buy_all(todo.job, [each.launch for each in layouts], self.readiness.too_soon(todo.job))
        self.settle(todo, 1, explain.has_capacity(self._occupy(todo.job, layouts, deferred=None)))

    def clear_room_for(self, todo: Unplaced, room: Room) -> None:
        """Take the victims out of the plan, and keep what they free for one copy of the job."""
        job_id, names = todo.job.id, {node.name for node in room.victims}
        self.purchaser.ledger.reserve(launches_of(room.layouts), room.victims)
        for node in room.victims:
            if node.reclaimable:
                self.to_reclaim[node.name] = job_id
            else:
                self.to_drain[node.name] = (
                    f"it takes no more jobs and then goes, so that a VM for job {job_id} fits under a limit"
                )
        self.capacity.withdraw(names)
        verdict = explain.waits_for_room(room.caps)
        self._occupy(todo.job, room.layouts, deferred=verdict)
        self.settle(todo, 1, verdict)

    def keep_while_others_finish(self, todo: Unplaced, room: Room) -> None:
        """Give one copy of the job the free nodes of these layouts. The rest of its nodes are still busy."""
        for node, needed in (share for layout in room.layouts for share in layout.shares):
            node.take(needed, todo.job)
        self.settle(todo, 1, JobVerdict.blocked_by(room.caps))

    def new_vms_in(self, pool: str) -> int:
        return sum(len(vms.nodes) for vms in self._new_vms.values() if vms.option.offer.key.pool == pool)

    def claimed_by_jobs(self) -> dict[str, Claim]:
        if not self.inputs.waiting:
            return {}
        claimed = {}
        for free in self.capacity.all:
            if free.jobs and free.node.name:
                job, _ = free.jobs[0]
                claimed[free.node.name] = Claim(f"job {job.id} is waiting for it", job.id)
        return claimed

    def wishlist(self, claimed: Mapping[str, Claim], passed_over: PassedOver | None) -> Wishlist:
        launches: list[Launch] = []
        for key, vms in self._new_vms.items():
            launches += vms.launches(self.purchaser.reasons.get(key, ""))
        review_in_s = self.readiness.review_in_s
        return Wishlist(
            launches,
            claimed,
            self.to_reclaim,
            self.results,
            review_in_s,
            self.to_drain,
            self.first_blocked,
            self._straddling.keep_on_vms(),
            self.steering.offers_by_job(self.capacity.all, self.results) if self.steering.is_on else {},
            passed_over=passed_over,
        )

    def _occupy(self, job: Job, layouts: list[Layout], deferred: JobVerdict | None) -> list[FreeCapacity]:
        """Deduct the job from each of its nodes, and return them.

        With `deferred`, the new VMs are not launched by this plan, and other jobs on them get that verdict.
        """
        self._straddling.note(job, layouts)
        used = []
        for shares, spread, option in layouts:
            for node, needed in shares:
                node.take(needed, job)
                used.append(node)
            if option is None:
                continue
            machine, rest = option.offer.machine, spread.copy()
            for _ in range(option.vms):
                if deferred:
                    node = self.add_node(empty_node(option, Availability.DEFERRED))
                else:
                    node = self.add_vm(option)
                node.take(rest.add(machine, machine.capacity) or machine.capacity, job)
                used.append(node)
            if option.vms > 1 and not deferred:
                vms = self._new_vms[option.offer.key, option.zone]
                vms.spans.append(slice(len(vms.nodes) - option.vms, len(vms.nodes)))
        for node in used:
            if deferred and node.node.availability is Availability.DEFERRED:
                node.verdict = deferred
            self._count_in_domains(job, node)
        return used


def _domains(inputs: PlanInput) -> Domains | None:
    if inputs.topology is None:
        return None
    booting = {node.name: node.machine for node in inputs.ours if node.availability is Availability.BOOTING}
    return inputs.topology.domains(inputs.waiting, booting)


def empty_node(option: LaunchOption, availability: Availability = Availability.PLANNED) -> NodeCapacity:
    machine = option.offer.machine_in(option.zone)
    return NodeCapacity("", availability, machine, machine.capacity, option.place)
