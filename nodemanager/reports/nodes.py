"""The `explain` report for a node: which job it was booted for, what keeps it up, and when it may go."""

import math

from nodemanager.core.view import NodeView, View
from nodemanager.model.records import NodeRecord
from nodemanager.model.snapshot import Condition
from nodemanager.policy.node.protection import is_drained_by_others
from nodemanager.policy.node.states import NodeState
from nodemanager.projection.estimates import Departure, departure
from nodemanager.projection.nodes import kept_until
from nodemanager.reports import Report
from nodemanager.reports.start_times import UNTIL_READ, CpuLimit, by_run_times, cut_short, no_cpu_limit
from nodemanager.reports.status import row_of


def explain_node(view: View, name: str, cpu_limit: CpuLimit = no_cpu_limit) -> Report | None:
    """Return the report on a node, or None if neither the daemon nor the scheduler knows it."""
    each = next((each for each in view.nodes if each.node.name == name), None)
    if each is None:
        if name not in view.snapshot.nodes:
            return None
        reason = "nodemanager did not boot it, and only counts its free resources"
        return {"kind": "node", "name": name, "state": "not ours", "reason": reason}
    report, held_until = each.node.report, each.node.held_until
    jobs = [job for job in view.snapshot.running if name in job.nodes]
    return {
        **record_report(each.node.record, view.at),
        **row_of(each, view, jobs),
        "jobs": [job._asdict() for job in jobs],
        "cpus": round(report.machine.capacity.cpus, 3) if report else None,
        "free_cpus": round(report.free.cpus, 3) if report else None,
        "scheduler_reason": report.reason if report else "",
        "warning": report.warning if report else "",
        "idle_since": each.idle_since,
        "held_until": None if held_until == math.inf else held_until,
        **_departure(view, each, cpu_limit),
    }


def record_report(record: NodeRecord, now: float) -> Report:
    """Return what the journal's record says of a node, with its cost so far."""
    return {"kind": "node", **record._asdict(), "cost": round(record.cost_between(-math.inf, now), 6)}


def _departure(view: View, each: NodeView, cpu_limit: CpuLimit) -> Report:
    """Return when the node is expected to be shut down, and a clause that says what that rests on."""
    kept = kept_until(each, view)
    found = {
        "goes_at": None,
        "goes_at_by_limits": None,
        "not_before": kept if view.at < kept < math.inf else None,
    }
    if reasons := _why_no_time(view, each):
        return found | {"goes": "; ".join(reasons)}
    if view.scheduler_unread:
        return found | {"goes": UNTIL_READ}
    name = each.node.name
    likely = by_limits = departure(view, name, cpu_limit(), by_time_limits=False)
    if likely.at is None:
        return found | {"goes": _why_it_stays(view, likely)}
    if likely.used_ended_jobs:
        by_limits = departure(view, name, cpu_limit(), by_time_limits=True)
    grounds = []
    if likely.at <= kept:
        grounds.append(
            "by the end of its hold" if kept == each.node.held_until else "by the end of the pause"
        )
    elif likely.gets_more_jobs or (each.node.report and each.node.report.busy):
        grounds.append(by_run_times(likely))
    if likely.gets_more_jobs:
        grounds.append("counting the waiting jobs that it will get")
    grounds.append("once it is empty" if each.node.leaving_for_good else "unless a new job wants it")
    return found | {
        "goes_at": likely.at,
        "goes_at_by_limits": by_limits.at,
        "goes": ", ".join(["an estimate", *grounds]),
    }


def _why_no_time(view: View, each: NodeView) -> list[str]:
    """Return everything that keeps the node until someone acts, or that only the cloud can end."""
    node, report, reasons = each.node, each.node.report, []
    if node.held_until == math.inf:
        reasons.append(f"not before `nodemanager release {node.name}`")
    if any(pause.covers(node.record.pool) and not pause.until for pause in view.pauses):
        reasons.append("not before `nodemanager resume`")
    if view.scheduler_stale or node.record.cloud in view.stale_clouds:
        reasons.append("not before data is fresh again")
    if node.condition is Condition.RESERVED and not node.leaving_for_good:
        reasons.append("not before its reservation ends, or `nodemanager retire` is run on it")
    is_drained = report and is_drained_by_others(report, view.settings.policy_of(node.record.pool))
    if is_drained and not node.leaving_for_good:
        reasons.append("not before it is resumed in the scheduler, or `nodemanager retire` is run on it")
    if each.state is NodeState.LOST:
        reasons.append("once two listings show its VM gone and the node has stopped responding")
    elif each.state is NodeState.TERMINATING:
        reasons.append("as soon as the cloud stops listing it")
    elif view.boot_is_overdue(each):
        reasons.append("unknown: once it has booted and no job wants it, or at policy.boot_timeout")
    return reasons


def _why_it_stays(view: View, likely: Departure) -> str:
    if likely.last_claim and likely.last_claim.job_id is None:
        return f"not while {likely.last_claim.reason}"
    if likely.was_cut_short:
        return f"unknown: {cut_short(view, likely)}"
    if likely.has_endless_jobs:
        return "unknown: after jobs that have no time limit and are unlike any that has ended"
    return f"not while {likely.last_claim.reason}" if likely.last_claim else "unknown"
