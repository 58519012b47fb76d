"""What the clouds have refused lately, as caps that expire."""

import math
from collections import defaultdict, deque
from dataclasses import replace
from random import Random

from nodemanager.files.units import format_duration
from nodemanager.model.wishlist import Placement
from nodemanager.policy.limits.ledger import BILLED, Cap, Scope
from nodemanager.settings.schema import Policy

RECLAIMS = 3
RECLAIM_WINDOW = 1800.0
"""So many spot VMs of a size reclaimed within this time have it avoided for as long again."""
QUOTA_RETRY = 30.0


def back_off(attempt: int, first: float, longest: float, random: Random) -> float:
    """Doubling, and jittered so that callers which failed together do not retry together."""
    return min(first * 2.0 ** min(attempt, 30), longest) * random.uniform(0.75, 1.0)


class Backoffs:
    def __init__(self, random: Random) -> None:
        self._random = random
        self._caps: dict[tuple[str, Scope], tuple[Cap, float, float]] = {}
        """With when each began and when it ends."""
        self._denials: dict[str, int] = defaultdict(int)
        self._reclaims: dict[Scope, deque[float]] = defaultdict(lambda: deque(maxlen=RECLAIMS))

    def sold_out(self, place: Placement, policy: Policy, now: float) -> str:
        where = f" in {place.zone}" if place.zone else ""
        reason = f"{_size(place)} is sold out{where}, and rests for {format_duration(policy.sold_out_pause)}"
        cap = Cap(reason, "policy.sold_out_pause", Scope(*place))
        return self._set("sold out", cap, now, policy.sold_out_pause)

    def quota(self, place: Placement, billed: int, refused: int, policy: Policy, now: float) -> str:
        """Quotas are often per family, so the ceiling is the size's. Half of a refused batch may yet fit."""
        ceiling = billed + refused // 2
        scope = Scope(place.cloud, place.pool, place.size, spot=place.spot)
        reason = f"the quota of cloud {place.cloud} holds {_size(place)} to {ceiling} for now"
        cap = Cap(reason, "policy.quota_pause", scope, ceiling, counts=BILLED)
        return self._set("quota", cap, now, policy.quota_pause)

    def denied(self, place: Placement, message: str, now: float) -> str:
        """A denial may be of one size alone, so the pool rests briefly and that size for longer."""
        pause = back_off(self._denials[place.pool], 5, 300, self._random)
        self._denials[place.pool] += 1
        reason = f"cloud {place.cloud} denied a launch of {_size(place)}: {message}"
        self._set("denied", Cap(reason, scope=Scope(pool=place.pool, size=place.size)), now, 3 * pause)
        return self._set("denied", Cap(reason, scope=Scope(pool=place.pool)), now, pause)

    def launched(self, place: Placement) -> None:
        self._denials.pop(place.pool, None)

    def reclaimed(self, place: Placement, now: float) -> str | None:
        scope = Scope(*place)
        times = self._reclaims[scope]
        times.append(now)
        if len(times) < RECLAIMS or times[0] < now - RECLAIM_WINDOW:
            return None
        reason = f"{_size(place)} is reclaimed often, and is avoided for {format_duration(RECLAIM_WINDOW)}"
        return self._set("reclaimed", Cap(reason, scope=scope), now, RECLAIM_WINDOW)

    def shrank(self, cloud: str) -> None:
        """A VM has gone, which may have freed quota for any size."""
        for key, (cap, began, until) in self._caps.items():
            if key[0] == "quota" and cap.scope.cloud == cloud:
                self._caps[key] = cap, began, min(until, began + QUOTA_RETRY)

    def caps(self, now: float) -> list[Cap]:
        return [cap for cap, _, until in self._caps.values() if until > now]

    def review_at(self, now: float) -> float:
        return min((until for _, _, until in self._caps.values() if until > now), default=math.inf)

    def _set(self, kind: str, cap: Cap, now: float, seconds: float) -> str:
        self._caps[kind, cap.scope] = replace(cap, ends_at_mono=now + seconds), now, now + seconds
        return cap.reason


def _size(place: Placement) -> str:
    return f"{'spot ' * place.spot}{place.size} of pool {place.pool}"
