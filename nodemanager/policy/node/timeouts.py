"""Decides whether one node may go: because it is idle, failed to boot, is too old, unhealthy or lost.

timers.py notes since when each condition has held, and `assess` compares that with the policy.
An idle node that may go is still kept if the queue wants it; core/scale_down.py checks that.
"""

import math
from typing import NamedTuple

from nodemanager.files.units import format_duration
from nodemanager.model.fleet import CONFIRMATIONS, Cause, Node, Shutdown
from nodemanager.model.machines import Offer
from nodemanager.model.snapshot import Condition, DrainState
from nodemanager.model.times import Now
from nodemanager.policy.node.health import lacks_gpus
from nodemanager.policy.node.protection import is_broken, protected_reason
from nodemanager.policy.node.timers import Deadlines, NodeTimers
from nodemanager.settings.schema import Policy

UNRESPONSIVE_S = 60.0
"""The time for which the scheduler must call a node not responding. Every undrain does so for seconds."""
STALLED_S = 60.0
"""The time after which the planner stops counting on a node that is still cleaning up after its jobs."""

_CONDITION_CLAUSES = {
    Condition.MAINTENANCE: "it is in a maintenance reservation",
    Condition.RESERVED: "it is in a reservation for work",
    Condition.POWER_SAVING: "the scheduler's own power saving has taken it out of use",
    Condition.REBOOTING: "it is being rebooted",
    Condition.UNKNOWN: "it is in a state that nodemanager does not know",
}
_PLAINLY_USELESS = (Condition.MAINTENANCE, Condition.POWER_SAVING)
"""The conditions in which an empty node has only its idle grace, and not all of `max_unused`."""


class NodePolicy(NamedTuple):
    """The settings that apply to one node at this moment."""

    policy: Policy
    idle_grace_s: float
    offer: Offer | None
    """What the node was bought as. None if its pool or size has left the configuration file."""
    cordon_after_s: float | None = None
    """`policy.close_after`, or None if this node is never cordoned."""


class Assessment(NamedTuple):
    """What a node's timers say about it."""

    reason: str
    """Why the node stays, or why it may go, as a clause about it."""
    cause: Cause | None = None
    """The cause for which the node may be shut down. None if it stays."""
    review_in_s: float = math.inf
    """The time until the next of its timers runs out."""
    stalled: bool = False
    """Whether jobs should not wait for the node, although it is not being shut down."""
    may_cordon: bool = False
    unneeded: bool = False
    """Whether only jobs that may not keep a node have used it for its idle grace."""


def assess(node: Node, timers: NodeTimers, rules: NodePolicy, now: Now) -> Assessment:
    """Return whether the node may go, why, and when to look again. The first rule that applies decides."""
    if timers.stale_from_mono is not None:
        return Assessment("data about it is stale, so its timeouts are suspended")
    policy, deadlines = rules.policy, Deadlines(timers, now)
    if node.held_until is not None:
        deadlines.reached(node.held_until - now.unix)
    protected = protected_reason(node, policy)
    found = (
        check_lost(node, policy, deadlines)
        or protected
        or check_stuck_completing(policy, deadlines)
        or check_already_leaving(node)
        or check_failed_boot(node, rules, deadlines)
        or check_retirement(node, rules, deadlines)
        or check_health(node, policy)
        or check_unused(node, rules, deadlines)
        or check_idle(node, rules, deadlines)
    )
    stalled = deadlines.lasted(timers.completing_since, STALLED_S)
    if protected and deadlines.lasted(timers.booting_since, policy.boot_timeout):
        stalled = True  # No shutdown will end this failed boot, and its jobs must not wait for it.
    unneeded = deadlines.lasted(timers.unneeded_since, rules.idle_grace_s)
    unneeded = unneeded and _in_shutdown_window(policy, deadlines)
    if isinstance(found, Shutdown):
        # Past its deadline, a VM in an unknown state must not be kept for `min_nodes` or for a job.
        stalled = stalled or node.in_unknown_state
        return Assessment(found.reason, found.cause, deadlines.next_in_s, stalled, unneeded=unneeded)
    may_cordon = not protected and _may_cordon(node, rules, deadlines)
    return Assessment(found, None, deadlines.next_in_s, stalled, may_cordon, unneeded)


