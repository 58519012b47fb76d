"""One node's clocks. It hears only of changes, and wakes by itself when a clock runs out."""

from typing import Any

from nodemanager.actors import messages as m
from nodemanager.actors.runtime.actor import Actor, Alarm, Runtime
from nodemanager.policy.node import timeouts


class MonitorActor(Actor):
    def __init__(self, runtime: Runtime, daemon: m.Ref, launched_at: float) -> None:
        super().__init__(runtime)
        self._daemon = daemon
        self._born = self.clock.monotonic() - max(self.clock.unix_time() - launched_at, 0)
        self._clocks = timeouts.Clocks()
        self._seen: m.Observation | None = None
        self._stale_since: float | None = None
        self._time_stale = 0.0
        self._alarm = Alarm(self, self._judge)

    def on_receive(self, message: Any) -> None:
        match message:
            case m.Observation():
                self._observe(message)
            case _:
                super().on_receive(message)

    def on_stop(self) -> None:
        self._alarm.clear()

    def _observe(self, seen: m.Observation) -> None:
        now = self.clock.monotonic()
        if self._stale_since is not None:
            self._time_stale += now - self._stale_since
        self._stale_since = None if seen.fresh else now
        self._seen = seen
        self._clocks = timeouts.wind(self._clocks, seen.node, seen.poll, now - self._time_stale)
        self._judge()

    def _judge(self) -> None:
        assert self._seen is not None
        now, node = self.clock.monotonic(), self._seen.node
        if self._seen.fresh:
            moment = timeouts.Moment(now - self._time_stale, now - self._born, self.clock.unix_time())
            judgement = timeouts.judge(node, self._clocks, self._seen.terms, moment)
        else:
            judgement = timeouts.Judgement("what is known of it is stale, so its clocks stand still")
        self._alarm.set(now + judgement.review_in)
        idle = self._clocks.idle
        idle_since = None if idle is None else idle + self._time_stale
        self._daemon.tell(m.Judged(node, judgement, now, idle_since, self._clocks.first_idle_poll))
