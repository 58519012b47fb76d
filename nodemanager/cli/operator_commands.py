"""An operator's commands to the running daemon. The journal records each, with the user who ran it."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from nodemanager.api import client
from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption
from nodemanager.cli.daemon_requests import send_command, state_dir_of
from nodemanager.logs import printable
from nodemanager.model.errors import InputError, NodeManagerError
from nodemanager.model.wording import counted
from nodemanager.reports.explanation import describe_job

NodeArgument = Annotated[str, typer.Argument(metavar="NODE")]
PoolOption = Annotated[str | None, typer.Option("--pool", metavar="POOL", help="Apply to this pool only.")]
ForOption = Annotated[
    str | None,
    typer.Option("--for", metavar="DURATION", help="End the hold after this long, such as 30m or 2h."),
]


def hold(
    node: NodeArgument,
    config: ConfigOption = DEFAULT_CONFIG,
    duration: ForOption = None,
    as_json: JsonOption = False,
) -> None:
    """Keep a node up, for a time or until it is released. The node still takes jobs, and is still billed."""
    send_command(config, "hold", as_json, node=node, duration=duration)


def release(node: NodeArgument, config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """End a hold, so that the node may shut down like any other."""
    send_command(config, "release", as_json, node=node)


def retire(
    node: Annotated[str | None, typer.Argument(metavar="[NODE]")] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    force: Annotated[
        bool, typer.Option("--force", help="Kill the node's jobs instead of waiting. Asks for confirmation.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
    outdated: Annotated[
        bool, typer.Option("--outdated", help="Retire every node whose pool's launch settings have changed.")
    ] = False,
    max_unavailable: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="With --outdated, retire N nodes at a time; by default 1."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Drain a node, so that it takes no new jobs, and terminate it once its jobs have ended."""
    if outdated == (node is not None) or (force and outdated) or (max_unavailable and not outdated):
        raise InputError("give NODE [--force], or --outdated [--max-unavailable N]")
    jobs = _agree_to_kill(config, node, yes) if node and force else None
    send_command(
        config,
        "retire",
        as_json,
        node=node,
        force=force,
        jobs=jobs,
        outdated=outdated,
        max_unavailable=max_unavailable,
    )


def pause(
    config: ConfigOption = DEFAULT_CONFIG,
    pool: PoolOption = None,
    until: Annotated[
        str | None,
        typer.Option(
            "--until", "--for", metavar="TIME", help="When the pause ends: 2h, 08:00 or 2026-03-01T08:00."
        ),
    ] = None,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="The reason, which is shown with the pause.")
    ] = "",
    as_json: JsonOption = False,
) -> None:
    """Stop launches, drains and terminations. Jobs go on running, and the pause survives a restart."""
    send_command(config, "pause", as_json, pool=pool, until=until, reason=reason)


def resume(
    config: ConfigOption = DEFAULT_CONFIG, pool: PoolOption = None, as_json: JsonOption = False
) -> None:
    """End every pause, or only the pause of one pool."""
    send_command(config, "resume", as_json, pool=pool)


def reload(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Have the daemon read its configuration file again. If the file is invalid, the old settings stay."""
    send_command(config, "reload", as_json)


def _agree_to_kill(config: Path, node: str, yes: bool) -> list[str] | None:
    """Ask the operator to confirm, and return the ids of the jobs that may be killed.

    With `--yes` the result is None, which allows killing whichever jobs are running.
    """
    jobs = client.ask(state_dir_of(config), "explain", subject=node).get("jobs", [])
    if jobs:
        names = ", ".join(map(describe_job, jobs))
        print(printable(f"This kills {counted(len(jobs), 'job')} on {node}: {names}"), file=sys.stderr)
    if yes:
        return None
    if not sys.stdin or not sys.stdin.isatty():
        raise InputError("--force asks first, and there is no terminal to ask on; add --yes to confirm")
    print(printable(f"Terminate {node} now? [y/N] "), end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise NodeManagerError("nothing was done")
    return [job["id"] for job in jobs]
