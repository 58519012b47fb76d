"""The Slurm adapter, connected to a lab cluster."""

import os
import shutil

from nodemanager import configuration, schedulers
from nodemanager.policy.offers import make_offers

SIZES = {
    "c7i.large": {"cpus": 2, "memory": "4GiB", "price": 0.1},
    "Standard_NC.8": {"cpus": 8, "memory": "32GiB", "gpus": 2, "gpu_type": "a100", "price": 2},
}


def settings_for(sizes=SIZES, cluster="lab", pool=None, **more):
    pools = {"cpu": {"cloud": "site", "sizes": sizes, "max_job_nodes": 4, **(pool or {})}}
    clouds = {"site": {"provider": "command", "command": ["true"]}}
    base = {"cluster": cluster, "clouds": clouds, "pools": pools, "limits": {"max_nodes": 10}}
    return configuration.from_mapping(base | more)


class Rig:
    def __init__(self, lab, settings=None):
        self.lab = lab
        self.settings = settings or settings_for()
        self.offers = make_offers(self.settings)
        self.slurm = schedulers.connect(self.settings)

    def join(self, name, offer=0, undrained=False):
        """Start a VM as a provider would."""
        offer = self.offers[offer]
        conf = self.slurm.joining(offer, {}).details["slurmd_conf"]
        conf = conf.removesuffix(" State=DRAIN") if undrained else conf
        self.lab.add_node(name, f"{conf} RealMemory={offer.machine.capacity.memory_mib}")

    def node(self, name):
        return self.slurm.read_nodes()[name]

    def waiting(self):
        return {job.id: job for job in self.slurm.read().waiting}

    def templates(self):
        listing = self.lab.run("scontrol", "-F", "-o", "show", "node").splitlines()
        return sorted(line.split()[0].removeprefix("NodeName=") for line in listing if "State=FUTURE" in line)


def shim(monkeypatch, folder, name, body):
    """Put a shell script before one of Slurm's commands on PATH. It finds the real one in $REAL."""
    others = ":".join(each for each in os.environ["PATH"].split(":") if each != str(folder))
    path, real = folder / name, shutil.which(name, path=others)
    path.write_text(f"#!/bin/sh\nREAL={real}\n{body}\n")
    path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


def record_calls(monkeypatch, folder):
    """Return a function that gives the commands run since it was last called."""
    log = folder / "calls"
    log.touch()
    for name in ("scontrol", "squeue", "sinfo"):
        shim(monkeypatch, folder, name, f'echo {name} "$@" >>{log}; exec "$REAL" "$@"')

    def calls():
        lines = log.read_text().splitlines()
        log.write_text("")
        return lines

    return calls
