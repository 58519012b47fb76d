"""The keys under `scheduler` that only Slurm has."""

from nodemanager.files.units import Period
from nodemanager.settings.schema import SchedulerSettings


class SlurmSettings(SchedulerSettings):
    """The `scheduler` section for Slurm."""

    timeout: Period = 60.0
    """The longest that one of Slurm's commands may take. The commands come from PATH and honour
    SLURM_CONF."""
