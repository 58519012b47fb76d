"""The `cost` report: what VMs cost, split into work, boot and idle time.

The total and the boot time follow from the VMs' lifetimes. Work is metered while the daemon runs, and idle
time is the rest.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from nodemanager.core.view import View
from nodemanager.model.demand import RunningJob
from nodemanager.model.records import NodeRecord, Sample, Series
from nodemanager.reports import Report
from nodemanager.reports.cost_table import PARTS

GroupBy = Literal["pool", "size", "account", "user"]
NOTE = "These are list prices or configured prices, not the cloud's invoice."
NOBODY = "(none)"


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


def work_done(view: View, start: float, end: float, slack_s: float) -> Iterator[tuple[Payer, float]]:
    """Yield what each busy node cost from `start` to `end`, shared among the jobs now on it by their CPUs.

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
            shares = [(job.cpus or 1) / len(job.nodes) for job in jobs]
            if per_share := record.cost_between(since, end) / sum(shares):
                for job, share in zip(jobs, shares, strict=True):
                    yield Payer(record.pool, record.size, job.account, job.user), share * per_share


def cost(
    records: Sequence[NodeRecord], work: Iterable[tuple[Payer, float]], by: GroupBy, start: float, end: float
) -> Report:
    """Return the cost from `start` to `end`, with a row for each pool, size, account or user.

    A boot is charged to the job that the VM was launched for. Idle time has a pool and a size, but no user.
    """
    rows: dict[str, dict[str, float]] = defaultdict(lambda: dict.fromkeys(PARTS, 0.0))
    after_boot: dict[Payer, float] = defaultdict(float)
    for record in records:
        lifetime = record.cost_between(start, end)
        boot = lifetime if record.ready_at is None else record.cost_between(start, min(end, record.ready_at))
        rows[getattr(record, by)]["boot"] += boot
        after_boot[Payer(record.pool, record.size)] += lifetime - boot
    for payer, amount in work:
        # Work on a VM whose record the journal has lost is left out, because the total lacks that VM too.
        pool_and_size = Payer(payer.pool, payer.size)
        amount = min(amount, after_boot[pool_and_size])
        after_boot[pool_and_size] -= amount
        rows[getattr(payer, by)]["work"] += amount
    for pool_and_size, amount in after_boot.items():
        rows[getattr(pool_and_size, by)]["idle"] += amount
    table = [{"name": name or NOBODY, **_with_total(parts)} for name, parts in rows.items()]
    table = sorted((row for row in table if row["total"]), key=lambda row: (-row["total"], row["name"]))
    total = _with_total({part: sum(row[part] for row in table) for part in PARTS})
    spot = _spot(records, start, end)
    return {"by": by, "start": start, "end": end, "rows": table, "total": total, "spot": spot, "note": NOTE}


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
