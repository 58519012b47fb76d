"""The plan: jobs claim room in the scheduler's order, and each is deducted before the next is tested."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from nodemanager.model.demand import EndedJob, Job, JobComponent, Shape
from nodemanager.model.wishlist import Availability, JobResult, JobVerdict, NodeCapacity, Verdict, Wishlist
from nodemanager.policy.limits.ledger import Cap
from nodemanager.policy.plan.cordoned import ClosedRooms
from nodemanager.policy.plan.existing import Search
from nodemanager.policy.plan.launch_window import Flow
from nodemanager.policy.plan.min_nodes import keep_floor
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.packing import Packer
from nodemanager.policy.plan.purchase import Buyer, could_run, ruling_for

_NO_POOLS: frozenset[str] = frozenset()
_DEFERRED = JobVerdict(Verdict.NOT_READY, "its begin time is more than one boot away")


@dataclass(frozen=True, slots=True)
class PlanInput:
    market: OfferIndex
    waiting: Sequence[Job]
    caps: Sequence[Cap] = ()
    ours: Collection[NodeCapacity] = ()
    """One for every VM that is or may be billed."""
    others: Collection[NodeCapacity] = ()
    headroom: Mapping[str, float] = field(default_factory=dict)
    floors: Mapping[str, int] = field(default_factory=dict)
    """`min_nodes`, by pool."""
    unix_time: float = 0.0
    boot_time: float = 0.0
    caveats: Mapping[str, str] = field(default_factory=dict)
    """By job, a clause to add to its verdict."""
    ended: Sequence[EndedJob] = ()


def plan(situation: PlanInput, barred: Mapping[str, JobVerdict] | None = None) -> Wishlist:
    """Jobs that are `barred`, by id, get that ruling and no room."""
    wishlist = _Planner(situation, barred or {}).run()
    if not wishlist.launches:
        return wishlist
    s = situation
    return Flow(s.market, wishlist, s.ours, s.ended, s.unix_time, s.boot_time).pace()


def _with_caveat(result: JobResult, caveat: str | None) -> JobResult:
    if not caveat:
        return result
    return result._replace(verdict=result.verdict._replace(reason=f"{result.verdict.reason}; {caveat}"))


class _Headroom:
    """What is left under the scheduler's own limits."""

    def __init__(self, left: Mapping[str, float]) -> None:
        self.left = dict(left)

    def allows(self, job: Job) -> tuple[int, str]:
        """How many copies of the job could run, and the limit that stops the others."""
        copies, tightest = job.copies, ""
        for name, each in job.quotas:
            if each > 0 and self.left.get(name, math.inf) < each * copies:
                copies, tightest = max(int(self.left[name] // each), 0), name
        return copies, tightest

    def take(self, job: Job, copies: int) -> None:
        for name, each in job.quotas:
            if name in self.left:
                self.left[name] -= each * copies


class _Planner:
    def __init__(self, situation: PlanInput, barred: Mapping[str, JobVerdict]) -> None:
        self._situation = situation
        self._barred = barred
        self._buyer = Buyer(situation.market, situation.ours, situation.others, situation.caps)
        self._headroom = _Headroom(situation.headroom)
        pools = situation.market.settings.pools
        self._burst_after = {name: p.policy.burst_after for name, p in pools.items() if p.policy.burst_after}
        self._static_could_run: dict[Shape, bool] = {}
        self._refused: dict[tuple[Shape, frozenset[str]], JobVerdict] = {}
        self._hopeless: dict[int, tuple[JobVerdict, int]] = {}
        """By the identity of a shape: its refusal, which stands for as long as there are so many rooms."""
        self._outcomes: list[JobResult] = []
        self._position = 0
        self._backlog: list[tuple[int, JobComponent, int]] | None = None
        self._packer: Packer | None = None
        self._review_in = math.inf

    @cached_property
    def _closed(self) -> ClosedRooms:
        return ClosedRooms(self._situation.ours, self._situation.market, self._situation.unix_time)

    def run(self) -> Wishlist:
        if self._situation.waiting:
            self._serve_all()
        if caveats := self._situation.caveats:
            self._outcomes = [_with_caveat(o, caveats.get(o.job.id)) for o in self._outcomes]
        claimed = {}
        if self._situation.waiting:
            for room in self._buyer.rooms.all:
                if room.load and room.berth.name:
                    claimed[room.berth.name] = f"job {room.load[0][0].id} is waiting for it"
        for pool, floor in self._situation.floors.items():
            for name in keep_floor(self._buyer, self._situation.ours, pool, floor, claimed):
                claimed.setdefault(name, f"pools.{pool}.min_nodes is {floor}")
        return Wishlist(
            self._buyer.launches(), claimed, self._buyer.to_reclaim, self._outcomes, self._review_in
        )

    def _serve_all(self) -> None:
        results, hopeless, rooms = self._outcomes, self._hopeless, self._buyer.rooms.all
        for position, job in enumerate(self._situation.waiting):
            self._position = position
            if (job.not_ready or job.begin_at or self._barred) and (verdict := self._not_now(job)):
                results.append(JobResult(job, job.copies, verdict))
            elif job.quotas:
                self._serve_within_quotas(job)
            elif (known := hopeless.get(id(job.shape))) and known[1] == len(rooms):
                results.append(JobResult(job, job.copies, known[0]))
            else:
                self._serve(job, job.copies)

    def _not_now(self, job: Job) -> JobVerdict | None:
        if job.not_ready:
            return JobVerdict(Verdict.NOT_READY, job.not_ready)
        if (early := job.begin_at - self._situation.boot_time - self._situation.unix_time) > 0:
            self._review_in = min(self._review_in, early)
            return _DEFERRED
        return self._barred.get(job.id)

    def _serve_within_quotas(self, job: Job) -> None:
        copies, tightest = self._headroom.allows(job)
        self._headroom.take(job, self._serve(job, copies))
        if copies < job.copies:
            verdict = JobVerdict(Verdict.NOT_READY, f"it waits for room under {tightest}")
            self._outcomes.append(JobResult(job, job.copies - copies, verdict))

    def _serve(self, job: Job, copies: int) -> int:
        """Find room for so many copies, and say for how many it was found."""
        rooms = self._buyer.rooms
        search, left = rooms.search(job.shape), copies
        component = search and search.component
        while left:
            if search and (found := search.claim(job, left)):
                room, count = found
                room.verdict = room.verdict or ruling_for([room])
                self._outcomes.append(JobResult(job, count, room.verdict))
                left -= count
                continue
            if self._closed.open_one(job, self._buyer.rooms):
                continue
            too_soon = self._too_soon(job) if self._burst_after else _NO_POOLS
            if self._refused and (refusal := self._refused.get((job.shape, too_soon))):
                self._outcomes.append(JobResult(job, left, refusal))
                if not self._burst_after:
                    self._hopeless[id(job.shape)] = refusal, len(rooms.all)
                break
            if component and self._buyer.buy_one(component, too_soon, self._packer_here):
                continue
            if component and self._closed.open_one(job, self._buyer.rooms, at_any_price=True):
                continue
            if self._buyer.has_spare():
                self._look_ahead()
            if verdict := self._buyer.place_whole(job, too_soon):
                self._outcomes.append(JobResult(job, 1, verdict))
                left -= 1
            elif not self._closed.open_one(job, self._buyer.rooms, at_any_price=True):
                self._refused[job.shape, too_soon] = self._buyer.refusal(job, too_soon)
        return copies - left

    def _too_soon(self, job: Job) -> frozenset[str]:
        """The pools whose `burst_after` still has this job wait for a static node."""
        waited = self._situation.unix_time - max(job.submitted_at, job.begin_at)
        left = {pool: delay - waited for pool, delay in self._burst_after.items() if delay > waited}
        if not left:
            return _NO_POOLS
        if job.shape not in self._static_could_run:
            static = [berth for berth in self._situation.others if berth.availability == Availability.READY]
            self._static_could_run[job.shape] = all(could_run(component, static) for component in job.shape)
        if not self._static_could_run[job.shape]:
            return _NO_POOLS
        self._review_in = min(self._review_in, *left.values())
        return frozenset(left)

    def _packer_here(self) -> Packer:
        self._packer = self._packer or Packer(self._situation.market, self._look_ahead())
        self._packer.reach(self._position)
        return self._packer

    def _look_ahead(self) -> list[tuple[int, JobComponent, int]]:
        """Find, once, which of the one-node jobs from here on will have no room unless some is bought."""
        if self._backlog is None:
            rooms, headroom = self._buyer.rooms.copy(), _Headroom(self._headroom.left)
            backlog = self._backlog = []
            spent: set[Search] = set()
            for place, job in enumerate(self._situation.waiting[self._position :], self._position):
                if (job.not_ready or job.begin_at or self._barred) and self._not_now(job):
                    continue
                if not (search := rooms.search(job.shape)) or (self._burst_after and self._too_soon(job)):
                    continue
                left = job.copies
                if job.quotas:
                    left, _ = headroom.allows(job)
                    headroom.take(job, left)
                while left and search not in spent and (found := search.claim(job, left)):
                    left -= found[1]
                if left:
                    spent.add(search)
                    backlog.append((place, search.component, left))
            self._buyer.wanted_later = {room.berth.name for room in rooms.all if room.load}
        return self._backlog
