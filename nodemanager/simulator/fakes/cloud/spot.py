"""The modelled spot market, which reclaims VMs at random and without notice."""

import math
from collections.abc import Mapping
from random import Random
from typing import NamedTuple

DEFAULT_PERIOD_S = 86400.0
DEFAULT_INTERRUPTIONS = 0.3
"""The share for a size that states none. It stands for the worst of the bands that AWS publishes."""


class SpotMarket(NamedTuple):
    """In each period a size's share of its spot VMs is reclaimed, at a constant rate."""

    period_s: float = DEFAULT_PERIOD_S
    seed: int = 0
    shares: Mapping[str, float] | None = None
    """The true shares by size, where they are to differ from the `interruptions` that the daemon is told."""

    def lifetime_s(self, size: str, interruptions: float | None, random: Random) -> float:
        """Draw the time from a spot VM's launch until it is reclaimed."""
        share = (self.shares or {}).get(size, interruptions)
        if share is None:
            share = DEFAULT_INTERRUPTIONS
        return random.expovariate(-math.log1p(-share) / self.period_s) if share else math.inf
