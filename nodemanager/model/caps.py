"""Caps: one form for everything that can stop a launch, from a limit in the file to a sold-out size."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

from nodemanager.model.capacity import Availability, Placement
from nodemanager.model.machines import OfferKey

BILLED = frozenset(Availability) - {Availability.GONE}
"""For `Cap.counts`: every node whose VM is or may be billed."""
BOOTING = frozenset({Availability.BOOTING})
"""For `Cap.counts`: only the nodes that are still booting."""


class CapKind(StrEnum):
    """Why a cap exists. Code branches on this, and never on the cap's reason. The values are stored."""

    LIMIT = auto()
    """A limit on nodes or on price that the configuration file sets."""
    BUDGET_LOW = auto()
    BUDGET_NEXT_MONTH = auto()
    """Next month's budget would not pay for the part of a time limit that falls into it."""
    BUDGET_WIDE = auto()
    """The budget would not pay for a job of several nodes, so there must be too few for it to start."""
    BUDGET_SPENT = auto()
    PAUSE = auto()
    BURST_AFTER = auto()
    SOLD_OUT = auto()
    QUOTA = auto()
    DENIED = auto()
    RECLAIMED = auto()
    BREAKER = auto()
    STALE = auto()
    NO_TEMPLATE = auto()

    @property
    def is_backoff(self) -> bool:
        """Whether the cap follows from a failure, and not from what the file or an operator asks for."""
        return self not in _CHOSEN_BY_OPERATOR

    @property
    def is_budget(self) -> bool:
        return self in _BUDGETS


_BUDGETS = (CapKind.BUDGET_LOW, CapKind.BUDGET_NEXT_MONTH, CapKind.BUDGET_WIDE, CapKind.BUDGET_SPENT)
_CHOSEN_BY_OPERATOR = (CapKind.LIMIT, *_BUDGETS, CapKind.PAUSE, CapKind.BURST_AFTER)


class Scope(NamedTuple):
    """The VMs that a cap applies to. The fields are those of Placement, and None matches any value."""

    cloud: str | None = None
    pool: str | None = None
    size: str | None = None
    zone: str | None = None
    spot: bool | None = None

    def covers(self, place: Placement) -> bool:
        return all(mine is None or mine == theirs for mine, theirs in zip(self, place, strict=True))

    @property
    def spans_whole_pools(self) -> bool:
        return self.size is None and self.zone is None and self.spot is None


@dataclass(frozen=True, slots=True)
class Cap:
    """A ceiling on the VMs within a scope. The default ceiling of zero forbids every launch there."""

    kind: CapKind
    reason: str
    """The cap as a clause for people: "limits.max_nodes is 10"."""
    setting: str = ""
    """The key in the configuration file behind the cap, if there is one."""
    scope: Scope = Scope()  # noqa: RUF009 - a tuple, and so safe to share
    ceiling: float = 0.0
    in_price: bool = False
    """Whether the ceiling is a price per hour, and not a number of VMs."""
    counts: frozenset[Availability] = frozenset()
    """The nodes within the scope that count against the ceiling."""
    paces: bool = False
    """Whether the cap only slows launches down. If nothing counts against it, one job passes whole."""
    ends_at_mono: float = math.inf
    """The time at which the cap is lifted at the latest."""
    cost: Callable[[OfferKey], float] | None = field(default=None, compare=False)
    """Gives how much of the ceiling one VM of an offer uses, where that is neither 1 nor its price."""

    @property
    def key(self) -> tuple[CapKind, str, Scope]:
        """What identifies the cap from one plan to the next, while its ceiling and its reason change."""
        return self.kind, self.setting, self.scope

    def charge(self, offer: OfferKey, price: float) -> float:
        """Return how much of the ceiling one VM uses."""
        if self.cost:
            return self.cost(offer)
        return price if self.in_price else 1.0
