"""`nodemanager run`: runs the daemon."""

import ctypes
import logging
import os
from contextlib import suppress
from typing import Annotated

import typer

from nodemanager import configuration, logs
from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption
from nodemanager.process import Process
from nodemanager.tools.start_check import check_in_background

log = logging.getLogger(__name__)

_M_ARENA_MAX = -8

DryRunOption = Annotated[
    bool,
    typer.Option("--dry-run", help="Only log what would be done: take no lock, and write or change nothing."),
]


def run(config: ConfigOption = DEFAULT_CONFIG, dry_run: DryRunOption = False) -> None:
    """Run the daemon in the foreground. SIGHUP reloads the configuration file.

    At its start it logs what `doctor` would call an error, and runs all the same.

    SIGTERM stops the daemon promptly and leaves every node as it is. The next start adopts the nodes.
    """
    _use_one_heap()
    settings, warnings, catalogs = configuration.load_live(config)
    logs.configure(settings.log)
    for warning in warnings:
        log.warning("%s", warning)
    with Process(config, settings, dry_run=dry_run, catalogs=catalogs) as process:
        check_in_background(settings)
        process.serve()


def _use_one_heap() -> None:
    """Have glibc serve all threads from one heap, unless the environment says otherwise.

    By default a thread has its own, and what it frees there is of no use to the others. With 10,000 nodes
    that wastes 80 MB, and gains nothing, since Python's threads take turns.
    """
    if "MALLOC_ARENA_MAX" not in os.environ:
        with suppress(AttributeError):  # Not every C library has this function.
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
