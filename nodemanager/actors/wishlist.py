"""Turns a queue and a numbered version of the fleet into a wishlist, and keeps the clocks of claims."""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from typing import Any

from nodemanager.actors import messages as m
from nodemanager.actors.journal import Recorder
from nodemanager.actors.runtime.actor import Actor, Runtime
from nodemanager.model.records import Kind, name_jobs
from nodemanager.model.wishlist import Availability, Verdict, Wishlist
from nodemanager.policy.node.liveness import policy_of
from nodemanager.policy.plan import claims
from nodemanager.policy.plan.planner import PlanInput, plan
from nodemanager.settings.schema import Policy

_JOBS_NAMED = 100


class WishlistActor(Actor):
    def __init__(self, runtime: Runtime, daemon: m.Ref, recorder: Recorder) -> None:
        super().__init__(runtime)
        self._daemon, self._recorder = daemon, recorder
        self._claims = claims.Claims()
        self._logged: set[str] = set()

    def on_receive(self, message: Any) -> None:
        match message:
            case m.Plan(_, None):
                self._claims = claims.Claims(lapses=self._claims.lapses)
            case m.Plan(version, situation) if situation:
                wishlist = self._plan(situation)
                self._log_waits(wishlist)
                self._daemon.tell(m.Planned(version, wishlist))
            case _:
                super().on_receive(message)

    def _plan(self, situation: PlanInput) -> Wishlist:
        now = self.clock.monotonic()
        settings = situation.market.settings

        @cache
        def pools() -> dict[str, str]:
            return {
                each.name: each.place.pool
                for each in situation.ours
                if each.availability <= Availability.BOOTING
            }

        def policy_on(node: str) -> Policy | None:
            return policy_of(settings, pools()[node]) if node in pools() else None

        while True:
            barred = self._claims.barred(now)
            steered = self._claims.steer(situation.waiting)
            wishlist = plan(replace(situation, waiting=steered), barred)
            self._claims = claims.review(
                self._claims, wishlist.results, policy_on, settings.policy, now, situation.unix_time
            )
            if self._claims.barred(now).keys() <= barred.keys():
                review_in = min(wishlist.review_in, self._claims.review_at(now) - now)
                return replace(wishlist, review_in=review_in)

    def _log_waits(self, wishlist: Wishlist) -> None:
        """Each reason once, for as long as any job waits for it."""
        waits = (Verdict.BLOCKED, Verdict.IMPOSSIBLE)
        reasons = {verdict.reason for result in wishlist.results if (verdict := result.verdict).kind in waits}
        news, self._logged = reasons - self._logged, reasons
        jobs: dict[str, dict[str, None]] = defaultdict(dict)
        for job, _, verdict in wishlist.results if news else ():
            if verdict.reason in news:
                jobs[verdict.reason][job.id] = None
        for reason, waiting in jobs.items():
            ids = list(waiting)
            self._recorder.decide(Kind.WAIT, f"{name_jobs(ids)}: {reason}", jobs=ids[:_JOBS_NAMED])
