"""`idle_grace: auto`: how long an idle node is worth keeping, going by how soon its size was wanted again.

A workflow submits its next step some time after the last one ends, and other work does not. So the grace is
learned for the user whose job ran last on the node: from that size, and then from the user's other sizes.
"""

from collections import deque
from collections.abc import Iterable, Reversible
from dataclasses import dataclass
from itertools import chain

from nodemanager.model.machines import OfferKey
from nodemanager.settings.schema import Policy

SHORTEST_S = 3.0
"""The shortest grace. It keeps a node that is seen empty for a moment between two jobs."""
_CHOICES = (0, 1 / 9, 2 / 9, 1 / 3, 1 / 2, 2 / 3, 1, 4 / 3, 2)
"""The graces to choose from, as shares of the boot time."""
_GUESS_WEIGHT = 1.0
"""The number of idle periods that the first guess counts as. That guess is one boot time, which wastes at
most twice as much as the best choice."""
_PERIODS_KEPT = 200
"""For each offer, for each user, and for the site."""
_PERIODS_USED = 12
_USERS_KEPT = 1000


@dataclass(slots=True, eq=False)
class _IdlePeriod:
    offer: OfferKey
    began_at_mono: float
    lasted_s: float | None = None
    """The time until a node of this size was wanted again, whether or not this node was still there."""
    worth: float = 1.0
    """The share of this size's boot that keeping the node would have saved. A small job needs less."""

    def is_telling(self, boot_time_s: float, now_mono: float) -> bool:
        """A period teaches nothing if any grace would have bridged it, or if it has only just begun."""
        if self.lasted_s is None:
            return now_mono - self.began_at_mono > boot_time_s
        return self.lasted_s > SHORTEST_S


class IdleHistory:
    """The latest idle periods of each user. Nothing is stored, so a restart begins from the first guess."""

    def __init__(self) -> None:
        self._open: dict[OfferKey, deque[_IdlePeriod]] = {}
        """The periods that have not ended."""
        self._of_user: dict[str, deque[_IdlePeriod]] = {}
        self._of_site: deque[_IdlePeriod] = deque(maxlen=_PERIODS_KEPT)

    def fell_idle(self, offer: OfferKey, user: str, now_mono: float) -> None:
        period = _IdlePeriod(offer, now_mono)
        self._open.setdefault(offer, deque(maxlen=_PERIODS_KEPT)).append(period)
        self._of_user[user] = self._of_user.pop(user, deque(maxlen=_PERIODS_KEPT))
        self._of_user[user].append(period)
        self._of_site.append(period)
        if len(self._of_user) > _USERS_KEPT:
            del self._of_user[next(iter(self._of_user))]

    def wanted(self, offer: OfferKey, now_mono: float, worth: float = 1.0) -> None:
        """End the offer's latest idle period, because a job started on an idle node or a VM was launched."""
        if periods := self._open.get(offer):
            period = periods.pop()
            period.lasted_s, period.worth = now_mono - period.began_at_mono, worth

    def grace_s(
        self,
        policy: Policy,
        offer: OfferKey,
        user: str,
        boot_time_s: float,
        now_mono: float,
        is_between_steps: bool,
    ) -> float:
        """Return `policy.idle_grace` or, for `auto`, the grace that would have wasted least of late.

        `is_between_steps` says that the user's last job has ended, as in a workflow. Otherwise other users'
        idle periods make up for any that this one lacks.
        """
        if policy.idle_grace != "auto":
            return policy.idle_grace
        periods = (self._of_user.get(user, ()), () if is_between_steps else self._of_site)
        telling = _most_telling(periods, offer, boot_time_s, now_mono)

        def wasted_s(grace_s: float) -> float:
            """Return the time that VMs would have spent idling and booting under this grace."""
            total_s = 0.0
            for period in telling:
                if period.lasted_s is not None and period.lasted_s <= grace_s:
                    total_s += period.lasted_s
                else:
                    total_s += grace_s + period.worth * boot_time_s
            return _GUESS_WEIGHT * abs(grace_s - boot_time_s) + total_s

        # The longest comes first, so that a tie keeps the node.
        choices_s = [max(round(share * boot_time_s), SHORTEST_S) for share in reversed(_CHOICES)]
        return min(choices_s, key=wasted_s)


def first_guess_s(policy: Policy, boot_time_s: float) -> float:
    """Return `policy.idle_grace` or, for `auto`, the grace that no history has changed."""
    return max(round(boot_time_s), SHORTEST_S) if policy.idle_grace == "auto" else policy.idle_grace


def _most_telling(
    histories: Iterable[Reversible[_IdlePeriod]], offer: OfferKey, boot_time_s: float, now_mono: float
) -> list[_IdlePeriod]:
    """Return the latest periods that teach something: from one history after another, this offer's first."""
    chosen: dict[_IdlePeriod, None] = {}
    for history in histories:
        of_offer = (period for period in reversed(history) if period.offer == offer)
        # The offer's own periods come up twice, which changes nothing.
        for period in chain(of_offer, reversed(history)):
            if period.is_telling(boot_time_s, now_mono):
                chosen[period] = None
                if len(chosen) == _PERIODS_USED:
                    return list(chosen)
    return list(chosen)
