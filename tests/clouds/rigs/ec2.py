"""The rig for EC2."""

from html import escape

from nodemanager.model.vms import CLUSTER_TAG
from tests.clouds.rigs import Rig
from tests.support import (
    ec2_proxy,
    moto_server,
)


class Ec2Rig(Rig):
    size = "c7i.large"
    all_or_nothing = True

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
