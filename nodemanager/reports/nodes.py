"""The `explain` report for a node: which job it was booted for, what keeps it up, and when it may go."""

import math

from nodemanager.core.view import NodeView, View
from nodemanager.model.records import NodeRecord
from nodemanager.model.snapshot import Condition
from nodemanager.policy.node.states import NodeState
from nodemanager.reports import Report
from nodemanager.reports.status import row_of


def explain_node(view: View, name: str) -> Report | None:
    """Return the report on a node, or None if neither the daemon nor the scheduler knows it."""
    each = next((each for each in view.nodes if each.node.name == name), None)
    if each is None:
        if name not in view.snapshot.nodes:
            return None
        reason = "nodemanager did not boot it, and only counts its free resources"
        return {"kind": "node", "name": name, "state": "not ours", "reason": reason}
    report, held_until = each.node.report, each.node.held_until
    jobs = [job._asdict() for job in view.snapshot.running if name in job.nodes]
    goes_at, goes = _expected_shutdown(view, each, jobs)
    return {
        **record_report(each.node.record, view.at),
        **row_of(each, view.at),
        "jobs": jobs,
        "cpus": round(report.machine.capacity.cpus, 3) if report else None,
        "free_cpus": round(report.free.cpus, 3) if report else None,
        "scheduler_reason": report.reason if report else "",
        "idle_since": each.idle_since,
        "held_until": None if held_until == math.inf else held_until,
        "goes_at": goes_at,
        "goes": goes,
    }


def record_report(record: NodeRecord, now: float) -> Report:
    """Return what the journal's record says of a node, with its cost so far."""
    return {"kind": "node", **record._asdict(), "cost": round(record.cost_between(-math.inf, now), 6)}


def _expected_shutdown(view: View, each: NodeView, jobs: list[Report]) -> tuple[float | None, str]:
    """Return the expected shutdown time, if there is one, and a clause that says what it depends on."""
    node = each.node
    if node.held_until == math.inf:
        return None, f"not before `nodemanager release {node.name}`"
    if node.held_until is not None:
        return node.held_until, "not before its hold ends"
    if pauses := [pause for pause in view.pauses if pause.covers(node.record.pool)]:
        end = max(pause.until or math.inf for pause in pauses)
        return None if end == math.inf else end, "not before the pause ends"
    if view.scheduler_stale or node.record.cloud in view.stale_clouds:
        return None, "not before data is fresh again"
    if jobs and each.state is not NodeState.LOST:
        ends = [job["started_at"] + (job["time_limit"] or math.inf) for job in jobs]
        if max(ends) < math.inf:
            return max(ends), "after its jobs have ended, at the latest by their time limits"
        return None, "after its jobs have ended; not all have a time limit"
    if node.condition is Condition.RESERVED and not node.leaving_for_good:
        return None, "not before its reservation ends, or `nodemanager retire` is run on it"
    if each.state not in (NodeState.IDLE, NodeState.UNKNOWN):
        return None, _SHUTDOWN_CONDITIONS[each.state]
    if claim := view.wishlist.claimed.get(node.name):
        return None, f"not while {claim.reason}"
    return each.review_at, _SHUTDOWN_CONDITIONS[each.state]


_SHUTDOWN_CONDITIONS = {
    NodeState.REQUESTED: "once it has booted and no job wants it, or when the cloud shows it never started",
    NodeState.BOOTING: "once it has booted and no job wants it, or at policy.boot_timeout",
    NodeState.IDLE: "unless a job claims it first",
    NodeState.BUSY: "after its jobs have ended",
    NodeState.DRAINING: "as soon as it is seen drained and empty",
    NodeState.TERMINATING: "as soon as the cloud stops listing it",
    NodeState.LOST: "once two listings show its VM gone and the node has stopped responding",
    NodeState.DRAINED: "not before it is resumed in the scheduler, or `nodemanager retire` is run on it",
    NodeState.UNKNOWN: "unless it can take jobs again by then",
}
