"""Slurm's own keys under `scheduler`."""

from nodemanager.files.units import Period
from nodemanager.settings.schema import SchedulerSettings


class SlurmSettings(SchedulerSettings):
    timeout: Period = 60.0
    """The longest that one of Slurm's commands may take. They come from PATH and honour SLURM_CONF."""
