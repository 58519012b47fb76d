"""One thread and a heap of timers, on the real clock or on a virtual one."""

import heapq
import itertools
import math
import queue
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

Callback = Callable[[], None]


class ScheduledCall:
    """A callback that waits in the loop's heap."""

    __slots__ = ("callback",)

    def __init__(self, callback: Callback) -> None:
        self.callback: Callback | None = callback

    def cancel(self) -> None:
        self.callback = None


class Loop(ABC):
    """Implements the Clock port. Only `post` and `stop` may be called from another thread."""

    def __init__(self) -> None:
        self._timers: list[tuple[float, int, ScheduledCall]] = []
        self._order = itertools.count()
        self._sweep_at = 1024
        self._posted: queue.SimpleQueue[Callback] = queue.SimpleQueue()
        self._stopping = False

    @abstractmethod
    def monotonic(self) -> float: ...

    @abstractmethod
    def unix_time(self) -> float: ...

    def call_later(self, delay_s: float, callback: Callback) -> ScheduledCall:
        return self.call_at(self.monotonic() + delay_s, callback)

    def call_at(self, at_mono: float, callback: Callback) -> ScheduledCall:
        if len(self._timers) > self._sweep_at:
            # Cancelled timers that are far off would otherwise pile up for as long as `max_age`.
            self._timers[:] = sorted(entry for entry in self._timers if entry[2].callback)
            self._sweep_at = 2 * len(self._timers) + 1024
        timer = ScheduledCall(callback)
        heapq.heappush(self._timers, (at_mono, next(self._order), timer))
        return timer

    def post(self, callback: Callback) -> None:
        """Run `callback` on the loop's thread. Safe in a signal handler."""
        self._posted.put(callback)

    def stop(self) -> None:
        self._stopping = True
        self.post(lambda: None)

    def next_due(self) -> float:
        while self._timers and self._timers[0][2].callback is None:
            heapq.heappop(self._timers)
        return self._timers[0][0] if self._timers else math.inf


class RealLoop(Loop):
    """The loop on the real clocks."""

    def monotonic(self) -> float:
        return time.monotonic()

    def unix_time(self) -> float:
        return time.time()

    def run(self, until: Callable[[], bool] = lambda: False) -> None:
        """Run until `stop`, or `until` holds. Timers and posted callbacks take turns, so neither starves."""
        while not self._stopping and not until():
            if self.next_due() <= self.monotonic():
                self._fire_next()
            callback: Callback | None = None
            with suppress(queue.Empty):
                callback = self._posted.get(timeout=min(max(self.next_due() - self.monotonic(), 0), 3600))
            if callback:
                callback()

    def _fire_next(self) -> None:
        if callback := heapq.heappop(self._timers)[2].callback:
            callback()


class VirtualLoop(Loop):
    """The loop on a clock that jumps from one timer to the next, for tests and simulations."""

    def __init__(self, epoch: float = 0.0) -> None:
        super().__init__()
        self._now = 0.0
        self.epoch = epoch
        """The Unix time at virtual time zero. Changing it steps the wall clock."""

    def monotonic(self) -> float:
        return self._now

    def unix_time(self) -> float:
        return self.epoch + self._now

    def run_until(self, at_mono: float) -> None:
        """Run until this time, or until `stop`. With an infinite time, run until no timer is left."""
        self._stopping = False
        timers, posted = self._timers, self._posted
        while not self._stopping:
            if not posted.empty():
                posted.get()()
            elif timers and timers[0][0] <= at_mono and timers[0][0] < math.inf:
                due_mono, _, timer = heapq.heappop(timers)
                if timer.callback:
                    if due_mono > self._now:
                        self._now = due_mono
                    timer.callback()
            else:
                if at_mono < math.inf:
                    self._now = max(self._now, at_mono)
                return

    def run_for(self, seconds: float) -> None:
        self.run_until(self._now + seconds)
