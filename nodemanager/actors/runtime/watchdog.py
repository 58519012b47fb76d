"""Ends the process when the actors' thread, or one call, is stuck. A restart is safe, and a hang is not."""

import faulthandler
import os
import sys
import threading
from collections.abc import Callable

from nodemanager.actors.runtime.actor import Runtime


class Watchdog:
    """A thread that pings the loop, and times the calls in flight, until the runtime halts."""

    def __init__(
        self, runtime: Runtime, limit_s: float, interval_s: float, on_healthy: Callable[[], None]
    ) -> None:
        self._runtime, self._limit_s, self._on_healthy = runtime, limit_s, on_healthy
        self._interval_s = min(interval_s, limit_s / 4)
        self._answered_at_mono = runtime.loop.monotonic()
        self._halted = threading.Event()
        runtime.on_halt.append(self._halted.set)
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def _answer(self) -> None:
        self._answered_at_mono = self._runtime.loop.monotonic()
        self._on_healthy()

    def _watch(self) -> None:
        loop = self._runtime.loop
        awake_since_mono = looked_at_mono = loop.monotonic()
        while not self._halted.wait(self._interval_s):
            now_mono = loop.monotonic()
            if now_mono - looked_at_mono > self._limit_s / 2:
                awake_since_mono = now_mono  # The whole process was suspended, so nothing in it is at fault.
            looked_at_mono = now_mono
            waits = [("the actors' thread", self._answered_at_mono)]
            calls = list(self._runtime.calls_in_flight.values())
            waits += [(f"a call of kind {call.name}", call.began_at_mono) for call in calls]
            for what, since_mono in waits:
                if now_mono - max(since_mono, awake_since_mono) > self._limit_s:
                    die(f"{what} has been stuck for {now_mono - since_mono:.0f} s")
            loop.post(self._answer)


def die(reason: str) -> None:
    """Print the reason and every thread's stack, and end the process at once with status 1."""
    # This bypasses logging, because the stuck thread may hold its lock.
    print(f"nodemanager is ending: {reason}", file=sys.stderr, flush=True)
    faulthandler.dump_traceback(all_threads=True)
    os._exit(1)
