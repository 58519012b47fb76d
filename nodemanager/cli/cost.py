"""`nodemanager cost`: shows what VMs have cost."""

from enum import StrEnum
from typing import Annotated

import typer

from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, print_json, print_table
from nodemanager.cli.daemon_requests import ask
from nodemanager.model.errors import InputError
from nodemanager.model.wording import counted
from nodemanager.reports import Report
from nodemanager.reports.cost_table import COLUMNS, cost_csv, rounded
from nodemanager.reports.formatting import forecast_line, local, money, spot_saving


class By(StrEnum):
    """The ways to group the rows of the cost report."""

    POOL = "pool"
    SIZE = "size"
    ACCOUNT = "account"
    USER = "user"
    JOB = "job"
    DAY = "day"
    MONTH = "month"


def cost(
    config: ConfigOption = DEFAULT_CONFIG,
    by: Annotated[By, typer.Option(help="Group the costs by this.")] = By.POOL,
    day: Annotated[
        str | None, typer.Option(metavar="DATE", help="Show one day: 2026-03-01, today or yesterday.")
    ] = None,
    month: Annotated[
        str | None, typer.Option(metavar="YYYY-MM", help="Show one month. The default is the current month.")
    ] = None,
    since: Annotated[
        str | None, typer.Option("--since", "--from", metavar="DATE", help="The first day of a range.")
    ] = None,
    until: Annotated[
        str | None,
        typer.Option("--until", "--to", metavar="DATE", help="The last day of the range; by default today."),
    ] = None,
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Show what VMs have cost, split into work, boot and idle, at the pools' prices.

    Work is the time for which a node had a job; each of its jobs counts by the resource of which it takes
    the largest part. A boot is charged to the job that the VM was launched for.
    """
    periods = [period for period in (day, month, since) if period]
    if len(periods) > 1 or (until and not since):
        raise InputError("give --day, or --month, or --since with or without --until")
    if as_json and as_csv:
        raise InputError("give --json or --csv, not both")
    if since and not until:
        until = "today"
    report = ask(config, "cost", by=by, since=day or month or since, until=until or None)
    if as_json:
        print_json(report)
    elif as_csv:
        print(cost_csv(report), end="")
        typer.echo(report["note"], err=True)
    else:
        _print_cost(report)


def _print_cost(report: Report) -> None:
    print(f"From {local(report, report['start'], '%F %R')} to {local(report, report['end'], '%F %R %Z')}\n")
    table = [(name, [money(report, each) for each in amounts]) for name, amounts in rounded(report)]
    width = max(len(cell) for _, cells in table for cell in cells)
    header = (report["by"].upper(), *(column.upper().rjust(width) for column in COLUMNS))
    print_table(header, [(name, *(cell.rjust(width) for cell in cells)) for name, cells in table])
    if spot := report.get("spot"):
        print(
            f"\nAgainst the same sizes on demand, {spot_saving(report, spot['saved'])}: a discount of "
            f"{money(report, spot['discount'])}, less {money(report, spot['lost_work'])} of work lost to "
            f"{counted(spot['reclaims'], 'reclaim')}."
        )
    if report.get("forecast"):
        print(f"\nForecast: {forecast_line(report)}.")
    print(f"\n{report['note']}")
