"""Turns squeue's rows into a snapshot's jobs, with no I/O. An unchanged row is not parsed again."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from nodemanager.model.demand import EndedJob, Job, RunningJob, Shape
from nodemanager.model.errors import SchedulerError
from nodemanager.model.machines import GPU
from nodemanager.model.snapshot import Steering
from nodemanager.schedulers.slurm import demands, sharing, steering, values
from nodemanager.schedulers.slurm.accounting import JOBS, LimitScope, Meter
from nodemanager.schedulers.slurm.demands import Demand
from nodemanager.schedulers.slurm.headroom import Shares, headroom, quotas_held
from nodemanager.schedulers.slurm.partitions import Partition
from nodemanager.schedulers.slurm.quotas import Limit
from nodemanager.schedulers.slurm.rows import JobDetail, JobRequest, JobRow, parse_request, parse_row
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

_NEW_REQUESTS_PER_READ = 1000
_OTHER_JOBS_PER_READ = 100
_DETAIL_LIFE_S = 120.0


@dataclass(slots=True)
class _Group:
    """What is cached for all the jobs that share one request."""

    request: JobRequest
    """The request without what we have added to its constraint."""
    steering: Steering | None
    shape_key: str
    typical: JobDetail | None = None
    """One job's details, which stand in for those of jobs whose own have not been read yet."""
    demands: dict[JobDetail | None, Demand] = field(default_factory=dict)
    shares: Shares | None = None


@dataclass(slots=True)
class _Record:
    """One row of squeue, and what has been worked out from it."""

    row: JobRow
    group: _Group
    job: Job | RunningJob | EndedJob | None = None
    waiting: bool = False
    detail: JobDetail | None = None
    detail_read_mono: float | None = None
    """When the job's own details were read, or None if it has at most borrowed its group's."""
    order: tuple[float, ...] = ()


class Jobs(NamedTuple):
    """The parts of a Snapshot that come from the queue."""

    waiting: list[Job]
    running: list[RunningJob]
    ended: list[EndedJob]
    headroom: dict[str, float]
    steered: dict[str, Steering]
    quotas_held: dict[str, tuple[tuple[str, float], ...]]


