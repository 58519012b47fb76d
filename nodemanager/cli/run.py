"""`nodemanager run`: runs the daemon."""

from typing import Annotated

import typer

from nodemanager import configuration, logs
from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption
from nodemanager.process import Process

DryRunOption = Annotated[
    bool,
    typer.Option("--dry-run", help="Only log what would be done: take no lock, and write or change nothing."),
]


def run(config: ConfigOption = DEFAULT_CONFIG, dry_run: DryRunOption = False) -> None:
    """Run the daemon in the foreground. SIGHUP reloads the configuration file.

    SIGTERM stops the daemon promptly and leaves every node as it is. The next start adopts the nodes.
    """
    settings = configuration.load(config)
    logs.configure(settings.log)
    with Process(config, settings, dry_run=dry_run) as process:
        process.serve()
