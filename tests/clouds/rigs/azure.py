"""The rig for Azure."""

from tests.clouds.rigs import Rig
from tests.support import (
    azure_stand_in,
)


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

    def set_environment(self, variables):
        """None removes a variable."""
        for name in variables:
            self.patch.delenv(name, raising=False)
        super().set_environment({name: value for name, value in variables.items() if value is not None})

    def refusal(self, message):
        return azure_stand_in.error(400, "InvalidParameter", message)
