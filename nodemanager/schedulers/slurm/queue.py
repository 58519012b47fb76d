"""Turns squeue's rows into a snapshot's jobs, with no I/O. An unchanged row is not parsed again."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from nodemanager.model.demand import EndedJob, Job, RunningJob, Shape
from nodemanager.model.errors import SchedulerError
from nodemanager.schedulers.slurm import demands, quotas, shapes, values
from nodemanager.schedulers.slurm.demands import Demand
from nodemanager.schedulers.slurm.quotas import Limit
from nodemanager.schedulers.slurm.rows import JobDetail, JobRequest, JobRow, parse_request, parse_row
from nodemanager.schedulers.slurm.site import SiteInfo

_WAITING = frozenset({"PENDING", "REQUEUED", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD"})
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
    typical: JobDetail | None = None
    """One job's details, which stand in for those of jobs whose own have not been read yet."""
    demands: dict[JobDetail | None, Demand] = field(default_factory=dict)
    shares: list[tuple[Limit, float]] | None = None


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


class JobQueue:
    """Slurm's queue, cached between reads.

    Each read calls `load`, then `learn` with the details that `wanted` asks for, and then `jobs`.
    """

    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}
        self._groups: dict[str, _Group] = {}
        self._waiting: list[_Record] = []
        self._others: list[_Record] = []
        self._site = SiteInfo()
        self._shapes: dict[Shape, Shape] = {}
        self._most: dict[str, float] = {}
        """The ceiling of each limit that a waiting job shares with others, by the limit's name."""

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
        if max(len(self._groups), len(self._shapes), len(self._most)) > 2 * len(records) + 100:
            self._groups = {record.row.request: record.group for record in records.values()}
            self._shapes, self._most = {}, {}
            self._forget_demands()

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def limit_keys(self, *, only_new: bool) -> set[tuple[str, ...]]:
        """Return the waiting jobs' associations, QOSs, partitions and licences, which decide their limits."""
        records = [each for each in self._waiting if each.job is None] if only_new else self._waiting
        requests = {id(each.group): each.group.request for each in records}
        return {(r.association, r.qos, r.partitions, r.licences) for r in requests.values()}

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
        if site != self._site:
            self._site = site
            self._forget_demands()
        for record in self._waiting:
            if record.job is None or record.detail is None:
                self._read_waiting(record, unix_time)
        running = [record.job for record in self._others if isinstance(record.job, RunningJob)]
        ended = [record.job for record in self._others if isinstance(record.job, EndedJob)]
        waiting = self._in_order(running)
        return Jobs(waiting, running, ended, self._headroom(waiting))

    def _record(self, text: str) -> _Record:
        row = parse_row(text)
        if not (group := self._groups.get(row.request)):
            group = self._groups[row.request] = _Group(parse_request(row.request))
        if row.state in _WAITING:
            return _Record(row, group, waiting=True)
        try:
            return _Record(row, group, _started_job(row, group.request))
        except ValueError as error:
            raise SchedulerError(f"squeue's row for job {row.number[:20]} is garbled: {error}") from None

    def _forget_demands(self) -> None:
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
        demand = self._demand(record.group, detail)
        shares = tuple((limit.name, taken) for limit, taken in demand.shares) if demand.shares else ()
        if stated := _THROTTLE.search(row.task):
            throttle = int(stated[1])
        else:
            throttle = detail.throttle if detail else 0
        if throttle:
            shares += ((_throttle_name(row.array), 1),)
            self._most[_throttle_name(row.array)] = throttle
        try:
            submitted, eligible = float(row.submitted_at), values.number(row.eligible_at)
            copies = 1 if row.task == "N/A" else values.task_count(row.task.partition("%")[0])
            record.order = (-demand.tier, -int(row.priority), submitted, int(row.number))
            not_ready = demands.why_not_ready(row, demand, bool(throttle), self._site)
        except ValueError:
            submitted, eligible, copies, not_ready = 0.0, 0, 1, "its row in squeue cannot be read"
            record.order = (1,)
        begin_at = float(eligible) if eligible > unix_time else 0.0
        user, account = request.user, values.given(request.account)
        record.job = Job(
            row.id,
            demand.shape,
            copies,
            submitted,
            user,
            account,
            demand.time_limit,
            begin_at,
            not_ready,
            shares,
        )

    def _demand(self, group: _Group, detail: JobDetail | None) -> Demand:
        if (demand := group.demands.get(detail)) is None:
            demand = demands.read_demand(group.request, detail, self._site)
            demand = demand._replace(shape=self._shapes.setdefault(demand.shape, demand.shape))
            group.demands[detail] = demand
            self._most.update((limit.name, limit.most) for limit, _ in demand.shares)
        return demand

    def _in_order(self, running: Sequence[RunningJob]) -> list[Job]:
        """Return the waiting jobs in Slurm's order.

        The components of a heterogeneous job become one job, in the place of the first.
        """
        jobs: list[Job] = []
        places: dict[str, int] = {}
        exclusive_user = {
            id(each) for each in self._groups.values() if shapes.sharing(each.request) == "USER"
        }
        for record in sorted(self._waiting, key=attrgetter("order")):
            job, leader = record.job, record.row.het_job
            assert isinstance(job, Job)
            if exclusive_user and id(record.group) in exclusive_user:
                job = _apart_from_others(job, running)
            if leader == "N/A":
                jobs.append(job)
            elif leader in places:
                jobs[places[leader]] = _joined(jobs[places[leader]], job)
            else:
                places[leader] = len(jobs)
                jobs.append(job._replace(id=leader))
        return jobs

    def _headroom(self, waiting: Iterable[Job]) -> dict[str, float]:
        """Return what running jobs leave of each limit that a waiting job comes under.

        Use is counted from the same listing as the jobs, because Slurm's own counters are from another
        moment.
        """
        kinds = {job.quotas for job in waiting}
        headroom = {name: self._most[name] for shares in kinds for name, _ in shares}
        if not headroom:
            return {}
        hosts: dict[str, set[str]] = defaultdict(set)
        for record in self._others:
            if not isinstance(record.job, RunningJob):
                continue
            if (name := _throttle_name(record.row.array)) in headroom:
                headroom[name] -= 1
            for limit, taken in self._running_shares(record.group):
                if limit.name in headroom and limit.resource == quotas.NODES:
                    hosts[limit.name].update(record.job.nodes)  # Slurm counts a shared node once.
                elif limit.name in headroom:
                    headroom[limit.name] -= taken
        return {name: max(left - len(hosts[name]), 0) for name, left in headroom.items()}

    def _running_shares(self, group: _Group) -> list[tuple[Limit, float]]:
        if group.shares is None:
            try:
                group.shares = demands.running_shares(group.request, self._site)
            except ValueError:
                group.shares = []
        return group.shares


