"""The boot breaker: it bounds what a broken image can cost, and recovers with no operator.

A size is paused in one zone and market once `boot_failure_limit` of its boots have failed there, and these
are most of its latest boots. When the pause ends, one VM at a time is launched as a probe. Each further
failure doubles the pause, and a success ends it.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from nodemanager.files.units import format_duration
from nodemanager.model.capacity import Placement
from nodemanager.model.caps import BOOTING, Cap, CapKind, Scope
from nodemanager.policy.limits.backoff import SIZES_THAT_WIDEN, backoff_s, describe
from nodemanager.settings.schema import Policy

LONGEST_PAUSE_S = 4 * 3600.0
_LAUNCHES_KEPT = 50
_SETTING = "policy.boot_failure_limit"

GoodBoots = Callable[[Scope], Iterable[float]]
"""Gives the Unix launch time of each VM within a scope that has done well."""


@dataclass(slots=True)
class Circuit:
    """The failures within one scope since its last success. The journal stores these fields."""

    scope: Scope
    failures: dict[int, int] = field(default_factory=dict)
    """The number of failed VMs, by the Unix second of their launch."""
    places: list[Placement] = field(default_factory=list)
    trips: int = 0
    pause_s: float = 0.0
    tripped_at_mono: float | None = None

    @property
    def ends_at_mono(self) -> float:
        return -math.inf if self.tripped_at_mono is None else self.tripped_at_mono + self.pause_s


def scopes_of_size(place: Placement) -> list[Scope]:
    """Return the scopes in which a bad VM counts: its size in its zone and market, all sizes there, and its
    pool. The wider two keep a broken image from being tried on every size of a long catalog."""
    exact = Scope(None, place.pool, place.size, place.zone, place.spot)
    return [exact, exact._replace(size=None), Scope(pool=place.pool)]


def scopes_of_cloud(place: Placement) -> list[Scope]:
    return [Scope(cloud=place.cloud)]


class Breaker:
    """Counts one kind of failure, and turns enough of them into caps."""

    def __init__(self, failure: str, scopes: Callable[[Placement], list[Scope]] = scopes_of_size) -> None:
        """`failure` completes the phrase "3 VMs", as "failed to boot" does."""
        self._failure, self._scopes = failure, scopes
        self.circuits: dict[Scope, Circuit] = {}

    def failed(
        self,
        place: Placement,
        launched_at: float,
        launched_at_mono: float,
        policy: Policy,
        now_mono: float,
        good_boots: GoodBoots = lambda _: (),
    ) -> str | None:
        """Count a VM's failure. If that starts a pause, return the reason."""
        reason, second = None, math.floor(launched_at)
        for scope in self._scopes(place):
            circuit = self.circuits.setdefault(scope, Circuit(scope))
            circuit.failures[second] = circuit.failures.get(second, 0) + 1
            if len(circuit.failures) > _LAUNCHES_KEPT:
                del circuit.failures[min(circuit.failures)]
            if place not in circuit.places:
                circuit.places.append(place)
            # A VM from the burst that tripped the breaker says nothing new, so it does not trip it again.
            if circuit.tripped_at_mono is not None and launched_at_mono <= circuit.tripped_at_mono:
                continue
            if _fails_throughout(circuit) and _mostly_fails(circuit, policy.boot_failure_limit, good_boots):
                circuit.pause_s = backoff_s(circuit.trips, policy.boot_failure_pause, LONGEST_PAUSE_S)
                circuit.trips += 1
                circuit.tripped_at_mono = now_mono
                reason = self._reason(circuit)
        return reason

    def succeeded(self, place: Placement) -> bool:
        """Forget the failures of the scopes that this VM is in. Return True if that lifts a cap."""
        if not self.circuits:
            return False
        circuits = [self.circuits.pop(scope, None) for scope in self._scopes(place)]
        return any(circuit and circuit.trips for circuit in circuits)

    def allow_probes(self, now_mono: float) -> None:
        """End every pause, so that one VM may be tried. If that fails, the next pause is still doubled."""
        for circuit in self.circuits.values():
            if circuit.tripped_at_mono is not None:
                circuit.pause_s = min(circuit.pause_s, now_mono - circuit.tripped_at_mono)

    def restore(self, circuits: Iterable[Circuit], shift_s: float) -> None:
        """Take over an earlier daemon's circuits, whose monotonic times are `shift_s` behind ours."""
        for circuit in circuits:
            if circuit.tripped_at_mono is not None:
                circuit = replace(circuit, tripped_at_mono=circuit.tripped_at_mono + shift_s)
            self.circuits[circuit.scope] = circuit

    def distrusts(self, pool: str) -> bool:
        """Return whether the breaker has tripped in the pool, with no success since the last failure."""
        tripped = (scope.pool for scope, circuit in self.circuits.items() if circuit.trips)
        return Scope(pool=pool) in self.circuits and pool in tripped

    def caps(self, now_mono: float) -> list[Cap]:
        caps = []
        for scope, circuit in self.circuits.items():
            if now_mono < circuit.ends_at_mono:
                reason = self._reason(circuit)
                caps.append(Cap(CapKind.BREAKER, reason, _SETTING, scope, ends_at_mono=circuit.ends_at_mono))
            elif circuit.trips:
                reason = (
                    f"{describe(scope)} is launched one VM at a time, because its last VMs {self._failure}"
                )
                caps.append(Cap(CapKind.BREAKER, reason, _SETTING, scope, 1, counts=BOOTING, paces=True))
        return caps

    def next_end_mono(self, after_mono: float) -> float:
        """Return the first time after the given one at which a pause ends."""
        ends = (circuit.ends_at_mono for circuit in self.circuits.values())
        return min((end for end in ends if end > after_mono), default=math.inf)

    def _reason(self, circuit: Circuit) -> str:
        return (
            f"{describe(circuit.scope)} is paused for {format_duration(circuit.pause_s)} by {_SETTING}, "
            f"after {sum(circuit.failures.values())} VMs in a row {self._failure}"
        )


def _fails_throughout(circuit: Circuit) -> bool:
    """Return whether the failures are spread widely enough to blame the whole scope, and not a part of it."""
    scope, places = circuit.scope, circuit.places
    if scope.size is not None or scope.pool is None:
        return True
    zones_and_markets = {(place.zone, place.spot) for place in places}
    sizes = {place.size for place in places}
    return len(sizes) >= SIZES_THAT_WIDEN and (scope.zone is not None or len(zones_and_markets) > 1)


def _mostly_fails(circuit: Circuit, limit: int, good_boots: GoodBoots) -> bool:
    """Return whether, since some launch, at least `limit` VMs have failed, and more than have done well.

    Boots are ordered by launch, because the failures of a launch come in a row, long after its successes.
    """
    if sum(circuit.failures.values()) < limit:
        return False
    good = sorted(good_boots(circuit.scope))
    failures = 0
    for second in sorted(circuit.failures, reverse=True):
        failures += circuit.failures[second]
        if failures >= limit and failures > len(good) - bisect_left(good, second):
            return True
    return False
