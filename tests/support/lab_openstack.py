"""OpenStack's stand-in, with servers that are lab nodes and run their real boot scripts."""

import time
from base64 import b64decode

from tests.support.lab_cloud import Hypervisor, Vm
from tests.support.metadata import Metadata
from tests.support.openstack_stand_in import FLAVOR, OpenStackStandIn
from tests.support.stand_in import Response


class NovaMetadata(Metadata):
    def answer(self, request):
        _, vm_id, path = request.path.split("/", 2)
        assert path == "openstack/latest/meta_data.json"
        index, name = self._vms[vm_id]
        return Response(200, {"uuid": vm_id, "name": name, "launch_index": index, "devices": []})


class LabOpenStack(Hypervisor, OpenStackStandIn):
    def __init__(self, lab, metadata):
        self.metadata = metadata
        Hypervisor.__init__(self, lab)
        OpenStackStandIn.__init__(self)
        self.settings, self.launch = {"provider": "openstack"}, {"image": "slurm"}

    def start(self, server, index, user_data):
        vm = Vm(server["id"], server["name"], FLAVOR["name"], server["metadata"], time.time())
        self.power_on(vm, b64decode(user_data).decode(), self.metadata.environment(vm.id, index, vm.name))

    def _terminate(self, request):
        self.power_off(self.find(request.path.rpartition("/")[2]), terminated=True)
        return super()._terminate(request)
