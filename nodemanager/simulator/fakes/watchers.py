"""Lets a poller sleep until a modelled scheduler or cloud changes, so that the virtual clock can jump."""

from collections.abc import Callable

from nodemanager.model.ports import Clock


class Watchers:
    """The callbacks to run, once each, at the next change."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._waiting: list[Callable[[], None]] = []

    def add(self, wake: Callable[[], None]) -> None:
        self._waiting.append(wake)

    def wake(self) -> None:
        # The callbacks go through the clock, so that none reads in the middle of a change.
        while self._waiting:
            self._clock.call_later(0.0, self._waiting.pop(0))
