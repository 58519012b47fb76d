"""The wishlist actor: runs the planner on request, and logs why jobs wait."""

from typing import Any

from nodemanager.actors.journal import Recorder
from nodemanager.actors.runtime.actor import Actor, Ref, Runtime
from nodemanager.core.actions import RequestPlan
from nodemanager.core.events import Planned
from nodemanager.core.waits import new_waits
from nodemanager.policy.plan.claims import plan_with_claims


class WishlistActor(Actor):
    """The rules are in policy/plan/."""

    def __init__(self, runtime: Runtime, daemon: Ref, recorder: Recorder) -> None:
        super().__init__(runtime)
        self._daemon, self._recorder = daemon, recorder
        self._logged_waits: set[str] = set()

    def on_receive(self, message: Any) -> None:
        match message:
            case RequestPlan(revision, inputs, claims):
                claims, wishlist = plan_with_claims(claims, inputs, self.clock.monotonic())
                waits, self._logged_waits = new_waits(wishlist, self._logged_waits, self.clock.unix_time())
                for decision in waits:
                    self._recorder.record(decision)
                if waits:
                    self._recorder.flush()
                self._daemon.tell(Planned(revision, wishlist, claims))
            case _:
                super().on_receive(message)
