"""A model of Slurm."""
