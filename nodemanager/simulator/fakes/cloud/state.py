"""The modelled cloud's records and dials."""

from collections.abc import Collection
from dataclasses import dataclass

from nodemanager.model.ports import Timer
from nodemanager.model.vms import Vm

MINIMUM_BILLED = 60.0


@dataclass(frozen=True, slots=True)
class Faults:
    """A float is a chance for each call or VM, unless it says otherwise. True is a chance of one."""

    lost_request: float = 0.0
    """A launch or termination fails with an unknown outcome, and did nothing."""
    lost_reply: float = 0.0
    """It fails with an unknown outcome, and took effect."""
    late_launch: float = 0.0
    """A launch fails with an unknown outcome, and takes effect `late_by` seconds afterwards."""
    late_by: float = 45.0
    partial_launch: float = 0.0
    ignored_termination: float = 0.0
    """The call succeeds and the VM runs on."""
    throttled: float = 0.0
    expired_credentials: bool = False
    quota: int | None = None
    """The most VMs that the account may have."""
    sold_out: Collection[str | tuple[str, str]] = ()
    """Sizes, or pairs of size and zone."""
    spot_sold_out: bool = False
    sold_out_late: bool = False
    """A sold-out launch is accepted, and its VMs then show the error."""
    listing_fails: bool = False
    listing_empty: bool = False
    listing_lag: float = 0.0
    """Seconds until a change to a VM shows in listings."""
    unlisted: Collection[str] = ()
    """Names that listings leave out."""
    broken_image: float = 0.0
    """The VM runs and never joins."""
    broken_sizes: Collection[str] = ()
    error_state: float = 0.0
    """The VM stops while it boots."""
    invalid_node: float = 0.0
    """It joins with less than it declares."""
    sick_node: float = 0.0
    """It joins, and fails every job."""
    firewalled: float = 0.0
    """It joins, and probes do not reach it."""


@dataclass(slots=True, eq=False)
class Instance:
    """The truth about a VM. Times are the clock's `now`."""

    vm: Vm
    price: float
    launched: float
    ours: bool = True
    ready: float | None = None
    """When it joined the scheduler."""
    terminated: float | None = None
    """When it began to shut down, which ends its bill."""
    gone: float | None = None
    console: str = ""
    boot: Timer | None = None
    changes: int = 0
    changes_listed: int = 0

    @property
    def name(self) -> str:
        return self.vm.name

    def cost(self, now: float) -> float:
        end = now if self.terminated is None else self.terminated
        return self.price * max(end - self.launched, MINIMUM_BILLED) / 3600
