"""The rig for OpenStack."""

import uuid

from nodemanager.model.vms import CLUSTER_TAG
from tests.clouds.rigs import Rig
from tests.support import (
    openstack_lab,
    openstack_servers,
)
from tests.support.stand_in import Response


class OpenStackRig(Rig):
    zone = "nova"
    all_or_nothing = True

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
