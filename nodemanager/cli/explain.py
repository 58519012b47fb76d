"""`nodemanager explain`: says why a job waits or why a node is up."""

from typing import Annotated

import typer

from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, print_json, print_table
from nodemanager.cli.daemon_requests import ask
from nodemanager.logs import printable
from nodemanager.model.wording import counted
from nodemanager.reports import Report
from nodemanager.reports.explanation import fields, headline
from nodemanager.reports.formatting import money

_SIZES_SHOWN = 12

SubjectArgument = Annotated[
    str, typer.Argument(metavar="JOB_OR_NODE", help="The id of a job, array or array task, or a node's name.")
]
AllOption = Annotated[
    bool, typer.Option("--all", help=f"List every size, not only the first {_SIZES_SHOWN}.")
]


def explain(
    subject: SubjectArgument,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
    everything: AllOption = False,
) -> None:
    """Say why a job waits and when it should start, or why a node is up and when it may shut down."""
    report = ask(config, "explain", subject=subject)
    if as_json:
        print_json(report)
        return
    print(printable(headline(report)))
    for label, text in fields(report):
        print(f"  {label:<11} {printable(text)}")
    _print_sizes(report, None if everything else _SIZES_SHOWN)


def _print_sizes(report: Report, most: int | None) -> None:
    sizes = report.get("sizes", [])
    for component in sorted({size["part"] for size in sizes}):
        rows = [
            (
                f"{size['size']} (spot)" if size["spot"] else size["size"],
                size["pool"],
                money(report, size["price"]),
                size["outcome"],
                size["why"],
            )
            for size in sizes
            if size["part"] == component
        ]
        print(f"\nFor job component {component + 1}:" if sizes[-1]["part"] else "")
        print_table(("SIZE", "POOL", "PER HOUR", "OUTCOME", "WHY"), rows[:most])
        if more := len(rows) - len(rows[:most]):
            print(f"... and {counted(more, 'more size')}; add --all")
