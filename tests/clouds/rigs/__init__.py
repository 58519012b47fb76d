"""For each provider, a server to talk to, with the same controls on all of them."""

import time
import uuid
from contextlib import ExitStack

import pytest

from nodemanager import clouds, configuration
from nodemanager.model.machines import OfferKey
from nodemanager.model.vms import CLUSTER_TAG, Joining, LaunchRequest
from tests.support.stand_in import LOSE, THROTTLE

POOL = "Big.cpu"
"""Not every cloud's tags can hold this name as it is."""
PRIVATE_LINE = 'mount -o "password=hunter2" nfs:/home /home'
JOINING = Joining(f"{PRIVATE_LINE}\nslurmd -Z", "echo closing", {"slurmd_conf": "Feature=a"})


class Rig(ExitStack):
    """One provider's test set-up. `server` is a StandIn, and `connect` builds a driver from real settings."""

    size = "small"
    zone = ""
    launch: dict = {}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.cluster = f"c{uuid.uuid4().hex[:8]}"
        self.patch = self.enter_context(pytest.MonkeyPatch.context())

    def set_environment(self, variables):
        for name, value in variables.items():
            self.patch.setenv(name, str(value))

    def settings(self, launch=None, pool=None, **cloud):
        sizes = {self.size: {"cpus": 2, "memory": "4GiB", "price": 0.1}}
        launch = {key: value for key, value in (self.launch | (launch or {})).items() if value is not None}
        return configuration.from_mapping(
            {
                "cluster": self.cluster,
                "clouds": {"main": {key: value for key, value in (self.cloud | cloud).items() if value}},
                "pools": {POOL: {"cloud": "main", "sizes": sizes, "launch": launch, **(pool or {})}},
                "limits": {"max_nodes": 100},
            }
        )

    def connect(self, launch=None, pool=None, **cloud):
        return clouds.connect(self.settings(launch, pool, **cloud), "main")

    def request(self, count=1, *, spot=False, zone=None, joining=JOINING):
        offer = OfferKey(POOL, self.size, spot)
        return LaunchRequest(
            self.cluster, uuid.uuid4().hex[:10], offer, zone or self.zone, count, "r1", joining
        )

    def now(self):
        return time.time()

    def count(self):
        """Return how many VMs really exist, ours or not."""
        return len(self.server.vms)

    def add_stranger(self, cluster=None):
        self.server.add(f"stranger-{self.count()}", {CLUSTER_TAG: cluster} if cluster else {})

    def set_capacity(self, vms):
        self.server.capacity = vms

    def set_quota(self, vms):
        self.server.quota = vms

    def set_page_size(self, vms):
        self.server.page_size = vms

    def lose_reply(self, kind):
        self.server.inject(kind, LOSE)

    def throttle(self, kind):
        self.server.inject(kind, THROTTLE)

    def expire_token(self):
        self.server.tokens.clear()

    def heal(self):
        self.server.heal()

    def settle(self):
        """Let the cloud finish what it has begun."""
