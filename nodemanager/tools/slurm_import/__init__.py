"""Converts the slurm.conf of a cluster that runs on Slurm's own power saving."""
