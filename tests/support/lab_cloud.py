"""Clouds whose VMs are lab nodes that run their real boot scripts. Make them under `lab.entered()`."""

import math
import threading
import time
import uuid
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from tests.support.ec2_proxy import Ec2Proxy
from tests.support.moto_server import REGION
from tests.support.stand_in import Response, StandIn

PROGRAM = Path(__file__).with_suffix(".sh")
PANIC = "Kernel panic - not syncing: no working init found"


@dataclass
class Vm:
    """Times are Unix seconds."""

    id: str
    name: str
    size: str
    tags: dict
    launched: float
    spot: bool = False
    image: str = ""
    script: str = field(default="", repr=False)
    ended: float | None = None
    terminated: bool = False
    """By a call to the cloud, as opposed to having vanished."""


class Hypervisor:
    """Mixed into a StandIn. Runs the VMs, and keeps the truth about them, whatever the listings say."""

    def __init__(self, lab):
        self.boot_delay = 0.0
        self.broken_image = False
        """VMs that are launched now never join."""
        self.memory_mib = {}
        """What a VM of each size seems to have."""
        self.launched = []
        self.peak = 0
        self.before_termination = lambda vm: None
        self.machines = lab
        """What runs the VMs: the lab, or QEMU guests in its network."""
        self._boots = {}

    @property
    def alive(self):
        return [vm for vm in self.launched if vm.ended is None]

    @property
    def terminated(self):
        return [vm for vm in self.launched if vm.terminated]

    def find(self, name_or_id):
        return next((vm for vm in self.launched if name_or_id in (vm.name, vm.id)), None)

    def console(self, name_or_id):
        try:
            return self.machines.log(self.find(name_or_id).id)
        except FileNotFoundError:
            return ""

    def has_powered_off(self, vm):
        """Whether the VM has run `poweroff`."""
        return (self.machines.dir / "units" / vm.id / "powered-off").exists()

    def power_on(self, vm, script, env=None):
        if self.broken_image:
            script = f"#!/bin/sh\necho '{PANIC}'\nexit 1\n"
        vm.script = script
        self.launched.append(vm)
        self.peak = max(self.peak, len(self.alive))
        arguments = (vm.id, script, self.memory_mib.get(vm.size, 4000), env)
        self._boots[vm.id] = threading.Timer(self.boot_delay, self.machines.boot, arguments)
        self._boots[vm.id].start()

    def power_off(self, vm, terminated):
        if vm and vm.ended is None:
            if terminated:
                self.before_termination(vm)
            self._settle(self._boots[vm.id])
            self.machines.kill_node(vm.id)
            vm.ended, vm.terminated = time.time(), terminated

    def reboot(self, vm, comes_back=True):
        """Cut the VM's power, and run its boot script again. It is listed as running throughout."""
        with self.lock:
            if vm.ended is None:
                self.machines.kill_node(vm.id)
                if comes_back:
                    self.machines.boot(*self._boots[vm.id].args)

    def stop(self):
        try:
            super().stop()
        finally:
            for boot in list(self._boots.values()):
                self._settle(boot)

    @staticmethod
    def _settle(boot):
        boot.cancel()
        boot.join()


