"""Backing off: the one doubling delay, and the caps that follow when a cloud refuses or reclaims VMs."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import replace
from random import Random
from typing import NamedTuple

from nodemanager.files.units import format_duration
from nodemanager.model.capacity import Placement
from nodemanager.model.caps import BILLED, Cap, CapKind, Scope
from nodemanager.model.wording import offer_name
from nodemanager.settings.schema import Policy

RECLAIMS = 3
RECLAIM_WINDOW_S = 1800.0
"""If within this time the cloud reclaims at least RECLAIMS spot VMs of a size, and most of those that we
have, the size is avoided for as long. The learned rates are too slow to follow such a shortage."""
SIZES_THAT_WIDEN = 3
"""The number of sizes that must fail in a zone and market before the others there are paused too."""
QUOTA_RETRY_S = 30.0
"""The length to which a quota's back-off is cut when one of our VMs has gone."""


def backoff_s(attempt: int, first_s: float, longest_s: float, jitter: Random | None = None) -> float:
    """Return a delay that is `first_s` at attempt 0 and then doubles, up to `longest_s`.

    With `jitter` it is up to a quarter shorter, so that callers which failed together do not retry together.
    """
    delay_s: float = min(first_s * 2 ** min(attempt, 30), max(longest_s, first_s))
    return delay_s * jitter.uniform(0.75, 1.0) if jitter else delay_s


class Denials(NamedTuple):
    """The launches that have been denied in one pool, zone and market since the last that worked there."""

    scope: Scope
    times: dict[str, int]
    """The number of denials, by size."""


class Backoff(NamedTuple):
    """A cap that ends by itself."""

    cap: Cap
    began_at_mono: float
    ends_at_mono: float


