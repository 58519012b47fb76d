"""The `cost` report: what VMs cost, split into work, boot and idle time.

The total and the boot time follow from the VMs' lifetimes. Work is metered while the daemon runs, and idle
time is the rest.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from nodemanager.core.view import View
from nodemanager.model.demand import RunningJob, array_of, cost_shares
from nodemanager.model.records import LEAST_BILLED_S, NodeRecord, Sample, Series
from nodemanager.reports import Report
from nodemanager.reports.cost_table import PARTS

GroupBy = Literal["pool", "size", "account", "user", "job", "day", "month"]
NOTE = "These are list prices or configured prices, not the cloud's invoice."
NOBODY = "(none)"

Rows = dict[str, dict[str, float]]
"""The work, boot and idle costs of each group, by its name."""


class Payer(NamedTuple):
    """The pool, size, account and user that a cost is charged to. The journal stores them by position."""

    pool: str
    size: str
    account: str = ""
    user: str = ""


class DailyWork(NamedTuple):
    """The cost of the work that was metered in one day, from the Unix time `start` to `metered_until`."""

    start: float
    metered_until: float
    work: dict[Payer, float]

    @classmethod
    def from_sample(cls, sample: Sample) -> "DailyWork":
        until, rows = sample.value
        work = {Payer(pool, size, account, user): amount for pool, size, account, user, amount in rows}
        return cls(sample.at, until, work)

    def to_sample(self) -> Sample:
        rows = [[*payer, amount] for payer, amount in self.work.items()]
        return Sample(Series.WORK, self.start, [self.metered_until, rows])


def work_done(
    view: View, start: float, end: float, slack_s: float
) -> Iterator[tuple[RunningJob, Payer, float]]:
    """Yield what each busy node cost from `start` to `end`, shared among the jobs that are now on it.

    Up to `slack_s` before a node's first job counts as work too. That makes up for the time between the last
    sample and the end of its last job, which is never metered.
    """
    jobs_on: dict[str, list[RunningJob]] = defaultdict(list)
    for job in view.snapshot.running:
        for name in job.nodes:
            jobs_on[name].append(job)
    for each in view.nodes:
        record = each.node.record
        jobs = jobs_on.get(record.name)
        if jobs and record.ready_at is not None:
            since = max(start, record.ready_at, min(job.started_at for job in jobs) - slack_s)
            if amount := record.cost_between(since, end):
                for job, share in zip(jobs, cost_shares(jobs, each.node.resources), strict=True):
                    yield job, Payer(record.pool, record.size, job.account, job.user), share * amount


def rows_by(
    field: str, records: Sequence[NodeRecord], days: Iterable[DailyWork], start: float, end: float
) -> Rows:
    """Return a row for each pool, size, account or user.

    A boot is charged to the job that the VM was launched for. Idle time has a pool and a size, but no user.
    """
    rows = _no_rows()
    after_boot: dict[Payer, float] = defaultdict(float)
    for record in records:
        boot = record.boot_cost_between(start, end)
        rows[getattr(record, field)]["boot"] += boot
        after_boot[Payer(record.pool, record.size)] += record.cost_between(start, end) - boot
    for day in days:
        for payer, amount in day.work.items():
            # Work on a VM whose record the journal has lost is left out, because the total lacks that VM too.
            pool_and_size = Payer(payer.pool, payer.size)
            amount = min(amount, after_boot[pool_and_size])
            after_boot[pool_and_size] -= amount
            rows[getattr(payer, field)]["work"] += amount
    for pool_and_size, amount in after_boot.items():
        rows[getattr(pool_and_size, field)]["idle"] += amount
    return rows


def rows_by_job(
    work: Mapping[str, float],
    records: Sequence[NodeRecord],
    days: Iterable[DailyWork],
    start: float,
    end: float,
) -> Rows:
    """Return a row for each job or array. Work that no job's record covers goes with the idle time."""
    rows, total = _no_rows(), _summed(rows_by("pool", records, days, start, end))
    for record in records:
        rows[array_of(record.booted_for)]["boot"] += record.boot_cost_between(start, end)
    recorded = sum(work.values())
    scale = min(total["work"] / recorded, 1.0) if recorded else 0.0
    for job_id, amount in work.items():
        rows[array_of(job_id)]["work"] += scale * amount
    rows[""]["work"] = max(total["work"] - recorded, 0.0)
    rows[""]["idle"] = total["idle"]
    return rows


def rows_by_period(
    periods: Mapping[str, tuple[float, float]], records: Sequence[NodeRecord], days: Sequence[DailyWork]
) -> Rows:
    """Return a row for each day or month. `periods` has their starts and ends, in order."""
    starts = [start for start, _ in periods.values()]
    records_of: list[list[NodeRecord]] = [[] for _ in starts]
    for record in records:
        first = max(bisect_right(starts, record.launched_at) - 1, 0)
        last = (
            len(starts) if record.ended_at is None else bisect_right(starts, record.ended_at + LEAST_BILLED_S)
        )
        for index in range(first, last):
            records_of[index].append(record)
    rows = {}
    for (name, (start, end)), alive in zip(periods.items(), records_of, strict=True):
        work = (day for day in days if start <= day.start < end)
        rows[name] = _summed(rows_by("pool", alive, work, start, end))
    return rows


def cost(rows: Rows, records: Sequence[NodeRecord], by: GroupBy, start: float, end: float) -> Report:
    """Return the report on these rows. Days and months stay in order; otherwise the largest is first."""
    table = [{"name": name or NOBODY, **_with_total(parts)} for name, parts in rows.items()]
    if by not in ("day", "month"):
        table = sorted((row for row in table if row["total"]), key=lambda row: (-row["total"], row["name"]))
    total = _with_total({part: sum(row[part] for row in table) for part in PARTS})
    spot = _spot(records, start, end)
    return {"by": by, "start": start, "end": end, "rows": table, "total": total, "spot": spot, "note": NOTE}


def _no_rows() -> Rows:
    return defaultdict(lambda: dict.fromkeys(PARTS, 0.0))


def _summed(rows: Rows) -> dict[str, float]:
    return {part: sum(row[part] for row in rows.values()) for part in PARTS}


def _spot(records: Sequence[NodeRecord], start: float, end: float) -> Report | None:
    """Return what spot has saved against the same sizes on demand, or None if no spot VM has run."""
    spot = [record for record in records if record.spot and record.cost_between(start, end)]
    if not spot:
        return None
    discount = sum(record.spot_discount_between(start, end) for record in spot)
    lost_work = sum(record.lost_work_between(start, end) for record in records)
    amounts = {
        "cost": sum(record.cost_between(start, end) for record in spot),
        "discount": discount,
        "lost_work": lost_work,
        "saved": discount - lost_work,
    }
    reclaims = sum(record.reclaimed and start <= (record.ended_at or start) < end for record in spot)
    return {key: round(amount, 6) for key, amount in amounts.items()} | {"reclaims": reclaims}


def _with_total(parts: dict[str, float]) -> Report:
    rounded = {part: round(amount, 6) for part, amount in parts.items()}
    return rounded | {"total": round(sum(rounded.values()), 6)}
