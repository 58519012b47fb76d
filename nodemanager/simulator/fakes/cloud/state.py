"""The modelled cloud's records and dials."""

from collections.abc import Collection
from dataclasses import dataclass

from nodemanager.model.ports import Timer
from nodemanager.model.vms import Vm

MINIMUM_BILLED_S = 60.0


@dataclass(frozen=True, slots=True)
class Faults:
    """The dials of a modelled cloud: one for each way in which it can misbehave.

    A float is the probability for each call or VM, unless its note says otherwise. True means always.
    """

    lost_request: float = 0.0
    """The chance that a launch or termination fails with an unknown outcome, and does nothing."""
    lost_reply: float = 0.0
    """The chance that a launch or termination fails with an unknown outcome, but takes effect."""
    late_launch: float = 0.0
    """The chance that a launch fails with an unknown outcome, but takes effect `late_by` seconds later."""
    late_by: float = 45.0
    partial_launch: float = 0.0
    """The chance that only some VMs start, as in a cloud that cannot launch all or nothing."""
    stock: int | None = None
    """The most VMs that the cloud has capacity for."""
    ignored_termination: float = 0.0
    """The chance that a termination succeeds, but the VM keeps running."""
    throttled: float = 0.0
    expired_credentials: bool = False
    quota: int | None = None
    """The most VMs that the account may have."""
    sold_out: Collection[str | tuple[str, str]] = ()
    """The sizes that are sold out, or pairs of a size and a zone."""
    spot_sold_out: bool = False
    sold_out_late: bool = False
    """Whether a sold-out launch is accepted, so that only its VMs show the error."""
    listing_fails: bool = False
    listing_empty: bool = False
    listing_lag: float = 0.0
    """The seconds until a change to a VM shows in listings."""
    unlisted: Collection[str] = ()
    """The names of VMs that listings leave out."""
    broken_image: float = 0.0
    """The chance that a VM runs but never joins the scheduler."""
    broken_sizes: Collection[str] = ()
    error_state: float = 0.0
    """The chance that a VM stops while it boots."""
    invalid_node: float = 0.0
    """The chance that a node registers with less than it declares, and is drained for it."""
    sick_node: float = 0.0
    """The chance that a node joins, and then fails every job."""
    firewalled: float = 0.0
    """The chance that a node joins, but probes cannot reach it."""
    fewer_cpus: float = 0.0
    """The chance that a node joins, and is accepted, with half the CPUs that the file gives its size."""
    more_cpus: float = 0.0
    """The chance that a node joins with twice the CPUs that the file gives its size."""
    missing_gpu: float = 0.0
    """The chance that a node of a size with GPUs joins, and is accepted, without them."""
    missing_feature: float = 0.0
    """The chance that a node joins without one of the features that the file gives its pool or size."""


@dataclass(slots=True, eq=False)
class Instance:
    """The true state of one VM, whatever listings say. Times are on the monotonic virtual clock."""

    vm: Vm
    price: float
    launched: float
    ours: bool = True
    ready: float | None = None
    """The time at which it joined the scheduler."""
    terminated: float | None = None
    """The time at which it began to shut down. Billing ends then."""
    gone: float | None = None
    console: str = ""
    boot: Timer | None = None
    reclaim: Timer | None = None
    was_reclaimed: bool = False
    changes: int = 0
    changes_listed: int = 0

    @property
    def name(self) -> str:
        return self.vm.name

    def cost(self, now: float) -> float:
        end = now if self.terminated is None else self.terminated
        return self.price * max(end - self.launched, MINIMUM_BILLED_S) / 3600
