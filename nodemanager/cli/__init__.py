"""The command line. A command's module is imported only when that command runs."""

import gc
import os
import sys
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Annotated, NamedTuple

import typer

from nodemanager import __version__
from nodemanager.logs import printable
from nodemanager.model.errors import InputError, NodeManagerError


class CommandEntry(NamedTuple):
    """One entry in the table of commands."""

    target: str
    """The function that runs it, as `module:function` in this package.

    Its docstring is the command's help.
    """
    summary: str


COMMANDS = {
    "run": CommandEntry("run:run", "Run the daemon in the foreground."),
    "status": CommandEntry("status:status", "Show what is wrong, the nodes and the queue."),
    "explain": CommandEntry("explain:explain", "Say why a job waits, or why a node is up."),
    "history": CommandEntry("history:history", "Show past decisions about a node, a job or a period."),
    "cost": CommandEntry("cost:cost", "Show the spend by pool, size, account or user."),
    "hold": CommandEntry("operator_commands:hold", "Keep a node up."),
    "release": CommandEntry("operator_commands:release", "End a hold."),
    "retire": CommandEntry("operator_commands:retire", "Drain and terminate a node, or all outdated nodes."),
    "pause": CommandEntry("operator_commands:pause", "Stop launches, drains and terminations."),
    "resume": CommandEntry("operator_commands:resume", "End a pause."),
    "reload": CommandEntry("operator_commands:reload", "Apply a changed configuration file."),
    "demo": CommandEntry("demo:demo", "Watch the real daemon on a modelled cluster, with no set-up."),
    "init": CommandEntry("init:init", "Print a configuration file to start from."),
    "import-config": CommandEntry("import_config:import_config", "Convert a slurm.conf or an Arvados file."),
    "sizes": CommandEntry("sizes:sizes", "Print a cloud's sizes as a catalog."),
    "check": CommandEntry("check:check", "Validate the configuration file, offline."),
    "doctor": CommandEntry("doctor:doctor", "Check the live scheduler and clouds, or try one VM."),
    "slurm-conf": CommandEntry("slurm_conf:slurm_conf", "Print the lines that slurm.conf needs."),
    "boot-script": CommandEntry("boot_script:boot_script", "Print what a pool's VMs run at boot."),
    "plan": CommandEntry("plan:plan", "Show what would be launched now, or for a queue file."),
    "simulate": CommandEntry("simulate:simulate", "Replay a job history, and show its cost and waits."),
    "tune": CommandEntry("tune:tune", "Search for the cheapest policy on a job history."),
    "decommission": CommandEntry("decommission:decommission", "Remove every VM, node and template."),
    "schema": CommandEntry("schema:schema", "Print the configuration file's JSON Schema, for editors."),
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and always raise SystemExit: 0 on success, 1 on failure, 2 for bad usage or input."""
    collect_garbage_seldom()
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        try:
            _application(arguments[0] if arguments else "")(arguments, prog_name="nodemanager")
        finally:
            sys.stdout.flush()
    except NodeManagerError as error:
        print(*map(printable, str(error).split("\n")), sep="\n", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            print(printable(f"nodemanager: {error}"), file=sys.stderr)
        _discard_unwritable_output()
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


def collect_garbage_seldom() -> None:
    """Run the garbage collector less often. At its default rate it takes a third of a large queue's time."""
    gc.set_threshold(50_000)


def _application(chosen: str) -> typer.Typer:
    application = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    application.callback()(_top)
    for name, command in COMMANDS.items():
        function = resolve_name(f"{__name__}.{command.target}") if name == chosen else _only_listed
        application.command(name, short_help=command.summary)(function)
    return application


def _only_listed() -> None:
    raise typer.BadParameter("the command must be the first argument")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"nodemanager {__version__}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """nodemanager boots the cloud VMs that a batch queue needs, and shuts them down when no job needs them.

    Options such as --config follow the command. See `nodemanager COMMAND --help`.
    """


def _discard_unwritable_output() -> None:
    """Drop buffered output that cannot be written, or Python would try again as it exits, and complain."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
