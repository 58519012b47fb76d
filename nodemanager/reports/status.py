"""The `status` report: problems, totals, pools, nodes and the queue."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import itemgetter

from nodemanager import __version__
from nodemanager.core.view import NodeView, View
from nodemanager.model.demand import RunningJob
from nodemanager.model.wishlist import Verdict
from nodemanager.policy.plan.min_nodes import min_nodes_at
from nodemanager.reports import Report
from nodemanager.reports.listing import Selection, node_rank, node_row, some_of_each
from nodemanager.reports.node_problems import problem_of
from nodemanager.reports.problems import problems
from nodemanager.reports.queue import group_jobs, queue_listing

_MAX_PROBLEMS = 20
_NO_FILTER = Selection()


def status(view: View, selection: Selection) -> Report:
    report = summary(view, selection)
    if selection.words or selection.limit is None:
        return report | selection.nodes(report, _rows(view.nodes, view))

    def rank(each: NodeView) -> tuple[bool, bool, int]:
        return node_rank(problem_of(each, view), each.node.held_until is not None, each.state)

    # Only a search reads the rows that are not shown.
    shown = selection.page(sorted(view.nodes, key=rank))
    return report | {"nodes_matching": len(view.nodes), "nodes": _rows(shown, view)}


def _rows(nodes: Sequence[NodeView], view: View) -> list[Report]:
    jobs_on: dict[str, list[RunningJob]] = {each.node.name: [] for each in nodes}
    for job in view.snapshot.running:
        for name in job.nodes:
            if name in jobs_on:
                jobs_on[name].append(job)
    return [row_of(each, view, jobs_on[each.node.name]) for each in nodes]


def common_fields(view: View) -> Report:
    """Return the fields that every report begins with."""
    settings = view.settings
    return {
        "cluster": settings.cluster,
        "live": True,
        "at": view.at,
        "age": 0,
        "timezone": settings.timezone,
        "currency": settings.currency,
    }


def summary(view: View, selection: Selection = _NO_FILTER) -> Report:
    """Return the status without the list of nodes. Its size does not grow with the fleet or the queue."""
    settings, queue = view.settings, group_jobs(view.wishlist)
    waiting = dict.fromkeys(Verdict, 0)
    for group in queue:
        waiting[group.verdict.kind] += group.copies
    found = problems(view, queue)
    return {
        **common_fields(view),
        "version": __version__,
        "problems": some_of_each(found, _MAX_PROBLEMS, itemgetter("kind")),
        "problems_left_out": max(len(found) - _MAX_PROBLEMS, 0),
        "stale": list(view.stale),
        "standby": view.standby and {"holder": view.standby.holder or None, "reason": view.standby.reason},
        "paused": bool(view.pauses),
        "pauses": [pause._asdict() for pause in view.pauses],
        **_totals(view.nodes),
        "max_nodes": settings.limits.max_nodes,
        "max_price_per_hour": settings.limits.max_price_per_hour,
        "budget": budget(view),
        "account_budgets": [
            {"account": account, "limit": limit, "spent": round(view.account_spend[account], 6)}
            for account, limit in settings.limits.account_budgets.items()
        ],
        "saved_by_spot": round(view.spending.saved_by_spot, 6) if settings.buys_spot else None,
        "pools": _pools(view),
        "running": len(view.snapshot.running),
        "waiting": waiting,
        **queue_listing(queue, selection),
    }


def row_of(each: NodeView, view: View, jobs: Sequence[RunningJob]) -> Report:
    node = each.node
    row = node_row(node.record, each.state, each.reason, node.held_until is not None, each.outdated, jobs)
    row["alias"] = node.report.alias if node.report else ""
    row["problem"] = problem_of(each, view)
    row["unused_since"] = each.unused_since
    row["unused_cost"] = round(each.unused_cost(view.at), 6)
    return row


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
    """Return the node's price per hour. If a cloud started several VMs under its name, all of them count."""
    if each.node.record.ended_at is not None:
        return 0.0
    return each.node.record.price * (len(each.node.vms) or 1)


def _totals(nodes: Sequence[NodeView]) -> Report:
    return {
        "node_count": len(nodes),
        "states": dict(Counter(each.state for each in nodes)),
        "price_per_hour": round(sum(map(price_of, nodes)), 6),
    }


def _pools(view: View) -> list[Report]:
    """Return a row for each pool. A pool that has left the file is listed for as long as it has nodes."""
    pools, minimums = view.settings.pools, min_nodes_at(view.settings, view.at)[0]
    members: dict[str, list[NodeView]] = defaultdict(list, {name: [] for name in pools})
    for each in view.nodes:
        members[each.node.record.pool].append(each)
    return [
        {
            "name": name,
            **_totals(nodes),
            "min_nodes": minimums.get(name, 0),
            "max_nodes": pools[name].max_nodes if name in pools else 0,
            "paused": any(pause.covers(name) for pause in view.pauses),
        }
        for name, nodes in members.items()
    ]
