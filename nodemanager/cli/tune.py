"""`nodemanager tune`"""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import ascii_lowercase
from typing import Annotated, Any

import typer
import yaml

from nodemanager import configuration
from nodemanager.cli import replaying
from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, print_json
from nodemanager.files.units import format_duration
from nodemanager.model.errors import InputError, NodeManagerError
from nodemanager.settings.schema import Settings
from nodemanager.simulator.replay import tuning
from nodemanager.simulator.replay.charts import Axis, Chart
from nodemanager.simulator.replay.report import render
from nodemanager.simulator.replay.tuning import Choice, Trial

MaxWaitOption = Annotated[
    str | None, typer.Option("--max-wait", metavar="DURATION", help="The longest mean wait that will do.")
]
OutOption = Annotated[Path | None, typer.Option("--out", metavar="DIR", help="Write tune.html here.")]
FirstOption = Annotated[
    int | None,
    typer.Option("--first", metavar="N", min=1, help="Replay only the first N jobs, to save time."),
]
ProcessesOption = Annotated[
    int | None,
    typer.Option("--processes", metavar="N", min=1, help="Replays at once; by default one a core."),
]
_COLUMNS, _ROWS = 64, 12


def tune(
    trace: replaying.TraceArgument,
    config: ConfigOption = DEFAULT_CONFIG,
    max_wait: MaxWaitOption = None,
    boot_time: replaying.BootTimeOption = "90s",
    out: OutOption = None,
    first: FirstOption = None,
    processes: ProcessesOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replay a job history under about twenty policies, and print the cheapest that meets --max-wait.

    All that it prints is YAML, with the plot of cost against wait in comments. If no policy meets the wait,
    it prints the quickest and exits with status 1.
    """
    settings = configuration.load(config)
    boot = replaying.boot_seconds(boot_time, settings)
    longest = math.inf if max_wait is None else replaying.duration("--max-wait", max_wait)
    workload = replaying.read_workload(trace, settings)
    if not workload.jobs:
        raise InputError(f"{trace}: no job fits a size in {config}; add larger sizes")
    if out:
        replaying.make_folder(out)
    with replaying.progress("Replays", tuning.MOST_REPLAYS) as advance:
        trials = tuning.search(workload.jobs[:first], settings, boot, longest, processes or _cores(), advance)
    own, chosen = trials[0], tuning.best(trials, longest)
    trials.sort(key=lambda trial: trial.mean_wait)
    rows = [_row(trial, chosen, own) for trial in trials]
    chart = _chart(trials)
    if out:
        render("tune.html", out / "tune.html", trace=workload.name, rows=rows, chart=chart, max_wait=longest)
    change = _change(chosen.choice, settings)
    if as_json:
        print_json({"settings": change, "meets_max_wait": chosen.mean_wait <= longest, "trials": rows})
    else:
        print(*(f"# {line}".rstrip() for line in (*_plot(rows, chart), "", *_table(rows))), sep="\n")
        print(yaml.safe_dump(change, sort_keys=False), end="")
    if chosen.mean_wait > longest:
        raise NodeManagerError(
            f"no policy tried has a mean wait within {max_wait}, so this is the quickest, at "
            f"{format_duration(chosen.mean_wait)}; try `min_nodes`, higher limits or a quicker boot"
        )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _spelled(choice: Choice) -> dict[str, str]:
    return {key: value if value == "auto" else f"{value:g}s" for key, value in choice._asdict().items()}


def _row(trial: Trial, chosen: Trial, own: Trial) -> dict[str, Any]:
    figures = {key: value for key, value in trial._asdict().items() if key != "choice"}
    return {"policy": _spelled(trial.choice), **figures, "chosen": trial is chosen, "present": trial is own}


def _change(choice: Choice, settings: Settings) -> dict[str, Any]:
    """A pool that sets one of these keys itself would not follow the top-level policy."""
    top = Choice.of(settings.policy)
    pools = {n: {"policy": _spelled(choice)} for n, p in settings.pools.items() if Choice.of(p.policy) != top}
    return {"policy": _spelled(choice), **({"pools": pools} if pools else {})}


def _chart(trials: Sequence[Trial]) -> Chart:
    waits, costs = [trial.mean_wait for trial in trials], [trial.cost for trial in trials]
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
    yield columns("", *Choice._fields, "cost", "mean wait", "boots", "")
    for letter, row in zip(ascii_lowercase, rows, strict=False):
        notes = [note for note in ("chosen", "present") if row[note]]
        notes += [f"{row['never_ran']} jobs never ran"] * bool(row["never_ran"])
        figures = f"{row['cost']:,.2f}", format_duration(row["mean_wait"]), row["boots"]
        yield columns(letter, *row["policy"].values(), *figures, ", ".join(notes))
