"""What the daemon can buy at this moment, and what stands in the way."""

import math
from collections.abc import Mapping
from random import Random
from typing import Any

from nodemanager.actors.journal import Recorder
from nodemanager.core.view import Pause
from nodemanager.model.fleet import Cause, Node
from nodemanager.model.machines import Machine, Offer, OfferKey
from nodemanager.model.ports import Clock
from nodemanager.model.records import Fact, Kind
from nodemanager.model.snapshot import Snapshot
from nodemanager.policy.learned_sizes import LearnedSizes
from nodemanager.policy.limits.backoff import Backoffs
from nodemanager.policy.limits.breaker import Breaker
from nodemanager.policy.limits.ledger import Cap, Scope, limit_caps
from nodemanager.policy.node.liveness import policy_of
from nodemanager.policy.offers import make_offers
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.settings.schema import Settings

PAUSES = "pauses"


class Supply:
    def __init__(
        self, settings: Settings, clock: Clock, recorder: Recorder, facts: Mapping[str, Any], random: Random
    ) -> None:
        self._settings, self._clock, self._recorder = settings, clock, recorder
        self.figures = LearnedSizes(settings, facts)
        self.setbacks = Backoffs(random)
        self.pauses = [Pause(*pause) for pause in facts.get(PAUSES, ())]
        self._limits = limit_caps(settings)
        self._boots = Breaker("failed to boot")
        self._youth = Breaker("fell sick soon after booting")
        self._partitions: Mapping[OfferKey, frozenset[str]] = {}
        self._machines: Mapping[OfferKey, Mapping[str, Machine]] = {}
        self._offers: dict[OfferKey, Offer] = {}
        self.restock()

    def offer_for(self, node: Node) -> Offer | None:
        return self._offers.get(node.place.offer)

    def is_outdated(self, node: Node) -> bool:
        return node.record.revision not in ("", self.figures.revision(node.record.pool))

    def is_paused(self, pool: str) -> bool:
        return any(pause.pool in (None, pool) for pause in self.pauses)

    def boots_badly(self, pool: str) -> bool:
        return self._boots.distrusts(pool)

    def set_pauses(self, pauses: list[Pause]) -> None:
        self.pauses = pauses
        self._recorder.store(Fact(PAUSES, [list(pause) for pause in pauses]))

    def caps(self, need_templates: bool) -> list[Cap]:
        """The pauses come first, so that a job which one of them stops is told so."""
        now = self._clock.monotonic()
        caps = [Cap(_paused(pause), "pause", Scope(pool=pause.pool)) for pause in self.pauses]
        caps += [*self._limits, *self.setbacks.caps(now), *self._boots.caps(now), *self._youth.caps(now)]
        for pool, size, spot in self._without_templates if need_templates else ():
            reason = f"the scheduler has no template for size {size} of pool {pool}"
            caps.append(Cap(reason, scope=Scope(pool=pool, size=size, spot=spot)))
        return caps

    def review_at(self, planned_at: float) -> float:
        """When a cap that was in force at that time next ends by itself, which may be past."""
        now = self._clock.monotonic()
        pauses = (now + pause.until - self._clock.unix_time() for pause in self.pauses if pause.until)
        others = (timed.review_at(planned_at) for timed in (self.setbacks, self._boots, self._youth))
        return min([*pauses, *others], default=math.inf)

    def saw_templates(self, snapshot: Snapshot) -> bool:
        """True if it is time to `restock`."""
        if (snapshot.partitions, snapshot.machines) == (self._partitions, self._machines):
            return False
        self._partitions, self._machines = snapshot.partitions, snapshot.machines
        return True

    def learn_from(self, node: Node) -> bool:
        """From a node's first report. True if it is time to `restock`."""
        report, offer = node.report, self.offer_for(node)
        if report is None or report.invalid or not report.dynamic or offer is None or self.is_outdated(node):
            return False
        if offer.key in self._machines:
            return False
        has = report.machine.capacity
        fact = self.figures.reported(node.record.pool, node.record.size, has)
        if fact is None:
            return False
        self._recorder.store(fact)
        if has[:2] == offer.machine.capacity[:2]:
            return False
        reason = f"size {offer.key.size} has {has.cpus} CPUs and {has.memory_mib} MiB of usable memory"
        self._recorder.decide(Kind.LEARN, reason, [node.name])
        return True

    def booted(self, node: Node, timed: bool) -> None:
        if timed and node.record.pool in self._settings.pools:
            longest = policy_of(self._settings, node.record.pool).boot_timeout
            seconds = min(max(self._clock.unix_time() - node.record.launched_at, 0), longest)
            self._recorder.store(self.figures.booted(node.record.pool, seconds))
        if self._boots.succeeded(node.place):
            self._recorder.decide(Kind.RECOVER, f"size {node.record.size} boots again", [node.name])

    def proved_sound(self, node: Node) -> bool:
        """It ran a job, or idled out in good health. True if that lifts a cap."""
        return self._youth.succeeded(node.place)

    def note_exit(self, node: Node, cause: Cause) -> bool:
        """Draw the lesson from why a node leaves. True if it is a failed boot."""
        record, now = node.record, self._clock.monotonic()
        policy, age = policy_of(self._settings, record.pool), self._clock.unix_time() - record.launched_at
        news, failed_boot = None, False
        if not record.cloud:
            return False
        if any(vm.sold_out for vm in node.vms):
            news = self.setbacks.sold_out(node.place, policy, now)
        elif record.ready_at is None and cause in (
            Cause.BOOT_FAILED,
            Cause.STOPPED,
            Cause.LOST,
            Cause.UNHEALTHY,
        ):
            news, failed_boot = self._boots.failed(node.place, now - age, policy, now), True
        elif record.spot and cause in (Cause.INTERRUPTED, Cause.STOPPED, Cause.LOST):
            news = self.setbacks.reclaimed(node.place, now)
        elif cause is Cause.UNHEALTHY and age < 2 * policy.boot_timeout:
            news = self._youth.failed(node.place, now - age, policy, now)
        elif cause is Cause.IDLE:
            self.proved_sound(node)
        if news:
            self._recorder.decide(Kind.PROBLEM, news)
        return failed_boot

    def restock(self) -> set[OfferKey]:
        """Make the offers anew, and say which have changed."""
        offers = make_offers(self._settings, self.figures.capacities, self._partitions, self._machines)
        self.market = OfferIndex(self._settings, offers)
        before, self._offers = self._offers, {offer.key: offer for offer in offers}
        self._without_templates = [key for key in self._offers if key not in self._partitions]
        return {o.key for o in offers if o != before.get(o.key) or o.zoned != before[o.key].zoned}


def _paused(pause: Pause) -> str:
    what = f"pool {pause.pool}" if pause.pool else "nodemanager"
    return f"{what} is paused by {pause.by}{f': {pause.reason}' if pause.reason else ''}"
