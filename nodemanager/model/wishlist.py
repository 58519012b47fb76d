"""The planner's result: what to launch, which nodes to keep, and a verdict for every waiting job."""

import math
from bisect import bisect_left
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from itertools import chain, starmap
from operator import attrgetter
from typing import NamedTuple

from nodemanager.model.caps import Cap
from nodemanager.model.demand import Job, positions_of
from nodemanager.model.machines import Offer, OfferKey
from nodemanager.model.moves import Consolidation

AssignedJobs = Sequence[tuple[Job, int]]
"""The jobs that a plan puts on one node, each with its number of copies."""
PlainResult = tuple[Job, int, "JobVerdict"]
"""The fields of a JobResult."""


class Verdict(StrEnum):
    """The kinds of verdict on a waiting job."""

    STARTING = "starting"
    """The job fits on a node that is up."""
    BOOTING = "booting"
    """The job fits on a node that is booting, or is being launched."""
    BLOCKED = "blocked"
    """A limit, a pause or a back-off stops the launch that the job needs."""
    NOT_READY = "not_ready"
    """More nodes would not help the job."""
    IMPOSSIBLE = "impossible"
    """No size can ever run the job."""

    @property
    def has_nodes(self) -> bool:
        return self is Verdict.STARTING or self is Verdict.BOOTING


class JobVerdict(NamedTuple):
    """What the plan does for a job, and why."""

    kind: Verdict
    reason: str
    """The verdict as a clause about the job, for people: "it is held"."""
    nodes: tuple[str, ...] = ()
    """The nodes that the job claims. A VM that is still to be launched has no name yet."""
    setting: str = ""
    """The key in the configuration file that blocks the job, if one does."""
    caps: tuple[Cap, ...] = ()
    """Every cap that blocks the job. `setting` is that of the first."""

    @classmethod
    def blocked_by(cls, caps: Sequence[Cap]) -> "JobVerdict":
        reason = "; ".join(dict.fromkeys(cap.reason for cap in caps))
        return cls(Verdict.BLOCKED, reason, (), caps[0].setting, tuple(caps))

    @property
    def cap(self) -> Cap | None:
        return self.caps[0] if self.caps else None

    @property
    def settings(self) -> list[str]:
        """The keys in the configuration file that block the job."""
        return list(filter(None, dict.fromkeys([self.setting, *(cap.setting for cap in self.caps)])))


class JobResult(NamedTuple):
    """The verdict on some copies of a job. The tasks of an array may get several."""

    job: Job
    copies: int
    verdict: JobVerdict


class Gap(NamedTuple):
    """Some jobs in a row that the planner passed over, because it had refused a like job before each."""

    after: int
    """The number of results in `Wishlist.examined` that come before them."""
    positions: range
    refusals: Mapping[Hashable, JobVerdict]
    """The verdict on each group of like jobs that was refused since the last gap."""


class PassedOver(NamedTuple):
    """The jobs that the planner passed over."""

    queue: Sequence[Job]
    groups: Sequence[Hashable]
    """The group of each job in the queue."""
    gaps: Sequence[Gap]

    def alternating_with(
        self, examined: Sequence[JobResult]
    ) -> Iterator[tuple[Sequence[JobResult], Iterable[PlainResult]]]:
        """Yield pairs: some examined results, and those of the jobs that were passed over after them.

        Consume each pair before taking the next, since they share one table of verdicts.
        """
        done = 0
        for gap, verdicts in self._gaps_with_verdicts():
            stretch = slice(gap.positions.start, gap.positions.stop)
            jobs, refusals = self.queue[stretch], map(verdicts.__getitem__, self.groups[stretch])
            yield (
                examined[done : gap.after],
                zip(jobs, map(attrgetter("copies"), jobs), refusals, strict=True),
            )
            done = gap.after
        yield examined[done:], ()

    def results_of(self, job_ids: Collection[str]) -> Iterator[JobResult]:
        positions = list(positions_of(job_ids, self.queue))
        for gap, verdicts in self._gaps_with_verdicts():
            first, end = (
                bisect_left(positions, gap.positions.start),
                bisect_left(positions, gap.positions.stop),
            )
            yield from self._results_at(positions[first:end], verdicts)

    def _gaps_with_verdicts(self) -> Iterator[tuple[Gap, Mapping[Hashable, JobVerdict]]]:
        verdicts: dict[Hashable, JobVerdict] = {}
        for gap in self.gaps:
            verdicts.update(gap.refusals)
            yield gap, verdicts

    def _results_at(
        self, positions: Iterable[int], verdicts: Mapping[Hashable, JobVerdict]
    ) -> list[JobResult]:
        queue, groups = self.queue, self.groups
        return [JobResult(queue[each], queue[each].copies, verdicts[groups[each]]) for each in positions]


