"""One node in a projection: when it joins, what runs on it, and when it may go."""

import math
from dataclasses import dataclass, field

from nodemanager.core.view import NodeView, View
from nodemanager.model.capacity import Availability, NodeCapacity
from nodemanager.model.demand import RunningJob
from nodemanager.model.machines import GPU, Resources
from nodemanager.policy.node.protection import protected_reason
from nodemanager.policy.node.timeouts import wait_for_shutdown_window_s
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.expected_cost import SHUTDOWN_S
from nodemanager.settings.schema import Policy


@dataclass(slots=True, eq=False)
class ProjectedNode:
    """A node of ours or of the site. Times are Unix seconds."""

    base: NodeCapacity
    """The node as it was at first. Its `free` grows as the jobs of that time end."""
    policy: Policy
    launched_at: float = 0.0
    ready_at: float = -math.inf
    boot_rank: int = 0
    idle_grace_s: float = 0.0
    idle_since: float = -math.inf
    kept_until: float = -math.inf
    """The end of a hold or a pause. It is infinite for a node that is not ours to shut down."""
    retires_at: float = math.inf
    """The time from which it takes no more jobs, and goes once it is empty."""
    in_service: bool = True
    drained_for_limit: bool = False
    left_at: float | None = None
    """The time at which it was drained and empty."""
    doubt: str = ""
    """Why nobody can tell when it will join, as a clause."""
    jobs: dict[str, RunningJob] = field(default_factory=dict)
    taken: dict[str, Resources] = field(default_factory=dict)
    """What each job holds that the projection itself has started."""
    free: Resources = field(init=False)

    def __post_init__(self) -> None:
        self.free = self.base.free

    def start(self, job: RunningJob, needed: Resources) -> None:
        self.jobs[job.id], self.taken[job.id] = job, needed
        self.free = fit.minus(self.free, needed)
        self.base = self.base._replace(cordoned=False) if self.base.cordoned else self.base

    def end(self, job: RunningJob, now: float) -> None:
        del self.jobs[job.id]
        if self.taken.pop(job.id, None) is None:
            is_last = len(self.jobs) == len(self.taken)
            free = self.base.machine.capacity if is_last else _with_share_of(job, self.base)
            self.base = self.base._replace(free=free)
        self.free = self.base.free
        for needed in self.taken.values():
            self.free = fit.minus(self.free, needed)
        self.idle_since = now

    def capacity(self, now: float) -> NodeCapacity:
        """Return what the planner is told of the node at that time."""
        availability, is_ours = self._availability(now), bool(self.base.place.pool)
        drainable = self.kept_until <= now and availability is not Availability.LEAVING
        is_idle = is_ours and not self.jobs and availability <= Availability.DRAINING
        return self.base._replace(
            availability=availability,
            free=self.free,
            weight=self.boot_rank if availability is Availability.BOOTING else self.base.weight,
            reclaimable=is_idle and drainable,
            cordoned=self.base.cordoned and bool(self.jobs),
            drainable=drainable,
            unused=is_idle,
            drained_for_limit=self.drained_for_limit,
            unneeded=self.base.unneeded and bool(self.jobs),
        )

    def may_go_at(self, is_claimed: bool) -> float:
        """Return when the node may be shut down if it gets no more jobs."""
        if self.jobs or self.left_at is not None:
            return math.inf
        idle_until = math.inf
        if self.drained_for_limit:
            idle_until = self.idle_since
        elif not is_claimed:
            idle_until = max(self.idle_since + self.idle_grace_s, self.kept_until, self.launched_at)
            if idle_until < math.inf:
                idle_until += wait_for_shutdown_window_s(self.policy, idle_until - self.launched_at)
        return max(min(idle_until, self.retires_at), self.kept_until, self.ready_at)

    @property
    def gone_at(self) -> float:
        """The time at which the node stops counting against the limits."""
        return math.inf if self.left_at is None else self.left_at + self.policy.drain_grace + SHUTDOWN_S

    def _availability(self, now: float) -> Availability:
        if self.left_at is not None:
            return Availability.LEAVING
        if not self.in_service or self.retires_at <= now:
            return Availability.UNAVAILABLE
        if self.ready_at > now:
            return Availability.BOOTING
        return Availability.DRAINING if self.drained_for_limit else Availability.READY


