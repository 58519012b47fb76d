"""The present moment as a value, so that code which decides need not read a clock."""

from typing import NamedTuple

TIMER_SLACK_S = 1e-3
"""A deadline in Unix time counts as reached this much early, because timers run on the monotonic clock."""


class Now(NamedTuple):
    """One moment on both clocks."""

    mono: float
    """Monotonic seconds, for deadlines. They mean nothing after a restart."""
    unix: float
    """Unix seconds, for records and for times that others state. This clock can step."""

    def has_reached(self, unix_time: float) -> bool:
        return unix_time <= self.unix + TIMER_SLACK_S
