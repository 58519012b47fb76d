"""`nodemanager history`"""

import sys
from typing import Annotated

import typer

from nodemanager.cli.asking import ask
from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, print_json, print_table
from nodemanager.model.records import Kind
from nodemanager.model.wording import some_of
from nodemanager.reports.formatting import local

_TIME = "2h (ago), 03:00 or 2026-03-01T03:00"


def history(
    subject: Annotated[str | None, typer.Argument(metavar="[JOB_OR_NODE]")] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=f"Such as {_TIME}.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Likewise.")] = None,
    kind: Annotated[Kind | None, typer.Option(help="Only these decisions; operators' are `steer`.")] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, metavar="N", help="The last so many.")] = 200,
    as_json: JsonOption = False,
) -> None:
    """Retell what was decided, and why: of a node, of a job and the nodes booted for it, or of all."""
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
