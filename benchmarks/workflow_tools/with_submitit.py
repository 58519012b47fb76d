"""Runs steps of two jobs through submitit. The arguments are the steps' lengths in seconds."""

import sys
import time

import submitit

executor = submitit.AutoExecutor(folder="submitit", cluster="slurm")
executor.update_parameters(timeout_min=30, cpus_per_task=2, mem_gb=1)
for seconds in map(int, sys.argv[1:]):
    assert [job.result() for job in executor.map_array(time.sleep, [seconds] * 2)] == [None] * 2
