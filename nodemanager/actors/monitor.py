"""The monitor actor: holds one node's timers, and has the node assessed when it changes or one runs out."""

from typing import Any

from nodemanager.actors.runtime.actor import Actor, Alarm, Ref, Runtime
from nodemanager.core.actions import Observe
from nodemanager.core.events import NodeAssessed
from nodemanager.policy.node import timeouts
from nodemanager.policy.node.timers import NodeTimers, update_timers


class MonitorActor(Actor):
    """One for each node. The rules are in policy/node/timeouts.py."""

    def __init__(self, runtime: Runtime, daemon: Ref, timers: NodeTimers) -> None:
        super().__init__(runtime)
        self._daemon = daemon
        self._timers = timers
        self._seen: Observe | None = None
        self._alarm = Alarm(self, self._assess, batched=True)

    def on_receive(self, message: Any) -> None:
        match message:
            case Observe():
                self._seen = seen = message
                now_mono = self.clock.monotonic()
                self._timers = update_timers(self._timers, seen.node, seen.poll, seen.fresh, now_mono)
                self._assess()
            case _:
                super().on_receive(message)

    def on_stop(self) -> None:
        self._alarm.clear()

    def _assess(self) -> None:
        assert self._seen is not None
        node, now = self._seen.node, self.now()
        assessment = timeouts.assess(node, self._timers, self._seen.rules, now)
        self._alarm.set(now.mono + assessment.review_in_s)
        self._daemon.tell(NodeAssessed(node, assessment, self._timers, now.mono))
