"""Compute Engine's stand-in, with VMs that are lab nodes and run their real startup scripts."""

import json
import time

from tests.support.gce_stand_in import PROJECT, REGION, GceStandIn
from tests.support.lab_cloud import Hypervisor, Vm


class LabGce(Hypervisor, GceStandIn):
    """For the `gce` provider. The daemon needs `environment` in order to log in."""

    def __init__(self, lab, metadata):
        self.metadata = metadata
        Hypervisor.__init__(self, lab)
        GceStandIn.__init__(self)
        self.settings = {"provider": "gce", "project": PROJECT, "region": REGION, "endpoint": self.url}
        self.launch = {"image": "family/slurm", "zones": [f"{REGION}-a", f"{REGION}-b"]}
        key_file = lab.dir / "google-key.json"
        key_file.write_text(json.dumps(self.service_account_key()))
        self.environment = {
            "GOOGLE_APPLICATION_CREDENTIALS": str(key_file),
            "GCE_METADATA_HOST": self.url.removeprefix("http://"),
        }

    def add(self, name, labels, **more):
        super().add(name, labels, **more)
        items = {item["key"]: item["value"] for item in more["metadata"]["items"]}
        spot = more["scheduling"]["provisioningModel"] == "SPOT"
        vm = Vm(f"vm-{self.vms[name]['id']}", name, more["machineType"], labels, time.time(), spot)
        self.power_on(vm, items["startup-script"], self.metadata.environment(vm.id, name=name))

    def _instances_delete(self, request, zone, instance):
        reply = super()._instances_delete(request, zone, instance)
        if instance not in self.vms:
            self.power_off(self.find(instance), terminated=True)
        return reply
