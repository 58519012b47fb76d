"""Each pool's `min_nodes`: how many at this time of the week, and which nodes they are."""

import math
from datetime import datetime

from nodemanager.model.capacity import Availability, NodeCapacity
from nodemanager.model.wishlist import Claim
from nodemanager.policy.plan.draft import Draft
from nodemanager.settings.schema import Settings
from nodemanager.settings.week import DAY, minutes_of, zone

_WORTH_REPLACING = 1.25
"""An idle node that `min_nodes` keeps is replaced if it costs this many times what can now be bought."""
_WEEK_MINUTES = 7 * DAY
_REVIEW_MINUTES = 30
"""Daylight saving moves the clocks on the hour or the half hour, so a schedule is read again at each."""


def min_nodes_at(settings: Settings, unix_time: float) -> tuple[dict[str, int], float]:
    """Return `min_nodes` for each pool where it is above zero, and the seconds until that may change."""
    found = {name: pool.min_nodes for name, pool in settings.pools.items()}
    review_in_s = math.inf
    for name, pool in settings.pools.items():
        if not pool.schedule:
            continue
        local = datetime.fromtimestamp(unix_time, zone(settings.timezone))
        minute = local.weekday() * DAY + local.hour * 60 + local.minute
        minutes_left = _REVIEW_MINUTES - minute % _REVIEW_MINUTES
        for entry in reversed(pool.schedule):
            for start, length in minutes_of(entry.when):
                into = (minute - start) % _WEEK_MINUTES
                if into < length:
                    found[name] = entry.min_nodes
                minutes_left = min(minutes_left, length - into if into < length else _WEEK_MINUTES - into)
        review_in_s = min(review_in_s, minutes_left * 60 - local.second)
    return {name: count for name, count in found.items() if count}, review_in_s


def keep_min_nodes(draft: Draft, pool: str, count: int, claimed: dict[str, Claim]) -> None:
    """Add to `claimed` the nodes that the pool's `min_nodes` keeps, and launch those that it lacks.

    It keeps the cheapest nodes, busy or not, so that an expensive one is not left up for ever.
    """

    def is_unused(node: NodeCapacity) -> bool:
        return node.reclaimable and node.name not in claimed

    serving = [
        node
        for node in draft.inputs.ours
        if node.place.pool == pool
        # A reserved node stays anyway, and one bought in its place might join the same reservation.
        and (
            node.availability <= Availability.BOOTING
            or (node.reserved and node.availability is not Availability.GONE)
        )
        and node.name not in draft.to_reclaim
    ]
    serving.sort(key=lambda node: (node.price, is_unused(node), node.availability, node.name))
    kept = serving[:count]
    # Each entry is a VM to launch, if one can be had below that price.
    wanted = [math.inf] * (count - len(kept))
    wanted += [node.price / _WORTH_REPLACING for node in reversed(kept) if is_unused(node)]
    for price in wanted[draft.new_vms_in(pool) :]:
        option = draft.purchaser.buy_for_min_nodes(pool, price)
        if option is None:
            break
        draft.add_vm(option)
    # An expensive node stays until the one that replaces it is ready.
    ready = [node for node in serving if node.availability is Availability.READY]
    claim = Claim(f"pools.{pool}.min_nodes is {count}")
    for node in (*kept, *ready[:count]):
        claimed.setdefault(node.name, claim)
