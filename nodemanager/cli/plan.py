"""`nodemanager plan`: shows what the daemon would launch."""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from nodemanager import configuration
from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, print_json, print_table
from nodemanager.logs import printable
from nodemanager.model.machines import Resources
from nodemanager.model.wishlist import Launch, Verdict
from nodemanager.model.wording import money
from nodemanager.policy.node.states import NodeState
from nodemanager.policy.plan import fit
from nodemanager.simulator.traces.plain import read_queue_file
from nodemanager.tools import preview

QueueOption = Annotated[
    Path | None,
    typer.Option(
        "--queue",
        metavar="FILE.csv",
        help="Plan offline for these jobs and an empty fleet. The columns are cpus,memory_mib,gpus.",
    ),
]


def plan(
    config: ConfigOption = DEFAULT_CONFIG, queue: QueueOption = None, as_json: JsonOption = False
) -> None:
    """Show what the daemon would launch now. This command changes nothing, and calls no cloud.

    It knows of VMs that are still booting only if it can read the daemon's journal.
    """
    settings, warnings = configuration.load_with_warnings(config)
    if queue:
        jobs, unread = read_queue_file(queue)
        found, warnings = preview.for_queue(settings, jobs), warnings + unread
    else:
        found = preview.for_cluster(settings)
    for warning in warnings:
        print(printable(f"warning: {warning}"), file=sys.stderr)
    report = {**_report(found), "currency": settings.currency, "warnings": warnings}
    if as_json:
        print_json(report)
    else:
        _print(report)


def _report(found: preview.Preview) -> dict[str, Any]:
    wishlist = found.wishlist
    waiting = dict.fromkeys(Verdict, 0)
    unserved: Counter[tuple[Verdict, str]] = Counter()
    for _, copies, verdict in wishlist.results:
        waiting[verdict.kind] += copies
        if verdict.kind not in (Verdict.STARTING, Verdict.BOOTING):
            unserved[verdict.kind, verdict.reason] += copies
    return {
        "price_per_hour": sum(launch.offer.price * launch.count for launch in wishlist.launches),
        "seconds": found.seconds,
        "launches": [entry for launch in wishlist.launches for entry in _entries(launch)],
        "waiting": waiting,
        "unserved": [{"verdict": v, "reason": why, "count": n} for (v, why), n in unserved.most_common()],
        "unwanted": [
            view.node.name
            for view in found.nodes
            if view.state in (NodeState.IDLE, NodeState.DRAINING) and view.node.name not in wishlist.claimed
        ],
    }


def _entries(launch: Launch) -> Iterator[dict[str, Any]]:
    """Yield a report entry for each set of the launch's VMs that are meant for the same job shapes."""
    offer = launch.offer
    patterns: Counter[tuple[tuple[Resources, int], ...]] = Counter()
    for load in launch.loads:
        shapes: Counter[Resources] = Counter()
        for job, copies in load:
            component = next(
                (component for component in job.shape if not fit.misfit(component, offer.machine)),
                job.shape[0],
            )
            plain = component == type(component)(component.per_node)
            cpus, memory, devices, _ = component.per_node if plain else fit.need(component, offer.machine)
            shapes[Resources(round(cpus, 3), memory, devices)] += copies
        patterns[tuple(sorted(shapes.items(), reverse=True))] += 1
    for pattern, count in patterns.items():
        yield {
            "pool": offer.key.pool,
            "size": offer.key.size,
            "spot": offer.key.spot,
            "count": count,
            "price": offer.price,
            "jobs": [
                {"cpus": r.cpus, "memory_mib": r.memory_mib, "gpus": r.gpus, "count": n} for r, n in pattern
            ],
        }


def _print(report: dict[str, Any]) -> None:
    launches = report["launches"]
    if launches:
        rows = [
            (
                each["pool"],
                f"{each['size']} (spot)" if each["spot"] else each["size"],
                each["count"],
                money(each["price"], report["currency"]),
                _jobs(each),
            )
            for each in launches
        ]
        print_table(("POOL", "SIZE", "VMS", "PRICE", "JOBS FOR EACH VM"), rows)
        print()
    vms = sum(each["count"] for each in launches)
    print(f"VMs to launch: {vms}, at {money(report['price_per_hour'], report['currency'])} an hour")
    counts = ", ".join(f"{count} {verdict}" for verdict, count in report["waiting"].items() if count)
    print(f"Waiting jobs: {counts or 'none'}")
    for each in report["unserved"]:
        print(printable(f"  {each['count']} {each['verdict']}: {each['reason']}"))
    if report["unwanted"]:
        print(printable(f"Nodes that no waiting job wants: {' '.join(report['unwanted'])}"))


def _jobs(launch: dict[str, Any]) -> str:
    shapes = []
    for job in launch["jobs"]:
        gpus = f", {job['gpus']} GPU" if job["gpus"] else ""
        shapes.append(f"{job['count']} x ({job['cpus']} CPU, {job['memory_mib']} MiB{gpus})")
    return " + ".join(shapes) or "none: it is for min_nodes"
