"""Formats times, money and summary lines, for the terminal and the status page."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from nodemanager.files.durations import format_duration
from nodemanager.model import wording
from nodemanager.reports import Report
from nodemanager.reports.problem import ProblemKind

STATES = ("lost", "unknown", "drained", "draining", "terminating", "requested", "booting", "idle", "busy")
"""The node states in listing order: those most likely to need an operator come first."""
_OVERDUE = (ProblemKind.BOOT_OVERDUE, ProblemKind.TERMINATION_OVERDUE)
_LEAST_SHOWN = 0.005


def span(seconds: float) -> str:
    return format_duration(max(round(seconds), 0))


def local(report: Report, at: float, layout: str = "%Y-%m-%d %H:%M:%S") -> str:
    """Format a Unix time in the report's time zone."""
    name = report["timezone"]
    return datetime.fromtimestamp(at, UTC if name.upper() == "UTC" else ZoneInfo(name)).strftime(layout)


def when(report: Report, at: float) -> str:
    """Format a Unix time as "03:12:40 UTC (in 1m5s)", with the date if it is not today."""
    now = report["at"] + report["age"]
    today = local(report, at, "%F") == local(report, now, "%F")
    distance = f"in {span(at - now)}" if at > now else f"{span(now - at)} ago"
    clock = local(report, at, "%T %Z" if today else "%F %R %Z")
    return f"{clock} ({'now' if abs(at - now) < 1 else distance})"


def money(report: Report, amount: float) -> str:
    """Format an amount in the report's currency."""
    return wording.money(amount, report["currency"])


def spot_saving(report: Report, amount: float) -> str:
    if amount >= 0:
        return f"spot has saved {money(report, amount)}"
    return f"spot has cost {money(report, -amount)} extra"


def budget_line(report: Report) -> str:
    budget = report["budget"]
    spent = f"{money(report, budget['spent'])} spent this month"
    if budget["limit"] is None:
        return spent
    left = f"{money(report, budget['left'])} left of limits.budget ({money(report, budget['limit'])})"
    return f"{spent}, {money(report, budget['committed'])} committed to running jobs, {left}"


def forecast_line(report: Report) -> str:
    forecast = report["forecast"]
    line = f"about {money(report, forecast['amount'])} for the month"
    if forecast["basis"]:
        line += f", going by the last {span(forecast['basis'])}"
    if (runs_out_at := forecast["budget_runs_out_at"]) is not None:
        line += f"; at that rate limits.budget stops launches by {local(report, runs_out_at, '%F')}"
    return line


def problem_line(report: Report, problem: Report) -> str:
    """Return a problem with its times, cost and cure. One that an older daemon stored lacks the last two."""
    clauses = [problem["message"]]
    clauses += [f"{word} {when(report, problem[word])}" for word in ("since", "until") if problem[word]]
    if problem.get("cost"):
        clauses.append(f"cost so far {money(report, problem['cost'])}")
    if problem.get("cure"):
        clauses.append(f"to mend it, {problem['cure']}")
    return "; ".join(clauses)


def node_flags(node: Report) -> list[str]:
    """Return the words that are shown beside a node's state."""
    flags = [flag for flag in ("held", "outdated") if node[flag]]
    return ["overdue", *flags] if node.get("problem") in _OVERDUE else flags


def node_size(node: Report) -> str:
    return f"spot {node['size']}" if node.get("spot") else str(node["size"])


def node_reason(report: Report, node: Report) -> str:
    """Return why a node is up and, if it has joined and has no job, what that has cost."""
    if node.get("unused_since") and node["unused_cost"] >= _LEAST_SHOWN:
        return f"{node['reason']}; {money(report, node['unused_cost'])} spent without a job"
    return str(node["reason"])


def pool_states(pool: Report) -> str:
    states = [f"{pool['states'][state]:,} {state}" for state in reversed(STATES) if state in pool["states"]]
    if pool["paused"]:
        states.insert(0, "paused")
    return ", ".join(states) or "-"
