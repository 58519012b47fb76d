"""For each provider, a server to talk to, with the same controls on all of them."""

import json
import time
import uuid
from contextlib import ExitStack
from html import escape

import pytest

from nodemanager import clouds, configuration
from nodemanager.model.machines import OfferKey
from nodemanager.model.vms import CLUSTER_TAG, Joining, LaunchRequest, Vm, VmState
from nodemanager.policy.offers import make_offers
from nodemanager.simulator.world import World
from tests.support import (
    azure_stand_in,
    ec2_proxy,
    gce_stand_in,
    moto_server,
    openstack_lab,
    openstack_servers,
)
from tests.support.command_cloud import CommandCloud
from tests.support.stand_in import LOSE, THROTTLE, Response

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


class CommandRig(Rig):
    def __init__(self):
        super().__init__()
        self.server = self.enter_context(CommandCloud())
        self.cloud = {"provider": "command", "command": self.server.command}

    def refusal(self, message):
        return Response(400, {"error": "denied", "message": message})


class Ec2Rig(Rig):
    size = "c7i.large"

    def __init__(self, moto, folder):
        super().__init__()
        self.moto = moto
        self.server = self.enter_context(ec2_proxy.Ec2Proxy(moto.url))
        self.keys = folder / "credentials"
        self.keys.write_text("[default]\naws_access_key_id=AKIAFIRST\naws_secret_access_key=first-secret\n")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_PROFILE"):
            self.patch.delenv(name, raising=False)
        self.set_environment({"AWS_SHARED_CREDENTIALS_FILE": self.keys, "AWS_CONFIG_FILE": folder / "config"})
        self.cloud = {"provider": "ec2", "region": moto_server.REGION, "endpoint": self.server.url}
        self.launch = {"image": moto.image}
        self.callback(lambda: (ids := [vm.id for vm in moto.instances()]) and moto.terminate(*ids))
        # moto launches from any image, so this relies on the look-up that a disk's size brings.
        self.wrong_image = {"image": "ami-0123456789abcdef0", "disk": "20GiB"}

    def refusal(self, message):
        return ec2_proxy.error(400, "InvalidParameterValue", escape(message))

    def count(self):
        return len(self.moto.instances())

    def add_stranger(self, cluster=None):
        self.moto.add_instance({CLUSTER_TAG: cluster} if cluster else {})

    def set_capacity(self, vms):
        self.server.capacity[self.size] = vms - self.count()

    def expire_token(self):
        """Refuse the driver's current keys, and put new ones where it found those."""
        self.server.expired_keys.add("AKIAFIRST")
        self.keys.write_text("[default]\naws_access_key_id=AKIASECOND\naws_secret_access_key=second-secret\n")


class GceRig(Rig):
    size = "n2-standard-2"
    zone = f"{gce_stand_in.REGION}-b"

    def __init__(self, folder):
        super().__init__()
        self.server = self.enter_context(gce_stand_in.GceStandIn())
        self.key_file = folder / "key.json"
        self.key_file.write_text(json.dumps(self.server.service_account_key()))
        self.set_environment(
            {
                "GOOGLE_APPLICATION_CREDENTIALS": self.key_file,
                "GCE_METADATA_HOST": self.server.url.removeprefix("http://"),
                "CLOUDSDK_CONFIG": folder,
            }
        )
        place = {"project": gce_stand_in.PROJECT, "region": gce_stand_in.REGION}
        self.cloud = {"provider": "gce", "endpoint": self.server.url, **place}
        self.launch = {"image": "family/slurm", "zones": [f"{gce_stand_in.REGION}-a", self.zone]}
        self.wrong_image = {"image": "missing"}

    def refusal(self, message):
        return gce_stand_in.error(400, "invalid", message)


