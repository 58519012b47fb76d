"""`nodemanager tune`: searches for the cheapest policy on a job history."""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import ascii_lowercase
from typing import Annotated, Any

import typer
import yaml

from nodemanager.cli import replay_common
from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, print_json
from nodemanager.files.units import format_duration
from nodemanager.model.errors import InputError, NodeManagerError
from nodemanager.model.wording import counted, money
from nodemanager.simulator.replay import figures, policy_search
from nodemanager.simulator.replay.answer import for_tuning
from nodemanager.simulator.replay.baselines import DEFAULT_BASELINE, run_baselines
from nodemanager.simulator.replay.changes import own_policy
from nodemanager.simulator.replay.charts import Axis, Chart
from nodemanager.simulator.replay.policy_search import PolicyChoice, TuningResult
from nodemanager.simulator.replay.report import render
from nodemanager.simulator.replay.scenario import Scenario
from nodemanager.simulator.replay.site import Site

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
    context: typer.Context,
    trace: replay_common.TraceArgument,
    config: ConfigOption = DEFAULT_CONFIG,
    cloud: replay_common.CloudOption = None,
    region: replay_common.RegionOption = None,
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

    The output is valid YAML, with the saving, the lines to change and a plot in its comments. If no policy
    meets the wait, tune prints the quickest and exits with status 1.
    """
    site = replay_common.read_site(context, config, cloud, region)
    settings = site.settings
    boot_s = replay_common.boot_seconds(boot_time, settings)
    max_wait_s = math.inf if max_wait is None else replay_common.duration("--max-wait", max_wait)
    market = replay_common.spot_market(reclaim_period, seed, settings)
    workload = replay_common.read_workload(trace, settings).first(first, settings)
    if not workload.jobs:
        raise InputError(f"{trace}: no job fits a size of {cloud or config}; add larger sizes")
    if out:
        replay_common.make_folder(out)
    with replay_common.progress("Replays", policy_search.MOST_REPLAYS) as advance:
        results = policy_search.search(
            workload.jobs, settings, boot_s, market, max_wait_s, processes or _cores(), advance
        )
        baselines = run_baselines([DEFAULT_BASELINE], workload.jobs, settings, boot_s, market)
    present, chosen = results[0], policy_search.best(results, max_wait_s)
    answer = for_tuning(Scenario(workload, site, boot_s, market), chosen, present, baselines, max_wait_s)
    results.sort(key=lambda result: result.mean_wait)
    rows = [_row(result, chosen, present, site, max_wait_s) for result in results]
    chart = _chart(results, max_wait_s)
    if out:
        page = out / "tune.html"
        render("tune.html", page, answer, trace=workload.name, rows=rows, chart=chart, max_wait=max_wait_s)
    values = _settings(chosen.choice, site)
    if as_json:
        replay_common.warn(answer.warnings)
        verdict = {"settings": values, "meets_max_wait": chosen.mean_wait <= max_wait_s, "trials": rows}
        print_json({**answer.as_json(), **verdict, "baselines": list(map(figures.of_baseline, baselines))})
    else:
        for part in (
            replay_common.answer_lines(answer),
            _plot(rows, chart, settings.currency),
            _table(rows, settings.currency),
            replay_common.note_lines(answer),
        ):
            print(*(f"# {line}".rstrip() for line in (*part, "")), sep="\n")
        print(yaml.safe_dump(values, sort_keys=False), end="")
    if chosen.mean_wait > max_wait_s:
        raise NodeManagerError(
            f"no policy tried has a mean wait within {max_wait}, so this is the quickest, at "
            f"{format_duration(chosen.mean_wait)}; try `min_nodes`, higher limits or a quicker boot"
        )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _row(
    result: TuningResult, chosen: TuningResult, present: TuningResult, site: Site, max_wait_s: float
) -> dict[str, Any]:
    meets_max_wait = result.mean_wait <= max_wait_s
    remarks = []
    if result is chosen:
        remarks.append("chosen" if meets_max_wait else "the quickest")
    if result is present:
        remarks.append("present" if result.choice else "present, but for the pools' own settings")
    if not meets_max_wait:
        remarks.append("misses --max-wait")
    if result.never_ran:
        remarks.append(f"{counted(result.never_ran, 'job')} never ran")
    return {
        "policy": (result.choice or PolicyChoice.of(site.settings.policy)).as_written,
        **{key: value for key, value in result._asdict().items() if key != "choice"},
        "chosen": result is chosen,
        "present": result is present,
        "meets_max_wait": meets_max_wait,
        "remarks": remarks,
    }


def _settings(choice: PolicyChoice | None, site: Site) -> dict[str, Any]:
    """Return the settings to print. A pool that sets one of the keys itself gets the values too."""
    pools = {
        name: {"policy": (choice or PolicyChoice.of(pool.policy)).as_written}
        for name, pool in site.settings.pools.items()
        if own_policy(site, name)
    }
    top = choice or PolicyChoice.of(site.settings.policy)
    return {"policy": top.as_written, **({"pools": pools} if pools else {})}


def _chart(results: Sequence[TuningResult], max_wait_s: float) -> Chart:
    waits, costs = [result.mean_wait for result in results], [result.cost for result in results]
    waits.append(min(max_wait_s, *waits))  # A target that every policy misses must still be in the picture.
    return Chart(Axis.over(waits, from_zero=False), Axis.over(costs, from_zero=False), height=320)


def _plot(rows: Sequence[dict[str, Any]], chart: Chart, currency: str) -> Iterator[str]:
    grid = [[" "] * (_COLUMNS + 1) for _ in range(_ROWS + 1)]
    for letter, row in sorted(zip(ascii_lowercase, rows, strict=False), key=lambda each: each[1]["chosen"]):
        line, column = chart.y.share(row["cost"]) * _ROWS, chart.x.share(row["mean_wait"]) * _COLUMNS
        grid[_ROWS - round(line)][round(column)] = letter.upper() if row["chosen"] else letter
    labels = {0: money(chart.y.high, currency), _ROWS // 2: "cost", _ROWS: money(chart.y.low, currency)}
    for index, cells in enumerate(grid):
        yield f"{labels.get(index, ''):>14} |{''.join(cells)}"
    yield f"{'':14} +{'-' * _COLUMNS}"
    yield f"{'':15}{f'{chart.x.low:g}s':<22}{'mean wait':^21}{f'{chart.x.high:g}s':>22}"


def _table(rows: Sequence[dict[str, Any]], currency: str) -> Iterator[str]:
    columns = "{:1} {:>11} {:>12} {:>14} {:>16} {:>10} {:>7}  {}".format
    yield columns("", *PolicyChoice._fields, "cost", "mean wait", "boots", "")
    for letter, row in zip(ascii_lowercase, rows, strict=False):
        outcome = money(row["cost"], currency), format_duration(row["mean_wait"]), row["boots"]
        yield columns(letter, *row["policy"].values(), *outcome, ", ".join(row["remarks"]))
