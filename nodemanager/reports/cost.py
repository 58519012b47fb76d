"""What VMs cost, and how much of that went to work, to booting and to standing idle.

The whole, and the boots, follow from the VMs' lifetimes. Work is metered, and idle is the rest.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from nodemanager.core.view import View
from nodemanager.model.demand import RunningJob
from nodemanager.model.records import NodeRecord, Sample, Series
from nodemanager.policy.limits.budget import cost_between
from nodemanager.reports import Report
from nodemanager.reports.cost_table import PARTS

By = Literal["pool", "size", "account", "user"]
NOTE = "These are the configured prices, not the cloud's invoice."
NOBODY = "(none)"


class Payer(NamedTuple):
    pool: str
    size: str
    account: str = ""
    user: str = ""


class Day(NamedTuple):
    start: float
    metered_until: float
    work: dict[Payer, float]

    @classmethod
    def of(cls, sample: Sample) -> "Day":
        until, rows = sample.value
        return cls(sample.at, until, {Payer(*payer): amount for *payer, amount in rows})

    def sample(self) -> Sample:
        rows = [[*payer, amount] for payer, amount in self.work.items()]
        return Sample(Series.WORK, self.start, [self.metered_until, rows])


def work_done(view: View, start: float, end: float, slack: float) -> Iterator[tuple[Payer, float]]:
    """The price of each busy node over that span, shared among the jobs now on it by their CPUs.

    Up to `slack` seconds before its first job count too, as a like time after its last goes unseen.
    """
    jobs_on: dict[str, list[RunningJob]] = defaultdict(list)
    for job in view.snapshot.running:
        for name in job.nodes:
            jobs_on[name].append(job)
    for each in view.nodes:
        record = each.node.record
        if record.ready_at is not None and (jobs := jobs_on.get(record.name)):
            since = max(start, record.ready_at, min(job.started_at for job in jobs) - slack)
            shares = [(job.cpus or 1) / len(job.nodes) for job in jobs]
            if per_share := cost_between(record, since, end) / sum(shares):
                for job, share in zip(jobs, shares, strict=True):
                    yield Payer(record.pool, record.size, job.account, job.user), share * per_share


def cost(
    records: Sequence[NodeRecord], work: Iterable[tuple[Payer, float]], by: By, start: float, end: float
) -> Report:
    """A boot is charged to the job that it was for. Idle time has a pool and a size, but no user."""
    rows: dict[str, dict[str, float]] = defaultdict(lambda: dict.fromkeys(PARTS, 0.0))
    served: dict[Payer, float] = defaultdict(float)
    for record in records:
        whole = cost_between(record, start, end)
        boot = whole if record.ready_at is None else cost_between(record, start, min(end, record.ready_at))
        rows[getattr(record, by)]["boot"] += boot
        served[Payer(record.pool, record.size)] += whole - boot
    for payer, amount in work:
        # Work on a VM that the journal has lost is not part of the whole.
        amount = min(amount, served[place := Payer(payer.pool, payer.size)])
        served[place] -= amount
        rows[getattr(payer, by)]["work"] += amount
    for place, amount in served.items():
        rows[getattr(place, by)]["idle"] += amount
    table = [{"name": name or NOBODY, **_added_up(parts)} for name, parts in rows.items()]
    table = sorted((row for row in table if row["total"]), key=lambda row: (-row["total"], row["name"]))
    total = _added_up({part: sum(row[part] for row in table) for part in PARTS})
    return {"by": by, "start": start, "end": end, "rows": table, "total": total, "note": NOTE}


def _added_up(parts: dict[str, float]) -> Report:
    rounded = {part: round(amount, 6) for part, amount in parts.items()}
    return rounded | {"total": round(sum(rounded.values()), 6)}
