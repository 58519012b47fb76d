"""Turns one row of squeue into a job. What jobs with the same request share is worked out only once."""

import functools
import re
from dataclasses import dataclass

from nodemanager.model.demand import EndedJob, Job, RunningJob, Sharing
from nodemanager.model.errors import SchedulerError
from nodemanager.model.machines import GPU
from nodemanager.schedulers.slurm import demands, sharing, steering, values
from nodemanager.schedulers.slurm.accounting import JOBS, LimitScope, Meter
from nodemanager.schedulers.slurm.demands import Demand
from nodemanager.schedulers.slurm.headroom import Shares
from nodemanager.schedulers.slurm.partitions import Partition
from nodemanager.schedulers.slurm.quotas import Limit
from nodemanager.schedulers.slurm.rows import JobDetail, JobRequest, JobRow, parse_request
from nodemanager.schedulers.slurm.site import SiteInfo

_WAITING = frozenset({"PENDING", "REQUEUED", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD", "EXPEDITING"})
_ACTIVE = frozenset({"RUNNING", "SUSPENDED", "STOPPED", "CONFIGURING", "RESIZING", "SIGNALING"})
_BACKFILL_NO_LIMIT_S = 365 * 86400.0
"""The time limit that backfill gives to a job without one when it starts that job."""
_FINISHED = frozenset({"COMPLETED", "FAILED"})
"""The end states that tell whether the job itself succeeded or failed."""
_OVER = frozenset(
    {"CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY"}
    | {"COMPLETING", "STAGE_OUT", "REVOKED", "REQUEUE_FED"}
)
_THROTTLE = re.compile(r"%(\d+)")

Order = tuple[float, ...]
"""A waiting job's place in the queue. Slurm serves the lowest first."""
UNPLACED: Order = (1,)
"""The place of a job whose row has not been read, or cannot be. It is the last."""


class Group:
    """What is cached for all the jobs that share one request."""

    def __init__(self, text: str, cluster: str) -> None:
        self.text = text
        request = parse_request(text)
        own, self.steering = steering.split(request.constraint, cluster)
        self.request = request._replace(constraint=own) if self.steering else request
        """The request without what we have added to its constraint."""
        self.shape_key = self.request.shape_key
        self.account = values.given(request.account)
        self.steerable = steering.can_extend(self.request.constraint)
        self.size = 0
        """The number of rows in the queue that have this request."""
        self.typical: JobDetail | None = None
        """One job's details, which stand in for those of jobs whose own have not been read yet."""
        self.demands: dict[JobDetail | None, Demand] = {}
        self._shares: Shares | None = None
        self._sharing_rule: tuple[Sharing | None, bool] | None = None

    def forget_site(self) -> None:
        self._shares = self._sharing_rule = None

    def running_shares(self, site: SiteInfo) -> Shares:
        """Return what one running job takes of the limits that it shares."""
        if self._shares is None:
            try:
                self._shares = demands.running_shares(self.request, site)
            except ValueError:
                self._shares = []
        return self._shares

    def sharing_rule(self, site: SiteInfo) -> tuple[Sharing | None, bool]:
        """Return how a job shares its nodes' CPUs, and whether it keeps other users' jobs off them."""
        if self._sharing_rule is None:
            partitions = [
                site.partitions.get(name, Partition()) for name in self.request.partitions.split(",")
            ]
            excludes_others = any(sharing.excludes_other_users(self.request, each) for each in partitions)
            self._sharing_rule = sharing.sharing_of(self.request, partitions[0]), excludes_others
        return self._sharing_rule


@dataclass(slots=True, eq=False)
class Waiting:
    """A waiting job's row, and what has been worked out from it."""

    text: str
    number: str
    group: Group
    het_job: str = ""
    """The id of the heterogeneous job that this is a component of, if any."""
    job: Job | None = None
    order: Order = UNPLACED
    shares: Shares = ()
    detail: JobDetail | None = None
    detail_read_mono: float | None = None
    """When the job's own details were read, or None if it has at most borrowed its group's."""


@dataclass(slots=True, eq=False)
class Started:
    """The row of a job that runs or has ended, and what has been worked out from it."""

    number: str
    group: Group
    job: RunningJob | EndedJob | None
    array: str
    """The id of the array that this is a task of, if any."""
    completing_on: tuple[str, ...]


def is_waiting(row: JobRow) -> bool:
    return row.state in _WAITING or _waits_in_unknown_state(row)


def detail_for(row: JobRow, detail: JobDetail | None) -> JobDetail | None:
    """Return the details from which the job's demand is to be worked out."""
    if detail and row.reason == "PartitionConfig":
        # For a job wider than its partition, 23.11 shows its own estimate as the job's maximum.
        return detail._replace(max_nodes=min(detail.likely_nodes, detail.max_nodes or detail.likely_nodes))
    return detail


def read_waiting(record: Waiting, row: JobRow, demand: Demand, site: SiteInfo, unix_time: float) -> None:
    """Set the record's job, order and shares. A job that comes out as before stays the same object."""
    group, shares = record.group, demand.shares
    if "%" in row.task and (stated := _THROTTLE.search(row.task)):
        most = int(stated[1])
    else:
        most = record.detail.throttle if record.detail else 0
    if most:
        shares += ((throttle(row.array, most), 1),)
    try:
        submitted, eligible = float(row.submitted_at), values.number(row.eligible_at)
        tasks = () if row.task == "N/A" else values.task_ranges(row.task.partition("%")[0])
        record.order = (-demand.tier, -int(row.priority), submitted, int(row.number))
        not_ready = demands.why_not_ready(row, demand, bool(most), site)
    except ValueError:
        submitted, eligible, tasks, not_ready = 0.0, 0, (), "its row in squeue cannot be read"
        record.order = UNPLACED
    job = Job(
        record.number if row.task == "N/A" else row.id,
        demand.shape,
        sum(map(len, tasks)) if tasks else 1,
        submitted,
        group.request.user,
        group.account,
        demand.time_limit,
        max(float(eligible), demand.begin_at) if eligible > unix_time else demand.begin_at,
        not_ready,
        tuple((limit.name, taken) for limit, taken in shares) if shares else (),
        group.shape_key,
        group.steerable,
        tasks,
    )
    record.shares = shares
    if job != record.job:
        record.job = job


def read_started(row: JobRow, group: Group) -> Started:
    try:
        completing_on = values.hosts(row.nodes) if row.state == "COMPLETING" else ()
        job = _started_job(row, group)
    except ValueError as error:
        raise SchedulerError(f"squeue's row for job {row.number[:20]} is garbled: {error}") from None
    return Started(row.number, group, job, "" if row.task == "N/A" else row.array, completing_on)


def throttle(array: str, most: int) -> Limit:
    return Limit(f"the % throttle of array {array}", Meter(f"array {array}", LimitScope.GROUP, JOBS), most)


def _started_job(row: JobRow, group: Group) -> RunningJob | EndedJob | None:
    if row.state in _OVER:
        return None
    nodes, started_at = values.hosts(row.nodes), float(values.number(row.started_at))
    request = group.request
    limit = values.duration(request.time_limit)
    if limit == _BACKFILL_NO_LIMIT_S:
        limit = None
    if row.state in _FINISHED:
        ended_at, failed = float(values.number(row.ended_at)), row.state == "FAILED"
        return EndedJob(row.id, nodes, request.user, failed, started_at, ended_at, limit, group.shape_key)
    account, cpus = group.account, int(request.cpus)
    memory_mib, gpus = _memory_and_gpus(request, len(nodes))
    return RunningJob(
        row.id, nodes, request.user, account, cpus, started_at, limit, group.shape_key, memory_mib, gpus
    )


@functools.lru_cache(maxsize=4096)
def _memory_and_gpus(request: JobRequest, nodes: int) -> tuple[int, int]:
    """Return what a running job holds. Its TRES have GPUs only if `AccountingStorageTRES` lists them."""

    def gpus_in(gres: str) -> int:
        return dict(values.devices(gres)).get(GPU, 0)

    try:
        tres = values.tres(request.tres)
        asked = (
            gpus_in(request.gres_per_job),
            gpus_in(request.gres_per_node) * nodes,
            gpus_in(request.gres_per_socket) * nodes,
            gpus_in(request.gres_per_task) * values.number(request.tasks),
        )
    except ValueError:
        return 0, 0  # These only share out a cost, which must not stop the read.
    return tres.get("mem", 0), tres.get(f"gres/{GPU}", max(asked))


def _waits_in_unknown_state(row: JobRow) -> bool:
    """Return whether a job in a state that we do not know is waiting: it has no nodes, and has not ended."""
    if row.state in _ACTIVE or row.state in _FINISHED or row.state in _OVER:
        return False
    values.warn_once(
        f"Slurm's job state {row.state[:40]} is unknown. Such a job counts as running if it has nodes, "
        "and otherwise as waiting."
    )
    ended_unstarted = row.ended_at.isdigit() and row.ended_at == row.started_at
    return not values.given(row.nodes) and not ended_unstarted
