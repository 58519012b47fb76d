"""All that the daemon knows, in one object. Only functions called by `machine.handle` change it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

from nodemanager.core.actions import Action, LogDecision, SetDesiredChange, StopMonitor, StopShutdown, Store
from nodemanager.core.entries import (
    Counted,
    JobCount,
    LaunchAttempt,
    NodeEntry,
    NodeFailure,
    Outlook,
    Problem,
    Retirement,
)
from nodemanager.core.events import SCHEDULER, Source, WorkMetered
from nodemanager.model.capacity import NodeCapacity, Placement
from nodemanager.model.caps import BILLED, Cap
from nodemanager.model.demand import Job, RunningJob
from nodemanager.model.fleet import Node
from nodemanager.model.machines import Offer, OfferKey
from nodemanager.model.moves import MovableJobs
from nodemanager.model.ports import Joiner
from nodemanager.model.records import Decision, Entry, Fact, Kind, NodeRecord, Pause
from nodemanager.model.snapshot import DrainState, Snapshot, Steering
from nodemanager.model.times import Now
from nodemanager.model.vms import ReasonCode, Vm
from nodemanager.model.wishlist import Claim, JobVerdict, Wishlist
from nodemanager.policy.learned_sizes import LearnedSizes
from nodemanager.policy.limits.backoff import Backoffs
from nodemanager.policy.limits.breaker import Breaker, scopes_of_cloud
from nodemanager.policy.limits.budget import MonthlyCost
from nodemanager.policy.limits.inherited import InheritedSpend
from nodemanager.policy.node.capacity import availability_of
from nodemanager.policy.node.health import JobHistory
from nodemanager.policy.node.idle_grace import IdleHistory
from nodemanager.policy.node.liveness import every_listing_counts
from nodemanager.policy.plan.charges import ClaimTimers, StoredClaims
from nodemanager.policy.plan.fleet_index import FleetIndex
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.queue_index import QueueIndex
from nodemanager.policy.reclaim_rates import ReclaimHistory, ReclaimRates
from nodemanager.policy.run_times import Reclaimed, RunTimes
from nodemanager.settings.schema import Policy, Settings

_ENDED_KEPT = 10_000
NODE_CLOCKS = "clocks/"
"""The start of the key of the journal's fact that holds a node's timers. The node's name follows."""

Names = dict[str, None]
"""A set of node names that keeps its order, so that a seed replays a run exactly."""


