"""One of our nodes: the journal's record of it, and what the cloud and the scheduler last said."""

import math
from enum import StrEnum
from typing import NamedTuple

from nodemanager.model.records import NodeRecord
from nodemanager.model.snapshot import NodeReport, SetHold
from nodemanager.model.vms import Vm, VmState
from nodemanager.model.wishlist import Placement

CONFIRMATIONS = 2
"""How many listings, or probes, must say the same before it is believed."""


class Cause(StrEnum):
    IDLE = "idle"
    MAKE_ROOM = "room"
    """A job of higher priority needs its place under a limit."""
    BOOT_FAILED = "boot_failed"
    UNHEALTHY = "sick"
    STUCK_COMPLETING = "stuck"
    RETIRED = "retired"
    """By age, by a changed file or by an operator."""
    FORCED = "forced"
    INTERRUPTED = "interrupted"
    STOPPED = "stopped"
    LOST = "lost"
    """Its VM runs no more, and a second witness agrees."""


class Shutdown(NamedTuple):
    cause: Cause
    reason: str
    overrides: str | None = None
    """The reason of someone else's drain, in spite of which an operator has retired the node."""
    by_operator: bool = False

    @property
    def cancellable(self) -> bool:
        return self.cause in (Cause.IDLE, Cause.MAKE_ROOM)


class Node(NamedTuple):
    record: NodeRecord
    vms: tuple[Vm, ...] = ()
    """As last seen. More than one only if a cloud ignored a launch token."""
    report: NodeReport | None = None

    launching: bool = False
    """Its launch is still being tried."""
    rank: int = 0
    """Its place among our launches. Booting nodes are filled in this order, as they were when they were
    planned, so that the next plan finds the same room for the same jobs and buys nothing twice."""
    listed: bool = False
    """A listing has shown it, so its absence from the next is no mere lag."""
    listings_missing: int = 0
    """Listings in a row that lack it, up to AGREEING."""
    listings_not_running: int = 0
    """Listings in a row that lack it or show it stopped or terminating, up to AGREEING."""
    expected_until_mono: float = math.inf
    overdue: bool = False
    """A listing begun after `expected_until_mono` lacks it."""
    termination_accepted: bool = False
    """The cloud has accepted its termination."""

    probes: int = 0
    answered: bool = False
    """Its agent has accepted a connection from us at some time."""
    failed_probes: int = 0
    """Probes in a row that failed while it was lifeless, up to AGREEING."""

    suspicion: str = ""
    """Why its jobs suggest that it is sick."""
    hold_request: SetHold | None = None
    """An operator's hold or release that the scheduler does not show yet."""
    shutdown: Shutdown | None = None

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def place(self) -> Placement:
        record = self.record
        return Placement(record.cloud, record.pool, record.size, record.zone, record.spot)

    @property
    def held_until(self) -> float | None:
        if self.hold_request:
            return self.hold_request.until
        return self.report.held_until if self.report else None

    @property
    def missing(self) -> bool:
        """Its VM seems not to run. A new one may just be late in the listings."""
        return self.listings_not_running > 0 and (
            self.listed or self.overdue or (self.answered and self.failed_probes > 0)
        )

    @property
    def in_unknown_state(self) -> bool:
        return not self.listings_missing and any(vm.state is VmState.UNKNOWN for vm in self.vms)
