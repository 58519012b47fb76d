"""The adapter for Slurm, which works through Slurm's own command-line tools."""
