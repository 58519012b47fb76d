"""Azure's stand-in, with VMs that are lab nodes and run their real boot scripts."""

import time
from base64 import b64decode

from tests.support import azure_stand_in
from tests.support.azure_stand_in import GALLERY_IMAGE, PROVIDERS, AzureStandIn
from tests.support.lab_cloud import Hypervisor, Vm


class LabAzure(Hypervisor, AzureStandIn):
    def __init__(self, lab):
        Hypervisor.__init__(self, lab)
        AzureStandIn.__init__(self)
        self.set_security("TrustedLaunch")
        self.settings = {
            "provider": "azure",
            "endpoint": self.url,
            "subscription": azure_stand_in.SUBSCRIPTION,
            "resource_group": azure_stand_in.GROUP,
            "location": azure_stand_in.LOCATION,
        }
        self.launch = {
            "image": GALLERY_IMAGE,
            "subnet": f"{PROVIDERS}/Microsoft.Network/virtualNetworks/hpc/subnets/nodes",
            "ssh_key": "ssh-ed25519 AAAA",
            "placement": "mpi",
        }

    def _virtual_machines_create_or_update(self, request, vm_name):
        reply = super()._virtual_machines_create_or_update(request, vm_name)
        if vm_name in self.vms and not self.find(vm_name):
            properties = request.json["properties"]
            vm = Vm(
                vm_name, vm_name, properties["hardwareProfile"]["vmSize"], request.json["tags"], time.time()
            )
            self.power_on(vm, b64decode(properties["osProfile"]["customData"]).decode())
        return reply

    def _virtual_machines_delete(self, request, vm_name):
        self.power_off(self.find(vm_name), terminated=True)
        return super()._virtual_machines_delete(request, vm_name)
