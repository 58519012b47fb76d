"""What the scheduler and cloud actors share: a steady poll, and knowing when its data is too old."""

import math
from abc import abstractmethod
from typing import Generic, TypeVar

from nodemanager.actors.messages import Ref, Trouble, WentStale
from nodemanager.actors.runtime.actor import Actor, Alarm, Runtime
from nodemanager.actors.runtime.workers import WorkerPool
from nodemanager.model.errors import NodeManagerError, Throttled
from nodemanager.model.ports import Watchable

T = TypeVar("T")

STALE_AFTER_POLLS = 5
_SLOWNESS = 2.0
"""Polls are at least this many times as far apart as a read takes."""


class Poller(Actor, Generic[T]):
    """Polls fall on a fixed grid. A modelled source lets it sleep over those that would find no change."""

    lane: WorkerPool
    cloud: str | None = None
    topic: str
    counter: str
    soonest: float
    """The least time from one read to a read that was asked for."""

    def __init__(self, runtime: Runtime, daemon: Ref, source: object, period: float, settle: int) -> None:
        """It sleeps only after `settle` polls without change, so that whatever counts polls has them."""
        super().__init__(runtime)
        self.daemon = daemon
        self.polls = 0
        self.latest: T | None = None
        self._watchable = source if isinstance(source, Watchable) else None
        self._period, self._settle = period, settle
        self._origin = self.clock.monotonic()
        self._next_tick = 0
        self._stride = 1
        self._unchanged = self._failures = 0
        self._reading = self._read_again = self._asleep = False
        self._rested_at = -math.inf
        self._tick = Alarm(self, self._poll)
        self._extra = Alarm(self, self.read_now)
        self._expiry = Alarm(self, lambda: self.daemon.tell(WentStale(self.cloud)))

    @abstractmethod
    def read(self) -> T:
        """Runs on the lane."""

    @abstractmethod
    def publish(self, value: T, began: float) -> None: ...

    def delay_after(self, failures: int) -> float:
        return 0.0

    def has_work(self) -> bool:
        return False

    def on_poll(self) -> None:
        """A regular poll is about to begin."""

    def on_start(self) -> None:
        self._expire_after(self.clock.monotonic())
        self._poll()

    def refresh(self) -> None:
        self.wake()
        if not self._failures:
            self._extra.set_by(max(self._rested_at, self.clock.monotonic()))

    def read_now(self) -> None:
        self.wake()
        self._extra.clear()
        if self._reading:
            self._read_again = True
            return
        self._reading = True
        self.lane.call(self._timed_read, self._on_read)

    def wake(self) -> None:
        """The polls slept over count as made."""
        if self._asleep:
            self._asleep = False
            due = max(
                math.ceil((self.clock.monotonic() - self._origin) / self._period - 1e-9), self._next_tick
            )
            if due > self._next_tick:
                self.polls += due - self._next_tick
                self._rested_at = self._time_of(due - 1) + self.soonest
            self._next_tick = due
            self._expire_after(self._time_of(due - 1))
            self._tick.set(self._time_of(due))

    def _time_of(self, tick: int) -> float:
        return self._origin + tick * self._period

    def _expire_after(self, began: float) -> None:
        self._expiry.set(began + STALE_AFTER_POLLS * self._stride * self._period)

    def _poll(self) -> None:
        self._schedule(self._next_tick + self._stride, self.clock.monotonic())
        if not self._reading:
            self.polls += 1
            self._unchanged += 1
            self.on_poll()
            self.read_now()

    def _schedule(self, tick: int, after: float) -> None:
        self._next_tick = max(tick, math.floor((after - self._origin) / self._period) + 1)
        self._tick.set(self._time_of(self._next_tick))

    def _timed_read(self) -> tuple[float, T]:
        return self.clock.monotonic(), self.read()

    def _on_read(self, outcome: tuple[float, T] | NodeManagerError) -> None:
        self._reading = False
        again, self._read_again = self._read_again, False
        if isinstance(outcome, NodeManagerError):
            self._on_failure(outcome)
            return
        began, value = outcome
        now = self.clock.monotonic()
        too_old = now - began > STALE_AFTER_POLLS * self._stride * self._period
        self._stride = max(math.ceil(_SLOWNESS * (now - began) / self._period), 1)
        if self._tick.at > now + (self._stride + 1) * self._period:
            # The next poll was put off at the old pace, and the data would go stale at the new one.
            self._schedule(0, now + (self._stride - 1) * self._period)
        self._rested_at = now + max(self.soonest, now - began)
        if too_old:
            self.refresh()
            return
        if self._failures:
            self._failures = 0
            self.daemon.tell(Trouble(self.topic, None))
        if value is not self.latest:
            self._unchanged = 0
        self.latest = value
        self._expire_after(began)
        self.publish(value, began)
        if again:
            self.refresh()
        elif self._watchable and self._unchanged >= self._settle:
            self._sleep(self._watchable)

    def _on_failure(self, error: NodeManagerError) -> None:
        self._failures += 1
        self._unchanged = 0
        self.daemon.tell(Trouble(self.topic, str(error), self.counter, self.cloud))
        asked = min(error.retry_after, 300) if isinstance(error, Throttled) else 0
        self._schedule(self._next_tick, self.clock.monotonic() + max(self.delay_after(self._failures), asked))

    def _sleep(self, source: Watchable) -> None:
        idle = self._stride == 1 and self._extra.at == math.inf and not self.has_work()
        if idle and source.watch(self.latest, lambda: self.soon(self.wake)):
            self._asleep = True
            self._tick.clear()
            self._expiry.clear()
