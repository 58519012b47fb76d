"""`nodemanager simulate`: replays a job history and reports its cost and waits."""

from pathlib import Path
from typing import Annotated, Any

import typer

from nodemanager import configuration
from nodemanager.cli import replay_common
from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, choose, print_json, print_table
from nodemanager.files.units import format_duration
from nodemanager.simulator.replay.baselines import BASELINES, usual_and_best
from nodemanager.simulator.replay.report import write_report
from nodemanager.simulator.replay.runner import replay
from nodemanager.simulator.replay.study import Study

OutOption = Annotated[
    Path | None,
    typer.Option(
        "--out", metavar="DIR", help="Write jobs.csv, nodes.csv, summary.json and report.html here."
    ),
]
BaselineOption = Annotated[
    list[str] | None,
    typer.Option(
        "--baseline",
        metavar="NAME",
        help=f"Compare with {' or '.join(BASELINES)}, as usually set up and at its best. May be repeated.",
    ),
]


def simulate(
    trace: replay_common.TraceArgument,
    config: ConfigOption = DEFAULT_CONFIG,
    boot_time: replay_common.BootTimeOption = "90s",
    reclaim_period: replay_common.ReclaimPeriodOption = replay_common.DEFAULT_RECLAIM_PERIOD,
    seed: replay_common.SeedOption = 0,
    out: OutOption = None,
    baseline: BaselineOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replay a job history through the daemon's own decisions, on a modelled Slurm and cloud.

    This command calls no scheduler and no cloud, and costs nothing.
    """
    settings = configuration.load(config)
    boot_s = replay_common.boot_seconds(boot_time, settings)
    names = [choose("baseline", name, BASELINES) for name in dict.fromkeys(baseline or ())]
    market = replay_common.spot_market(reclaim_period, seed, settings)
    workload = replay_common.read_workload(trace, settings)
    if out:
        replay_common.make_folder(out)
    with replay_common.progress("Replaying jobs", len(workload.jobs)) as advance:
        run = replay(workload.jobs, settings, boot_s, market, progress=advance)
    others = {
        each.policy: each
        for name in names
        for each in usual_and_best(name, workload.jobs, settings, boot_s, market)
    }
    study = Study(workload, boot_s, run, list(others.values()), market if settings.buys_spot else None)
    if out:
        study.write(out)
        write_report(study, out / "report.html")
        replay_common.say(f"The report is {out / 'report.html'}")
    if as_json:
        print_json(study.summary)
    else:
        _print(study.summary)


def _print(summary: dict[str, Any]) -> None:
    bound = summary["lower_bound"]
    rows = [
        (
            run["policy"],
            f"{run['cost']:,.2f}",
            f"{run['cost'] / bound:.2f}" if bound else "-",
            format_duration(run["mean_wait"]),
            format_duration(run["p95_wait"]),
            run["boots"],
            run["never_ran"],
        )
        for run in (summary, *summary["baselines"])
    ]
    print_table(("POLICY", "COST", "X BOUND", "MEAN WAIT", "95% WAIT", "BOOTS", "NEVER RAN"), rows)
    labels = {"unused_room": "unused capacity", "lost_work": "lost work"}
    parts = ", ".join(f"{labels.get(key, key)} {cost:,.2f}" for key, cost in summary["bill"].items())
    print(f"\nThe lower bound is {bound:,.2f}. Our bill is {parts}.")
    if summary["reclaim_period"]:
        print(
            f"Spot VMs cost {summary['spot_cost']:,.2f}. The cloud reclaimed {summary['reclaims']:,}, "
            f"and {summary['restarted']:,} of {summary['jobs']:,} jobs had to start again."
        )
