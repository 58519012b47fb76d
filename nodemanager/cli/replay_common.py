"""The options, input checks and progress bar that `simulate` and `tune` share."""

import logging
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from nodemanager.files.units import format_duration, parse_duration
from nodemanager.logs import printable
from nodemanager.model.errors import InputError
from nodemanager.settings.schema import Settings
from nodemanager.simulator.fakes.cloud.spot import DEFAULT_INTERRUPTIONS, DEFAULT_PERIOD_S, SpotMarket
from nodemanager.simulator.replay.answer import Answer
from nodemanager.simulator.replay.site import Site
from nodemanager.simulator.replay.workload import Workload

TraceArgument = Annotated[
    Path,
    typer.Argument(
        metavar="TRACE",
        help="A job history, gzipped or not: sacct's output, a Nextflow trace, Standard Workload Format, "
        "Alibaba's pod list, or CSV with the columns id,submit,runtime,cpus,memory_mib,gpus,time_limit.",
    ),
]
CloudOption = Annotated[
    str | None,
    typer.Option(
        "--cloud",
        "--provider",
        metavar="NAME",
        help="Use no configuration, but the list prices of this cloud that come with nodemanager: "
        "ec2 (or aws), gce (or gcp) or azure.",
    ),
]
RegionOption = Annotated[
    str | None, typer.Option("--region", metavar="NAME", help="The region whose prices --cloud takes.")
]
BootTimeOption = Annotated[
    str,
    typer.Option(
        "--boot-time", metavar="DURATION", help="The time from a VM's launch until it joins the scheduler."
    ),
]
ReclaimPeriodOption = Annotated[
    str,
    typer.Option(
        "--reclaim-period",
        metavar="DURATION",
        help="The time in which the modelled cloud reclaims a size's `interruptions` share of its spot VMs.",
    ),
]
SeedOption = Annotated[
    int, typer.Option("--seed", metavar="N", help="Chooses which spot VMs are reclaimed, and when.")
]
DEFAULT_RECLAIM_PERIOD = format_duration(DEFAULT_PERIOD_S)
_SHORTEST_RECLAIM_PERIOD_S = 600.0
"""With a shorter period hardly a spot VM would finish its boot, and a replay might not end."""
_LINE_EVERY_S = 10.0


def duration(option: str, text: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise InputError(f"{option} is {text!r}: {error}") from error
    if seconds < 0:
        raise InputError(f"{option} is {text!r}: write a duration that is not negative")
    return seconds


def boot_seconds(text: str, settings: Settings) -> float:
    seconds = duration("--boot-time", text)
    timeout_s = min(pool.policy.boot_timeout for pool in settings.pools.values())
    if seconds >= timeout_s:
        raise InputError(
            f"--boot-time is {text}, so no VM would join within policy.boot_timeout "
            f"({format_duration(timeout_s)}); raise the timeout, or lower --boot-time"
        )
    return seconds


def spot_market(period: str, seed: int, settings: Settings) -> SpotMarket:
    """Return the market that the options describe. If any pool buys spot, say what is being assumed."""
    period_s = duration("--reclaim-period", period)
    if period_s < _SHORTEST_RECLAIM_PERIOD_S:
        raise InputError(
            f"--reclaim-period is {period!r}: write at least {format_duration(_SHORTEST_RECLAIM_PERIOD_S)}"
        )
    if settings.buys_spot:
        say(
            f"Assuming that in every {format_duration(period_s)} (--reclaim-period) the cloud reclaims each "
            f"size's `interruptions` share of its spot VMs, or {DEFAULT_INTERRUPTIONS:.0%} if it states none"
        )
    return SpotMarket(period_s, seed)


def read_site(context: typer.Context, config: Path, cloud: str | None, region: str | None) -> Site:
    """Return the settings to replay: the file's or, with --cloud, ones that are made up for that cloud."""
    source = context.get_parameter_source("config")
    is_named = source is not None and source.name == "COMMANDLINE"
    if cloud and is_named:
        raise InputError("--cloud stands in for a configuration; give it or --config, not both")
    if cloud:
        return Site.of_cloud(cloud, region)
    if region:
        raise InputError("--region needs --cloud; a configuration names its own region")
    if not is_named and not config.exists():
        raise InputError(
            f"there is no {config}; give --config FILE, or name a cloud to take its list prices, "
            "as in --cloud ec2"
        )
    return Site.of_file(config)


def read_workload(trace: Path, settings: Settings) -> Workload:
    workload = Workload.read(trace, settings)
    say(f"{trace}: {workload.trace.format}, {len(workload.jobs):,} jobs to replay")
    for cause, count in workload.skipped.items():
        say(f"  skipped {count:,}: {cause}")
    return workload


def answer_lines(answer: Answer) -> Iterator[str]:
    """Yield the answer as a terminal shows it: the cost, any warnings, the savings, and what to change."""
    yield printable(answer.sentences[0])
    yield from (printable(f"Warning: {warning}") for warning in answer.warnings)
    yield from map(printable, answer.sentences[1:])
    yield from ("", printable(answer.advice))
    yield from (printable(f"  {line}") for line in answer.lines_to_change)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}")


def note_lines(answer: Answer) -> Iterator[str]:
    yield from map(printable, (*answer.prices, *answer.notes))


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{folder}: cannot be made a folder: {error.strerror}; give another --out"
        ) from error


def say(line: str) -> None:
    print(printable(line), file=sys.stderr)


@contextmanager
def progress(what: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show progress and the time left: as a bar on a terminal, or else as an occasional line.

    The modelled daemon's log is hidden meanwhile.
    """
    began_mono = said_mono = time.monotonic()

    def advance(done: int) -> None:
        nonlocal said_mono
        bar.update(task, completed=done)
        if bar.disable and time.monotonic() > said_mono + _LINE_EVERY_S:
            said_mono = time.monotonic()
            left_s = (said_mono - began_mono) * (total - done) / max(done, 1)
            left = f", about {format_duration(math.ceil(left_s))} left" if done else ""
            say(f"{what}: {done:,} of {total:,}{left}")

    logging.disable(logging.ERROR)
    try:
        with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
            task = bar.add_task(what, total=total)
            yield advance
    finally:
        logging.disable(logging.NOTSET)
