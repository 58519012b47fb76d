"""VMs as clouds list them, and requests for more."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from nodemanager.model.machines import OfferKey

CLUSTER_TAG = "nodemanager-cluster"
POOL_TAG = "nodemanager-pool"
SIZE_TAG = "nodemanager-size"
TOKEN_TAG = "nodemanager-token"
REVISION_TAG = "nodemanager-revision"

NAME_VARIABLE = "NODEMANAGER_NODE"
ZONE_VARIABLE = "NODEMANAGER_ZONE"


class VmState(StrEnum):
    """A VM's state, as its cloud lists it."""

    PENDING = "pending"
    RUNNING = "running"
    STOPPED = "stopped"
    """The VM is stopped, or in the cloud's error state. It runs nothing, and stays until it is terminated."""
    TERMINATING = "terminating"
    UNKNOWN = "unknown"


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

    @property
    def names(self) -> list[str]:
        return [node_name(self.cluster, self.token, index) for index in range(self.count)]

    @property
    def tags(self) -> dict[str, str]:
        return {
            CLUSTER_TAG: self.cluster,
            POOL_TAG: self.offer.pool,
            SIZE_TAG: self.offer.size,
            TOKEN_TAG: self.token,
            REVISION_TAG: self.revision,
        }
