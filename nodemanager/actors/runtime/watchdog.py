"""Ends the process when the actors' thread, or one call, is stuck: a restart is safe, and a hang is not."""

import faulthandler
import os
import sys
import threading
from collections.abc import Callable

from nodemanager.actors.runtime.actor import Runtime


class Watchdog:
    def __init__(
        self, runtime: Runtime, limit: float, interval: float, on_healthy: Callable[[], None]
    ) -> None:
        self._runtime, self._limit, self._on_healthy = runtime, limit, on_healthy
        self._interval = min(interval, limit / 4)
        self._answered_at = runtime.loop.monotonic()
        self._halted = threading.Event()
        runtime.on_halt.append(self._halted.set)
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def _answer(self) -> None:
        self._answered_at = self._runtime.loop.monotonic()
        self._on_healthy()

    def _watch(self) -> None:
        loop = self._runtime.loop
        awake_since = looked_at = loop.monotonic()
        while not self._halted.wait(self._interval):
            now = loop.monotonic()
            if now - looked_at > self._limit / 2:
                awake_since = now  # The whole process was stopped, which is nobody's fault in it.
            looked_at = now
            waits = [("the actors' thread", self._answered_at)]
            calls = list(self._runtime.calls_in_flight.values())
            waits += [(f"a call on lane {lane}", began) for lane, began in calls]
            for what, since in waits:
                if now - max(since, awake_since) > self._limit:
                    die(f"{what} has been stuck for {now - since:.0f} s")
            loop.post(self._answer)


def die(reason: str) -> None:
    # Not through logging: the stuck thread may hold its lock.
    print(f"nodemanager is ending: {reason}", file=sys.stderr, flush=True)
    faulthandler.dump_traceback(all_threads=True)
    os._exit(1)
