"""What is carried from one plan to the next: each claim's clock, and what has been spent on each job."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nodemanager.model.demand import Job
from nodemanager.model.machines import OfferKey
from nodemanager.model.wishlist import JobVerdict, Verdict

_AFTER_RESTART_S = 30.0
"""The time that a job still gets if its deadline passed while no daemon ran."""


class Charge(NamedTuple):
    """What a waiting job has cost without starting. The journal stores the fields by position."""

    cost: float = 0.0
    """The cost of the nodes that were kept for the job, and no longer are."""
    failures: int = 0
    """The times that the job had nodes and did not start."""
    forgiven: bool = False
    """Whether the job has once left a node unused. That can be chance, as when its owner holds it."""
    shortages: int = 0
    """The times that the cloud gave the job only some of its nodes."""
    long_waits: int = 0
    """The times that the job gave up its idle nodes, because it waited too long for others at a limit."""
    backoff_until_mono: float | None = None
    """The time at which the latest back-off ends. `reason` and `setting` are for its verdict."""
    reason: str = ""
    setting: str = ""
    nodes: frozenset[str] = frozenset()
    """The nodes that the job does not claim again."""
    offers: tuple[OfferKey, ...] = ()
    """The offers on which the job has failed, the latest last."""

    def is_backed_off(self, now_mono: float) -> bool:
        return self.backoff_until_mono is not None and self.backoff_until_mono > now_mono


class KeptNode(NamedTuple):
    """One of our nodes that was kept for a job and has run none since. The journal stores the fields too."""

    job_id: str
    price: float
    charged_from_mono: float
    ready_since_mono: float | None = None
    """The time since which the node has been ready and claimed, by this job or by others before it."""
    given_up: bool = False
    """Whether the job has been charged for leaving the node. The node's cost runs on until it is gone."""

    def cost(self, now_mono: float) -> float:
        return self.price * (now_mono - self.charged_from_mono) / 3600


class FirstBlocked(NamedTuple):
    """The first job in the queue that waits for busy nodes under a limit."""

    job_id: str
    since_mono: float


@dataclass(frozen=True, slots=True)
class StoredClaims:
    """The clocks that survive a restart. The journal stores these fields."""

    deadlines_mono: Mapping[str, float] = field(default_factory=dict)
    """For each job that has capacity on ready nodes, the time by which it must have started."""
    charges: Mapping[str, Charge] = field(default_factory=dict)
    kept: Mapping[str, KeptNode] = field(default_factory=dict)
    """The nodes that are charged to jobs, by name."""
    first_blocked: FirstBlocked | None = None


@dataclass(frozen=True, slots=True)
class ClaimTimers(StoredClaims):
    """The clocks of promise 10. Every mapping but `kept` is by job id."""

    queue: Sequence[Job] = ()
    """The whole queue, if any job has a node. The next plan then sees which jobs have left it."""
    partly_booted: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The nodes of each job that needs several and waits for some of them to boot."""

    def backed_off(self, now_mono: float) -> dict[str, JobVerdict]:
        return {
            job_id: JobVerdict(Verdict.BLOCKED, charge.reason, setting=charge.setting)
            for job_id, charge in self.charges.items()
            if charge.is_backed_off(now_mono)
        }

    def next_end_mono(self, now_mono: float) -> float:
        ends = (charge.backoff_until_mono for charge in self.charges.values())
        future = (end for end in ends if end is not None and end > now_mono)
        return min([*self.deadlines_mono.values(), *future], default=math.inf)

    def costs(self, now_mono: float) -> dict[str, float]:
        """Return what each job that has a charge has cost so far."""
        costs = {job_id: charge.cost for job_id, charge in self.charges.items()}
        for kept in self.kept.values():
            if kept.job_id in costs:
                costs[kept.job_id] += kept.cost(now_mono)
        return costs

    def restarted(self) -> "ClaimTimers":
        """Return these timers with every claim's clock restarted, as after stale data. Charges stay."""
        kept = {name: each._replace(ready_since_mono=None) for name, each in self.kept.items()}
        return ClaimTimers(charges=self.charges, kept=kept, first_blocked=self.first_blocked)

    def to_store(self) -> StoredClaims:
        """Return the part that a restart must not lose. The next plan finds the booting nodes again."""
        kept = {
            name: each
            for name, each in self.kept.items()
            if each.ready_since_mono is not None or each.job_id in self.charges
        }
        return StoredClaims(self.deadlines_mono, self.charges, kept, self.first_blocked)

    @classmethod
    def restored(cls, stored: StoredClaims, shift_s: float, now_mono: float) -> "ClaimTimers":
        """Return an earlier daemon's timers, whose monotonic times are `shift_s` behind ours."""

        def ours(at_mono: float | None) -> float | None:
            return None if at_mono is None else at_mono + shift_s

        deadlines = {
            job_id: deadline + shift_s if deadline + shift_s > now_mono else now_mono + _AFTER_RESTART_S
            for job_id, deadline in stored.deadlines_mono.items()
        }
        charges = {
            job_id: charge._replace(backoff_until_mono=ours(charge.backoff_until_mono))
            for job_id, charge in stored.charges.items()
        }
        kept = {
            name: each._replace(
                charged_from_mono=each.charged_from_mono + shift_s,
                ready_since_mono=ours(each.ready_since_mono),
            )
            for name, each in stored.kept.items()
        }
        first = stored.first_blocked
        if first:
            first = first._replace(since_mono=first.since_mono + shift_s)
        return cls(deadlines, charges, kept, first)
