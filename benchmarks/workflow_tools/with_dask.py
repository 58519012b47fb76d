"""Runs steps of two tasks on an adaptive dask-jobqueue cluster. The arguments are its address and the steps.

The client works alone for a moment after each step, which is long enough for Dask to end its Slurm jobs.
"""

import sys
import time

from dask.distributed import Client
from dask_jobqueue import SLURMCluster

ALONE_S = 10

if __name__ == "__main__":
    scheduler = {"host": sys.argv[1], "dashboard_address": None}
    options = {
        "cores": 1,
        "job_cpu": 2,
        "memory": "1GiB",
        "walltime": "30:00",
        "scheduler_options": scheduler,
    }
    with SLURMCluster(**options) as cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=2, target_duration="0.1s")
        for seconds in map(int, sys.argv[2:]):
            assert client.gather(client.map(time.sleep, [seconds] * 2, pure=False)) == [None] * 2
            time.sleep(ALONE_S)