class Backoffs:
    """The caps that clouds' refusals have set. Each method that sets one returns its reason, for the log."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._backoffs: dict[tuple[CapKind, Scope], Backoff] = {}
        self.denials: dict[Scope, Denials] = {}
        self._reclaims: dict[Scope, deque[float]] = defaultdict(deque)
        """The monotonic times of the latest reclaims."""

    def sold_out(self, place: Placement, policy: Policy, now_mono: float, words: str = "") -> str:
        """Stop launching this size in this zone and market for `sold_out_pause`. `words` are the cloud's."""
        where = f" in {place.zone}" if place.zone else ""
        pause = format_duration(policy.sold_out_pause)
        reason = f"{_size(place)} is sold out{where}, and is not tried for {pause}{_quoted(words)}"
        cap = Cap(CapKind.SOLD_OUT, reason, "policy.sold_out_pause", Scope(*place))
        return self._set(cap, now_mono, policy.sold_out_pause)

    def quota(
        self, place: Placement, billed: int, refused: int, policy: Policy, now_mono: float, words: str = ""
    ) -> str:
        """Hold this size to the VMs that it has, plus half of the refused batch, which may yet fit.

        The cap is on the size alone because quotas are often per family.
        """
        ceiling = billed + refused // 2
        scope = Scope(place.cloud, place.pool, place.size, spot=place.spot)
        reason = f"the quota of cloud {place.cloud} allows {ceiling} x {_size(place)} for now{_quoted(words)}"
        cap = Cap(CapKind.QUOTA, reason, "policy.quota_pause", scope, ceiling, counts=BILLED)
        return self._set(cap, now_mono, policy.quota_pause)

    def denied(self, place: Placement, message: str, now_mono: float) -> str:
        """Pause this size in this zone and market. Once several sizes have been denied there, pause all."""
        exact = Scope(*place)
        wide = exact._replace(size=None)
        earlier = self.denials.get(wide, Denials(wide, {}))
        times = earlier.times | {place.size: earlier.times.get(place.size, 0) + 1}
        self.denials[wide] = Denials(wide, times)
        reason = f"cloud {place.cloud} denied a launch of {_size(place)}: {message}"
        if len(times) >= SIZES_THAT_WIDEN:
            pause_s = backoff_s(sum(times.values()) - SIZES_THAT_WIDEN, 5, 300, self._random)
            self._set(Cap(CapKind.DENIED, reason, scope=wide), now_mono, pause_s)
        pause_s = backoff_s(times[place.size] - 1, 15, 900, self._random)
        return self._set(Cap(CapKind.DENIED, reason, scope=exact), now_mono, pause_s)

    def launched(self, place: Placement) -> None:
        """Note a launch that worked, so that the next denial in its zone and market pauses only briefly."""
        self.denials.pop(Scope(*place)._replace(size=None), None)

    def end_denials(self) -> None:
        self._backoffs = {key: each for key, each in self._backoffs.items() if key[0] is not CapKind.DENIED}

    def reclaimed(self, place: Placement, still_up: int, now_mono: float) -> str | None:
        """Note a reclaimed spot VM, and avoid its size and zone if few of its like are still up."""
        scope = Scope(*place)
        times = self._reclaims[scope]
        times.append(now_mono)
        while times[0] < now_mono - RECLAIM_WINDOW_S:
            times.popleft()
        if len(times) < max(RECLAIMS, still_up + 1):
            return None
        reason = f"{_size(place)} is reclaimed often, and is avoided for {format_duration(RECLAIM_WINDOW_S)}"
        return self._set(Cap(CapKind.RECLAIMED, reason, scope=scope), now_mono, RECLAIM_WINDOW_S)

    def vm_gone(self, cloud: str) -> None:
        """Cut the cloud's quota back-offs short, because a VM that has gone may free quota for any size."""
        for key, backoff in self._backoffs.items():
            if backoff.cap.kind is CapKind.QUOTA and backoff.cap.scope.cloud == cloud:
                end = min(backoff.ends_at_mono, backoff.began_at_mono + QUOTA_RETRY_S)
                self._backoffs[key] = backoff._replace(ends_at_mono=end)

    def in_force(self, now_mono: float) -> list[Backoff]:
        return [backoff for backoff in self._backoffs.values() if backoff.ends_at_mono > now_mono]

    def caps(self, now_mono: float) -> list[Cap]:
        return [backoff.cap for backoff in self.in_force(now_mono)]

    def restore(self, backoffs: Iterable[Backoff], denials: Iterable[Denials], shift_s: float) -> None:
        """Take over an earlier daemon's back-offs, whose monotonic times are `shift_s` behind ours."""
        for cap, began_at_mono, ends_at_mono in backoffs:
            self._set(cap, began_at_mono + shift_s, ends_at_mono - began_at_mono)
        self.denials = {each.scope: each for each in denials}

    def next_end_mono(self, after_mono: float) -> float:
        """Return the first time after the given one at which a back-off ends."""
        end_mono = math.inf
        for backoff in self._backoffs.values():
            if after_mono < backoff.ends_at_mono < end_mono:
                end_mono = backoff.ends_at_mono
        return end_mono

    def _set(self, cap: Cap, now_mono: float, duration_s: float) -> str:
        end = now_mono + duration_s
        self._backoffs[cap.kind, cap.scope] = Backoff(replace(cap, ends_at_mono=end), now_mono, end)
        return cap.reason


def describe(scope: Scope) -> str:
    """Return a scope in words: "size large of pool cpu (spot, zone b)"."""
    if scope.pool is None:
        return f"cloud {scope.cloud}"
    name = f"size {scope.size} of pool {scope.pool}" if scope.size else f"pool {scope.pool}"
    where = ["spot"] if scope.spot else []
    if scope.zone:
        where.append(f"zone {scope.zone}")
    return f"{name} ({', '.join(where)})" if where else name


def _size(place: Placement) -> str:
    return f"{offer_name(place.offer)} of pool {place.pool}"


def _quoted(words: str) -> str:
    return f": {words}" if words else ""
