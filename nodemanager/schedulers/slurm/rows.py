"""Reads jobs from squeue, and the few details that only `scontrol show job` gives."""

import itertools
import re
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

from nodemanager.model.errors import SchedulerError
from nodemanager.schedulers.slurm.commands import SEPARATOR, Commands, secret
from nodemanager.schedulers.slurm.listing import Listing


class JobRequest(NamedTuple):
    """Who asks for what, as squeue prints it. Many jobs share one request, so it is parsed only once."""

    user: str
    account: str
    association: str
    qos: str
    partitions: str
    submit_host: str
    reservation: str
    licences: str
    time_limit: str
    time_min: str
    requeue: str
    batch: str
    tres: str
    cpus: str
    tasks: str
    cpus_per_task: str
    min_cpus: str
    tasks_per_node: str
    tasks_per_socket: str
    tasks_per_core: str
    sockets_cores_threads: str
    memory: str
    scratch: str
    gres_per_node: str
    gres_per_socket: str
    gres_per_task: str
    gres_per_job: str
    cpus_per_gres: str
    memory_per_gres: str
    oversubscribe: str
    exclusive: str
    contiguous: str
    named_nodes: str
    constraint: str

    @property
    def shape_key(self) -> str:
        """The columns of the shape that Slurm leaves as they are when the job starts."""
        gres = self.gres_per_node, self.gres_per_task, self.gres_per_job
        return " ".join((self.tasks, self.cpus_per_task, self.tasks_per_node, self.memory, *gres))[:200]


class JobRow(NamedTuple):
    """One job's row in squeue, as text."""

    number: str
    array: str
    task: str
    het_job: str
    state: str
    priority: str
    reason: str
    dependency: str
    submitted_at: str
    eligible_at: str
    started_at: str
    ended_at: str
    nodes: str
    request: str
    """The columns of a JobRequest, not yet split."""

    @property
    def id(self) -> str:
        """Return the id as users write it. Array tasks that are not split off yet have the array's id."""
        if self.task == "N/A":
            return self.number
        return f"{self.array}_{self.task}" if self.task.isdigit() else self.array


COLUMNS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "State", "PriorityLong", "Reason", "Dependency"),
    *("SubmitTime", "EligibleTime", "StartTime", "EndTime", "NodeList"),
    *("UserName", "Account", "AssocID", "QOS", "Partition", "AllocNodes", "Reservation", "Licenses"),
    *("TimeLimit", "MinTime"),
    *("Requeue", "BatchFlag", "tres-alloc", "NumCPUs", "NumTasks", "cpus-per-task", "MinCpus"),
    *("NTPerNode", "NTPerSocket", "NTPerCore", "sct", "MinMemory", "MinTmpDisk"),
    *("tres-per-node", "tres-per-socket"),
    *("tres-per-task", "tres-per-job", "cpus-per-tres", "mem-per-tres", "OverSubscribe", "Exclusive"),
    *("Contiguous", "ReqNodes", "Feature"),
)
_NEWER_COLUMNS = ("Exclusive",)
_OWN_COLUMNS = len(JobRow._fields) - 1
_PRIORITY = JobRow._fields.index("priority")
_GARBLED = "squeue's list of jobs is garbled"


class JobDetail(NamedTuple):
    """What only `scontrol show job` tells about a waiting job."""

    likely_nodes: int
    """Slurm's own estimate of the number of nodes, based on the largest nodes."""
    max_nodes: int
    """The most nodes that the job allows, or 0 if it sets no maximum."""
    memory_is_per_cpu: bool
    excluded: str = ""
    tasks_per_gpu: int = 0
    throttle: int = 0


_STARTED = re.compile(r"RUNNING|CONFIGURING|COMPLET|FAILED|CANCELLED")
_RECORD_START = re.compile(r"(?:^|\n|scontrol: )JobId=(\d+) ")
_DETAIL = re.compile(r".*? ExcNodeList=(\S*) .*? NumNodes=(\d+)(?:-(\d+))?\S* NumCPUs=.*? MinMemory(\w+)=")
_TASKS_PER_GPU = re.compile(r"\sNtasksPerTRES=(\d{1,9})\s")
_THROTTLE = re.compile(r"ArrayJobId=\d+ ArrayTaskId=\S+ ArrayTaskThrottle=(\d{1,9}) ")
_JOBS_PER_PROCESS = 100
_DETAILS_TIMEOUT_S = 3.0


def read_queue(commands: Commands, earlier: Listing) -> Listing:
    """Return the rows of all jobs. What `earlier` has already is not split again."""
    return commands.listing(_squeue("all"), COLUMNS, earlier, _NEWER_COLUMNS)


