"""`nodemanager simulate`: replays a job history and reports its cost and waits."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from nodemanager.cli import replay_common
from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, choose, print_json, print_table
from nodemanager.files.units import format_duration
from nodemanager.model.wording import money
from nodemanager.settings.schema import Policy
from nodemanager.simulator.replay.baselines import BASELINES, DEFAULT_BASELINE, run_baselines
from nodemanager.simulator.replay.policy_search import PolicyChoice, replay_with
from nodemanager.simulator.replay.report import write_report
from nodemanager.simulator.replay.runner import replay
from nodemanager.simulator.replay.scenario import Scenario
from nodemanager.simulator.replay.study import Study

_NONE = "none"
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
        help=f"Compare with {' or '.join(BASELINES)}, as usually set up and at its best. May be repeated. "
        f"The default is {DEFAULT_BASELINE}, and `{_NONE}` makes one replay only.",
    ),
]


def simulate(
    context: typer.Context,
    trace: replay_common.TraceArgument,
    config: ConfigOption = DEFAULT_CONFIG,
    cloud: replay_common.CloudOption = None,
    region: replay_common.RegionOption = None,
    boot_time: replay_common.BootTimeOption = "90s",
    reclaim_period: replay_common.ReclaimPeriodOption = replay_common.DEFAULT_RECLAIM_PERIOD,
    seed: replay_common.SeedOption = 0,
    out: OutOption = None,
    baseline: BaselineOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replay a job history through the daemon's own decisions, on a modelled Slurm and cloud.

    This command calls no scheduler and no cloud, and costs nothing. With --cloud it needs no configuration.
    """
    site = replay_common.read_site(context, config, cloud, region)
    settings = site.settings
    boot_s = replay_common.boot_seconds(boot_time, settings)
    names = [choose("baseline", name, [*BASELINES, _NONE]) for name in baseline or [DEFAULT_BASELINE]]
    names = [name for name in dict.fromkeys(names) if name != _NONE]
    market = replay_common.spot_market(reclaim_period, seed, settings)
    workload = replay_common.read_workload(trace, settings)
    if out:
        replay_common.make_folder(out)
    with replay_common.progress("Replaying jobs", len(workload.jobs)) as advance:
        run = replay(workload.jobs, settings, boot_s, market, progress=advance)
        baselines = run_baselines(names, workload.jobs, settings, boot_s, market)
        defaults, with_defaults = PolicyChoice.of(Policy()), None
        if names and PolicyChoice.shared_by_pools(settings) != defaults:
            with_defaults = replay_with(defaults, workload.jobs, settings, boot_s, market)
    study = Study(Scenario(workload, site, boot_s, market), run, baselines, with_defaults)
    if out:
        study.write(out)
        write_report(study, out / "report.html")
        replay_common.say(f"The report is {out / 'report.html'}")
    if as_json:
        replay_common.warn(study.answer.warnings)
        print_json(study.summary)
    else:
        print(*replay_common.answer_lines(study.answer), "", sep="\n")
        _print_figures(study.summary)
        print(*replay_common.note_lines(study.answer), sep="\n")


def _print_figures(summary: dict[str, Any]) -> None:
    bound, amount = summary["lower_bound"], partial(money, currency=summary["currency"])
    rows = [
        (
            run["policy"],
            amount(run["cost"]),
            f"{run['cost'] / bound:.2f}" if bound else "-",
            format_duration(run["mean_wait"]),
            format_duration(run["p95_wait"]),
            run["boots"],
            run["never_ran"],
            run.get("setting", ""),
        )
        for run in (summary, *summary["baselines"])
    ]
    print_table(("POLICY", "COST", "X BOUND", "MEAN WAIT", "95% WAIT", "BOOTS", "NEVER RAN", "SETTING"), rows)
    labels = {"unused_room": "unused capacity", "lost_work": "lost work"}
    parts = ", ".join(f"{labels.get(key, key)} {amount(cost)}" for key, cost in summary["bill"].items())
    print(f"\nThe lower bound is {amount(bound)}. Our bill is {parts}.")
    if summary["reclaim_period"]:
        print(
            f"Spot VMs cost {amount(summary['spot_cost'])}. The cloud reclaimed {summary['reclaims']:,}, "
            f"and {summary['restarted']:,} of {summary['jobs']:,} jobs had to start again."
        )
