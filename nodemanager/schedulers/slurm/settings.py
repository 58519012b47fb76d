"""The keys under `scheduler` that only Slurm has."""

from nodemanager.files.units import Period
from nodemanager.settings.schema import SchedulerSettings


class SlurmSettings(SchedulerSettings):
    """The `scheduler` section for Slurm."""

    timeout: Period = 60.0
    """The longest that one of Slurm's commands may take. The commands come from PATH and honour
    SLURM_CONF."""
    no_launch_partitions: tuple[str, ...] = ()
    """Partitions whose jobs may run on VMs that are up, but neither buy one nor keep one. A VM that runs only
    such jobs is drained after its idle grace, and goes when they have ended."""
