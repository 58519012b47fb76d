"""The boot breaker: it bounds what a broken image can cost, and recovers with no operator.

After `boot_failure_limit` failures in a row, a size is paused. When the pause ends, one VM at a time is
launched as a probe. Each further failure doubles the pause, and a success ends it.
"""

import math
from dataclasses import dataclass, field

from nodemanager.files.units import format_duration
from nodemanager.model.capacity import Placement
from nodemanager.model.caps import BOOTING, Cap, CapKind, Scope
from nodemanager.policy.limits.backoff import backoff_s
from nodemanager.settings.schema import Policy

LONGEST_PAUSE_S = 4 * 3600.0
SIZES_THAT_TRIP_A_POOL = 3
"""The number of failing sizes that pauses their whole pool, so that a broken image is not tried on every
size of a long catalog."""

_SETTING = "policy.boot_failure_limit"


@dataclass(slots=True)
class _Circuit:
    """The failures in a row of one size, or of one pool."""

    failures: int = 0
    sizes: set[str] = field(default_factory=set)
    trips: int = 0
    pause_s: float = 0.0
    tripped_at_mono: float = -math.inf


class Breaker:
    """Counts one kind of failure by size and by pool, and turns a run of them into caps."""

    def __init__(self, failure: str) -> None:
        """`failure` completes the phrase "3 VMs in a row", as "failed to boot" does."""
        self._failure = failure
        self._circuits: dict[Scope, _Circuit] = {}

    def failed(
        self, place: Placement, launched_at_mono: float, policy: Policy, now_mono: float
    ) -> str | None:
        """Count a VM's failure. If that starts a pause, return the reason."""
        reason = None
        for scope, sizes_needed in _scopes(place):
            circuit = self._circuits.setdefault(scope, _Circuit())
            circuit.failures += 1
            circuit.sizes.add(place.size)
            enough = circuit.failures >= policy.boot_failure_limit and len(circuit.sizes) >= sizes_needed
            # A VM from the burst that tripped the breaker says nothing new, so it does not trip it again.
            if enough and launched_at_mono > circuit.tripped_at_mono:
                circuit.pause_s = backoff_s(circuit.trips, policy.boot_failure_pause, LONGEST_PAUSE_S)
                circuit.trips += 1
                circuit.tripped_at_mono = now_mono
                reason = self._reason(scope, circuit)
        return reason

    def succeeded(self, place: Placement) -> bool:
        """Forget the failures of this size and its pool. Return True if that lifts a cap."""
        circuits = [self._circuits.pop(scope, None) for scope, _ in _scopes(place)]
        return any(circuit and circuit.pause_s for circuit in circuits)

    def distrusts(self, pool: str) -> bool:
        """Return whether the breaker has tripped in the pool, with no success since the last failure."""
        tripped = (scope.pool for scope, circuit in self._circuits.items() if circuit.pause_s)
        return Scope(pool=pool) in self._circuits and pool in tripped

    def caps(self, now_mono: float) -> list[Cap]:
        caps = []
        for scope, circuit in self._circuits.items():
            end = circuit.tripped_at_mono + circuit.pause_s
            if now_mono < end:
                reason = self._reason(scope, circuit)
                caps.append(Cap(CapKind.BREAKER, reason, _SETTING, scope, ends_at_mono=end))
            elif circuit.pause_s:
                reason = f"{_name(scope)} is launched one VM at a time, because its last VMs {self._failure}"
                caps.append(Cap(CapKind.BREAKER, reason, _SETTING, scope, 1, counts=BOOTING, paces=True))
        return caps

    def next_end_mono(self, after_mono: float) -> float:
        """Return the first time after the given one at which a pause ends."""
        ends = (circuit.tripped_at_mono + circuit.pause_s for circuit in self._circuits.values())
        return min((end for end in ends if end > after_mono), default=math.inf)

    def _reason(self, scope: Scope, circuit: _Circuit) -> str:
        return (
            f"{_name(scope)} is paused for {format_duration(circuit.pause_s)} by {_SETTING}, "
            f"after {circuit.failures} VMs in a row {self._failure}"
        )


def _scopes(place: Placement) -> list[tuple[Scope, int]]:
    """Return the scopes that a VM counts in, each with the number of failing sizes that trips it."""
    return [(Scope(pool=place.pool, size=place.size), 1), (Scope(pool=place.pool), SIZES_THAT_TRIP_A_POOL)]


def _name(scope: Scope) -> str:
    return f"size {scope.size} of pool {scope.pool}" if scope.size else f"pool {scope.pool}"
