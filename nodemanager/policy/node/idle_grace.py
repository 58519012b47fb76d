"""`idle_grace: auto`: how long an idle node is worth keeping, going by how soon its size was wanted again."""

from collections import deque
from dataclasses import dataclass

from nodemanager.model.machines import OfferKey
from nodemanager.settings.schema import Policy

SHORTEST_S = 3.0
"""The shortest grace. It keeps a node that is seen empty for a moment between two jobs."""
_CHOICES = (0, 1 / 9, 2 / 9, 1 / 3, 1 / 2, 2 / 3, 1)
"""The graces to choose from, as shares of the boot time. A longer wait costs more than the boot it saves."""
_FIRST_GUESS = 1 / 3
_GUESS_WEIGHT = 2.0
"""The number of idle periods that the first guess counts as."""
_PERIODS_KEPT = 40


@dataclass(slots=True)
class _IdlePeriod:
    began_at_mono: float
    lasted_s: float | None = None
    """The time until a node of this size was wanted again, whether or not this node was still there."""


class IdleHistory:
    """The latest idle periods of each offer. Nothing is stored, so a restart begins from the first guess."""

    def __init__(self) -> None:
        self._periods: dict[OfferKey, deque[_IdlePeriod]] = {}

    def fell_idle(self, offer: OfferKey, now_mono: float) -> None:
        self._periods.setdefault(offer, deque(maxlen=_PERIODS_KEPT)).append(_IdlePeriod(now_mono))

    def wanted(self, offer: OfferKey, now_mono: float) -> None:
        """End the offer's latest idle period, because a job started on an idle node or a VM was launched."""
        periods = self._periods.get(offer, deque())
        for back, period in enumerate(reversed(periods), 1):
            if period.lasted_s is None:
                period.lasted_s = now_mono - period.began_at_mono
                if period.lasted_s <= SHORTEST_S:  # Any grace would have done, so it teaches nothing.
                    del periods[-back]
                return

    def grace_s(self, policy: Policy, offer: OfferKey, boot_time_s: float, now_mono: float) -> float:
        """Return `policy.idle_grace` or, for `auto`, the grace that would have wasted least of late."""
        if policy.idle_grace != "auto":
            return policy.idle_grace
        periods = self._periods.get(offer, ())
        ended = [period.lasted_s for period in periods if period.lasted_s is not None]
        still_open = (period for period in periods if period.lasted_s is None)
        never_wanted = sum(now_mono - period.began_at_mono > boot_time_s for period in still_open)

        def wasted_s(grace_s: float) -> float:
            """Return the time that VMs would have spent idling and booting under this grace."""
            bridged = [lasted_s for lasted_s in ended if lasted_s <= grace_s]
            missed = len(ended) - len(bridged) + never_wanted
            doubt = _GUESS_WEIGHT * abs(grace_s - _FIRST_GUESS * boot_time_s)
            return sum(bridged) + missed * (grace_s + boot_time_s) + doubt

        return min((max(round(share * boot_time_s), SHORTEST_S) for share in _CHOICES), key=wasted_s)