def site_node(capacity: NodeCapacity, view: View) -> ProjectedNode:
    in_service = capacity.availability is Availability.READY
    return ProjectedNode(capacity, view.settings.policy, kept_until=math.inf, in_service=in_service)


def new_node(capacity: NodeCapacity, view: View, launched_at: float) -> ProjectedNode:
    """Return a node of ours as it is at its launch."""
    pool = capacity.place.pool
    policy, boot_s = view.settings.policy_of(pool), view.boot_times_s.get(pool, 0.0)
    return ProjectedNode(
        capacity,
        policy,
        launched_at,
        ready_at=launched_at + boot_s,
        idle_grace_s=boot_s if policy.idle_grace == "auto" else policy.idle_grace,
        idle_since=launched_at + boot_s,
        retires_at=launched_at + (policy.max_age or math.inf),
    )


def our_node(each: NodeView, capacity: NodeCapacity, view: View) -> ProjectedNode:
    """Return a node of ours as it is now."""
    node, availability = each.node, capacity.availability
    found = new_node(capacity, view, node.record.launched_at)
    found.kept_until = kept_until(each, view)
    found.retires_at = view.at if node.leaving_for_good else max(found.retires_at, found.kept_until)
    found.drained_for_limit = capacity.drained_for_limit
    if availability is Availability.BOOTING:
        if found.ready_at < view.at:
            found.doubt = "its VM's boot is taking longer than usual; policy.boot_timeout is its limit"
        found.ready_at = found.idle_since = max(found.ready_at, view.at + 1)
        found.boot_rank = capacity.weight
        return found
    found.ready_at, found.idle_since = -math.inf, each.idle_since or view.at
    if each.idle_grace_s is not None:
        found.idle_grace_s = each.idle_grace_s
    if availability is Availability.DRAINING and not capacity.drained_for_limit:
        found.idle_since = -math.inf
    elif availability is Availability.UNAVAILABLE:
        found.in_service = False
        found.idle_grace_s = found.policy.max_unused
        if each.unused_since is not None and each.review_at is not None:
            found.retires_at = min(found.retires_at, each.review_at)
    elif availability is Availability.LEAVING:
        if each.termination_is_overdue(found.policy):
            found.kept_until, found.in_service = math.inf, False
        else:
            found.left_at = view.at
    return found


def kept_until(each: NodeView, view: View) -> float:
    """Return the time before which the daemon will not shut the node down, whatever runs on it."""
    node = each.node
    ends = [pause.until or math.inf for pause in view.pauses if pause.covers(node.record.pool)]
    if node.held_until is not None:
        ends.append(node.held_until)
    is_stale = view.scheduler_stale or node.record.cloud in view.stale_clouds
    if is_stale or protected_reason(node, view.settings.policy_of(node.record.pool), despite_hold=True):
        ends.append(math.inf)
    return max(ends, default=-math.inf)


def _with_share_of(job: RunningJob, node: NodeCapacity) -> Resources:
    """Return what is free once a job has ended. It is taken to hold the same on each of its nodes."""
    has, free, nodes = node.machine.capacity, node.free, len(job.nodes)
    most = dict(has.devices)
    return free._replace(
        cpus=min(free.cpus + job.cpus / nodes, has.cpus),
        memory_mib=min(free.memory_mib + job.memory_mib // nodes, has.memory_mib),
        devices=tuple(
            (name, min(count + job.gpus // nodes, most.get(name, 0)) if _is_gpu(name) else count)
            for name, count in free.devices
        ),
    )


def _is_gpu(device: str) -> bool:
    return device.partition(":")[0] == GPU
