"""One thread and a heap of timers, on the real clock or on a virtual one."""

import heapq
import itertools
import math
import queue
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

Action = Callable[[], None]


class Timer:
    __slots__ = ("action",)

    def __init__(self, action: Action) -> None:
        self.action: Action | None = action

    def cancel(self) -> None:
        self.action = None


class Loop(ABC):
    """Implements the Clock port. Only `post` and `stop` may be called from another thread."""

    def __init__(self) -> None:
        self._timers: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()
        self._sweep_at = 1024
        self._posted: queue.SimpleQueue[Action] = queue.SimpleQueue()
        self._stopping = False

    @abstractmethod
    def monotonic(self) -> float: ...

    @abstractmethod
    def unix_time(self) -> float: ...

    def call_later(self, delay: float, action: Action) -> Timer:
        return self.call_at(self.monotonic() + delay, action)

    def call_at(self, when: float, action: Action) -> Timer:
        if len(self._timers) > self._sweep_at:
            # Cancelled timers that are far off would otherwise pile up for as long as `max_age`.
            self._timers[:] = sorted(entry for entry in self._timers if entry[2].action)
            self._sweep_at = 2 * len(self._timers) + 1024
        timer = Timer(action)
        heapq.heappush(self._timers, (when, next(self._order), timer))
        return timer

    def post(self, action: Action) -> None:
        """Run `action` on the loop's thread. Safe in a signal handler."""
        self._posted.put(action)

    def stop(self) -> None:
        self._stopping = True
        self.post(lambda: None)

    def next_due(self) -> float:
        while self._timers and self._timers[0][2].action is None:
            heapq.heappop(self._timers)
        return self._timers[0][0] if self._timers else math.inf

    def _fire_next(self) -> None:
        if action := heapq.heappop(self._timers)[2].action:
            action()


class RealLoop(Loop):
    def monotonic(self) -> float:
        return time.monotonic()

    def unix_time(self) -> float:
        return time.time()

    def run(self) -> None:
        """Until `stop`. Timers and posted actions take turns, so that neither starves the other."""
        while not self._stopping:
            if self.next_due() <= self.monotonic():
                self._fire_next()
            action: Action | None = None
            with suppress(queue.Empty):
                action = self._posted.get(timeout=min(max(self.next_due() - self.monotonic(), 0), 3600))
            if action:
                action()


class VirtualLoop(Loop):
    def __init__(self, epoch: float = 0.0) -> None:
        super().__init__()
        self._now = 0.0
        self.epoch = epoch
        """The wall time at virtual time zero. Changing it steps the wall clock."""

    def monotonic(self) -> float:
        return self._now

    def unix_time(self) -> float:
        return self.epoch + self._now

    def run_until(self, when: float) -> None:
        """Or until `stop`. With an infinite `when`, until no timer is left."""
        self._stopping = False
        while not self._stopping:
            if not self._posted.empty():
                self._posted.get()()
            elif (due := self.next_due()) <= when and due < math.inf:
                self._now = max(self._now, due)
                self._fire_next()
            else:
                if when < math.inf:
                    self._now = max(self._now, when)
                return

    def run_for(self, seconds: float) -> None:
        self.run_until(self._now + seconds)
