"""The real `nodemanager run`, with only the chart's role, beside a real control plane."""

import re
import subprocess

import yaml

from nodemanager import configuration
from tests.kubernetes.objects import GPU, file_for
from tests.support.cli import Outcome
from tests.support.kubelets import KubeletCloud
from tests.support.live import NODEMANAGER, merged
from tests.support.slurm_lab import wait_for

_QUICK = {
    "scheduler": {"poll": 0.5, "bind_wait": 1},
    "policy": {"idle_grace": 1, "drain_grace": 0, "launch_window": 0, "boot_timeout": 200},
}


class Daemon:
    def __init__(self, folder, file):
        folder.mkdir(exist_ok=True)
        self.config, self._log = folder / "config.yaml", folder / "log"
        self.config.write_text(yaml.safe_dump({**file, "state_dir": str(folder / "state")}))
        self._log.touch()
        self.process = None

    def start(self, *options):
        with self._log.open("a") as log:
            argv = [*NODEMANAGER, "run", "--config", self.config, *options]
            self.process = subprocess.Popen(argv, stdout=log, stderr=log)
        return self

    def kill(self):
        if process := self.process:
            self.process = None
            process.kill()
            process.wait()

    def cli(self, command, *arguments):
        argv = [*NODEMANAGER, command, "--config", self.config, *arguments]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=240)
        return Outcome(done.returncode, done.stdout, done.stderr)

    @property
    def log(self):
        return self._log.read_text()

    def lines(self, pattern):
        return [line for line in self.log.splitlines() if re.search(pattern, line)]


class Site:
    def __init__(self, plane, folder, cloud=None, **changes):
        self.plane, self._folder = plane, folder
        self._file = merged(file_for(plane.least, **_QUICK), changes)
        pools = configuration.from_mapping(self._file).pools.values()
        sizes = {name: _allocatable(size) for pool in pools for name, size in pool.sizes.items()}
        self.cloud = cloud or KubeletCloud(plane, sizes)
        self._daemons = []

    def __enter__(self):
        self.cloud.__enter__()
        self._file["clouds"]["site"] |= {"command": self.cloud.command, "poll": 1}
        self.daemon = self.add_daemon("first")
        self.may_kill = False
        return self

    def __exit__(self, *details):
        for daemon in self._daemons:
            daemon.kill()
            print(daemon.log)
        self.cloud.__exit__(*details)
        assert self.may_kill or not self.cloud.killed

    def add_daemon(self, name):
        self._daemons.append(Daemon(self._folder / name, self._file))
        return self._daemons[-1]

    def wait(self, condition, what, timeout=120):
        def look():
            assert all(not each.process or each.process.poll() is None for each in self._daemons)
            return condition()

        return wait_for(look, what, timeout, interval=0.25)

    def wait_log(self, pattern, daemon=None):
        return self.wait(lambda: (daemon or self.daemon).lines(pattern), f"`{pattern}` in the log")[0]

    def wait_running(self, count, **query):
        """Return the node of each pod."""

        def placed():
            pods = self.plane.pods(fieldSelector="status.phase=Running", **query)
            return len(pods) == count and {name: pod["spec"]["nodeName"] for name, pod in pods.items()}

        return self.wait(placed, f"{count} running pods")

    def wait_empty(self):
        self.wait(lambda: not self.cloud.vms and not self.plane.nodes(), "every VM and node to go")

    def wait_polls(self, count):
        """Give the daemon the time to do something wrong."""
        enough = len(self.cloud.calls("list")) + count
        self.wait(lambda: len(self.cloud.calls("list")) >= enough, f"{count} listings")

    def taints(self, name):
        spec = self.plane.nodes()[name]["spec"]
        return {each["key"]: each.get("value") for each in spec.get("taints", ())}


def _allocatable(size):
    cpus, gpus = size.cpus - size.reserved_cpus, {GPU: size.gpus} if size.gpus else {}
    return {"cpu": f"{cpus:g}", "memory": f"{int(size.memory * 0.96)}Mi", "pods": "110", **gpus}
