"""`nodemanager slurm-conf`: prints the lines that slurm.conf needs."""

from nodemanager import configuration
from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption
from nodemanager.model.errors import InputError
from nodemanager.policy.offers import make_offers
from nodemanager.schedulers.slurm.conf import conf_lines


def slurm_conf(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Print the lines that slurm.conf needs for this configuration, without calling Slurm or a cloud."""
    settings = configuration.load(config)
    if settings.scheduler.type != "slurm":
        raise InputError(f"{config} is for {settings.scheduler.type}, which has no slurm.conf")
    print(conf_lines(settings, make_offers(settings)), end="")
