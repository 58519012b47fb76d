"""The boot breaker: it bounds what a broken image can cost, and recovers with no operator."""

import math
from dataclasses import dataclass, field

from nodemanager.files.units import format_duration
from nodemanager.model.wishlist import Placement
from nodemanager.policy.limits.ledger import BOOTING, Cap, Scope
from nodemanager.settings.schema import Policy

LONGEST_PAUSE = 4 * 3600.0
SIZES_THAT_TRIP_A_POOL = 3
"""Otherwise a broken image would be tried on every size of a long catalog."""


@dataclass(slots=True)
class _Circuit:
    failures: int = 0
    sizes: set[str] = field(default_factory=set)
    pause: float = 0.0
    tripped_at: float = -math.inf


class Breaker:
    def __init__(self, failure: str) -> None:
        """`failure` completes "3 VMs in a row"."""
        self._failure = failure
        self._circuits: dict[Scope, _Circuit] = {}

    def failed(self, place: Placement, launched: float, policy: Policy, now: float) -> str | None:
        """Count a failure of a VM launched at that time, and say so if it starts a pause."""
        news = None
        for scope, sizes_needed in _scopes(place):
            circuit = self._circuits.setdefault(scope, _Circuit())
            circuit.failures += 1
            circuit.sizes.add(place.size)
            enough = circuit.failures >= policy.boot_failure_limit and len(circuit.sizes) >= sizes_needed
            # The rest of a burst that has tripped it already says nothing new.
            if enough and launched > circuit.tripped_at:
                first = policy.boot_failure_pause
                circuit.pause = max(first, min(2 * circuit.pause, LONGEST_PAUSE))
                circuit.tripped_at = now
                news = self._reason(scope, circuit)
        return news

    def succeeded(self, place: Placement) -> bool:
        """True if that ends a pause or a probe."""
        circuits = [self._circuits.pop(scope, None) for scope, _ in _scopes(place)]
        return any(circuit and circuit.pause for circuit in circuits)

    def distrusts(self, pool: str) -> bool:
        """It has tripped for some of the pool, and nothing there has succeeded since the last failure."""
        tripped = (scope.pool for scope, circuit in self._circuits.items() if circuit.pause)
        return Scope(pool=pool) in self._circuits and pool in tripped

    def caps(self, now: float) -> list[Cap]:
        caps = []
        for scope, circuit in self._circuits.items():
            if now < (end := circuit.tripped_at + circuit.pause):
                reason = self._reason(scope, circuit)
                caps.append(Cap(reason, "policy.boot_failure_limit", scope, ends_at_mono=end))
            elif circuit.pause:
                reason = f"one VM at a time probes {_name(scope)}, whose last VMs {self._failure}"
                caps.append(Cap(reason, "policy.boot_failure_limit", scope, 1, counts=BOOTING, paces=True))
        return caps

    def review_at(self, now: float) -> float:
        ends = (circuit.tripped_at + circuit.pause for circuit in self._circuits.values())
        return min((end for end in ends if end > now), default=math.inf)

    def _reason(self, scope: Scope, circuit: _Circuit) -> str:
        return (
            f"{_name(scope)} is paused for {format_duration(circuit.pause)} by policy.boot_failure_limit, "
            f"after {circuit.failures} VMs in a row {self._failure}"
        )


def _scopes(place: Placement) -> list[tuple[Scope, int]]:
    return [(Scope(pool=place.pool, size=place.size), 1), (Scope(pool=place.pool), SIZES_THAT_TRIP_A_POOL)]


def _name(scope: Scope) -> str:
    return f"size {scope.size} of pool {scope.pool}" if scope.size else f"pool {scope.pool}"
