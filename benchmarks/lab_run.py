"""Runs 2,000 jobs on 200 real slurmds, from an empty fleet and back.

    python -m benchmarks.lab_run DATA

It needs root, to run a real Slurm.
"""

import time
from collections import Counter

from benchmarks.figures import Figure, run_alone
from benchmarks.footprint import cpu_seconds, memory_mb, with_defaults
from tests.support.live import Live

NODES, JOBS, RUNTIME, MAX_BOOTING = 200, 2000, 15, 50


def run(nodes, jobs):
    limits = {"max_nodes": nodes, "max_booting": MAX_BOOTING}
    with Live("MinJobAge=3600", limits=limits, pools={"cpu": {"sizes": {"large": None}}}) as live:
        with_defaults(live)
        pid, began = live.start().daemon.pid, time.monotonic()
        job = f"sleep {RUNTIME}; echo $SLURM_JOB_ID >> done"
        submit = f"for _ in $(seq {jobs // 100}); do sbatch -a 1-100 -c2 -o /dev/null --wrap '{job}'; done"
        live.lab.run("sh", "-ec", submit, timeout=1800)
        while live.lab.run("squeue", "-h", "-o", "%i"):
            assert time.monotonic() - began < 3600, live.log[-4000:]
            time.sleep(5)
        live.wait_empty(timeout=600)
        seconds, runs = time.monotonic() - began, Counter((live.lab.work / "done").read_text().split())
        completed = {job for job, state in live.jobs().items() if state == "COMPLETED"}
        restarted = {job for job, count in live.jobs(field="RestartCnt").items() if count != "0"}
        done = sum(runs[job] == 1 for job in completed - restarted)
        yield Figure("jobs that ran once and completed", done, at_least=jobs)
        yield Figure("most VMs at once", live.cloud.peak, at_most=nodes)
        yield Figure("VMs launched", len(live.cloud.launched))
        yield Figure("VMs and nodes left", len(live.cloud.alive) + len(live.lab.nodes()), at_most=0)
        yield Figure("calls that launched or terminated", sum(len(live.cloud.calls(k)) for k in _WRITES))
        yield Figure("from the first sbatch until nothing is left", seconds, "s")
        yield Figure("the daemon's CPU time, with the commands that it ran", cpu_seconds(pid), "s")
        yield Figure("the daemon's peak memory", memory_mb(pid, "VmHWM"), "MB")


_WRITES = ("launch", "terminate")


def measure(options):
    """A real run: 200 slurmds and 2,000 jobs of 15 s, in arrays of 100"""
    return run(NODES, JOBS)


if __name__ == "__main__":
    run_alone(measure)
