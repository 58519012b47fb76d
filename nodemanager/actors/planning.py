"""The daemon's side of the wishlist: when a new one is needed, and whether its launches are admitted."""

import math
from collections.abc import Sequence

from nodemanager.actors import messages as m
from nodemanager.actors.context import Context
from nodemanager.actors.keeper import Keeper
from nodemanager.actors.wishlist import WishlistActor
from nodemanager.model.records import NodeRecord
from nodemanager.model.snapshot import Snapshot
from nodemanager.model.wishlist import Verdict, Wishlist
from nodemanager.policy.limits.budget import Accounts, Spending, budget_cap
from nodemanager.policy.limits.ledger import Cap, LaunchOption, Ledger, Scope
from nodemanager.policy.plan.min_nodes import floors
from nodemanager.policy.plan.planner import PlanInput

_SOONEST_REVIEW = 0.01
_SERVED = (Verdict.STARTING, Verdict.BOOTING)


class Planning:
    def __init__(
        self, context: Context, keeper: Keeper, records: Sequence[NodeRecord], dry_run: bool
    ) -> None:
        self._context, self._keeper, self._dry_run = context, keeper, dry_run
        self._clock = context.daemon.clock
        self._actor = WishlistActor.start(context.daemon.runtime, context.daemon.actor_ref, context.recorder)
        ended = (record for record in records if record.ended_at is not None)
        self.accounts = Accounts(context.settings.timezone, ended, self._clock.unix_time())
        self.wishlist = Wishlist()
        self.review_at = math.inf
        self.planned_at = self._clock.monotonic()
        """No later than the moment at which the caps were taken for the wishlist."""
        self._other_changes = 0
        self._planned = -1
        self._at_rest = False
        """The wishlist is empty, and stays so for any fleet until a job comes."""
        self._asked: PlanInput | None = None
        self._calendar_review_in = math.inf

    @property
    def _version(self) -> int:
        return self._keeper.version + self._context.fleet.others_version + self._other_changes

    def outdate(self) -> None:
        self._other_changes += 1

    def suspend(self) -> None:
        self._actor.tell(m.Plan(self._version, None))

    def read(self, before: Snapshot, snapshot: Snapshot) -> None:
        if self._context.supply.saw_templates(snapshot):
            self._context.fleet.touch_offers(self._context.supply.restock())
            self.outdate()
        same_queue = snapshot.waiting is before.waiting or snapshot.waiting == before.waiting
        budgeted = self._context.settings.limits.budget and snapshot.running != before.running
        if not same_queue or snapshot.headroom != before.headroom or budgeted:
            self.outdate()

    def is_current(self, snapshot: Snapshot) -> bool:
        """If the wishlist is not, a new one is asked for."""
        if self._at_rest and not snapshot.waiting and self._asked is None:
            self._planned, self.planned_at = self._version, self._clock.monotonic()
        if self._planned != self._version and self._asked is None:
            self.planned_at = self._clock.monotonic()
            self._asked = self._situation(snapshot)
            self._actor.tell(m.Plan(self._version, self._asked))
        return self._planned == self._version

    def accept(self, planned: m.Planned) -> bool:
        """A wishlist for an outdated fleet is dropped, with its launches."""
        asked, self._asked = self._asked, None
        assert asked is not None
        if planned.version != self._version or self._context.fleet.has_changes:
            return False
        wishlist = planned.wishlist
        if orders := [LaunchOption(launch.offer, launch.zone, launch.count) for launch in wishlist.launches]:
            cap = Ledger(asked.caps, asked.ours).blocker(orders)
            if cap:
                raise AssertionError(f"the plan would break a limit: {cap.reason}")
        self.wishlist, self._planned = wishlist, planned.version
        review_in = min(wishlist.review_in, self._calendar_review_in)
        self.review_at = self._clock.monotonic() + max(review_in, _SOONEST_REVIEW)
        self._at_rest = not asked.waiting and not asked.floors and review_in == math.inf
        if self._context.settings.scheduler.explain_to_users:
            self._context.scheduler.tell(m.Annotate(_notes(wishlist)))
        return True

    def spending(self, snapshot: Snapshot) -> Spending:
        return self.accounts.spending(self._context.fleet.nodes, snapshot.running, self._clock.unix_time())

    def caps(self, snapshot: Snapshot) -> list[Cap]:
        context = self._context
        caps = context.supply.caps(need_templates=not self._dry_run)
        for cloud in filter(None, context.sources.stale):
            caps.append(Cap(f"cloud {cloud} has not been listed lately", scope=Scope(cloud=cloud)))
        if budget := context.settings.limits.budget:
            boot_time, unix_time = context.supply.figures.usual_boot_time(), self._clock.unix_time()
            caps.append(budget_cap(budget, self.spending(snapshot), snapshot.waiting, boot_time, unix_time))
        return caps

    def _situation(self, snapshot: Snapshot) -> PlanInput:
        context, unix_time = self._context, self._clock.unix_time()
        minimums, self._calendar_review_in = floors(context.settings, unix_time)
        if context.settings.limits.budget:
            self._calendar_review_in = min(self._calendar_review_in, self.accounts.month.end - unix_time)
        return PlanInput(
            market=context.supply.market,
            waiting=snapshot.waiting,
            caps=self.caps(snapshot),
            ours=tuple(self._keeper.capacities.values()),
            others=tuple(context.fleet.others.values()),
            headroom=snapshot.headroom,
            floors=minimums,
            unix_time=unix_time,
            boot_time=context.supply.figures.usual_boot_time(),
            caveats=snapshot.caveats,
            ended=snapshot.ended,
        )


def _notes(wishlist: Wishlist) -> dict[str, str]:
    """Few are written at each poll, so the jobs that get no node come first."""
    unserved: dict[str, str] = {}
    served: dict[str, str] = {}
    for job, _, verdict in wishlist.results:
        if job.id not in served and job.id not in unserved:
            notes = served if verdict.kind in _SERVED else unserved
            notes[job.id] = f"{verdict.kind}: {verdict.reason}"
    return unserved | served
