"""How long an idle node is worth keeping, going by how soon such nodes have been wanted again."""

from collections import deque
from dataclasses import dataclass

from nodemanager.model.machines import OfferKey
from nodemanager.settings.schema import Policy

SHORTEST = 3.0
"""Even so, a node that is seen empty between two jobs stays."""
_CHOICES = (0, 1 / 9, 2 / 9, 1 / 3, 1 / 2, 2 / 3, 1)
"""As shares of a boot. To wait for longer than one costs more than the boot that it may save."""
_FIRST_GUESS = 1 / 3
_GUESS_WEIGHT = 2.0
"""The first guess counts as this many spells."""
_SPELLS_KEPT = 40


@dataclass(slots=True)
class _Spell:
    began: float
    lasted: float | None = None
    """Until a node of its size was wanted, whether or not this one was still there."""


class Graces:
    """By size. Nothing is stored: a restart begins again from the first guess."""

    def __init__(self) -> None:
        self._spells: dict[OfferKey, deque[_Spell]] = {}

    def fell_idle(self, size: OfferKey, now: float) -> None:
        self._spells.setdefault(size, deque(maxlen=_SPELLS_KEPT)).append(_Spell(now))

    def wanted(self, size: OfferKey, now: float) -> None:
        """A job started on an idle node, or a VM was launched. It ends the latest spell."""
        spells = self._spells.get(size, deque())
        for back, spell in enumerate(reversed(spells), 1):
            if spell.lasted is None:
                spell.lasted = now - spell.began
                if spell.lasted <= SHORTEST:  # Any grace would have done, so it teaches nothing.
                    del spells[-back]
                return

    def grace(self, policy: Policy, size: OfferKey, boot_time: float, now: float) -> float:
        """For `auto`, the one that would have wasted least, in idling and in boots, over recent spells."""
        if policy.idle_grace != "auto":
            return policy.idle_grace
        spells = self._spells.get(size, ())
        ended = [spell.lasted for spell in spells if spell.lasted is not None]
        in_vain = sum(spell.lasted is None and now - spell.began > boot_time for spell in spells)

        def waste(grace: float) -> float:
            saved = [lasted for lasted in ended if lasted <= grace]
            missed = len(ended) - len(saved) + in_vain
            doubt = _GUESS_WEIGHT * abs(grace - _FIRST_GUESS * boot_time)
            return sum(saved) + missed * (grace + boot_time) + doubt

        return min((max(round(share * boot_time), SHORTEST) for share in _CHOICES), key=waste)
