"""Each pool's `min_nodes`: how many at this time of the week, and which nodes they are."""

import math
from collections.abc import Collection
from datetime import datetime

from nodemanager.model.wishlist import Availability, NodeCapacity
from nodemanager.policy.plan.purchase import Buyer
from nodemanager.settings.schema import Settings
from nodemanager.settings.week import DAY, minutes_of, zone

_WORTH_SWAPPING = 1.25
"""An idle node of the floor is replaced if it costs this many times what can now be bought."""
_WEEK = 7 * DAY
_CLOCK_CHANGES = 30
"""Daylight saving moves the clocks on the hour or the half hour, so look again at each."""


def floors(settings: Settings, unix_time: float) -> tuple[dict[str, int], float]:
    """Those above zero, and the seconds until they may change."""
    found = {name: pool.min_nodes for name, pool in settings.pools.items()}
    review_in = math.inf
    for name, pool in settings.pools.items():
        if not pool.schedule:
            continue
        local = datetime.fromtimestamp(unix_time, zone(settings.timezone))
        minute = local.weekday() * DAY + local.hour * 60 + local.minute
        minutes_left = _CLOCK_CHANGES - minute % _CLOCK_CHANGES
        for entry in reversed(pool.schedule):
            for start, length in minutes_of(entry.when):
                into = (minute - start) % _WEEK
                if into < length:
                    found[name] = entry.min_nodes
                minutes_left = min(minutes_left, length - into if into < length else _WEEK - into)
        review_in = min(review_in, minutes_left * 60 - local.second)
    return {name: floor for name, floor in found.items() if floor}, review_in


def keep_floor(
    buyer: Buyer, ours: Collection[NodeCapacity], pool: str, floor: int, claimed: Collection[str]
) -> list[str]:
    """Launch what the floor lacks, and name the nodes that it keeps.

    Those are the cheapest, busy or not, so that a dear node is not left holding the floor for ever.
    """
    serving = [
        berth
        for berth in ours
        if berth.place.pool == pool
        and berth.availability <= Availability.BOOTING
        and berth.name not in buyer.to_reclaim
    ]
    serving.sort(key=lambda b: (b.price, b.reclaimable and b.name not in claimed, b.availability, b.name))
    kept = serving[:floor]
    new = sum(launch.count for launch in buyer.launches() if launch.offer.key.pool == pool)
    wanted_below = [math.inf] * (floor - len(kept))
    wanted_below += [
        b.price / _WORTH_SWAPPING for b in reversed(kept) if b.reclaimable and b.name not in claimed
    ]
    for price in wanted_below[new:]:
        if not buyer.buy_cheapest(pool, price):
            break
    # A dearer node stays until the one that replaces it is up.
    up = [berth for berth in serving if berth.availability is Availability.READY]
    return [berth.name for berth in (*kept, *up[:floor])]
