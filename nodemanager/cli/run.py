"""`nodemanager run`: runs the daemon."""

import logging
from typing import Annotated

import typer

from nodemanager import configuration, logs
from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption
from nodemanager.process import Process
from nodemanager.tools.start_check import check_in_background

log = logging.getLogger(__name__)

DryRunOption = Annotated[
    bool,
    typer.Option("--dry-run", help="Only log what would be done: take no lock, and write or change nothing."),
]


def run(config: ConfigOption = DEFAULT_CONFIG, dry_run: DryRunOption = False) -> None:
    """Run the daemon in the foreground. SIGHUP reloads the configuration file.

    At its start it logs what `doctor` would call an error, and runs all the same.

    SIGTERM stops the daemon promptly and leaves every node as it is. The next start adopts the nodes.
    """
    settings, warnings, catalogs = configuration.load_live(config)
    logs.configure(settings.log)
    for warning in warnings:
        log.warning("%s", warning)
    with Process(config, settings, dry_run=dry_run, catalogs=catalogs) as process:
        check_in_background(settings)
        process.serve()
