"""Runs a test job on freshly booted VMs, to show that they can really run jobs."""

import contextlib
import time
from collections.abc import Sequence
from typing import NamedTuple

from nodemanager.model.errors import SchedulerError
from nodemanager.model.findings import Finding, Level
from nodemanager.schedulers.slurm.commands import SEPARATOR, Commands
from nodemanager.schedulers.slurm.inventory import NodeInventory

_SUBJECT = "test job"
_UNDER_WAY = ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING")
_SEE_LOGS = "Read slurmd's log on the node, and slurmctld's."


class Outcome(NamedTuple):
    """How a test job went."""

    finding: Finding
    status: int | None = None
    """The exit status of its script, if that ran to its end."""


def run_test_job(commands: Commands, inventory: NodeInventory, node: str, timeout_s: float) -> Finding:
    # srun makes a step, which is where broken cgroup and task settings show.
    return run_script(commands, inventory, [node], "srun true", timeout_s).finding


def run_script(
    commands: Commands, inventory: NodeInventory, nodes: Sequence[str], script: str, timeout_s: float
) -> Outcome:
    """Run a script as one job on all these nodes, and wait for it."""
    where = ",".join(nodes)
    try:
        found = inventory.read()
        each = [found[node].report.machine.partitions if node in found else frozenset() for node in nodes]
        if not (partitions := frozenset.intersection(*each)):
            cure = "Put its pool into a partition: `nodemanager slurm-conf` prints the lines."
            return Outcome(Finding(Level.ERROR, _SUBJECT, f"{where} is in no partition.", cure))
        options = ["--parsable", "--job-name=nodemanager-test", "--no-requeue", "--time=2", "--chdir=/"]
        options += ["--output=/dev/null", f"--nodes={len(nodes)}", f"--nodelist={where}"]
        options += [f"--partition={','.join(sorted(partitions))}", f"--wrap={script}"]
        job = commands.run("sbatch", *options).strip().partition(";")[0]
        state, reason, exit_code = _wait(commands, job, timeout_s)
    except SchedulerError as error:
        return Outcome(Finding(Level.ERROR, _SUBJECT, f"{error}.", "Check that this user may submit jobs."))
    if state == "COMPLETED":
        return Outcome(Finding(Level.OK, _SUBJECT, f"Job {job} ran on {where}."), 0)
    how = f"is still {state} after {timeout_s:g} s" if state in _UNDER_WAY else f"ended as {state}"
    finding = Finding(Level.ERROR, _SUBJECT, f"Job {job} on {where} {how} (reason: {reason}).", _SEE_LOGS)
    return Outcome(finding, _status(exit_code) if state == "FAILED" else None)


def _wait(commands: Commands, job: str, timeout_s: float) -> tuple[str, str, str]:
    """Wait for the job, and return its state, reason and exit code. Cancel it if it has not ended in time."""
    deadline_mono, state = time.monotonic() + timeout_s, "PENDING"
    try:
        while True:
            rows = commands.table(["squeue", "-a", "-t", "all", "-j", job], ("State", "Reason", "exit_code"))
            state, reason, exit_code = rows[0].split(SEPARATOR) if rows else ("UNKNOWN", "", "")
            if state not in _UNDER_WAY or time.monotonic() > deadline_mono:
                return state, reason, exit_code
            time.sleep(0.25)
    finally:
        if state in _UNDER_WAY:  # The only job that is ever cancelled is this one, our own.
            with contextlib.suppress(SchedulerError):
                commands.run("scancel", job)


def _status(exit_code: str) -> int | None:
    """Parse squeue's exit code, which is `status:signal`, or in older releases the number from wait(2)."""
    number, colon, _ = exit_code.partition(":")
    if not number.isdigit():
        return None
    return (int(number) if colon else int(number) >> 8) or None