def read_waiting(commands: Commands, job_list: str) -> Listing:
    """Return the rows of those of these jobs that are waiting."""
    return commands.listing([*_squeue("PENDING"), *only(job_list)], COLUMNS, Listing(), _NEWER_COLUMNS)


def _squeue(states: str) -> list[str]:
    return ["squeue", "-a", "--noconvert", "-t", states, "-S", "-p,i"]


def only(job_list: str) -> tuple[str, str]:
    """Return squeue's option for listing just these jobs.

    Given one id, squeue fails if that job has left. Given several it does not, so the first is repeated.
    """
    return "-j", f"{job_list},{job_list.partition(',')[0]}"


def parse_row(text: str) -> JobRow:
    """Split off the job's own columns. `parse_request` checks that the others are all there."""
    columns = text.split(SEPARATOR, _OWN_COLUMNS)
    if len(columns) <= _OWN_COLUMNS:
        raise SchedulerError(_GARBLED)
    return JobRow._make(columns)


def new_priority(before: str, after: str) -> int | None:
    """Return a job's priority if that is all that has changed in its row, unless it is or was held."""
    old, new = before.split(SEPARATOR, _PRIORITY + 1), after.split(SEPARATOR, _PRIORITY + 1)
    if len(new) != len(old):
        return None
    was, now = old.pop(_PRIORITY), new.pop(_PRIORITY)
    return int(now) if old == new and now.isdecimal() and "0" not in (was, now) else None


def parse_request(text: str) -> JobRequest:
    columns = text.split(SEPARATOR)
    if len(columns) != len(JobRequest._fields):
        raise SchedulerError(_GARBLED)
    return JobRequest._make(map(sys.intern, columns))  # Most columns repeat.


def read_details(commands: Commands, numbers: Sequence[str]) -> dict[str, JobDetail]:
    """Read the details of these jobs, by job number.

    Each job costs one request to the controller. If that is slow, the rest are left for the next poll.
    """
    details: dict[str, JobDetail] = {}
    deadline_mono = time.monotonic() + _DETAILS_TIMEOUT_S
    for start in range(0, len(numbers), _JOBS_PER_PROCESS):
        details |= _read_some(commands, numbers[start : start + _JOBS_PER_PROCESS])
        if time.monotonic() > deadline_mono:
            break
    return details


def parse_detail(number: str, output: str, time_prefix: str = "") -> JobDetail | None:
    """Parse the output of `scontrol show job NUMBER`, which for an array has a record for each task.

    Return None if the job is no longer waiting. Only Slurm's own times start with `time_prefix`. So the
    fields are read outward from SubmitTime, where a job's name, comment or paths cannot imitate them.
    """
    pieces = output.split(f" SubmitTime={time_prefix}")
    for before, after in itertools.pairwise(pieces):
        for start in _RECORD_START.finditer(before):
            if start[1] == number:
                return _detail(before[start.end() :], after)
    return None


def _detail(before: str, after: str) -> JobDetail | None:
    """Parse the text between a record's JobId and its SubmitTime, and the text that follows."""
    _, has_state, state = before.rpartition(" JobState=")
    if not has_state or _STARTED.match(state) or not (match := _DETAIL.match(after)):
        return None
    # Of the user's texts, StdOut is the last that comes before this field.
    per_gpu = _TASKS_PER_GPU.search(after.partition("\nJobId=")[0].rpartition(" StdOut=")[2] + " ")
    throttle = _THROTTLE.match(before)
    return JobDetail(
        likely_nodes=int(match[2]),
        max_nodes=int(match[3] or 0),
        memory_is_per_cpu=match[4] == "CPU",
        excluded=match[1],
        tasks_per_gpu=int(per_gpu[1]) if per_gpu else 0,
        throttle=int(throttle[1]) if throttle else 0,
    )


def _read_some(commands: Commands, numbers: Sequence[str]) -> dict[str, JobDetail]:
    """Read several jobs with one scontrol. A random line precedes each, so none can forge another."""
    delimiter, time_prefix = secret() + "x", secret()
    script = "".join(f"show hostnames {delimiter}{number}\nshow job {number}\n" for number in numbers)
    output = commands.attempt(["scontrol", "-a", "-o"], stdin=script, time_prefix=time_prefix)
    if "Unable to contact" in output.err:
        raise SchedulerError("scontrol show job failed: the controller cannot be reached")
    _, *pieces = re.split(rf"{delimiter}(\d+)\n", output.out.decode(errors="replace"))
    records = dict(zip(pieces[::2], pieces[1::2], strict=True))
    details = {number: parse_detail(number, text, time_prefix) for number, text in records.items()}
    return {number: detail for number, detail in details.items() if detail}
