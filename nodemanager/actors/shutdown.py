"""The shutdown actor: takes one node through the steps of its shutdown, as reads and timers allow."""

from typing import Any

from nodemanager.actors.runtime.actor import Actor, Alarm, Ref, Runtime
from nodemanager.core.actions import Observe, SetDesiredChange
from nodemanager.core.events import NodeDrained, NodeGone, TerminationDue
from nodemanager.model.snapshot import Change
from nodemanager.policy.node.shutdown_steps import ShutdownTimers, Step, advance


class ShutdownActor(Actor):
    """One for each node that is being shut down. The rules are in policy/node/shutdown_steps.py."""

    def __init__(self, runtime: Runtime, daemon: Ref, scheduler: Ref) -> None:
        super().__init__(runtime)
        self._daemon, self._scheduler = daemon, scheduler
        self._timers = ShutdownTimers()
        self._seen: Observe | None = None
        self._desired_change: Change | None = None
        self._alarm = Alarm(self, self._advance, batched=True)

    def on_receive(self, message: Any) -> None:
        match message:
            case Observe():
                self._seen = message
                self._advance()
            case _:
                super().on_receive(message)

    def on_stop(self) -> None:
        self._alarm.clear()

    def _advance(self) -> None:
        seen = self._seen
        assert seen is not None
        node, now_mono, random = seen.node, self.clock.monotonic(), self.runtime.random
        step, self._timers, wake_at_mono = advance(
            self._timers, node, seen.rules.policy, now_mono, random, fresh=seen.fresh, paused=seen.paused
        )
        change = None if isinstance(step, Step) else step
        if change != self._desired_change:
            self._desired_change = change
            self._scheduler.tell(SetDesiredChange(node.name, change))
        if step is Step.CONFIRM:
            self._daemon.tell(NodeDrained(node))
        elif step is Step.TERMINATE:
            self._daemon.tell(TerminationDue(node.name))
        elif step is Step.DONE:
            self._daemon.tell(NodeGone(node))
        self._alarm.clear()
        self._alarm.set(wake_at_mono)
