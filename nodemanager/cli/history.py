"""`nodemanager history`: lists past decisions from the journal."""

import sys
from typing import Annotated

import typer

from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, print_json, print_table
from nodemanager.cli.daemon_requests import ask
from nodemanager.model.records import Kind
from nodemanager.model.wording import some_of
from nodemanager.reports.formatting import local

_TIME = "2h (ago), 03:00 or 2026-03-01T03:00"


def history(
    subject: Annotated[str | None, typer.Argument(metavar="[JOB_OR_NODE]")] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=f"Start at this time: {_TIME}.")] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="End at this time, written as for --since.")
    ] = None,
    kind: Annotated[
        Kind | None, typer.Option(help="Show only this kind of decision. Operators' commands are `steer`.")
    ] = None,
    limit: Annotated[
        int, typer.Option("--limit", "-n", min=1, metavar="N", help="Show only the last N decisions.")
    ] = 200,
    as_json: JsonOption = False,
) -> None:
    """Show what the daemon decided, and why.

    Name a node to see only its decisions, or a job to see those about it and the nodes booted for it.
    """
    report = ask(config, "history", subject=subject, since=since, until=until, kind=kind, limit=limit)
    if as_json:
        print_json(report)
        return
    rows = [
        (
            local(report, each["at"]),
            each["kind"],
            subject if subject in each["nodes"] else some_of(list(each["nodes"]), 1) or "-",
            f"{each['reason']} (by {each['by']})" if each["by"] else each["reason"],
        )
        for each in report["decisions"]
    ]
    if not rows:
        print("No such decision is on record.")
        return
    print_table((f"TIME ({local(report, report['at'], '%Z')})", "KIND", "NODES", "WHY"), rows)
    if report["more"]:
        print(f"These are the last {limit}; --limit shows more.", file=sys.stderr)