class JobQueue:
    """Slurm's queue, cached between reads.

    Each read calls `load`, then `learn` with the details that `wanted` asks for, and then `jobs`.
    """

    def __init__(self, cluster: str) -> None:
        self._cluster = cluster
        self._records: dict[str, _Record] = {}
        self._groups: dict[str, _Group] = {}
        self._waiting: list[_Record] = []
        self._others: list[_Record] = []
        self._site = SiteInfo()
        self._shapes: dict[Shape, Shape] = {}
        self._limits: dict[str, Limit] = {}
        """Each limit that a waiting job shares with others, by its name."""
        self._valid_until = math.inf
        """The time at which a reservation changes the first of the cached demands."""

    def load(self, rows: Sequence[str]) -> None:
        """Replace the queue by these rows, and keep what is known about those that have not changed."""
        known, self._records = self._records, {}
        records = self._records
        fresh = []
        for text in rows:
            if (record := known.pop(text, None)) is None:
                record = self._record(text)
                fresh.append(record)
            records[text] = record
        before = {
            record.row.number: record for record in known.values() if record.detail_read_mono is not None
        }
        for record in fresh:
            earlier = before.get(record.row.number)
            if earlier and earlier.group is record.group:
                record.detail, record.detail_read_mono = earlier.detail, earlier.detail_read_mono
        self._waiting = [record for record in records.values() if record.waiting]
        self._others = [record for record in records.values() if not record.waiting]
        if max(len(self._groups), len(self._shapes), len(self._limits)) > 2 * len(records) + 100:
            self._groups = {record.row.request: record.group for record in records.values()}
            self._shapes, self._limits = {}, {}
            self._forget_demands()

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def limit_keys(self, *, only_new: bool) -> set[tuple[str, ...]]:
        """Return what decides the limits of each waiting job. The first of each key is the job's user."""
        records = [each for each in self._waiting if each.job is None] if only_new else self._waiting
        requests = {id(each.group): each.group.request for each in records}
        return {
            (r.user, r.association, r.qos, r.partitions, r.licences, r.reservation) for r in requests.values()
        }

    def completing_nodes(self) -> set[str]:
        """Return the nodes on which a job is still cleaning up. A node's own state can lack the flag."""
        completing = (each.row.nodes for each in self._others if each.row.state == "COMPLETING")
        return {name for nodes in completing for name in values.hosts(nodes)}

    def has_bad_constraints(self) -> bool:
        """Return whether Slurm holds any job as BadConstraints."""
        return any(
            each.row.priority == "0" and each.row.reason == demands.BAD_CONSTRAINTS for each in self._waiting
        )

    def wanted(self, now_mono: float) -> list[str]:
        """Return the jobs whose details to read: one for each new request, and some from the front."""
        unseen = [record for record in self._waiting if record.detail_read_mono is None]
        firsts = {id(each.group): each for each in reversed(unseen) if each.group.typical is None}
        chosen = [*reversed(firsts.values())][:_NEW_REQUESTS_PER_READ] + unseen[:_OTHER_JOBS_PER_READ]
        front = self._waiting[:_OTHER_JOBS_PER_READ]
        chosen += [each for each in front if now_mono - (each.detail_read_mono or now_mono) > _DETAIL_LIFE_S]
        return list({record.row.number: None for record in chosen})

    def learn(self, details: Mapping[str, JobDetail], now_mono: float) -> None:
        """Store the details that were read, by job number."""
        if not details:
            return
        for record in self._waiting:
            if detail := details.get(record.row.number):
                if detail != record.detail:
                    record.job = None
                record.detail, record.detail_read_mono = detail, now_mono
                record.group.typical = record.group.typical or detail._replace(throttle=0)

    def jobs(self, site: SiteInfo, unix_time: float) -> Jobs:
        if site != self._site or unix_time >= self._valid_until:
            self._forget_demands()
        self._site = site
        for record in self._waiting:
            if record.job is None or record.detail is None:
                self._read_waiting(record, unix_time)
        running = [record.job for record in self._others if isinstance(record.job, RunningJob)]
        ended = [record.job for record in self._others if isinstance(record.job, EndedJob)]
        waiting = self._in_order()
        limits = [self._limits[name] for name in _limits_named(waiting)]
        shares = self._shares_of_running() if limits else []
        left, held = headroom(limits, shares, site.accounting), quotas_held(limits, shares, site.accounting)
        return Jobs(waiting, running, ended, left, self._steered(), held)

    def occupants(self) -> list[sharing.Occupant]:
        """Return the running jobs, if a sharing rule applies to any job in the queue."""
        rules = {}
        for group in self._groups.values():
            request = group.request
            partitions = [
                self._site.partitions.get(name, Partition()) for name in request.partitions.split(",")
            ]
            excludes_others = any(sharing.excludes_other_users(request, each) for each in partitions)
            if (shared := sharing.sharing_of(request, partitions[0])) or excludes_others:
                rules[id(group)] = shared, excludes_others
        if not rules:
            return []
        return [
            sharing.Occupant(record.job, *rules.get(id(record.group), (None, False)))
            for record in self._others
            if isinstance(record.job, RunningJob)
        ]

    def nodes_of_no_launch_jobs(self) -> set[str]:
        """Return the nodes whose running jobs are all in `scheduler.no_launch_partitions`."""
        no_launch = self._site.no_launch_partitions
        theirs: set[str] = set()
        others: set[str] = set()
        for record in self._others if no_launch else ():
            if isinstance(record.job, RunningJob):
                (theirs if record.group.request.partitions in no_launch else others).update(record.job.nodes)
        return theirs - others

    def _record(self, text: str) -> _Record:
        row = parse_row(text)
        if not (group := self._groups.get(row.request)):
            request = parse_request(row.request)
            own, added = steering.split(request.constraint, self._cluster)
            if added:
                request = request._replace(constraint=own)
            group = self._groups[row.request] = _Group(request, added, request.shape_key)
        if row.state in _WAITING or _waits_in_unknown_state(row):
            return _Record(row, group, waiting=True)
        try:
            return _Record(row, group, _started_job(row, group))
        except ValueError as error:
            raise SchedulerError(f"squeue's row for job {row.number[:20]} is garbled: {error}") from None

    def _forget_demands(self) -> None:
        self._valid_until = math.inf
        for group in self._groups.values():
            group.demands, group.shares = {}, None
        for record in self._waiting:
            record.job = None

    def _read_waiting(self, record: _Record, unix_time: float) -> None:
        row, request = record.row, record.group.request
        record.detail = record.detail or record.group.typical
        detail = record.detail
        if detail and row.reason == "PartitionConfig":
            # For a job wider than its partition, 23.11 shows its own estimate as the job's maximum.
            detail = detail._replace(
                max_nodes=min(detail.likely_nodes, detail.max_nodes or detail.likely_nodes)
            )
        demand = self._demand(record.group, detail, unix_time)
        shares = tuple((limit.name, taken) for limit, taken in demand.shares) if demand.shares else ()
        if stated := _THROTTLE.search(row.task):
            throttle = int(stated[1])
        else:
            throttle = detail.throttle if detail else 0
        if throttle:
            limit = _throttle(row.array, throttle)
            shares += ((limit.name, 1),)
            self._limits[limit.name] = limit
        try:
            submitted, eligible = float(row.submitted_at), values.number(row.eligible_at)
            tasks = () if row.task == "N/A" else values.task_ranges(row.task.partition("%")[0])
            record.order = (-demand.tier, -int(row.priority), submitted, int(row.number))
            not_ready = demands.why_not_ready(row, demand, bool(throttle), self._site)
        except ValueError:
            submitted, eligible, tasks, not_ready = 0.0, 0, (), "its row in squeue cannot be read"
            record.order = (1,)
        begin_at = max(float(eligible) if eligible > unix_time else 0.0, demand.begin_at)
        user, account = request.user, values.given(request.account)
        record.job = Job(
            row.id,
            demand.shape,
            sum(map(len, tasks)) if tasks else 1,
            submitted,
            user,
            account,
            demand.time_limit,
            begin_at,
            not_ready,
            shares,
            record.group.shape_key,
            steering.can_extend(request.constraint),
            tasks,
        )

    def _demand(self, group: _Group, detail: JobDetail | None, unix_time: float) -> Demand:
        if (demand := group.demands.get(detail)) is None:
            demand = demands.read_demand(group.request, detail, self._site, unix_time)
            self._valid_until = min(self._valid_until, demand.valid_until)
            demand = demand._replace(shape=self._shapes.setdefault(demand.shape, demand.shape))
            group.demands[detail] = demand
            self._limits.update((limit.name, limit) for limit, _ in demand.shares)
        return demand

    def _in_order(self) -> list[Job]:
        """Return the waiting jobs in Slurm's order.

        The components of a heterogeneous job become one job, in the place of the first.
        """
        jobs: list[Job] = []
        places: dict[str, int] = {}
        for record in sorted(self._waiting, key=attrgetter("order")):
            job, leader = record.job, record.row.het_job
            assert isinstance(job, Job)
            if leader == "N/A":
                jobs.append(job)
            elif leader in places:
                jobs[places[leader]] = _joined(jobs[places[leader]], job)
            else:
                places[leader] = len(jobs)
                jobs.append(job._replace(id=leader))
        return jobs

    def _steered(self) -> dict[str, Steering]:
        return {
            record.row.id if record.row.het_job == "N/A" else record.row.het_job: record.group.steering
            for record in self._waiting
            if record.group.steering
        }

    def _shares_of_running(self) -> list[tuple[RunningJob, Shares]]:
        running = []
        for record in self._others:
            if isinstance(record.job, RunningJob):
                shares = self._running_shares(record.group)
                if record.row.task != "N/A":
                    shares = [*shares, (_throttle(record.row.array, 0), 1)]
                running.append((record.job, shares))
        return running

    def _running_shares(self, group: _Group) -> Shares:
        if group.shares is None:
            try:
                group.shares = demands.running_shares(group.request, self._site)
            except ValueError:
                group.shares = []
        return group.shares


def _limits_named(waiting: Iterable[Job]) -> set[str]:
    return {name for shares in {job.quotas for job in waiting} for name, _ in shares}


def _started_job(row: JobRow, group: _Group) -> RunningJob | EndedJob | None:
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
    account, cpus = values.given(request.account), int(request.cpus)
    memory_mib, gpus = _memory_and_gpus(request, len(nodes))
    return RunningJob(
        row.id, nodes, request.user, account, cpus, started_at, limit, group.shape_key, memory_mib, gpus
    )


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


def _throttle(array: str, most: int) -> Limit:
    return Limit(f"the % throttle of array {array}", Meter(f"array {array}", LimitScope.GROUP, JOBS), most)


def _joined(first: Job, other: Job) -> Job:
    """Merge two components of a heterogeneous job into one job."""
    shares: Counter[str] = Counter()
    for name, taken in first.quotas + other.quotas:
        shares[name] += math.ceil(taken)
    return first._replace(
        shape=first.shape + other.shape,
        begin_at=max(first.begin_at, other.begin_at),
        not_ready=first.not_ready or other.not_ready,
        quotas=tuple(shares.items()),
        steerable=first.steerable and other.steerable,
    )