def check_lost(node: Node, policy: Policy, deadlines: Deadlines) -> Shutdown | None:
    """Declare the VM lost if listings say that it does not run and, where jobs are at stake, it is silent.

    A listing can be wrong, and setting a node down kills its jobs, so the listings alone are not enough.
    """
    report, timers = node.report, deadlines.timers
    if node.listings_not_running < CONFIRMATIONS:
        return None
    if node.terminated_by_cloud:
        return Shutdown(Cause.LOST, f"the cloud terminated its VM{node.cloud_says}")
    seen = "is no longer listed" if node.listings_missing else f"is {node.vms[0].state}"
    seen += node.cloud_says
    if report is None:
        expected_to_go = node.was_listed and node.termination_accepted
        if node.listings_missing >= CONFIRMATIONS and (node.overdue or expected_to_go):
            return Shutdown(Cause.LOST, f"its VM {seen if node.was_listed else 'never appeared'}")
        return None
    silent = node.failed_probes >= CONFIRMATIONS
    if node.has_answered and silent:
        return Shutdown(Cause.LOST, f"its VM {seen}, and its agent has stopped answering")
    if not node.has_answered and deadlines.lasted(timers.unresponsive_since, UNRESPONSIVE_S):
        return Shutdown(Cause.LOST, f"its VM {seen}, and the scheduler cannot reach it")
    # With no job at stake the listings alone will do, once they have said the same for long enough.
    no_job_at_stake = report.empty and report.drain_state is not DrainState.OPEN
    if not no_job_at_stake or not node.overdue or protected_reason(node, policy):
        return None
    if silent or deadlines.lasted(timers.unlisted_since, policy.boot_timeout):
        return Shutdown(Cause.LOST, f"its VM {seen}")
    return None


def check_stuck_completing(policy: Policy, deadlines: Deadlines) -> Shutdown | None:
    if deadlines.lasted(deadlines.timers.completing_since, policy.completing_timeout):
        reason = f"it has been cleaning up after its jobs for {format_duration(policy.completing_timeout)}"
        return Shutdown(Cause.STUCK_COMPLETING, reason)
    return None


def check_already_leaving(node: Node) -> Shutdown | None:
    """Take up a shutdown that the cloud began, or that we began before a restart."""
    report = node.report
    state = report.drain_state if report else None
    if state is DrainState.INTERRUPTED:
        return Shutdown(Cause.INTERRUPTED, "its cloud gave notice that it will reclaim the VM")
    if node.terminating or state in (DrainState.RETIRING, DrainState.TERMINATING):
        return Shutdown(Cause.RETIRED, "its shutdown had begun already")
    stopped = node.listings_not_running >= CONFIRMATIONS and not node.listings_missing
    if stopped and (report is None or report.empty):
        return Shutdown(Cause.STOPPED, f"its VM is {node.vms[0].state}{node.cloud_says}")
    return None


def check_failed_boot(node: Node, rules: NodePolicy, deadlines: Deadlines) -> Shutdown | None:
    report, policy = node.report, rules.policy
    if report and report.invalid and node.record.ready_at is None:
        return Shutdown(Cause.BOOT_FAILED, f"the scheduler refused its registration: {report.reason}")
    if report and lacks_gpus(node, rules.offer):
        return Shutdown(Cause.BOOT_FAILED, f"it joined with only {report.machine.capacity.gpus} of its GPUs")
    if not deadlines.lasted(deadlines.timers.booting_since, policy.boot_timeout):
        return None
    what = "it has been missing from the scheduler for" if node.record.ready_at else "it did not join within"
    lack = f": it still awaits {report.awaits}" if report and report.awaits else ""
    return Shutdown(Cause.BOOT_FAILED, f"{what} {format_duration(policy.boot_timeout)}{lack}")


def check_retirement(node: Node, rules: NodePolicy, deadlines: Deadlines) -> Shutdown | None:
    """Retire a node whose size has left the file, that has several VMs, or that has reached `max_age`."""
    max_age = rules.policy.max_age
    if rules.offer is None and node.vms:
        where = f"size {node.record.size or '(none)'} of pool {node.record.pool or '(none)'}"
        return Shutdown(Cause.RETIRED, f"{where} is not in the configuration")
    if len(node.vms) > 1:
        return Shutdown(Cause.RETIRED, f"the cloud started {len(node.vms)} VMs under its name")
    if max_age and node.report and deadlines.reached(max_age - deadlines.age_s):
        return Shutdown(Cause.RETIRED, f"it has reached policy.max_age ({format_duration(max_age)})")
    return None


def check_health(node: Node, policy: Policy) -> Shutdown | None:
    report = node.report
    if report is None or report.condition is Condition.REBOOTING:
        return None
    if not report.busy and (report.invalid or is_broken(report, policy)):
        return Shutdown(Cause.UNHEALTHY, f"the scheduler took it out of service: {report.reason or 'down'}")
    return Shutdown(Cause.UNHEALTHY, node.suspicion) if node.suspicion else None


