"""Runs a trivial job on one node, to show that a freshly booted VM can really run jobs."""

import contextlib
import time

from nodemanager.model.errors import SchedulerError
from nodemanager.model.findings import Finding, Level
from nodemanager.schedulers.slurm.commands import SEPARATOR, Commands
from nodemanager.schedulers.slurm.inventory import NodeInventory

_SUBJECT = "test job"
_UNDER_WAY = ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING")
_SEE_LOGS = "Read slurmd's log on the node, and slurmctld's."


def run_test_job(commands: Commands, inventory: NodeInventory, node: str, timeout_s: float) -> Finding:
    try:
        found = inventory.read().get(node)
        if not found or not (partitions := found.report.machine.partitions):
            cure = "Put its pool into a partition: `nodemanager slurm-conf` prints the lines."
            return Finding(Level.ERROR, _SUBJECT, f"{node} is in no partition.", cure)
        options = ["--parsable", "--job-name=nodemanager-test", "--no-requeue", "--time=2", "--chdir=/"]
        options += ["--output=/dev/null", f"--nodelist={node}", f"--partition={','.join(sorted(partitions))}"]
        # srun makes a step, which is where broken cgroup and task settings show.
        job = commands.run("sbatch", *options, "--wrap=srun true").strip().partition(";")[0]
        state, reason = _outcome(commands, job, timeout_s)
    except SchedulerError as error:
        return Finding(Level.ERROR, _SUBJECT, f"{error}.", "Check that this user may submit jobs.")
    if state == "COMPLETED":
        return Finding(Level.OK, _SUBJECT, f"Job {job} ran on {node}.")
    how = f"is still {state} after {timeout_s:g} s" if state in _UNDER_WAY else f"ended as {state}"
    return Finding(Level.ERROR, _SUBJECT, f"Job {job} on {node} {how} (reason: {reason}).", _SEE_LOGS)


def _outcome(commands: Commands, job: str, timeout_s: float) -> tuple[str, str]:
    """Wait for the job, and return its state and reason. Cancel it if it has not ended in time."""
    deadline_mono, state = time.monotonic() + timeout_s, "PENDING"
    try:
        while True:
            rows = commands.table(["squeue", "-a", "-t", "all", "-j", job], ("State", "Reason"))
            state, _, reason = (rows or ["UNKNOWN"])[0].partition(SEPARATOR)
            if state not in _UNDER_WAY or time.monotonic() > deadline_mono:
                return state, reason
            time.sleep(0.25)
    finally:
        if state in _UNDER_WAY:  # The only job that is ever cancelled is this one, our own.
            with contextlib.suppress(SchedulerError):
                commands.run("scancel", job)
