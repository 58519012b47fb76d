"""`nodemanager slurm-conf`: prints the lines that slurm.conf needs."""

from typing import Annotated

import typer

from nodemanager import configuration
from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption
from nodemanager.model.errors import InputError
from nodemanager.policy.offers import make_offers
from nodemanager.schedulers.slurm.conf import conf_lines
from nodemanager.schedulers.slurm.conf_diff import diff_lines

DiffOption = Annotated[bool, typer.Option("--diff", help="Print only what the live Slurm lacks.")]


def slurm_conf(config: ConfigOption = DEFAULT_CONFIG, diff: DiffOption = False) -> None:
    """Print the lines that slurm.conf needs for this configuration. Only --diff calls Slurm.

    With --diff, each line keeps the options that the live setting has, and a WARNING comment precedes any
    that would change how the site's own jobs run.
    """
    settings = configuration.load(config)
    if settings.scheduler.type != "slurm":
        raise InputError(f"{config} is for {settings.scheduler.type}, which has no slurm.conf")
    print((diff_lines if diff else conf_lines)(settings, make_offers(settings)), end="")
