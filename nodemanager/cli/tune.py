"""`nodemanager tune`: searches for the cheapest policy on a job history."""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import ascii_lowercase
from typing import Annotated, Any

import typer
import yaml

from nodemanager import configuration
from nodemanager.cli import replay_common
from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, print_json
from nodemanager.files.units import format_duration
from nodemanager.model.errors import InputError, NodeManagerError
from nodemanager.settings.schema import Settings
from nodemanager.simulator.replay import policy_search
from nodemanager.simulator.replay.charts import Axis, Chart
from nodemanager.simulator.replay.policy_search import PolicyChoice, TuningResult
from nodemanager.simulator.replay.report import render

MaxWaitOption = Annotated[
    str | None, typer.Option("--max-wait", metavar="DURATION", help="The longest acceptable mean wait.")
]
OutOption = Annotated[Path | None, typer.Option("--out", metavar="DIR", help="Write tune.html here.")]
FirstOption = Annotated[
    int | None,
    typer.Option("--first", metavar="N", min=1, help="Replay only the first N jobs, to save time."),
]
ProcessesOption = Annotated[
    int | None,
    typer.Option(
        "--processes", metavar="N", min=1, help="Run N replays at once; by default one for each core."
    ),
]
_COLUMNS, _ROWS = 64, 12


def tune(
    trace: replay_common.TraceArgument,
    config: ConfigOption = DEFAULT_CONFIG,
    max_wait: MaxWaitOption = None,
    boot_time: replay_common.BootTimeOption = "90s",
    reclaim_period: replay_common.ReclaimPeriodOption = replay_common.DEFAULT_RECLAIM_PERIOD,
    seed: replay_common.SeedOption = 0,
    out: OutOption = None,
    first: FirstOption = None,
    processes: ProcessesOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replay a job history under about twenty policies, and print the cheapest that meets --max-wait.

    The output is valid YAML, with a plot of cost against wait in its comments. If no policy meets the wait,
    tune prints the quickest and exits with status 1.
    """
    settings = configuration.load(config)
    boot_s = replay_common.boot_seconds(boot_time, settings)
    max_wait_s = math.inf if max_wait is None else replay_common.duration("--max-wait", max_wait)
    market = replay_common.spot_market(reclaim_period, seed, settings)
    workload = replay_common.read_workload(trace, settings)
    if not workload.jobs:
        raise InputError(f"{trace}: no job fits a size in {config}; add larger sizes")
    if out:
        replay_common.make_folder(out)
    with replay_common.progress("Replays", policy_search.MOST_REPLAYS) as advance:
        results = policy_search.search(
            workload.jobs[:first], settings, boot_s, market, max_wait_s, processes or _cores(), advance
        )
    own, chosen = results[0], policy_search.best(results, max_wait_s)
    results.sort(key=lambda result: result.mean_wait)
    rows = [_row(result, chosen, own) for result in results]
    chart = _chart(results)
    if out:
        render(
            "tune.html", out / "tune.html", trace=workload.name, rows=rows, chart=chart, max_wait=max_wait_s
        )
    change = _change(chosen.choice, settings)
    if as_json:
        print_json({"settings": change, "meets_max_wait": chosen.mean_wait <= max_wait_s, "trials": rows})
    else:
        print(*(f"# {line}".rstrip() for line in (*_plot(rows, chart), "", *_table(rows))), sep="\n")
        print(yaml.safe_dump(change, sort_keys=False), end="")
    if chosen.mean_wait > max_wait_s:
        raise NodeManagerError(
            f"no policy tried has a mean wait within {max_wait}, so this is the quickest, at "
            f"{format_duration(chosen.mean_wait)}; try `min_nodes`, higher limits or a quicker boot"
        )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _formatted(choice: PolicyChoice) -> dict[str, str]:
    return {key: value if value == "auto" else f"{value:g}s" for key, value in choice._asdict().items()}


def _row(result: TuningResult, chosen: TuningResult, own: TuningResult) -> dict[str, Any]:
    figures = {key: value for key, value in result._asdict().items() if key != "choice"}
    return {
        "policy": _formatted(result.choice),
        **figures,
        "chosen": result is chosen,
        "present": result is own,
    }


def _change(choice: PolicyChoice, settings: Settings) -> dict[str, Any]:
    """Return the settings to print. A pool that overrides one of the keys gets the new values too."""
    top = PolicyChoice.of(settings.policy)
    pools = {
        name: {"policy": _formatted(choice)}
        for name, pool in settings.pools.items()
        if PolicyChoice.of(pool.policy) != top
    }
    return {"policy": _formatted(choice), **({"pools": pools} if pools else {})}


def _chart(results: Sequence[TuningResult]) -> Chart:
    waits, costs = [result.mean_wait for result in results], [result.cost for result in results]
    return Chart(Axis.over(waits, from_zero=False), Axis.over(costs, from_zero=False), height=360)


def _plot(rows: Sequence[dict[str, Any]], chart: Chart) -> Iterator[str]:
    grid = [[" "] * (_COLUMNS + 1) for _ in range(_ROWS + 1)]
    for letter, row in sorted(zip(ascii_lowercase, rows, strict=False), key=lambda each: each[1]["chosen"]):
        line, column = chart.y.share(row["cost"]) * _ROWS, chart.x.share(row["mean_wait"]) * _COLUMNS
        grid[_ROWS - round(line)][round(column)] = letter.upper() if row["chosen"] else letter
    labels = {0: f"{chart.y.high:,g}", _ROWS // 2: "cost", _ROWS: f"{chart.y.low:,g}"}
    for index, cells in enumerate(grid):
        yield f"{labels.get(index, ''):>9} |{''.join(cells)}"
    yield f"{'':9} +{'-' * _COLUMNS}"
    yield f"{'':10}{f'{chart.x.low:g}s':<22}{'mean wait':^21}{f'{chart.x.high:g}s':>22}"


def _table(rows: Sequence[dict[str, Any]]) -> Iterator[str]:
    columns = "{:1} {:>11} {:>12} {:>14} {:>12} {:>10} {:>7}  {}".format
    yield columns("", *PolicyChoice._fields, "cost", "mean wait", "boots", "")
    for letter, row in zip(ascii_lowercase, rows, strict=False):
        notes = [note for note in ("chosen", "present") if row[note]]
        if row["never_ran"]:
            notes.append(f"{row['never_ran']} jobs never ran")
        figures = f"{row['cost']:,.2f}", format_duration(row["mean_wait"]), row["boots"]
        yield columns(letter, *row["policy"].values(), *figures, ", ".join(notes))