@dataclass(slots=True, kw_only=True)
class ClusterState:
    """The daemon's state. `machine.initial_state` builds it, and `validate.validate` checks its indexes."""

    # Fixed for the daemon's life. A reload starts a new daemon.
    settings: Settings
    """The configuration file. Only the sizes of its `catalog` pools change, with the cloud's answers."""
    dry_run: bool
    """Whether launches are only logged."""
    has_journal: bool
    """Whether anything is stored. A replay saves the work."""
    joiner: Joiner
    """Says how a VM joins the scheduler, for launch requests."""
    random: Random
    """The source of launch tokens and of jitter. It is seeded in simulations."""
    journal_was_intact: bool
    """Whether the journal survived, so that it says what is billed in a cloud that cannot be listed."""

    recovered_facts: Mapping[str, Any]
    """The journal's facts as they were at the start."""

    # The event that is being handled.
    now: Now
    """The time of the event."""
    outbox: list[Action] = field(default_factory=list)
    """The actions that the event has led to so far. It is empty between events."""
    reconcile_queued: bool = False
    """Whether a Reconcile is on its way."""

    # What the scheduler and the clouds last said.
    snapshot: Snapshot = field(default_factory=Snapshot)
    """The latest read of the scheduler."""
    poll: int = 0
    """The number of that read's poll."""
    last_users: dict[str, str] | None = None
    """A cache of `last_users` for the snapshot's ended jobs."""
    running: dict[str, RunningJob] = field(default_factory=dict)
    """The snapshot's running jobs, by id."""
    jobs_on: dict[str, dict[str, RunningJob]] = field(default_factory=dict)
    """The same jobs, by node and id."""
    jobs_of_user: Counter[str] = field(default_factory=Counter)
    """The number of them that each user has."""
    listings: dict[str, Sequence[Vm]] = field(default_factory=dict)
    """Each cloud's latest listing, by which an unchanged one is recognised."""
    foreign_vms: dict[str, dict[str, tuple[Vm, ...]]] = field(default_factory=dict)
    """The listed VMs that are not ours, or not known to be yet, by cloud and name. None is ever touched."""
    stale: dict[Source, bool]
    """The sources whose data is too old to act on, each with whether that has been logged."""
    unheard: set[Source]
    """The sources that have neither been read yet nor been given up on. Nothing is decided while any is."""
    problems: dict[str, Problem] = field(default_factory=dict)
    """The calls that are failing, by topic."""

    # The nodes.
    nodes: dict[str, NodeEntry] = field(default_factory=dict)
    """Our nodes, by name: every VM that is or may be billed, and every scheduler node with our feature."""
    others: dict[str, NodeCapacity] = field(default_factory=dict)
    """The scheduler's nodes that we did not boot. Their free capacity counts too."""
    ended: dict[str, NodeRecord] = field(default_factory=dict)
    """The latest records to have ended, so that a VM which shows up again is known for what it is."""

    # Indexes of `nodes`, which `put_node` and `drop_node` keep.
    dirty: Names = field(default_factory=dict)
    """The nodes that have changed since they were last reviewed."""
    unsettled: Names = field(default_factory=dict)
    """The nodes whose VM is unconfirmed, missing, stopped or terminating. Every listing counts for them."""
    cancellable: Names = field(default_factory=dict)
    """The nodes whose shutdown demand could still cancel."""
    still_up: Counter[Placement] = field(default_factory=Counter)
    """The number of nodes in each place whose VM is neither reclaimed nor missing."""
    under_quota: Counter[OfferKey] = field(default_factory=Counter)
    """The number of each offer's VMs that are billed, and that no quota has refused."""

    # Shutdowns that wait for a current plan, or for a fresh read.
    may_go: Names = field(default_factory=dict)
    """The nodes whose latest assessment gives a cause to shut them down."""
    repairs_paused_until_mono: dict[str, float] = field(default_factory=dict)
    """The unhealthy nodes that `max_unhealthy` keeps, and until when at most."""
    drained: dict[str, Node] = field(default_factory=dict)
    """The nodes that were reported drained and empty, as they were then."""
    termination_due: Names = field(default_factory=dict)
    """The nodes to terminate if the next read of the scheduler allows it."""

    # Nodes whose jobs are to move. Only a scheduler that can evict jobs has any.
    to_replace: dict[str, Retirement] = field(default_factory=dict)
    """The nodes that must go, whether or not their turn has come."""
    consolidating: Names = field(default_factory=dict)
    """The nodes of the one consolidation that is under way, in the order in which they are emptied."""
    candidates: Names = field(default_factory=dict)
    """The nodes among which the next plan looks for a consolidation."""
    last_count: JobCount | None = None

    # What can be bought, and what stands in the way.
    offers: OfferIndex
    """The sizes that can be bought, as the file, real nodes and the scheduler's templates describe them."""
    template_caps: list[Cap] | None = None
    """A cache of the caps on the offers that have no templates."""
    dominators: Mapping[OfferKey, OfferKey]
    """For each dominated offer, the one whose templates stand for it. It outlasts a change of prices."""
    bought: set[OfferKey] = field(default_factory=set)
    """The offers that have lately had a VM, and so have templates even if they are dominated."""
    learned: LearnedSizes
    """The capacities and boot times that real nodes have shown."""
    size_recheck_at_mono: float
    """The next time to ask whether a learned capacity is keeping waiting jobs off its size."""
    size_rechecks: int = 0
    """The times that one was, which lengthen the wait until the next check."""
    backoffs: Backoffs
    """The caps that follow from the clouds' refusals."""
    boot_breaker: Breaker = field(default_factory=lambda: Breaker("failed to boot"))
    """Pauses sizes whose VMs fail to join."""
    health_breaker: Breaker = field(default_factory=lambda: Breaker("became unusable soon after booting"))
    """Pauses sizes whose VMs join and then fail, or can take no job."""
    listing_breaker: Breaker = field(
        default_factory=lambda: Breaker("never showed in its listings", scopes_of_cloud)
    )
    """Pauses clouds that start VMs and do not list them."""
    failures: list[NodeFailure] = field(default_factory=list)
    """The latest nodes to have failed, for the list of problems."""
    stored_backoffs: object = None
    """The five fields above as the journal has them."""
    good_boots: dict[Placement, list[float]] | None = None
    """A cache of the launch times of the VMs that have joined, since thousands can fail at once."""
    monthly_cost: MonthlyCost
    """What the ended VMs have cost this month."""
    inherited_spend: InheritedSpend = field(default_factory=InheritedSpend)
    """What earlier holders of the lease spent this month."""
    metered: WorkMetered = field(default_factory=lambda: WorkMetered(0.0, {}))
    """What each account's work has cost, as last metered."""
    spent_accounts: Mapping[str, JobVerdict] = field(default_factory=dict)
    """The accounts whose budget was spent when a plan was last requested, with the verdict on their jobs."""

    # The plan.
    revision: int = 0
    """Counts the changes to anything that the planner reads. Raise it with `invalidate_plan`."""
    wishlist: Wishlist = field(default_factory=Wishlist)
    """The latest accepted plan."""
    wishlist_revision: int = -1
    """The revision for which `wishlist` holds. It is acted on only while that is the present one."""
    requested: PlanInput | None = None
    """The input of the plan that is being made, if one is."""
    queue_index: QueueIndex = field(default_factory=QueueIndex)
    """The queue as the planner keeps it from one plan to the next. The budget reads it too."""
    fleet_index: FleetIndex = field(default_factory=FleetIndex)
    """The same for the nodes."""
    planned_queue: Sequence[Job] = ()
    """The waiting jobs for which `wishlist` was made."""
    awaits_undrain: bool = False
    """Whether the next plan waits for the read that follows the undrain of nodes that have just joined."""
    may_await_undrain: bool = False
    """Whether it may. It never waits for two reads in a row."""
    awaits_launches_until_mono: float | None = None
    """After a failed launch, the time until which the next plan waits for the answers to the others."""
    caps_read_at_mono: float = 0.0
    """The time at which the caps were read for the wishlist. A cap that ends later calls for a new plan."""
    review_at_mono: float = math.inf
    """The time at which the wishlist runs out although nothing has changed."""
    calendar_review_in_s: float = math.inf
    """The time from the last request for a plan until a schedule or the budget's month changes."""
    nothing_to_plan: bool = False
    """Whether the wishlist is empty, and stays so for any fleet until a job comes."""
    applied_claims: Mapping[str, Claim] = field(default_factory=dict)
    """The claims by which nodes are being cordoned and uncordoned."""
    claims: ClaimTimers = field(default_factory=ClaimTimers)
    """The clocks of the claims, and what each waiting job has been charged."""
    stored_claims: StoredClaims = field(default_factory=StoredClaims)
    """The part of them that the journal has."""
    steering: Mapping[str, Steering] | None = None
    """What has last been asked to be added to waiting jobs. None before the first plan."""
    outlooks: dict[str, Outlook] = field(default_factory=dict)
    """What was expected of the waiting and running jobs that a plan has seen, by id."""

    # Launches.
    launches: dict[str, LaunchAttempt] = field(default_factory=dict)
    """The launches that are still being tried, by token."""
    next_rank: int = 2**32
    """The first `Node.rank` of the next launch. It starts above every Weight, by which the booting VMs of an
    earlier daemon are ordered."""
    dry_run_launches: set[str] = field(default_factory=set)
    """The log lines of the launches that a dry run last planned, so that each is logged once."""

    # Operators' commands. The journal keeps all three.
    pauses: list[Pause] = field(default_factory=list)
    """The pauses in force."""
    rollout: int | None = None
    """How many outdated nodes may be unavailable at once, while `retire --outdated` is under way."""
    pending_commands: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The holds and retirements that the scheduler does not show yet, by node, as the journal has them."""

    # History.
    job_history: JobHistory = field(default_factory=JobHistory)
    """The jobs that ended lately, by which unhealthy nodes are found."""
    idle_history: IdleHistory = field(default_factory=IdleHistory)
    """How soon idle nodes have been wanted again, for `idle_grace: auto`."""
    run_times: RunTimes
    """How long jobs have run."""
    cleaning_up: dict[str, float] = field(default_factory=dict)
    """The start times of jobs that were learned from when they stopped, and may yet be listed as ended."""
    reclaim_history: ReclaimHistory
    """The spot VMs that have ended."""
    rates: ReclaimRates = field(default_factory=lambda: ReclaimRates({}, {}))
    """The reclaim rates that follow from those and from the live ones."""
    rates_due_at_mono: float = -math.inf
    """The time at which the rates are worked out again."""
    reclaimed_jobs: dict[str, Reclaimed] = field(default_factory=dict)
    """The unfinished jobs that have lost work to reclaims, by id, the latest last."""
    counts: Counter[str] = field(default_factory=Counter)
    """The events since the start, for the metrics."""

    def emit(self, action: Action) -> None:
        self.outbox.append(action)

    def log(
        self, kind: Kind, reason: str, nodes: Sequence[str] = (), jobs: Sequence[str] = (), by: str = ""
    ) -> None:
        self.outbox.append(LogDecision(Decision(self.now.unix, kind, reason, tuple(nodes), tuple(jobs), by)))

    def store(self, *entries: Entry) -> None:
        if self.has_journal:
            self.outbox.append(Store(entries))

    def invalidate_plan(self) -> None:
        self.revision += 1

    def request_plan(self) -> None:
        """Have a new plan made, even if no job waits."""
        self.nothing_to_plan = False
        self.invalidate_plan()

    @property
    def plan_is_current(self) -> bool:
        return self.wishlist_revision == self.revision

    def node(self, name: str) -> Node | None:
        entry = self.nodes.get(name)
        return entry.node if entry else None

    def all_nodes(self) -> Iterator[Node]:
        return (entry.node for entry in self.nodes.values())

    def capacities(self) -> list[NodeCapacity]:
        return [entry.capacity for entry in self.nodes.values() if entry.capacity]

    def is_current(self, node: Node) -> bool:
        """Return whether the node has not changed since this value of it was handed out."""
        entry = self.nodes.get(node.record.name)
        return entry is not None and entry.node is node

    def put_node(self, node: Node) -> None:
        """Add or replace a node, and store its record if that has changed."""
        before = self.node(node.name)
        if node == before:
            return
        if before is None:
            node = node._replace(report=self.snapshot.nodes.get(node.name))
            if self.others.pop(node.name, None):
                self.invalidate_plan()
        if self.has_journal and node.record.cloud and (before is None or node.record != before.record):
            self.store(node.record)
        self.index_node(node)

    def index_node(self, node: Node) -> None:
        """Add or replace a node whose record the journal has already."""
        name = node.record.name
        entry = self.nodes.get(name)
        if entry is None:
            entry = self.nodes[name] = NodeEntry(node)
        if entry.has_answered and not node.has_answered:
            node = node._replace(has_answered=True)
        entry.node = node
        counted = Counted(node.place, is_still_up(node), is_under_quota(node))
        if counted != entry.counted:
            self._count(entry.counted, -1)
            self._count(counted, 1)
            entry.counted = counted
        self.dirty[name] = None
        set_member(self.unsettled, name, every_listing_counts(node))
        set_member(self.cancellable, name, node.shutdown is not None and not node.leaving_for_good)

    def _count(self, counted: Counted | None, change: int) -> None:
        if counted:
            self.still_up[counted.place] += change * counted.is_still_up
            self.under_quota[counted.place.offer] += change * counted.is_under_quota

    def drop_node(self, name: str) -> NodeRecord:
        """Forget a node, end its record, and stop its actors. Return the ended record."""
        entry = self.nodes.pop(name)
        self._count(entry.counted, -1)
        record = entry.node.record
        record = record._replace(ended_at=record.ended_at or self.now.unix)
        if record.cloud:
            self.store(record)
        if entry.stored_clocks:
            self.store(Fact(NODE_CLOCKS + name, None))
        self.remember_ended(record)
        for index in (
            self.dirty,
            self.unsettled,
            self.cancellable,
            self.may_go,
            self.consolidating,
            self.candidates,
        ):
            index.pop(name, None)
        self.to_replace.pop(name, None)
        if entry.has_shutdown_actor:
            self.emit(StopShutdown(name))
        if entry.has_monitor:
            self.emit(StopMonitor(name))
            self.emit(SetDesiredChange(name, None))
            self.invalidate_plan()
        return record

    def remember_ended(self, record: NodeRecord) -> None:
        earlier = self.ended.get(record.name)
        if earlier and earlier.vm_id and not record.vm_id:
            # Only the node had come back. The VM's own record says what has been billed for it.
            record = earlier._replace(condemned=earlier.condemned or record.condemned)
        self.ended[record.name] = record
        if len(self.ended) > _ENDED_KEPT:
            del self.ended[next(iter(self.ended))]

    def review_all_nodes(self) -> None:
        """Have every node reviewed again, because something that applies to all of them has changed."""
        self.dirty.update(dict.fromkeys(self.nodes))

    def policy_for(self, node: Node) -> Policy:
        return self.settings.policy_of(node.record.pool)

    def offer_for(self, node: Node) -> Offer | None:
        record = node.record
        return self.offers.by_key.get(OfferKey(record.pool, record.size, record.spot))

    def movable(self, name: str) -> MovableJobs:
        return self.snapshot.movable(name) if self.snapshot.movable else MovableJobs()

    def needs_replacement(self, node: Node) -> bool:
        """Return whether the node's jobs must have room elsewhere before it is retired."""
        if node.report is None or node.leaving_for_good:
            return False
        has_begun = node.report.drain_state in (DrainState.RETIRING, DrainState.TERMINATING)
        return not has_begun and bool(self.movable(node.name).jobs)

    @property
    def most_disrupted(self) -> int:
        """The most nodes that `policy.max_disrupted` lets be emptied at one time."""
        return math.ceil(round(self.settings.policy.max_disrupted * len(self.nodes), 9))

    def may_act_on(self, node: Node) -> bool:
        return not self.is_paused(node.record.pool) and self.is_fresh(node.record.cloud)

    def is_outdated(self, node: Node) -> bool:
        """Return whether the pool's launch settings have changed since the node was launched."""
        return node.record.revision not in ("", self.learned.revision(node.record.pool))

    def is_paused(self, pool: str) -> bool:
        return bool(self.pauses) and any(pause.covers(pool) for pause in self.pauses)

    def is_fresh(self, cloud: str) -> bool:
        """Return whether the scheduler and this cloud have been read lately. An unknown cloud needs all."""
        if not self.stale:
            return True
        return bool(cloud) and SCHEDULER not in self.stale and cloud not in self.stale


def is_still_up(node: Node) -> bool:
    return not node.record.reclaimed and not node.missing


def is_under_quota(node: Node) -> bool:
    # Counting a VM that a quota's cap will not count would leave room for the same launch again, at once.
    is_granted = bool(node.vms) and node.reason_code is not ReasonCode.QUOTA
    return is_granted and availability_of(node, fresh=True) in BILLED


def set_member(names: Names, name: str, is_member: bool) -> None:
    if is_member:
        names[name] = None
    else:
        names.pop(name, None)
