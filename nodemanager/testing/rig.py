"""The controls that the contract needs over the cloud behind a driver."""

import time
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from types import MappingProxyType
from typing import Any, Literal, NoReturn

import pytest

from nodemanager import clouds, configuration
from nodemanager.model.machines import OfferKey
from nodemanager.model.vms import Joining, LaunchRequest
from nodemanager.settings.schema import Settings

POOL = "Big.cpu"
"""Not every cloud's tags can hold this name as it is."""
PRIVATE_LINE = 'mount -o "password=hunter2" nfs:/home /home'
JOINING = Joining(f"{PRIVATE_LINE}\nslurmd -Z", "echo closing", {"slurmd_conf": "Feature=a"})

Call = Literal["list", "launch", "terminate"]
Section = Mapping[str, Any]


class Rig(ExitStack):
    """A cloud for one check, with no VM of the cluster in it. The checks launch VMs, so it should be a fake.

    A subclass sets `cloud` and gives `count`. A check that needs a control which it lacks is skipped.
    """

    cloud: Section
    """The entry under `clouds`."""
    launch: Section = MappingProxyType({})
    """The pool's `launch` section."""
    size = "small"
    zone = ""
    """One of `launch.zone_names()`."""
    all_or_nothing = False
    """Whether the cloud honours `LaunchRequest.least`."""
    wrong_image: Section | None = None
    """Keys of `launch` that name an image which does not exist."""

    def __init__(self) -> None:
        super().__init__()
        self.cluster = f"c{uuid.uuid4().hex[:8]}"

    def settings(self, launch: Section | None = None, pool: Section | None = None, **cloud: Any) -> Settings:
        """Return a configuration of one cloud and one pool, with these keys changed. None removes a key."""
        sizes = {self.size: {"cpus": 2, "memory": "4GiB", "price": 0.1}}
        launch = {key: value for key, value in {**self.launch, **(launch or {})}.items() if value is not None}
        return configuration.from_mapping(
            {
                "cluster": self.cluster,
                "clouds": {"main": {key: value for key, value in {**self.cloud, **cloud}.items() if value}},
                "pools": {POOL: {"cloud": "main", "sizes": sizes, "launch": launch, **(pool or {})}},
                "limits": {"max_nodes": 100},
            }
        )

    def connect(
        self, launch: Section | None = None, pool: Section | None = None, **cloud: Any
    ) -> clouds.Driver[Any, Any]:
        """Return a new driver, as a restarted daemon would have."""
        return clouds.connect(self.settings(launch, pool, **cloud), "main")

    def request(
        self, count: int = 1, *, spot: bool = False, zone: str | None = None, joining: Joining = JOINING
    ) -> LaunchRequest:
        offer, token = OfferKey(POOL, self.size, spot), uuid.uuid4().hex[:10]
        return LaunchRequest(self.cluster, token, offer, zone or self.zone, count, "r1", joining)

    def now(self) -> float:
        return time.time()

    def count(self) -> int:
        """Return how many VMs really exist, ours or not, without asking the driver."""
        raise NotImplementedError

    def settle(self) -> None:
        """Wait until the cloud has finished what it has begun."""

    def add_stranger(self, cluster: str | None = None) -> None:
        """Add a VM with another cluster's tag, or with none."""
        _lacks("add_stranger")

    def set_capacity(self, vms: int) -> None:
        _lacks("set_capacity")

    def set_quota(self, vms: int) -> None:
        _lacks("set_quota")

    def set_page_size(self, vms: int) -> None:
        """Make a listing's pages this short, if it has pages."""

    def lose_reply(self, call: Call) -> None:
        """Let the next such call take effect, and get no answer."""
        _lacks("lose_reply")

    def throttle(self, call: Call) -> None:
        _lacks("throttle")

    def hang(self, call: Call) -> None:
        _lacks("hang")

    def spoil_reply(self, call: Call, status: int, body: str, after: int = 0) -> None:
        """Answer one such call with this, once `after` of them have been answered properly."""
        _lacks("spoil_reply")

    def deny(self, call: Call, message: str, date: str | None = None) -> None:
        """Refuse the next such call as invalid, in the cloud's own format, with this `Date` header."""
        _lacks("deny")

    def cut_off(self) -> None:
        """Close every connection from now on without an answer."""
        _lacks("cut_off")

    def expire_token(self) -> None:
        """Refuse the driver's present token or keys, and accept those that it gets next."""
        _lacks("expire_token")

    def targets(self, call: Call) -> list[str]:
        """Return the path and query of each request that such calls have made."""
        _lacks("targets")

    def heal(self) -> None:
        """Undo `lose_reply` and `throttle`."""


def _lacks(control: str) -> NoReturn:
    pytest.skip(f"the rig has no `{control}`")
