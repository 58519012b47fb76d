"""What a provider supplies: a Provider that describes it, and a Driver that calls the cloud."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources.abc import Traversable
from typing import Any, Generic, NamedTuple, TypeVar, cast

from nodemanager.clouds import checks, quotas
from nodemanager.clouds.catalog import Catalog, CatalogRow
from nodemanager.clouds.last_listing import LastListing
from nodemanager.clouds.quotas import Quota
from nodemanager.model.errors import Denied
from nodemanager.model.findings import Finding, Level
from nodemanager.model.machines import OfferKey
from nodemanager.model.vms import (
    POOL_TAG,
    REVISION_TAG,
    SCHEDULER_TAG,
    SIZE_TAG,
    TOKEN_TAG,
    LaunchRequest,
    ReasonCode,
    Vm,
    VmState,
    existing,
)
from nodemanager.settings.schema import CloudSettings, LaunchSettings, Limits, Pool

C = TypeVar("C", bound=CloudSettings)
L = TypeVar("L", bound=LaunchSettings)


@dataclass(frozen=True, slots=True)
class Provider:
    """A kind of cloud: its sections of the configuration, its driver, and an example."""

    cloud_settings: type[CloudSettings]
    launch_settings: type[LaunchSettings]
    driver: str
    """The Driver subclass as `module:name`, so that reading a configuration imports no cloud's library."""
    example: Traversable
    """A complete, commented configuration file, which `nodemanager init` prints."""
    check_markets: Callable[[Sequence[str]], None] = lambda markets: None
    """A check that raises ValueError, with the fix as its message, if a pool cannot have these `markets`."""
    bundled_catalog: str | None = None
    """A function as `module:name`, which takes the cloud's settings and returns a Catalog without calling the
    cloud. Only with it may pools have `catalog`, and `Driver.catalog` must then give current prices."""


class Account(NamedTuple):
    """One entry under `clouds`, and the pools that buy VMs there."""

    cluster: str
    settings: CloudSettings
    pools: Mapping[str, Pool]
    limits: Limits | None = None


class Driver(ABC, Generic[C, L]):
    """The base class of drivers: the Cloud port, plus what `boot-script`, `doctor` and `sizes` need."""

    access_cure = "check the cloud's credentials"
    """The advice that `doctor` gives when the VMs cannot be listed."""
    home_credentials: tuple[str, ...] = ()
    """The paths under the user's home directory in which the driver looks for credentials."""

    def __init__(self, account: Account) -> None:
        self.cluster = account.cluster
        self.settings = cast(C, account.settings)
        self.pools = account.pools
        self.limits = account.limits
        self.launches = {name: cast(L, pool.launch) for name, pool in account.pools.items()}
        self._last_listing = LastListing()

    @abstractmethod
    def list_vms(self) -> Sequence[Vm]: ...

    @abstractmethod
    def launch(self, request: LaunchRequest) -> Sequence[Vm]: ...

    @abstractmethod
    def terminate(self, vms: Sequence[Vm]) -> None: ...

    def console(self, vm: Vm) -> str:
        return ""

    @abstractmethod
    def boot_script(self, request: LaunchRequest) -> str:
        """Return the script that the request's first VM runs. Does no I/O."""

    def catalog(self) -> Catalog | None:
        """Return the sizes on sale, or None if this provider cannot list them. Raises CloudError."""
        return None

    def sizes_on_sale(self) -> Sequence[CatalogRow] | None:
        """Return the catalog's rows, for `doctor`. A driver may leave out prices, and sizes of no pool."""
        catalog = self.catalog()
        return catalog.rows if catalog else None

    def diagnose(self) -> list[Finding]:
        """Check the credentials, the clock and each pool against the cloud.

        Changes nothing, and never raises.
        """
        access = checks.attempt("credentials", self.access_cure, self._count_vms)
        findings = [access, *checks.clock(self.clock_offset())]
        if access.level is Level.OK:
            findings += checks.home_credentials(self.home_credentials)
            findings += self.check_account()
            for pool, launch in self.launches.items():
                findings += self.check_pool(pool, launch)
            findings += quotas.diagnose(self.pools, self.limits, self.read_quotas)
            if listing := {name: pool for name, pool in self.pools.items() if not pool.catalog}:
                findings += checks.sizes(listing, self.sizes_on_sale)
        return findings

    def _count_vms(self) -> str:
        return f"the cloud lists {len(existing(self.list_vms()))} VMs of ours"

    def check_account(self) -> Iterable[Finding]:
        """Check, for `doctor`, what concerns no single pool, such as the rights that later calls need."""
        return ()

    def offers(self, pool: str) -> list[OfferKey]:
        """Return each size of the pool in each market in which the daemon may buy it."""
        settings = self.pools[pool]
        return [
            OfferKey(pool, name, market == "spot")
            for name, size in settings.sizes.items()
            for market in settings.markets
            if market != "spot" or size.spot_price
        ]

    def _offers_under_quota(self) -> list[OfferKey]:
        """Return the offers of the pools without a reservation. A reservation has taken its quota already."""
        pools = (pool for pool, launch in self.launches.items() if not launch.is_prepaid())
        return [offer for pool in pools for offer in self.offers(pool)]

    def read_quotas(self) -> Sequence[Quota]:
        """Return the account's quotas that the pools' VMs count against, for `doctor`. Raises CloudError."""
        return ()

    def check_pool(self, pool: str, launch: L) -> Iterable[Finding]:
        """Check one pool's `launch` settings against the cloud, for `doctor`."""
        return ()

    def clock_offset(self) -> float | None:
        """Return how many seconds our clock was ahead of the cloud's at its last reply, if that is known."""
        return None

    def launch_settings(self, request: LaunchRequest) -> L:
        """Return the `launch` settings of the request's pool. Raises Denied for another cloud's pool."""
        if request.offer.pool not in self.launches:
            raise Denied(f"pool {request.offer.pool} is not one of this cloud's")
        return self.launches[request.offer.pool]

    def tagged_vm(
        self, id: str, name: str, state: VmState, launched_at: float, tags: Mapping[str, str], **more: Any
    ) -> Vm:
        """Build a Vm, with its pool, size, token, revision and scheduler taken from its tags.

        A zone that the VM's pool does not name is left empty.
        """
        pool, size, token, revision = [tags.get(key, "") for key in _FIELD_TAGS]
        more.setdefault("scheduler", tags.get(SCHEDULER_TAG, ""))
        more.setdefault("sold_out", more.get("reason_code") is ReasonCode.SOLD_OUT)
        vm = Vm(id, name, state, launched_at, pool, size, token, revision, **more)
        named = not vm.zone or (pool in self.launches and vm.zone in self.launches[pool].zone_names())
        return vm if named else vm._replace(zone="")


_FIELD_TAGS = (POOL_TAG, SIZE_TAG, TOKEN_TAG, REVISION_TAG)