def _started_job(row: JobRow, request: JobRequest) -> RunningJob | EndedJob | None:
    if row.state in _OVER:
        return None
    nodes, started_at = values.hosts(row.nodes), float(values.number(row.started_at))
    if row.state in _FINISHED:
        ended_at = float(values.number(row.ended_at))
        return EndedJob(row.id, nodes, request.user, row.state == "FAILED", started_at, ended_at)
    if row.state not in _ACTIVE:
        values.warn_once(f"Jobs in Slurm's state {row.state[:40]} keep their nodes, and get no new ones.")
    account, limit = values.given(request.account), values.duration(request.time_limit)
    if limit == _BACKFILL_NO_LIMIT_S:
        limit = None
    return RunningJob(row.id, nodes, request.user, account, int(request.cpus), started_at, limit)


def _throttle_name(array: str) -> str:
    return f"the % throttle of array {array}"


def _apart_from_others(job: Job, running: Sequence[RunningJob]) -> Job:
    """Apply `--exclusive=user`: exclude the nodes on which other users' jobs run."""
    taken = {node for other in running if other.user != job.user for node in other.nodes}
    return job._replace(
        shape=tuple(component._replace(excluded=component.excluded | taken) for component in job.shape)
    )


def _joined(first: Job, other: Job) -> Job:
    """Merge two components of a heterogeneous job into one job."""
    shares: Counter[str] = Counter()
    for name, taken in first.quotas + other.quotas:
        shares[name] += int(taken)
    return first._replace(
        shape=first.shape + other.shape,
        begin_at=max(first.begin_at, other.begin_at),
        not_ready=first.not_ready or other.not_ready,
        quotas=tuple(shares.items()),
    )
