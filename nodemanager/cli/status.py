"""`nodemanager status`: shows problems, pools, nodes and the queue."""

import io
import json
import shutil
import sys
import time
from contextlib import redirect_stdout
from itertools import count
from typing import Annotated

import typer

from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, print_table
from nodemanager.cli.daemon_requests import ask
from nodemanager.logs import printable
from nodemanager.model.errors import InputError, NodeManagerError
from nodemanager.model.wording import counted, some_of
from nodemanager.reports import Report
from nodemanager.reports.formatting import (
    budget_line,
    local,
    money,
    node_flags,
    node_reason,
    pool_states,
    problem_line,
    span,
)

_NODES_SHOWN = 30
_WATCH_EVERY_S = 2.0
_CLEAR_SCREEN = "\x1b[H\x1b[2J"

SearchArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[WORD]...",
        help="List only the nodes and waiting jobs with these words, such as a state, a user or a VM's id.",
    ),
]
AllOption = Annotated[
    bool,
    typer.Option("--all", help=f"List every node and the whole queue, not only {_NODES_SHOWN} rows of each."),
]
WatchOption = Annotated[bool, typer.Option("--watch", "-w", help="Refresh the output until Ctrl-C.")]


def status(
    words: SearchArgument = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
    everything: AllOption = False,
    watch: WatchOption = False,
) -> None:
    """Show any problems and blocked launches, then the pools, the nodes and the queue.

    If the daemon is not running, show what its journal last recorded, and how old that is.
    """

    def show(most: int) -> None:
        report = ask(
            config,
            "status",
            search=" ".join(words or ()),
            limit=None if everything or as_json else most,
            whole_queue=everything or None,
        )
        if as_json:
            # Indenting is ten times slower, which shows with thousands of nodes.
            print(json.dumps(report, indent=2 if sys.stdout.isatty() and not watch else None))
        else:
            _print_status(report, is_filtered=bool(words))

    if not watch:
        show(_NODES_SHOWN)
        return
    on_screen = sys.stdout.isatty() and not as_json
    for frame in count():
        with redirect_stdout(io.StringIO()) as text:
            try:
                show(max(shutil.get_terminal_size().lines - 20, 5) if on_screen else _NODES_SHOWN)
            except NodeManagerError as error:
                if not frame or isinstance(error, InputError):
                    raise
                print(json.dumps({"error": str(error)}) if as_json else printable(str(error)))
        clear = _CLEAR_SCREEN if on_screen else ""
        print(clear + text.getvalue(), end="" if as_json else "\n", flush=True)
        time.sleep(_WATCH_EVERY_S)


def _print_status(report: Report, is_filtered: bool = False) -> None:
    for problem in report["problems"]:
        print(f"{problem['level'].upper()}: {printable(problem_line(report, problem))}")
    if more := report.get("problems_left_out"):
        print(f"... and {counted(more, 'more problem')} of these kinds")
    if not report["problems"]:
        print("Nothing is wrong or blocked.")
    age = "" if report["live"] else f", from the journal, which is {span(report['age'])} old"
    most = f" of {money(report, report['max_price_per_hour'])}" if report["max_price_per_hour"] else ""
    print(f"\nCluster {report['cluster']} at {local(report, report['at'], '%F %T %Z')}{age}")
    print(
        f"{report['node_count']:,} of {counted(report['max_nodes'], 'node')} at "
        f"{money(report, report['price_per_hour'])}{most} an hour; {budget_line(report)}\n"
    )
    if accounts := report["account_budgets"]:
        spend = [(a["account"], money(report, a["spent"]), money(report, a["limit"])) for a in accounts]
        print_table(("ACCOUNT", "SPENT", "BUDGET"), spend)
        print()
    pools = (_pool_row(report, pool) for pool in report["pools"])
    print_table(("POOL", "NODES", "MIN", "MAX", "PER HOUR", "STATES"), pools)
    if nodes := report["nodes"]:
        print()
        print_table(("NODE", "POOL", "SIZE", "STATE", "AGE", "WHY"), (_node_row(report, n) for n in nodes))
    elif is_filtered:
        print("\nNo node matches.")
    if more := report["nodes_matching"] - len(nodes):
        print(f"... and {more:,} more; add --all, or a word to look for")
    print(f"\nJobs: {report['running']:,} running, {sum(report['waiting'].values()):,} waiting")
    if report["queue"]:
        rows = [(g["verdict"], g["count"], some_of(g["jobs"][:3]), g["reason"]) for g in report["queue"]]
        print_table(("VERDICT", "JOBS", "SUCH AS", "WHY"), rows)
    elif is_filtered:
        print("No waiting job matches.")
    if more := report.get("jobs_left_out"):
        hint = "add --all, or a word to look for" if report["live"] else "the journal does not list them"
        print(f"... and {counted(more, 'more job')}; {hint}")


def _pool_row(report: Report, pool: Report) -> tuple[object, ...]:
    most = "-" if pool["max_nodes"] is None else pool["max_nodes"]
    return (
        pool["name"] or "-",
        pool["node_count"],
        pool["min_nodes"],
        most,
        money(report, pool["price_per_hour"]),
        pool_states(pool),
    )


def _node_row(report: Report, node: Report) -> tuple[object, ...]:
    state = ",".join([node["state"], *node_flags(node)])
    age = span(report["at"] + report["age"] - node["launched_at"])
    name = f"{node['name']} ({node['alias']})" if node.get("alias") else node["name"]
    return name, node["pool"] or "-", node["size"] or "-", state, age, node_reason(report, node)