def check_unused(node: Node, rules: NodePolicy, deadlines: Deadlines) -> Shutdown | str | None:
    """Promise 9: let a node go that has had no job for `max_unused`, whatever state it is in.

    For an empty node in an unusual state, say why it stays until then.
    """
    policy, condition, since = rules.policy, node.condition, deadlines.timers.unused_since
    if since is None:
        return None
    setting, limit_s = "policy.max_unused", policy.max_unused
    if condition in _PLAINLY_USELESS or rules.idle_grace_s > limit_s:
        setting, limit_s = "policy.idle_grace", rules.idle_grace_s
    if deadlines.timers.booting_since is not None and policy.boot_timeout > limit_s:
        setting, limit_s = "policy.boot_timeout", policy.boot_timeout
    limit = f"{setting} ({format_duration(limit_s)})"
    clause = _CONDITION_CLAUSES.get(condition)
    if not deadlines.lasted(since, limit_s):
        return f"{clause}, and stays without a job for at most {limit}" if clause else None
    if not _in_shutdown_window(policy, deadlines):
        return "it has no job, and waits for policy.shutdown_windows"
    if condition is Condition.NORMAL and deadlines.lasted(deadlines.timers.idle_since, rules.idle_grace_s):
        return None  # It is simply idle.
    return Shutdown(Cause.IDLE, f"{clause or 'no job wants it'}, and it has had no job for {limit}")


def check_idle(node: Node, rules: NodePolicy, deadlines: Deadlines) -> Shutdown | str:
    """Let an idle node go once its grace is over, within a shutdown window. Otherwise say why it stays."""
    report, idle_since, grace_s = node.report, deadlines.timers.idle_since, rules.idle_grace_s
    if node.missing:
        return (
            "the cloud does not list its VM as running; "
            "waiting for the node to stop responding before marking it down"
        )
    if report and report.awaits:
        return f"it is booting, and awaits {report.awaits}"
    if report is None and node.record.ready_at:
        return "it has left the scheduler, and has policy.boot_timeout to join again"
    if report is None or report.drain_state is DrainState.STARTUP:
        return "it is booting" if node.vms else "the cloud has not confirmed its launch"
    if report.drain_state is DrainState.CORDONED and report.busy:
        return "it is running jobs, and policy.close_after has cordoned it against small ones"
    if report.empty and report.drain_state is DrainState.EXTERNAL:
        return f"the scheduler took it out of service, and it goes at policy.max_unused: {report.reason}"
    if idle_since is None or report.drain_state is not DrainState.OPEN:
        return "it is being undrained" if report.empty else "it is running jobs"
    if not deadlines.lasted(idle_since, grace_s):
        return f"it is idle, within policy.idle_grace ({format_duration(grace_s)})"
    if not _in_shutdown_window(rules.policy, deadlines):
        return "it is idle, and waits for policy.shutdown_windows"
    return Shutdown(Cause.IDLE, f"it has been idle for {format_duration(grace_s)} and no job wants it")


def wait_for_shutdown_window_s(policy: Policy, age_s: float) -> float:
    """Return how long a VM of this age must still wait for a shutdown window."""
    is_open, left_s = _shutdown_window(policy, age_s)
    return 0.0 if is_open else left_s


def _in_shutdown_window(policy: Policy, deadlines: Deadlines) -> bool:
    if not policy.shutdown_windows:
        return True
    is_open, left_s = _shutdown_window(policy, deadlines.age_s)
    deadlines.reached(left_s)
    return is_open


def _shutdown_window(policy: Policy, age_s: float) -> tuple[bool, float]:
    """Return whether the node may go at this age, and for how long that holds.

    The spans repeat from the VM's launch. The node must stay in the first, may go in the second, and so on.
    """
    spans = policy.shutdown_windows or ()
    into_s = (age_s + 1e-6) % (sum(spans) or 1)
    for index, span_s in enumerate(spans):
        if into_s < span_s:
            return index % 2 == 1, span_s - into_s + 1e-3
        into_s -= span_s
    return True, math.inf


def _may_cordon(node: Node, rules: NodePolicy, deadlines: Deadlines) -> bool:
    report, after_s = node.report, rules.cordon_after_s
    if after_s is None or report is None or not report.busy:
        return False
    if report.drain_state is DrainState.CORDONED:
        return True
    return report.free.cpus > 0 and deadlines.lasted(deadlines.timers.no_new_job_since, after_s)
