"""The Prometheus metrics. Label values come from the file or a fixed list, never from jobs or nodes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from nodemanager import __version__
from nodemanager.core.view import NodeView, View
from nodemanager.model.fleet import Cause
from nodemanager.model.wishlist import Verdict
from nodemanager.policy.node.states import NodeState
from nodemanager.reports.problem import ProblemKind
from nodemanager.reports.problems import problems
from nodemanager.reports.queue import group_jobs
from nodemanager.reports.status import price_of

_OPERATIONS = ("launch", "terminate", "list", "scheduler_read", "scheduler_write", "journal")
_REMOVED_POOL = "(removed)"


def exposition(view: View) -> bytes:
    """Return the daemon's and the process's metrics in Prometheus's text format."""
    registry = CollectorRegistry()
    registry.register(_ViewCollector(view))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


class _ViewCollector(Collector):
    """Collects the daemon's metrics from one View."""

    def __init__(self, view: View) -> None:
        self._view = view

    def collect(self) -> Iterator[Metric]:
        for section in (_fleet, _queue, _limits, _health, _problems, _events):
            yield from section(self._view)


def _metric(name: str, help_text: str, values: Mapping[Any, float] | float | None, *labels: str) -> Metric:
    """Build a gauge, or a counter if the name ends in `_total`.

    `values` is one number, or a mapping from a label's value (a tuple, for several labels) to a number. None
    gives no sample.
    """
    name = f"nodemanager_{name}"
    metric = Metric(name.removesuffix("_total"), help_text, "counter" if name.endswith("_total") else "gauge")
    samples = values.items() if isinstance(values, Mapping) else [((), values)]
    for key, value in samples:
        if value is not None:
            keys = key if isinstance(key, tuple) else (key,)
            metric.add_sample(name, dict(zip(labels, map(str, keys), strict=True)), value)
    return metric


def _fleet(view: View) -> Iterator[Metric]:
    pools = view.settings.pools
    nodes = Counter(dict.fromkeys(product(pools, NodeState), 0))
    price = defaultdict(float, dict.fromkeys(pools, 0.0))
    waste = price.copy()
    for each in view.nodes:
        pool = each.node.record.pool if each.node.record.pool in pools else _REMOVED_POOL
        nodes[pool, each.state] += 1
        price[pool] += price_of(each)
        waste[pool] += price_of(each) if _is_without_work(each, view) else 0.0
    yield _metric("nodes", "VMs that are or may be billed.", nodes, "pool", "state")
    yield _metric(
        "nodes_held", "Nodes that an operator holds.", sum(n.node.held_until is not None for n in view.nodes)
    )
    yield _metric(
        "nodes_outdated", "Nodes launched with earlier settings.", sum(n.outdated for n in view.nodes)
    )
    yield _metric("price_per_hour", "Hourly price of the VMs, at the pools' prices.", price, "pool")
    help_text = "Hourly price of the VMs that run no job and that min_nodes does not keep."
    yield _metric("price_without_work_per_hour", help_text, waste, "pool")
    yield _metric(
        "usual_boot_seconds", "Usual time from launch until a node takes jobs.", view.boot_times_s, "pool"
    )


def _is_without_work(each: NodeView, view: View) -> bool:
    report, claim = each.node.report, view.wishlist.claimed.get(each.node.name)
    kept_by_min_nodes = claim is not None and claim.job_id is None
    return not (report and report.busy) and not kept_by_min_nodes


def _queue(view: View) -> Iterator[Metric]:
    waiting, blocked = Counter(dict.fromkeys(Verdict, 0)), Counter[str]()
    oldest = dict.fromkeys(Verdict, 0.0)
    for job, copies, verdict in view.wishlist.each_result():
        waiting[verdict.kind] += copies
        oldest[verdict.kind] = max(oldest[verdict.kind], view.at - max(job.submitted_at, job.begin_at))
        if verdict.kind is Verdict.BLOCKED:
            blocked[verdict.setting or "other"] += copies
    yield _metric("jobs_running", "Running jobs, on any node.", len(view.snapshot.running))
    yield _metric("jobs_waiting", "Waiting jobs and array tasks.", waiting, "verdict")
    yield _metric("jobs_blocked", "Blocked jobs, by the setting that blocks them.", blocked, "setting")
    yield _metric("longest_wait_seconds", "Longest wait among the jobs with that verdict.", oldest, "verdict")


def _limits(view: View) -> Iterator[Metric]:
    limits, spending = view.settings.limits, view.spending
    yield _metric("max_nodes", "The value of limits.max_nodes.", limits.max_nodes)
    yield _metric(
        "max_price_per_hour", "The value of limits.max_price_per_hour, if set.", limits.max_price_per_hour
    )
    currency = {view.settings.currency: 1}
    yield _metric("currency_info", "Always 1. Its label is the unit of every amount.", currency, "currency")
    yield _metric("budget", "The value of limits.budget, if set.", limits.budget)
    yield _metric("budget_spent", "Money spent in this calendar month.", spending.spent)
    yield _metric(
        "budget_committed", "Money that running jobs may still cost this month.", spending.committed
    )


def _health(view: View) -> Iterator[Metric]:
    settings = view.settings
    stale = {"scheduler": view.scheduler_stale and not (view.standby and view.standby.is_normal)}
    stale |= {f"cloud {name}": name in view.stale_clouds for name in settings.clouds}
    paused = {name: any(pause.covers(name) for pause in view.pauses) for name in settings.pools}
    backoffs = Counter(
        (cap.scope.pool, cap.setting or "other")
        for cap in view.caps
        if cap.kind.is_backoff and cap.scope.pool
    )
    yield _metric("info", "Always 1.", {(settings.cluster, __version__): 1}, "cluster_name", "version")
    yield _metric("stale", "1 while the source's data is too old to act on.", stale, "source")
    standby = {view.standby.holder if view.standby else "": view.standby is not None}
    yield _metric("standby", "1 while this daemon lacks the lease, with any other holder.", standby, "holder")
    yield _metric("paused", "1 while an operator has paused the pool.", paused, "pool")
    help_text = "Back-offs in force: sold-out sizes, quotas, denials and tripped breakers."
    yield _metric("setbacks", help_text, backoffs, "pool", "setting")


def _problems(view: View) -> Iterator[Metric]:
    kinds = [kind for kind in ProblemKind if kind is not ProblemKind.DAEMON_DOWN]
    counts, costs = dict.fromkeys(kinds, 0), dict.fromkeys(kinds, 0.0)
    for problem in problems(view, group_jobs(view.wishlist)):
        counts[problem["kind"]] += 1
        costs[problem["kind"]] += problem["cost"]
    yield _metric("problems", "The problems that `status` lists.", counts, "kind")
    yield _metric("problem_cost", "What those problems have cost so far.", costs, "kind")


def _events(view: View) -> Iterator[Metric]:
    counts = Counter(view.counts)
    drains = {cause: counts[f"exit_{cause}"] for cause in Cause}
    errors = {operation: counts[f"{operation}_errors"] for operation in _OPERATIONS}
    yield _metric("launches_total", "VMs started.", counts["launched"])
    yield _metric("boot_failures_total", "VMs that never joined.", counts["boot_failures"])
    yield _metric("drains_total", "Nodes that were drained for shutdown.", drains, "cause")
    yield _metric("drains_cancelled_total", "Drains that were cancelled.", counts["drains_cancelled"])
    yield _metric("errors_total", "Calls that failed.", errors, "operation")
