"""Reuses answers that were slow to work out, so that readers cannot take the CPU from the daemon."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from nodemanager.model.ports import Clock

T = TypeVar("T")

_REUSE_FACTOR = 20
"""The lifetime of an answer, as a multiple of the CPU time that it took."""
_CHEAP_S = 0.005
"""The CPU time up to which an answer is not reused at all."""


class Reused(Generic[T]):
    """Works out one answer at a time, and keeps each for a while. Any thread may use it."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._answers: dict[Hashable, tuple[T, float]] = {}
        """Each answer, with the monotonic time until which it is reused."""

    def get(self, key: Hashable, work_out: Callable[[], T]) -> T:
        with self._lock:
            now_mono = self._clock.monotonic()
            answers = self._answers = {key: kept for key, kept in self._answers.items() if kept[1] > now_mono}
            if key in answers:
                return answers[key][0]
            began_cpu_s = time.thread_time()
            answer = work_out()
            if (took_s := time.thread_time() - began_cpu_s) > _CHEAP_S:
                answers[key] = answer, self._clock.monotonic() + _REUSE_FACTOR * took_s
            return answer

    def forget(self) -> None:
        """Drop the answers, and any that is being worked out. This never waits."""
        self._answers = {}
