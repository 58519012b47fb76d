"""One node's timers for moving its jobs: since when they have been the same, and how the move is going."""

import math
from dataclasses import dataclass

from nodemanager.policy.limits.backoff import backoff_s
from nodemanager.settings.schema import Policy

RETRY_S = 60.0
"""The time after which room is looked for again, for a node whose jobs had none."""
LONGEST_PAUSE_S = 6 * 3600.0


@dataclass(slots=True)
class MoveTimers:
    """Times are on the monotonic clock. After a restart every wait begins anew."""

    jobs: int | None = None
    """The number of its movable jobs at the last count."""
    changed_at_mono: float = 0.0
    shrank_at_mono: float = -math.inf
    deadline_mono: float | None = None
    """While its jobs are being moved, the time by which the move must have got further."""
    progress: object = None
    """How far the move had got when the deadline was set."""
    failures: int = 0
    paused_until_mono: float = -math.inf
    obstacle: str = ""
    """Why its jobs were not moved when that was last considered, as a clause."""

    @property
    def is_under_way(self) -> bool:
        return self.deadline_mono is not None

    def is_overdue(self, now_mono: float) -> bool:
        return self.deadline_mono is not None and self.deadline_mono <= now_mono

    def count_jobs(self, jobs: int, now_mono: float) -> None:
        if self.jobs is not None and jobs < self.jobs:
            self.shrank_at_mono = now_mono
        if jobs != self.jobs:
            self.jobs, self.changed_at_mono = jobs, now_mono

    def note_progress(self, progress: object, has_room: bool, policy: Policy, now_mono: float) -> None:
        """Begin the move, or give it more time if it has got further. Room that is booting takes longer."""
        if not self.is_under_way or (progress, has_room) != self.progress:
            self.progress, self.obstacle = (progress, has_room), ""
            self.deadline_mono = now_mono + policy.claim_timeout + (0 if has_room else policy.boot_timeout)

    def postpone(self, obstacle: str, now_mono: float) -> None:
        """Wait a little, for a move that could not begin and so has cost nothing."""
        self.obstacle, self.paused_until_mono = obstacle, now_mono + RETRY_S

    def give_up(self, obstacle: str, policy: Policy, now_mono: float) -> None:
        """End the move. The pause before the next doubles each time, which bounds what the tries cost."""
        self.obstacle, self.deadline_mono = obstacle, None
        self.paused_until_mono = now_mono + backoff_s(self.failures, policy.claim_timeout, LONGEST_PAUSE_S)
        self.failures += 1
