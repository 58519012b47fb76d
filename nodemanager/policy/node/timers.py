"""One node's timers: since when it has been booting, idle, without a job, and so on."""

import math
from typing import NamedTuple

from nodemanager.model.fleet import Node
from nodemanager.model.snapshot import Condition, DrainState
from nodemanager.model.times import Now
from nodemanager.policy.node.shutdown_steps import terminates_first


class NodeTimers(NamedTuple):
    """Since when each condition of a node has held, or None if it does not hold.

    The `_since` times are on the node's own clock: the monotonic clock, stopped while data is stale.
    """

    launched_at_mono: float = 0.0
    stale_from_mono: float | None = None
    """The time at which the node's clock stopped. None while its data is fresh."""
    stopped_s: float = 0.0
    """The total time for which the node's clock has been stopped."""
    booting_since: float | None = None
    idle_since: float | None = None
    unused_since: float | None = None
    """The end of the node's last job, or else its joining. Only a job restarts this, whatever the state."""
    leaving_since: float | None = None
    """The time since which the node has been empty and in a shutdown."""
    completing_since: float | None = None
    unresponsive_since: float | None = None
    unlisted_since: float | None = None
    no_new_job_since: float | None = None
    """The time at which a job last started on the node, while it is busy and undrained."""
    unneeded_since: float | None = None
    """The time since which the node has run jobs of `scheduler.no_launch_partitions`, and no others."""
    first_idle_poll: int = 0
    """The number of the first poll that showed the node without a job, for `consecutive_idle_count`."""
    last_busy: float = 0.0
    """`NodeReport.last_busy` as last seen. With `free_cpus`, it shows that a job has started since."""
    free_cpus: float = 0
    took_jobs: bool = False
    """Whether the node could take jobs when it was last seen."""

    def elapsed_s(self, since: float | None, now_mono: float) -> float | None:
        """Return for how long one of these timers has run, or None if it is not running."""
        if since is None:
            return None
        end_mono = now_mono if self.stale_from_mono is None else self.stale_from_mono
        return end_mono - self.stopped_s - since


def start_timers(node: Node, now: Now) -> NodeTimers:
    return NodeTimers(launched_at_mono=now.mono - max(now.unix - node.record.launched_at, 0))


def update_timers(timers: NodeTimers, node: Node, poll: int, fresh: bool, now_mono: float) -> NodeTimers:
    """Start the timer of each condition that now holds, and clear the others."""
    stopped_s = timers.stopped_s
    if timers.stale_from_mono is not None:
        stopped_s += now_mono - timers.stale_from_mono
    stale_from_mono = None if fresh else now_mono

    def since(earlier: float | None, holds: bool, restart: bool = False) -> float | None:
        if not holds:
            return None
        return now_mono - stopped_s if earlier is None or restart else earlier

    report, unlisted_since = node.report, since(timers.unlisted_since, node.listings_missing > 0)
    leaving_since = since(timers.leaving_since, _is_empty_and_leaving(node))
    if report is None:
        return NodeTimers(
            timers.launched_at_mono,
            stale_from_mono,
            stopped_s,
            booting_since=since(timers.booting_since, bool(node.vms)),
            unused_since=since(timers.unused_since, node.record.ready_at is not None),
            leaving_since=leaving_since,
            unlisted_since=unlisted_since,
        )
    state, free_cpus = report.drain_state, report.free.cpus
    ran_a_job = report.last_busy > timers.last_busy
    job_started = free_cpus < timers.free_cpus or (ran_a_job and free_cpus == timers.free_cpus)
    is_idle = report.empty and state in (DrainState.OPEN, DrainState.IDLE)
    idle_since = since(timers.idle_since, is_idle, restart=ran_a_job)
    # An undrain moves `last_busy` too, so that shows a job only on a node which took jobs all along.
    takes_jobs = state is DrainState.OPEN and report.condition is Condition.NORMAL
    has_just_joined = timers.booting_since is not None and state is DrainState.OPEN
    was_used = has_just_joined or (ran_a_job and takes_jobs and timers.took_jobs)
    unused_since = since(timers.unused_since, report.empty, restart=was_used)
    stays_unneeded = timers.unneeded_since is not None and not report.busy
    idle_anew = unused_since != timers.unused_since or (is_idle and idle_since != timers.idle_since)
    return NodeTimers(
        timers.launched_at_mono,
        stale_from_mono,
        stopped_s,
        booting_since=since(timers.booting_since, state is DrainState.STARTUP),
        idle_since=idle_since,
        unused_since=unused_since,
        leaving_since=leaving_since,
        completing_since=since(timers.completing_since, report.completing and not report.busy),
        unresponsive_since=since(timers.unresponsive_since, not report.responding),
        unlisted_since=unlisted_since,
        no_new_job_since=since(
            timers.no_new_job_since, report.busy and state is DrainState.OPEN, job_started
        ),
        unneeded_since=since(timers.unneeded_since, report.runs_only_no_launch_jobs or stays_unneeded),
        first_idle_poll=poll if idle_anew else timers.first_idle_poll,
        last_busy=report.last_busy,
        free_cpus=free_cpus,
        took_jobs=takes_jobs,
    )


def _is_empty_and_leaving(node: Node) -> bool:
    is_leaving = node.shutdown is not None or node.terminating
    return is_leaving and (node.report is None or node.report.empty or terminates_first(node))


class Deadlines:
    """Tests a node's timers against their limits, and remembers which of them runs out next."""

    def __init__(self, timers: NodeTimers, now: Now) -> None:
        self.timers, self.now = timers, now
        self.age_s = now.mono - timers.launched_at_mono
        self.next_in_s = math.inf

    def reached(self, left_s: float) -> bool:
        if left_s > 1e-6:
            self.next_in_s = min(self.next_in_s, left_s)
        return left_s <= 1e-6

    def lasted(self, since: float | None, limit_s: float) -> bool:
        return since is not None and self.reached(since + limit_s - (self.now.mono - self.timers.stopped_s))