class AzureRig(Rig):
    size = "Standard_D2s_v4"
    zone = "2"

    def __init__(self):
        super().__init__()
        self.server = self.enter_context(azure_stand_in.AzureStandIn())
        self.set_environment(self.server.environment)
        self.cloud = {
            "provider": "azure",
            "endpoint": self.server.url,
            "subscription": azure_stand_in.SUBSCRIPTION,
            "resource_group": azure_stand_in.GROUP,
            "location": azure_stand_in.LOCATION,
        }
        self.launch = {
            "image": f"{azure_stand_in.PROVIDERS}/Microsoft.Compute/images/slurm",
            "subnet": f"{azure_stand_in.PROVIDERS}/Microsoft.Network/virtualNetworks/hpc/subnets/nodes",
            "ssh_key": "ssh-ed25519 AAAA",
            "zones": [1, 2],
        }
        self.wrong_image = {"image": "debian:missing:12:latest"}

    def refusal(self, message):
        return azure_stand_in.error(400, "InvalidParameter", message)


class OpenStackRig(Rig):
    zone = "nova"

    def __init__(self, lab):
        super().__init__()
        self.lab = lab
        self.server = self.enter_context(openstack_lab.NovaProxy(lab))
        self.patch.delenv("OS_CLOUD", raising=False)
        self.set_environment(lab.environment)
        self.cloud = {"provider": "openstack", "endpoint": f"{self.server.url}/v2.1", "timeout": 120}
        self.launch = {
            "image": openstack_lab.IMAGE,
            "networks": [openstack_lab.NETWORK],
            "zones": [self.zone],
        }
        lab.add_flavor(self.size)
        self.callback(self._clear)
        self.wrong_image = {"image": str(uuid.uuid4())}

    def refusal(self, message):
        return Response(400, {"badRequest": {"code": 400, "message": message}})

    def _clear(self):
        while servers := self.lab.settled_servers():
            for server in servers:
                self.lab.call("DELETE", f"{self.lab.nova}/servers/{server['id']}")
        self.lab.remove_flavor(self.size)

    def count(self):
        return len(self.lab.servers())

    def add_stranger(self, cluster=None):
        # Only its metadata tells it from ours.
        self.lab.add_server(
            self.size, tags=[f"nodemanager-{self.cluster}"], metadata={CLUSTER_TAG: cluster or ""}
        )

    def set_capacity(self, vms):
        """Limit capacity with a flavor of which only that many fit on the hypervisor's disk."""
        self.lab.remove_flavor(self.size)
        self.lab.add_flavor(self.size, disk=int(openstack_lab.HOST_DISK_GB / (vms + 0.5)))

    def set_quota(self, vms):
        self.lab.set_quota(vms)
        self.callback(self.lab.set_quota, -1)

    def settle(self):
        self.lab.settled_servers()

    def set_page_size(self, vms):
        assert vms == openstack_servers.PAGE

    def expire_token(self):
        self.lab.revoke(self.server.requests[-1].headers["X-Auth-Token"])


class ModelRig(Rig):
    """The simulator's cloud, which has no HTTP API. Its own controls take the place of the server's."""

    def __init__(self):
        super().__init__()
        self.cloud = {"provider": "command", "command": ["false"]}
        settings = self.settings()
        self.world = World(settings)
        self._joining = self.world.scheduler.joining(make_offers(settings)[0], {})
        self.model = self.world.cloud

    def connect(self):
        return self.model

    def request(self, count=1):
        return super().request(count, joining=self._joining)

    def now(self):
        return self.world.loop.unix_time()

    def count(self):
        return len(self.model.alive)

    def add_stranger(self, cluster=None):
        self.model.add_vm(Vm("", "stranger", VmState.RUNNING, 0.0), ours=False)

    def set_capacity(self, vms):
        self.model.set_faults(sold_out=() if vms else {self.size}, quota=vms or None)

    def set_quota(self, vms):
        self.model.set_faults(quota=vms)

    def set_page_size(self, vms):
        """Do nothing: this cloud's listing has no pages."""

    def lose_reply(self, kind):
        self.model.set_faults(lost_reply=1)

    def throttle(self, kind):
        self.model.set_faults(throttled=1)

    def heal(self):
        self.model.heal()

    def settle(self):
        self.world.run_for(60)
