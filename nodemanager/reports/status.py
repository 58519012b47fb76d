"""The whole cluster at a glance."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from nodemanager import __version__
from nodemanager.core.view import NodeView, View
from nodemanager.model.wishlist import JobResult, Verdict
from nodemanager.policy.plan.min_nodes import floors
from nodemanager.reports import Report
from nodemanager.reports.listing import Selection, node_row
from nodemanager.reports.problems import problems

_GROUPS = 30
_JOBS_NAMED = 8
_URGENCY = (Verdict.IMPOSSIBLE, Verdict.BLOCKED, Verdict.BOOTING, Verdict.STARTING, Verdict.NOT_READY)
_WITH_ROOM = {
    Verdict.STARTING: "there is room on nodes that are up",
    Verdict.BOOTING: "there is room on nodes that are booting",
}


def status(view: View, selection: Selection) -> Report:
    return summary(view) | selection.of([row_of(each) for each in view.nodes])


def stamp(view: View) -> Report:
    """What every answer begins with."""
    settings = view.settings
    return {"cluster": settings.cluster, "live": True, "at": view.at, "age": 0, "timezone": settings.timezone}


def summary(view: View) -> Report:
    """Its size does not grow with the fleet or the queue."""
    settings, queue = view.settings, _queue(view.wishlist.results)
    waiting = dict.fromkeys(Verdict, 0)
    for group in queue:
        waiting[group["verdict"]] += group["count"]
    return {
        **stamp(view),
        "version": __version__,
        "problems": problems(view, queue),
        "stale": list(view.stale),
        "paused": bool(view.pauses),
        "pauses": [pause._asdict() for pause in view.pauses],
        **_totals(view.nodes),
        "max_nodes": settings.limits.max_nodes,
        "max_price_per_hour": settings.limits.max_price_per_hour,
        "budget": budget(view),
        "pools": _pools(view),
        "running": len(view.snapshot.running),
        "waiting": waiting,
        "queue": queue[:_GROUPS],
    }


def row_of(each: NodeView) -> Report:
    node = each.node
    return node_row(node.record, each.state, each.reason, node.held_until is not None, each.outdated)


def budget(view: View) -> Report:
    limit, spent, committed = view.settings.limits.budget, view.spending.spent, view.spending.committed
    return {
        "limit": limit,
        "spent": round(spent, 6),
        "committed": round(committed, 6),
        "left": None if limit is None else round(max(limit - spent - committed, 0), 6),
        "resets_at": view.spending.month.end,
    }


def price_of(each: NodeView) -> float:
    return each.node.record.price * (len(each.node.vms) or 1)


def _totals(nodes: Sequence[NodeView]) -> Report:
    return {
        "node_count": len(nodes),
        "states": dict(Counter(each.state for each in nodes)),
        "price_per_hour": round(sum(map(price_of, nodes)), 6),
    }


def _pools(view: View) -> list[Report]:
    """With those that have left the file, for as long as they have nodes."""
    pools, minimums = view.settings.pools, floors(view.settings, view.at)[0]
    members: dict[str, list[NodeView]] = defaultdict(list, {name: [] for name in pools})
    for each in view.nodes:
        members[each.node.record.pool].append(each)
    return [
        {
            "name": name,
            **_totals(nodes),
            "min_nodes": minimums.get(name, 0),
            "max_nodes": pools[name].max_nodes if name in pools else 0,
            "paused": any(pause.pool in (None, name) for pause in view.pauses),
        }
        for name, nodes in members.items()
    ]


def _queue(results: Sequence[JobResult]) -> list[Report]:
    groups: dict[tuple[Verdict, str, str], list[JobResult]] = defaultdict(list)
    for (verdict, reason, _, setting), alike in groupby(results, attrgetter("verdict")):
        groups[verdict, _WITH_ROOM.get(verdict, reason), setting] += alike
    rows: list[Report] = [
        {
            "verdict": verdict,
            "reason": reason,
            "setting": setting,
            "count": sum(map(attrgetter("copies"), members)),
            "jobs": list(dict.fromkeys(result.job.id for result in members[:_JOBS_NAMED])),
            "users": list(dict.fromkeys(filter(None, (each.job.user for each in members[:_JOBS_NAMED])))),
            "since": min(map(attrgetter("job.submitted_at"), members)),
        }
        for (verdict, reason, setting), members in groups.items()
    ]
    return sorted(rows, key=lambda row: (_URGENCY.index(row["verdict"]), -row["count"]))