class LabCloud(Hypervisor, StandIn):
    """For the `command` provider. `inject`, `unreachable` and `calls` are StandIn's."""

    def __init__(self, lab, host="127.0.0.1"):
        self.capacity = {}
        """How many more can be had, by size. Any other is unlimited."""
        self.quota = math.inf
        self.list_lag = 0.0
        """For how many seconds a new VM is missing from listings."""
        self.list_nothing = False
        self._started = {}
        Hypervisor.__init__(self, lab)
        StandIn.__init__(self, host)
        self.settings = {"provider": "command", "command": [str(PROGRAM), self.url]}
        self.launch = {}

    def vanish(self, name):
        with self.lock:
            self.power_off(self.find(name), terminated=False)

    def add_vm(self, name, tags, script="#!/bin/sh\n", size="small"):
        """Start one that the daemon did not."""
        with self.lock:
            self.power_on(vm := Vm(f"vm-{uuid.uuid4().hex[:8]}", name, size, tags, time.time()), script)
            return vm

    def kind(self, request):
        return request.path.strip("/")

    def throttled(self):
        return self._refusal("throttled")

    def answer(self, request):
        with self.lock:
            return getattr(self, f"_{self.kind(request)}")(request.json)

    def _list(self, _):
        shown = [] if self.list_nothing else self.alive
        shown = [vm for vm in shown if time.time() - vm.launched >= self.list_lag]
        self.fired["hidden"] += len(self.alive) - len(shown)
        return self._reply(shown)

    def _launch(self, question):
        token, size = question["token"], question["size"]
        if token in self._started:
            self.fired["replay"] += 1
            return self._reply(self._started[token])
        room = {"quota": self.quota - len(self.alive), "sold_out": self.capacity.get(size, math.inf)}
        if error := next((error for error, left in room.items() if left <= 0), None):
            self.fired[error] += 1
            return self._refusal(error)
        granted = question["vms"][: min(len(question["vms"]), *room.values())]
        vms = [self.add_vm(each["name"], question["tags"], each["boot_script"], size) for each in granted]
        for vm in vms:
            vm.image = question.get("launch", {}).get("image", "")
        if size in self.capacity:
            self.capacity[size] -= len(vms)
        self._started[token] = vms
        return self._reply(vms)

    def _terminate(self, question):
        for vm_id in question["ids"]:
            self.power_off(self.find(vm_id), terminated=True)
        return Response(200, {})

    def _console(self, question):
        return Response(200, {"console": self.console(question["id"])})

    def _reply(self, vms):
        entries = [
            {"id": vm.id, "name": vm.name, "size": vm.size, "tags": vm.tags, "launched_at": vm.launched}
            | {"state": "stopped" if self.has_powered_off(vm) else "running"}
            for vm in vms
        ]
        return Response(200, {"vms": entries})

    @staticmethod
    def _refusal(error):
        return Response(400, {"error": error, "message": "refused by the lab's cloud"})


class PoweredCloud(LabCloud):
    """The lab's cloud, with VMs that ResumeProgram starts and SuspendProgram ends."""

    def program(self, verb):
        path = self.machines.dir / verb
        curl = f"/usr/bin/curl --silent --noproxy '*' --data '\"'$1'\"' {self.url}/{verb}"
        path.write_text(f"#!/bin/sh\nset -f\n{curl}\n")
        path.chmod(0o755)
        return path

    def _resume(self, hosts):
        for name in self.machines.run("scontrol", "show", "hostnames", hosts).split():
            self.add_vm(name, {}, f"#!/bin/sh\nslurmd -N {name}\n")
        return Response(200)

    def _suspend(self, hosts):
        names = self.machines.run("scontrol", "show", "hostnames", hosts).split()
        return self._terminate({"ids": [vm.id for vm in self.alive if vm.name in names]})


class LabEc2(Hypervisor, Ec2Proxy):
    """For the `ec2` provider: moto behind the fault proxy, whose dials it has."""

    def __init__(self, lab, moto, metadata):
        self.moto, self.metadata = moto, metadata
        Hypervisor.__init__(self, lab)
        Ec2Proxy.__init__(self, moto.url)
        self.settings = {"provider": "ec2", "region": REGION, "endpoint": self.url}
        self.launch = {"image": moto.image}

    def vanish(self, name):
        with self.lock:
            vm = self.find(name)
            self.power_off(vm, terminated=False)
            self.moto.terminate(vm.id)

    def give_notice(self, name):
        self.metadata.give_notice(self.find(name).id)

    def _launch(self, request):
        reply, form = super()._launch(request), request.form
        if reply.status != 200:
            return reply
        for item in ElementTree.fromstring(reply.body).iterfind("{*}instancesSet/{*}item"):
            vm_id, index = item.findtext("{*}instanceId"), item.findtext("{*}amiLaunchIndex")
            if not self.find(vm_id):
                tags = {tag.findtext("{*}key"): tag.findtext("{*}value") for tag in item.find("{*}tagSet")}
                name = f"{tags['nodemanager-cluster']}-{tags['nodemanager-token']}-{index}"
                spot = "InstanceMarketOptions.MarketType" in form
                vm = Vm(vm_id, name, form["InstanceType"], tags, time.time(), spot, form.get("ImageId", ""))
                script = b64decode(form["UserData"]).decode()
                self.power_on(vm, script, self.metadata.environment(vm_id, index))
        return reply

    def _terminate(self, request):
        reply = super()._terminate(request)
        if reply.status == 200:
            for key, vm_id in request.form.items():
                if key.startswith("InstanceId."):
                    self.power_off(self.find(vm_id), terminated=True)
        return reply

    def _GetConsoleOutput(self, request):
        output = b64encode(self.console(request.form["InstanceId"]).encode()).decode()
        root = 'GetConsoleOutputResponse xmlns="http://ec2.amazonaws.com/doc/2016-11-15/"'
        return Response(200, f"<{root}><output>{output}</output></GetConsoleOutputResponse>")
