"""One of our nodes: the journal's record of it, and what the cloud and the scheduler last said."""

import math
from enum import StrEnum
from typing import NamedTuple

from nodemanager.model.capacity import Placement
from nodemanager.model.machines import Resources
from nodemanager.model.records import NodeRecord
from nodemanager.model.snapshot import Condition, NodeReport, SetHold
from nodemanager.model.vms import ReasonCode, Vm, VmState

CONFIRMATIONS = 2
"""The number of listings, or probes, that must say the same before it is believed."""


class Cause(StrEnum):
    """Why a node is shut down. The values are those of the label `cause` in the metrics."""

    IDLE = "idle"
    MAKE_ROOM = "room"
    """A job of higher priority needs the node's place under a limit."""
    LIMIT = "limit"
    """The node may be busy. The budget pays for no more jobs on it, or the first job in the queue has waited
    too long for its place under a limit."""
    CONSOLIDATED = "consolidated"
    """The node's jobs would cost less on other nodes."""
    BOOT_FAILED = "boot_failed"
    UNHEALTHY = "sick"
    STUCK_COMPLETING = "stuck"
    RETIRED = "retired"
    """The node is too old, its size has left the file, or an operator has retired it."""
    FORCED = "forced"
    """An operator has retired the node with `--force`, which may kill its jobs."""
    INTERRUPTED = "interrupted"
    """The cloud has given notice that it will reclaim the VM."""
    STOPPED = "stopped"
    LOST = "lost"
    """The cloud no longer runs the VM, and the node has stopped responding."""


class Shutdown(NamedTuple):
    """The decision to shut a node down."""

    cause: Cause
    reason: str
    overrides: str | None = None
    """The Reason of someone else's drain, in spite of which an operator has retired the node."""
    by_operator: bool = False
    awaits_its_turn: bool = False
    """Whether the node is only drained for now, while the jobs of other nodes move."""

    @property
    def cancellable(self) -> bool:
        """Whether a later plan can cancel the shutdown."""
        return self.cause in (Cause.IDLE, Cause.MAKE_ROOM, Cause.LIMIT, Cause.CONSOLIDATED)


class Node(NamedTuple):
    """A node that we booted or adopted, from its launch until its VM and its scheduler record are gone."""

    record: NodeRecord
    vms: tuple[Vm, ...] = ()
    """The node's VM as last seen. There are several only if a cloud ignored a launch token."""
    report: NodeReport | None = None
    """The scheduler's last report of the node. None if the scheduler does not have it."""

    launching: bool = False
    """Whether the launch is still being tried."""
    rank: int = 0
    """The node's position among our launches. Jobs claim booting nodes in this order, as they did when
    the nodes were planned, so that the next plan puts the same jobs on them and buys nothing twice."""
    was_listed: bool = False
    """Whether a listing has ever shown the VM, so that its absence from a later one is not mere lag."""
    listings_missing: int = 0
    """The listings in a row that lack the VM, counted up to CONFIRMATIONS."""
    listings_not_running: int = 0
    """The listings in a row that lack the VM or show it stopped or terminating, up to CONFIRMATIONS."""
    expected_until_mono: float = math.inf
    """The time until which a VM that listings lack may still appear."""
    overdue: bool = False
    """Whether a listing that began after `expected_until_mono` lacks the VM."""
    termination_accepted: bool = False

    probes: int = 0
    """The times that we have tried to connect to the node's agent (slurmd), up to CONFIRMATIONS."""
    has_answered: bool = False
    """Whether the agent has ever accepted a connection from us."""
    failed_probes: int = 0
    """The probes in a row that failed while the VM was not listed as running, up to CONFIRMATIONS."""

    suspicion: str = ""
    """Why the node's failed jobs suggest that it is unhealthy. Empty if they do not."""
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
    def resources(self) -> Resources:
        """What the scheduler says that the node has. Nothing, if the scheduler does not have the node."""
        return self.report.machine.capacity if self.report else Resources()

    @property
    def terminating(self) -> bool:
        """Whether termination has been decided. Such a node never takes a job again."""
        return self.record.condemned

    @property
    def leaving_for_good(self) -> bool:
        """Whether the node is being shut down, and demand can no longer cancel that."""
        return self.record.condemned or (self.shutdown is not None and not self.shutdown.cancellable)

    @property
    def held_until(self) -> float | None:
        if self.hold_request:
            return self.hold_request.until
        return self.report.held_until if self.report else None

    @property
    def missing(self) -> bool:
        """Whether the VM seems not to run. A new VM that listings lack may just be late in them."""
        if not self.listings_not_running:
            return False
        return self.was_listed or self.overdue or (self.has_answered and self.failed_probes > 0)

    @property
    def vm_is_gone(self) -> bool:
        """Whether the cloud has accepted the VM's termination, and its listings no longer have it."""
        is_settled = self.was_listed or self.overdue
        return self.termination_accepted and self.listings_missing >= CONFIRMATIONS and is_settled

    @property
    def only_awaits_the_cloud(self) -> bool:
        """Whether the cloud has accepted our termination of the VM, and the node has no job."""
        return self.termination_accepted and self.terminating and (self.report is None or self.report.empty)

    @property
    def terminated_by_cloud(self) -> bool:
        return any(vm.state is VmState.TERMINATED for vm in self.vms)

    @property
    def reason_code(self) -> ReasonCode:
        """The class of the cloud's reason for stopping or ending the VM."""
        return self.vms[0].end_code if self.vms else ReasonCode.OTHER

    @property
    def cloud_says(self) -> str:
        """The cloud's reason for stopping or ending the VM, in brackets, to follow a clause about the VM."""
        return f" ({self.vms[0].reason})" if self.vms and self.vms[0].reason else ""

    @property
    def condition(self) -> Condition:
        """The node's condition in the scheduler, or UNKNOWN if the cloud shows a state that we lack."""
        if self.report and self.report.condition is not Condition.NORMAL:
            return self.report.condition
        return Condition.UNKNOWN if self.in_unknown_state else Condition.NORMAL

    @property
    def in_unknown_state(self) -> bool:
        return not self.listings_missing and VmState.UNKNOWN in [vm.state for vm in self.vms]
