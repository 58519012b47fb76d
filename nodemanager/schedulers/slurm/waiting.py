"""Keeps the waiting jobs in Slurm's order as their rows come and go, with no I/O."""

import functools
import math
from collections import Counter, defaultdict
from itertools import filterfalse, islice
from operator import attrgetter

from nodemanager.model.demand import Job, Shape
from nodemanager.model.snapshot import Steering
from nodemanager.schedulers.slurm import demands, records
from nodemanager.schedulers.slurm.demands import Demand
from nodemanager.schedulers.slurm.headroom import Shares
from nodemanager.schedulers.slurm.quotas import Limit
from nodemanager.schedulers.slurm.records import Group, Waiting
from nodemanager.schedulers.slurm.rows import JobDetail, new_priority, parse_row
from nodemanager.schedulers.slurm.site import SiteInfo

_NEW_REQUESTS_PER_READ = 1000
_OTHER_JOBS_PER_READ = 100
_DETAIL_LIFE_S = 120.0
_ORDER = attrgetter("order")


class WaitingJobs:
    """The waiting part of the queue. After rows have come or gone, `update` renews the attributes."""

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self.steered: dict[str, Steering] = {}
        self.limits: Counter[Limit] = Counter()
        """The limits that waiting jobs share with other jobs, each with the number of rows that it binds."""
        self.bad_constraints: set[Waiting] = set()
        """The jobs that Slurm holds as BadConstraints."""
        self.by_group: dict[Group, set[Waiting]] = {}
        self._outdated: dict[Waiting, None] = {}
        """The records whose job is yet to be worked out, in the order in which they came."""
        self._without_own_detail: set[Waiting] = set()
        self._ordered: list[Waiting] = []
        self._removed: set[Waiting] = set()
        """The records that are yet to be taken out of `_ordered`."""
        self._has_changed = False
        self._components: set[Waiting] = set()
        """The components of heterogeneous jobs."""
        self._het_jobs: dict[str, Job] = {}
        self._shapes: dict[Shape, Shape] = {}
        self._site = SiteInfo()
        self._valid_until = math.inf
        """The time at which a reservation changes the first of the cached demands."""

    def add(self, record: Waiting) -> None:
        if record.group not in self.by_group:
            self.by_group[record.group] = set()
        self.by_group[record.group].add(record)
        self._ordered.append(record)
        self._outdated[record] = None
        if record.detail_read_mono is None:
            self._without_own_detail.add(record)
        if record.het_job:
            self._components.add(record)
        self._has_changed = True

    def remove(self, record: Waiting) -> None:
        self.by_group[record.group].remove(record)
        if not self.by_group[record.group]:
            del self.by_group[record.group]
            record.group.demands = {}
        self._removed.add(record)
        self._outdated.pop(record, None)
        self._without_own_detail.discard(record)
        self._components.discard(record)
        self.bad_constraints.discard(record)
        self._count_limits(record.shares, -1)
        self._has_changed = True

    def change_priority(self, record: Waiting, text: str) -> bool:
        """Give the record this row and return True, if the row differs from its own only in priority."""
        priority = new_priority(record.text, text)
        if priority is None or record.order == records.UNPLACED:
            return False
        tier, _, submitted, number = record.order
        record.text, record.order = text, (tier, -priority, submitted, number)
        self._has_changed = True
        return True

    def new_groups(self) -> set[Group]:
        """Return the groups of the jobs that are yet to be worked out."""
        return {record.group for record in self._outdated}

    def wanted(self, now_mono: float) -> list[Waiting]:
        """Return the jobs whose details to read: one for each new request, and some from the front."""
        firsts: dict[Group, Waiting] = {}
        for record in self._outdated:
            if record.group.typical is None:
                firsts.setdefault(record.group, record)
        unread = self._without_own_detail
        chosen = [
            *islice(firsts.values(), _NEW_REQUESTS_PER_READ),
            *islice(filter(unread.__contains__, self._ordered), min(len(unread), _OTHER_JOBS_PER_READ)),
        ]
        front = islice(filterfalse(self._removed.__contains__, self._ordered), _OTHER_JOBS_PER_READ)
        return chosen + [
            each for each in front if now_mono - (each.detail_read_mono or now_mono) > _DETAIL_LIFE_S
        ]

    def learn(self, record: Waiting, detail: JobDetail, now_mono: float) -> None:
        if detail != record.detail:
            self._outdated[record] = None
        record.detail, record.detail_read_mono = detail, now_mono
        record.group.typical = record.group.typical or detail._replace(throttle=0)
        self._without_own_detail.discard(record)

    def update(self, site: SiteInfo, unix_time: float) -> None:
        if site != self._site or unix_time >= self._valid_until:
            self._renew_demands(site, unix_time)
        for record in self._outdated:
            self._read(record, unix_time)
        self._outdated = {record: None for record in self._outdated if record.detail is None}
        if self._has_changed:
            self._put_in_order()
            self.steered = self._steered()
            self._has_changed = False
        if len(self._shapes) > 2 * len(self._ordered) + 100:
            in_use = (demand.shape for group in self.by_group for demand in group.demands.values())
            self._shapes = {shape: shape for shape in in_use}

    def _renew_demands(self, site: SiteInfo, unix_time: float) -> None:
        """Work out each request's demands again, and mark the jobs of those that come out differently."""
        # Whether there are associations is all that `why_not_ready` asks of the site.
        affects_all = bool(site.accounting.associations) != bool(self._site.accounting.associations)
        self._site, self._valid_until = site, math.inf
        for group, members in self.by_group.items():
            before, group.demands = group.demands, {}
            has_unused = len(before) > len(members)
            differ = (self._demand(group, detail, unix_time) != demand for detail, demand in before.items())
            if affects_all or has_unused or any(differ):
                self._outdated.update(dict.fromkeys(members))

    def _read(self, record: Waiting, unix_time: float) -> None:
        row = parse_row(record.text)
        job, order, shares = record.job, record.order, record.shares
        record.detail = record.detail or record.group.typical
        demand = self._demand(record.group, records.detail_for(row, record.detail), unix_time)
        records.read_waiting(record, row, demand, self._site, unix_time)
        if record.job is not job or record.order != order:
            self._has_changed = True
        if record.shares != shares:
            self._count_limits(shares, -1)
            self._count_limits(record.shares, 1)
        if row.priority == "0" and row.reason == demands.BAD_CONSTRAINTS:
            self.bad_constraints.add(record)

    def _demand(self, group: Group, detail: JobDetail | None, unix_time: float) -> Demand:
        if (demand := group.demands.get(detail)) is None:
            demand = demands.read_demand(group.request, detail, self._site, unix_time)
            self._valid_until = min(self._valid_until, demand.valid_until)
            demand = demand._replace(shape=self._shapes.setdefault(demand.shape, demand.shape))
            group.demands[detail] = demand
        return demand

    def _count_limits(self, shares: Shares, step: int) -> None:
        for limit, _ in shares:
            self.limits[limit] += step
            if not self.limits[limit]:
                del self.limits[limit]

    def _put_in_order(self) -> None:
        """Sort the jobs as Slurm serves them. That is quick, because nearly all are in order already."""
        if self._removed:
            self._ordered = list(filterfalse(self._removed.__contains__, self._ordered))
            self._removed = set()
        self._ordered.sort(key=_ORDER)
        stand_ins = self._join_components()
        jobs = [job for record in self._ordered if (job := stand_ins.get(record, record.job))]
        if jobs != self.jobs:
            self.jobs = jobs

    def _join_components(self) -> dict[Waiting, Job | None]:
        """Return each heterogeneous job as one job for its first component, and None for the others."""
        components = defaultdict(list)
        for record in sorted(self._components, key=_ORDER):
            components[record.het_job].append(record)
        stand_ins: dict[Waiting, Job | None] = dict.fromkeys(self._components)
        before, self._het_jobs = self._het_jobs, {}
        for leader, parts in components.items():
            job = functools.reduce(_joined, (part.job for part in parts if part.job))._replace(id=leader)
            stand_ins[parts[0]] = self._het_jobs[leader] = (
                before[leader] if before.get(leader) == job else job
            )
        return stand_ins

    def _steered(self) -> dict[str, Steering]:
        steered = {}
        groups = (group for group in self.by_group if group.steering)
        for record in sorted((each for group in groups for each in self.by_group[group]), key=_ORDER):
            assert record.job and record.group.steering
            steered[record.het_job or record.job.id] = record.group.steering
        return steered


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
