"""VMs as clouds list them, and requests for more."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from nodemanager.model.errors import CloudError, QuotaReached, SoldOut
from nodemanager.model.machines import OfferKey
from nodemanager.model.wording import counted, some_of

CLUSTER_TAG = "nodemanager-cluster"
POOL_TAG = "nodemanager-pool"
SIZE_TAG = "nodemanager-size"
TOKEN_TAG = "nodemanager-token"
REVISION_TAG = "nodemanager-revision"
SCHEDULER_TAG = "nodemanager-scheduler"

NAME_VARIABLE = "NODEMANAGER_NODE"
ZONE_VARIABLE = "NODEMANAGER_ZONE"


class VmState(StrEnum):
    """A VM's state, as its cloud lists it."""

    PENDING = "pending"
    RUNNING = "running"
    STOPPED = "stopped"
    """The VM is stopped, or in the cloud's error state. It runs nothing, and stays until it is terminated."""
    TERMINATING = "terminating"
    TERMINATED = "terminated"
    """The cloud itself has ended the VM, and bills it no more. It is listed only to give its `reason`."""
    UNKNOWN = "unknown"


class ReasonCode(StrEnum):
    """Why a cloud has stopped or ended a VM, classed by what the daemon does next."""

    SOLD_OUT = "sold_out"
    """There was no capacity. Another zone or size is tried."""
    QUOTA = "quota"
    """The account's quota is used up. Fewer VMs are asked for."""
    DENIED = "denied"
    """A launch setting or a right is wrong. The offer is avoided, and the operator is told."""
    RECLAIMED = "reclaimed"
    """The cloud took its spot VM back. That counts toward the size's reclaim rate."""
    OTHER = ""
    """Anything else. Before the node has joined, it counts as a failed boot."""


SHORTAGES: dict[ReasonCode, type[CloudError]] = {ReasonCode.SOLD_OUT: SoldOut, ReasonCode.QUOTA: QuotaReached}
"""The error for each reason that is a shortage, when the cloud gives it at the launch."""


class Vm(NamedTuple):
    """A VM that carries our cluster's tag. A tag that it lacks reads as empty."""

    id: str
    name: str
    state: VmState
    launched_at: float
    pool: str = ""
    size: str = ""
    token: str = ""
    revision: str = ""
    zone: str = ""
    """The VM's zone: one of its pool's `launch.zone_names()`."""
    spot: bool = False
    sold_out: bool = False
    """Whether the cloud accepted the launch and then found no capacity for it."""
    scheduler: str = ""
    """The identity of the scheduler that the VM was booted for. Older versions and drivers leave it empty."""
    reason: str = ""
    """The cloud's own words for why the VM failed, stopped or ended, on one line and without secrets."""
    reason_code: ReasonCode = ReasonCode.OTHER

    @property
    def end_code(self) -> ReasonCode:
        """The `reason_code`, also for a driver that sets only `sold_out`."""
        return ReasonCode.SOLD_OUT if self.sold_out else self.reason_code


def existing(vms: Iterable[Vm]) -> list[Vm]:
    """Return a listing without the VMs that are in it only to say why they ended."""
    return [vm for vm in vms if vm.state is not VmState.TERMINATED]


def scheduler_identity(*traits: str) -> str:
    """Return a digest of what sets a scheduler apart, in a form that every cloud's tags and labels allow."""
    return hashlib.sha256("\n".join(traits).encode()).hexdigest()[:16]


def is_ours(vm: Vm, scheduler: str, former: Sequence[str], known: bool) -> bool:
    """Return whether a VM with our cluster's tag belongs to the scheduler of this or a `former` identity.

    That the scheduler or the journal has `known` the VM counts only where there are no two identities to
    compare, because a staging site may be made from a copy of either.
    """
    if vm.scheduler and scheduler:
        return vm.scheduler == scheduler or vm.scheduler in former
    return known


def describe_foreign(vms: Sequence[Vm]) -> str:
    """Say which VMs are not ours, and what to do about them. The text is empty if none is billed."""
    billed = [vm for vm in vms if vm.state is not VmState.TERMINATING]
    clauses = []
    if names := sorted(vm.name for vm in billed if vm.scheduler):
        identities = some_of(sorted({vm.scheduler for vm in billed if vm.scheduler}))
        clauses.append(
            f"{counted(len(names), 'VM')} with this cluster's tag, booted for another scheduler and left "
            f"alone ({some_of(names)}): give each site its own `cluster`, or, only if this controller has "
            f"itself been renamed or moved, add {identities} to `scheduler.former_identities`"
        )
    if names := sorted(vm.name for vm in billed if not vm.scheduler):
        clauses.append(
            f"{counted(len(names), 'VM')} with this cluster's tag but no tag {SCHEDULER_TAG}, unknown here "
            f"and left alone ({some_of(names)}): terminate any that no other site uses and that does not join"
        )
    return "; ".join(clauses)


def node_name(cluster: str, token: str, index: int) -> str:
    return f"{cluster}-{token}-{index}"


@dataclass(frozen=True, slots=True)
class Joining:
    """How a VM joins the scheduler. The shell fragments find the node's name in NAME_VARIABLE.

    Its zone, if its pool names any, is in ZONE_VARIABLE.
    """

    script: str
    on_notice: str
    """The commands that drain the node when the cloud gives notice that it will reclaim the VM."""
    details: Mapping[str, object]
    """The settings for a provider that starts the agent itself instead of `script`, such as `slurmd_conf`."""

    def details_for(self, name: str) -> dict[str, object]:
        """Return `details` with the node's name put in for the shell variable NAME_VARIABLE."""
        return dict(json.loads(json.dumps(dict(self.details)).replace(f"${NAME_VARIABLE}", name)))


@dataclass(frozen=True, slots=True)
class LaunchRequest:
    """A request for `count` VMs of one offer. Repeating it with the same token starts nothing more."""

    cluster: str
    token: str
    offer: OfferKey
    zone: str
    count: int
    revision: str
    joining: Joining
    scheduler: str = ""
    """The identity of the scheduler that the VMs are for."""
    least: int = 1
    """The fewest VMs that are of any use. A cloud that can launch all or nothing starts no fewer."""

    @property
    def names(self) -> list[str]:
        return [node_name(self.cluster, self.token, index) for index in range(self.count)]

    @property
    def tags(self) -> dict[str, str]:
        tags = {
            CLUSTER_TAG: self.cluster,
            POOL_TAG: self.offer.pool,
            SIZE_TAG: self.offer.size,
            TOKEN_TAG: self.token,
            REVISION_TAG: self.revision,
        }
        if self.scheduler:
            tags[SCHEDULER_TAG] = self.scheduler
        return tags
