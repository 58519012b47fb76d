"""Those who wait for a modelled scheduler or cloud to change."""

from collections.abc import Callable

from nodemanager.model.ports import Clock


class Watchers:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._waiting: list[Callable[[], None]] = []

    def add(self, wake: Callable[[], None]) -> None:
        self._waiting.append(wake)

    def wake(self) -> None:
        # Through the clock, so that nobody reads in the middle of a change.
        while self._waiting:
            self._clock.call_later(0.0, self._waiting.pop(0))
