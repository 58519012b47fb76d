"""One node's exit. It takes each step as the reads allow, and repeats a termination until it has worked."""

import math
from typing import Any

from nodemanager.actors import messages as m
from nodemanager.actors.runtime.actor import Actor, Alarm, Runtime
from nodemanager.model.fleet import Cause
from nodemanager.model.snapshot import Change
from nodemanager.policy.limits.backoff import back_off
from nodemanager.policy.node.shutdown_steps import Step, next_step

_REMINDER = 120.0
"""Between terminations that the cloud has accepted, for as long as it lists the VM."""


class ShutdownActor(Actor):
    def __init__(self, runtime: Runtime, daemon: m.Ref, scheduler: m.Ref) -> None:
        super().__init__(runtime)
        self._daemon, self._scheduler = daemon, scheduler
        self._seen: m.Observation | None = None
        self._change: Change | None = None
        self._drained_at: float | None = None
        self._attempts = 0
        self._attempted_at = self._retry_at = -math.inf
        self._alarm = Alarm(self, self._advance)

    def on_receive(self, message: Any) -> None:
        match message:
            case m.Observation():
                self._seen = message
                self._advance()
            case _:
                super().on_receive(message)

    def on_stop(self) -> None:
        self._alarm.clear()

    def _advance(self) -> None:
        seen = self._seen
        assert seen is not None and seen.node.shutdown is not None
        self._alarm.clear()
        step = next_step(seen.node, seen.node.shutdown, seen.terms.policy)
        if not seen.fresh or (seen.paused and step is not Step.DONE):
            step = Step.WAIT
        change = None if isinstance(step, Step) else step
        if change != self._change:
            self._change = change
            self._scheduler.tell(m.Want(seen.node.name, change))
        if step is not Step.CONFIRM:
            self._drained_at = None
        if step is Step.CONFIRM:
            self._confirm(
                seen, seen.terms.policy.drain_grace if seen.node.shutdown.cause is Cause.IDLE else 0
            )
        elif step is Step.TERMINATE:
            self._terminate(seen)
        elif step is Step.DONE:
            self._daemon.tell(m.Left(seen.node))

    def _confirm(self, seen: m.Observation, grace: float) -> None:
        if self._drained_at is None:
            self._drained_at = self.clock.monotonic()
        if self.clock.monotonic() < self._drained_at + grace:
            self._alarm.set(self._drained_at + grace)
        else:
            self._daemon.tell(m.AskAgain(seen.node))

    def _terminate(self, seen: m.Observation) -> None:
        now = self.clock.monotonic()
        if not seen.node.vms:
            return
        if now >= self._due(seen):
            self._daemon.tell(m.AskToTerminate(seen.node.name))
            self._attempted_at = now
            self._retry_at = now + back_off(self._attempts, 3, 60, self.runtime.random)
            self._attempts += 1
        self._alarm.set(self._due(seen))

    def _due(self, seen: m.Observation) -> float:
        """A VM that the cloud shows going needs only a reminder; one that it shows running, a retry."""
        going = seen.node.termination_accepted and seen.node.listings_not_running
        return self._attempted_at + _REMINDER if going else self._retry_at
