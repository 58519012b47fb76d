"""Formats times, money and summary lines, for the terminal and the status page."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from nodemanager.files.durations import format_duration
from nodemanager.reports import Report
from nodemanager.reports.listing import STATES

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


def money(amount: float) -> str:
    return f"{amount:,.2f}" if amount >= 1 or not amount else f"{amount:.3f}"


def spot_saving(amount: float) -> str:
    return f"spot has saved {money(amount)}" if amount >= 0 else f"spot has cost {money(-amount)} extra"


def budget_line(report: Report) -> str:
    budget = report["budget"]
    spent = f"{money(budget['spent'])} spent this month"
    if budget["limit"] is None:
        return spent
    left = f"{money(budget['left'])} left of limits.budget ({budget['limit']:g})"
    return f"{spent}, {money(budget['committed'])} committed to running jobs, {left}"


def problem_line(report: Report, problem: Report) -> str:
    """Return a problem with its times, cost and cure. One that an older daemon stored lacks the last two."""
    clauses = [problem["message"]]
    clauses += [f"{word} {when(report, problem[word])}" for word in ("since", "until") if problem[word]]
    if problem.get("cost"):
        clauses.append(f"cost so far {money(problem['cost'])}")
    if problem.get("cure"):
        clauses.append(f"to mend it, {problem['cure']}")
    return "; ".join(clauses)


def node_reason(node: Report) -> str:
    """Return why a node is up and, if it has joined and has no job, what that has cost."""
    if node.get("unused_since") and node["unused_cost"] >= _LEAST_SHOWN:
        return f"{node['reason']}; {money(node['unused_cost'])} spent without a job"
    return str(node["reason"])


def pool_states(pool: Report) -> str:
    states = [f"{pool['states'][state]:,} {state}" for state in reversed(STATES) if state in pool["states"]]
    if pool["paused"]:
        states.insert(0, "paused")
    return ", ".join(states) or "-"
