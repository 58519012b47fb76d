"""One step of four MPI ranks, which must find each other on two nodes. The argument is its length."""

import os
import sys
import time

from mpi4py import MPI

time.sleep(int(sys.argv[1]))
nodes = MPI.COMM_WORLD.allgather(os.environ["SLURMD_NODENAME"])
assert (len(nodes), len(set(nodes))) == (4, 2), nodes
