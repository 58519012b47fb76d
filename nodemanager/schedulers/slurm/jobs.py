"""Small queries and updates of jobs. None of them ends a job."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from nodemanager.model.errors import SchedulerError
from nodemanager.schedulers.slurm import values
from nodemanager.schedulers.slurm.commands import SEPARATOR, Commands, name_lists
from nodemanager.schedulers.slurm.demands import BAD_CONSTRAINTS
from nodemanager.schedulers.slurm.rows import only

_JOB_ID = re.compile(r"\d+(_\d+)?")
_HARMLESS = re.compile(r"Invalid job id|already finished|no longer pending|: No error$")
"""The job has left the queue. If only some tasks of an array have, Slurm lists the rest as "No error"."""
_NO_FAULT_OF_A_COMMENT = re.compile(f"{_HARMLESS.pattern}|Requested partition configuration not available")
"""Slurm says the last of a job that its partition bars, after it has written the comment."""
_LONGEST_COMMENT = 500


def nodes_held(commands: Commands) -> dict[str, tuple[str, ...]]:
    """Return the nodes that each job holds. Slurm shows a node whose only job is suspended as idle."""
    rows = listing(commands, "RUNNING,SUSPENDED,STOPPED", "NodeList")
    try:
        return {job: values.hosts(nodes) for job, (nodes,) in rows.items()}
    except ValueError:
        raise SchedulerError("squeue's list of running jobs is garbled") from None


def skip_requeue_delay(commands: Commands, requeued: Collection[str]) -> set[str]:
    """Let requeued jobs start at once, and return those that must be tried again later.

    Those are still cleaning up on their other nodes, and Slurm sets their delay only afterwards.
    """
    if not requeued:
        return set()
    states: dict[str, str] = {}
    for job_list in name_lists(sorted(requeued)):  # Unless it is named, a task is merged with its array.
        found = listing(commands, "all", "State", job_list=job_list)
        states |= {job: state for job, (state,) in found.items() if job in requeued}
    # With any start time later than now, nothing would wake the scheduler for up to a minute.
    update(commands, {"StartTime=now": [job for job, state in states.items() if state == "PENDING"]})
    return {job for job, state in states.items() if state == "COMPLETING"}


def release_bad_constraints(commands: Commands) -> None:
    """Release the jobs held as BadConstraints. Slurm holds again those that still fit no node."""
    rows = listing(commands, "PENDING", "Reason", "PriorityLong", containing=BAD_CONSTRAINTS)
    for job_list in name_lists([job for job, columns in rows.items() if columns == [BAD_CONSTRAINTS, "0"]]):
        with contextlib.suppress(SchedulerError):  # The job has left, or Slurm's own timer will free it.
            commands.run("scontrol", "release", job_list)


def annotate(commands: Commands, reasons: Mapping[str, str]) -> None:
    """Write each reason into its job's AdminComment. An empty reason clears the comment."""
    by_setting = defaultdict(list)
    for job, reason in reasons.items():
        if _JOB_ID.fullmatch(job):
            text = "".join(letter if letter.isprintable() else " " for letter in reason[:_LONGEST_COMMENT])
            by_setting[f"AdminComment=nodemanager: {text}" if text else "AdminComment="].append(job)
    update(commands, by_setting, _NO_FAULT_OF_A_COMMENT)


def listing(
    commands: Commands, states: str, *columns: str, containing: str = "", job_list: str = ""
) -> dict[str, list[str]]:
    """Return these columns of each job in `states`, and in any `job_list`, whose row holds `containing`.

    The keys are ids as scontrol takes them, since a bare array id would mean all of the array's tasks.
    """
    jobs = {}
    argv = ["squeue", "-a", "-t", states, *(only(job_list) if job_list else ())]
    for row in commands.table(argv, ("JobID", "ArrayJobID", "ArrayTaskID", *columns)):
        if containing not in row:
            continue
        if row.count(SEPARATOR) != len(columns) + 2:
            raise SchedulerError("squeue's list of jobs is garbled")
        number, array, task, *rest = row.split(SEPARATOR)
        if task.isdigit():
            jobs[f"{array}_{task}"] = rest
        else:
            jobs[number if task == "N/A" else f"{array}_[{task.partition('%')[0]}]"] = rest
    return jobs


def update(
    commands: Commands, ids_by_setting: Mapping[str, list[str]], harmless: re.Pattern[str] = _HARMLESS
) -> None:
    """Apply each setting to its jobs, and only then raise for a complaint that is not `harmless`."""
    faults = []
    for setting, ids in ids_by_setting.items():
        for job_list in name_lists(ids):
            output = commands.attempt(["scontrol", "update", f"JobId={job_list}", setting])
            complaints = [line for line in output.err.splitlines() if not harmless.search(line)]
            if output.status and complaints:
                faults += complaints
                # An outage reads like a refusal, and would cost a timeout each time. This raises in one.
                commands.run("scontrol", "show", "config")
    if faults:
        raise SchedulerError(f"scontrol update of jobs failed: {faults[0][:300]}")
