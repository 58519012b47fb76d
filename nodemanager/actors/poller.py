"""What the scheduler and cloud actors share: a regular poll, and noticing when its data is too old."""

import math
from abc import abstractmethod
from typing import Generic, TypeVar

from nodemanager.actors.runtime.actor import Actor, Alarm, Ref, Runtime
from nodemanager.actors.runtime.workers import WorkerPool
from nodemanager.core.events import CallEnded, WentStale
from nodemanager.model.errors import NodeManagerError, StandingBy, Throttled
from nodemanager.model.ports import Watchable

T = TypeVar("T")

STALE_AFTER_POLLS = 5
_GAP_PER_READ_TIME = 2.0
"""Polls are at least this many times as far apart as a read takes."""
_LONGEST_THROTTLE_S = 300.0


class Poller(Actor, Generic[T]):
    """Polls a source on a fixed grid of ticks, and skips ticks while reads are slow.

    If the source is a model, the poller sleeps through the polls that would find no change.
    """

    workers: WorkerPool
    cloud: str | None = None
    """The cloud that is polled. None stands for the scheduler."""
    topic: str
    counter: str
    shortest_gap_s: float
    """The least time from one read to an extra read that `read_soon` asks for."""

    def __init__(
        self, runtime: Runtime, daemon: Ref, source: object, period_s: float, polls_before_sleep: int
    ) -> None:
        """It sleeps only after so many polls without a change, so that rules which count polls get them."""
        super().__init__(runtime)
        self.daemon = daemon
        self.polls = 0
        self.latest: T | None = None
        self.period_s = period_s
        self._watchable = source if isinstance(source, Watchable) else None
        self._polls_before_sleep = polls_before_sleep
        self._first_tick_mono = self.clock.monotonic()
        self._next_tick = 0
        self._ticks_per_poll = 1
        self._unchanged_polls = self._failures = 0
        self._reading = self._read_again = self._asleep = False
        self._extra_read_from_mono = -math.inf
        self._poll_timer = Alarm(self, self._poll)
        self._extra_read_timer = Alarm(self, self.read_now)
        self._stale_timer = Alarm(self, lambda: self.daemon.tell(WentStale(self.cloud)))

    @abstractmethod
    def read(self) -> T:
        """Read the source. This runs on a worker."""

    @abstractmethod
    def publish(self, value: T, began_at_mono: float) -> None:
        """Tell the daemon what was read."""

    def delay_after_s(self, failures: int) -> float:
        """Return the least time until the next poll, after so many failed reads in a row."""
        return 0.0

    def has_work(self) -> bool:
        """Return whether something is waiting for the next poll, so that the poller must not sleep."""
        return False

    def on_poll(self) -> None:
        """Do what is done once for each regular poll, just before its read."""

    def on_start(self) -> None:
        self._go_stale_after(self.clock.monotonic())
        self._poll()

    def read_soon(self) -> None:
        """Make an extra read once `shortest_gap_s` allows it, unless reads are failing."""
        self.wake()
        if not self._failures:
            self._extra_read_timer.set_by(max(self._extra_read_from_mono, self.clock.monotonic()))

    def read_now(self) -> None:
        self.wake()
        self._extra_read_timer.clear()
        if self._reading:
            self._read_again = True
            return
        self._reading = True
        self.workers.call(self._timed_read, self._on_read)

    def wake(self) -> None:
        """End a sleep. The polls that it slept through count as made."""
        if not self._asleep:
            return
        self._asleep = False
        ticks = (self.clock.monotonic() - self._first_tick_mono) / self.period_s
        due = max(math.ceil(ticks - 1e-9), self._next_tick)
        if due > self._next_tick:
            self.polls += due - self._next_tick
            self._extra_read_from_mono = self._time_of(due - 1) + self.shortest_gap_s
        self._next_tick = due
        self._go_stale_after(self._time_of(due - 1))
        self._poll_timer.set(self._time_of(due))

    def stay_awake(self) -> None:
        """End a sleep, and make as many polls before the next one as if the source had changed."""
        self._unchanged_polls = 0
        self.wake()

    def _time_of(self, tick: int) -> float:
        return self._first_tick_mono + tick * self.period_s

    def _shelf_life_s(self) -> float:
        return STALE_AFTER_POLLS * self._ticks_per_poll * self.period_s

    def _go_stale_after(self, read_began_mono: float) -> None:
        self._stale_timer.set(read_began_mono + self._shelf_life_s())

    def _poll(self) -> None:
        self._schedule(self._next_tick + self._ticks_per_poll, self.clock.monotonic())
        if not self._reading:
            self.polls += 1
            self._unchanged_polls += 1
            self.on_poll()
            self.read_now()

    def _schedule(self, tick: int, after_mono: float) -> None:
        """Set the next poll for this tick, or for the first tick after the given time if that is later."""
        self._next_tick = max(tick, math.floor((after_mono - self._first_tick_mono) / self.period_s) + 1)
        self._poll_timer.set(self._time_of(self._next_tick))

    def _timed_read(self) -> tuple[float, T]:
        return self.clock.monotonic(), self.read()

    def _on_read(self, outcome: tuple[float, T] | NodeManagerError) -> None:
        self._reading = False
        again, self._read_again = self._read_again, False
        if isinstance(outcome, NodeManagerError):
            self._on_failure(outcome)
            return
        began_at_mono, value = outcome
        now_mono = self.clock.monotonic()
        took_s = now_mono - began_at_mono
        too_old = took_s > self._shelf_life_s()
        self._ticks_per_poll = max(math.ceil(_GAP_PER_READ_TIME * took_s / self.period_s), 1)
        if self._poll_timer.at_mono > now_mono + (self._ticks_per_poll + 1) * self.period_s:
            # The next poll was put off at the old pace, and the data would go stale at the new one.
            self._schedule(0, now_mono + (self._ticks_per_poll - 1) * self.period_s)
        self._extra_read_from_mono = now_mono + max(self.shortest_gap_s, took_s)
        if too_old:
            self.read_soon()
            return
        if self._failures:
            self._failures = 0
            self.daemon.tell(CallEnded(self.topic))
        if value is not self.latest:
            self._unchanged_polls = 0
        self.latest = value
        self.publish(value, began_at_mono)
        if again:
            self.read_soon()
        elif self._watchable and self._unchanged_polls >= self._polls_before_sleep:
            self._sleep(self._watchable)
        if not self._asleep:
            self._go_stale_after(began_at_mono)

    def _on_failure(self, error: NodeManagerError) -> None:
        self._failures += 1
        self._unchanged_polls = 0
        if isinstance(error, StandingBy):
            self.daemon.tell(CallEnded(self.topic))
            if self.latest is None:
                self._stale_timer.clear()  # There is no data to grow old.
            return
        self.daemon.tell(CallEnded(self.topic, error, self.counter, self.cloud))
        asked_s = min(error.retry_after, _LONGEST_THROTTLE_S) if isinstance(error, Throttled) else 0
        self._schedule(
            self._next_tick, self.clock.monotonic() + max(self.delay_after_s(self._failures), asked_s)
        )

    def _sleep(self, source: Watchable) -> None:
        idle = (
            self._ticks_per_poll == 1 and self._extra_read_timer.at_mono == math.inf and not self.has_work()
        )
        if idle and source.watch(self.latest, lambda: self.soon(self.wake)):
            self._asleep = True
            self._poll_timer.clear()
            self._stale_timer.clear()