class JobNote(NamedTuple):
    """What a job's owner is told about its verdict, with `explain_to_users`."""

    kind: Verdict
    setting: str
    text: str


class Claim(NamedTuple):
    """What keeps a node from being shut down as idle: a waiting job, jobs to be moved, or `min_nodes`."""

    reason: str
    """The claim as a clause for people: "job 12 is waiting for it"."""
    job_id: str | None = None
    """The first job that waits for the node. None if no waiting job keeps it."""


@dataclass(frozen=True, slots=True)
class Launch:
    """The new VMs of one offer in one zone."""

    offer: Offer
    zone: str
    loads: Sequence[AssignedJobs]
    """For each VM, the jobs that it is meant for. A VM for `min_nodes` has none."""
    ranks: Sequence[int]
    """For each VM, its position in the order in which the plan filled its new VMs."""
    why: str = ""
    """Why this offer was chosen, as a clause. It is empty if the VMs are only for `min_nodes`."""
    all_or_nothing: bool = False
    """Whether the VMs are for one job, which needs them all."""

    @property
    def count(self) -> int:
        return len(self.loads)


@dataclass(frozen=True)
class Wishlist:
    """One plan for the whole queue."""

    launches: Sequence[Launch] = ()
    claimed: Mapping[str, Claim] = field(default_factory=dict)
    """The nodes to keep, by name."""
    to_reclaim: Mapping[str, str] = field(default_factory=dict)
    """The idle nodes that must go, each with the id of the job that needs its place under a limit."""
    examined: Sequence[JobResult] = ()
    """The results that the planner worked out: those of every job that has nodes, and every other verdict at
    least once. A long queue has far fewer of these than of `results`."""
    review_in_s: float = math.inf
    """The time after which the same queue and fleet would give another plan."""
    to_drain: Mapping[str, str] = field(default_factory=dict)
    """The nodes that must take no more jobs, and go once they are empty, each with the reason."""
    first_blocked: str | None = None
    """The id of the first job that a limit would admit once some busy nodes have gone."""
    keep_on_vms: frozenset[str] = frozenset()
    """The jobs that the plan puts on our nodes, but that could also spread over the site's own."""
    steered: Mapping[str, frozenset[OfferKey]] = field(default_factory=dict)
    """For each job that `steer_jobs` applies to and that has nodes of ours, the offers of those nodes."""
    moves: Mapping[str, JobVerdict] = field(default_factory=dict)
    """For each node whose jobs are to move, the verdict on the job that is furthest from having room."""
    consolidation: Consolidation | None = None
    """The nodes that are worth emptying, if any are."""
    passed_over: PassedOver | None = None

    @cached_property
    def results(self) -> Sequence[JobResult]:
        """The results of all waiting jobs, in the order of the queue."""
        if not self.passed_over:
            return self.examined
        results: list[JobResult] = []
        for examined, passed_over in self.passed_over.alternating_with(self.examined):
            results += examined
            results += starmap(JobResult, passed_over)
        return results

    def each_result(self) -> Iterable[PlainResult]:
        """Go through `results` once, without the time and memory that listing them takes."""
        if not self.passed_over:
            return self.examined
        return chain.from_iterable(chain.from_iterable(self.passed_over.alternating_with(self.examined)))

    @property
    def result_count(self) -> int:
        gaps = self.passed_over.gaps if self.passed_over else ()
        return len(self.examined) + sum(len(gap.positions) for gap in gaps)

    def results_of(self, job_ids: Collection[str]) -> list[JobResult]:
        """Return the results of these jobs, without working out those of the whole queue."""
        results = [result for result in self.examined if result.job.id in job_ids]
        if self.passed_over and len({result.job.id for result in results}) < len(job_ids):
            results += self.passed_over.results_of(job_ids)
        return results
