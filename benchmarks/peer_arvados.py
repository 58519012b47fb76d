"""Times Arvados Node Manager's own daemon, pollers and monitors on a full fleet. This runs on Python 2.

Its cloud and its API server answer from memory, so unlike nodemanager it parses neither listing.
"""

import json
import os
import resource
import sys
import tempfile
import time
from shutil import rmtree

import pykka
from arvnodeman import daemon, jobqueue, nodelist
from arvnodeman.computenode.dispatch import slurm
from libcloud.compute.base import Node, NodeSize

question = json.load(sys.stdin)
FLEET = list(enumerate(question["fleet"], 1))
NOW = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
LAUNCHED = time.time() - 600


class Cloud:
    """A cloud driver that lists the fleet from memory."""

    name = "bench"

    def list_nodes(self):
        return [Node("i-" + str(n), "n" + str(n), 0, [], [], None, extra=tag(size)) for n, size in FLEET]

    def node_id(self, node):
        return node.id

    def node_fqdn(self, node):
        return node.name + ".bench"

    def node_start_time(self, node):
        return LAUNCHED


class Arvados:
    """An API client that stands in for every step of `nodes().list().execute()`."""

    def nodes(self, **_):
        return self

    list = nodes

    def execute(self, **_):
        return {"items": [record(str(n)) for n, _ in FLEET], "items_available": len(FLEET), "offset": 0}


class NoTimer:
    """A timer that does nothing, because this script starts each poll itself."""

    def schedule(self, *_):
        pass


def tag(size):
    return {"arvados_node_size": size}


def record(number):
    fields = dict.fromkeys(["modified_at", "first_ping_at", "last_ping_at"], NOW)
    fields.update(uuid="node-" + number, hostname="n" + number, domain="bench", slot_number=int(number))
    return dict(fields, info={"ec2_instance_id": "i-" + number})


def install(folder, name, rows):
    path = folder + "/" + name
    program = os.open(path, os.O_CREAT | os.O_WRONLY, 0o755)
    os.write(
        program, "#!/bin/sh\ncat <<END\n" + "".join("|".join(map(str, r)) + "\n" for r in rows) + "END\n"
    )
    os.close(program)


def cpu_time():
    return sum(resource.getrusage(resource.RUSAGE_SELF)[:2])


def wait_until_idle(manager):
    """Wait until every actor has handled its messages: first the pollers, then the daemon, then the rest."""
    for poller in pollers:
        poller.poll_wait.get()
    manager.max_nodes.get()
    while any(not ref.actor_inbox.empty() for ref in pykka.ActorRegistry.get_all()):
        time.sleep(0.05)


programs = tempfile.mkdtemp()
os.environ["PATH"] = programs + ":" + os.environ["PATH"]
install(programs, "sinfo", [("n" + str(n), "alloc", "instancetype=" + size) for n, size in FLEET])
jobs = [
    (cpus, str(memory) + "M", "0M", "Priority", "x-dz642-y", "(null)", 1)
    for cpus, memory, _ in question["jobs"]
]
install(programs, "squeue", jobs)
sizes = [
    (NodeSize(name, name, memory, 0, 0, price, Cloud), {"cores": cpus})
    for name, (cpus, memory, price) in question["sizes"].items()
]
calculator, timer = jobqueue.ServerCalculator(sizes, len(FLEET)), NoTimer()
pollers = [
    jobqueue.JobQueueMonitorActor.start(Arvados(), timer, calculator, False, True).proxy(),
    nodelist.ArvadosNodeListMonitorActor.start(Arvados(), timer).proxy(),
    nodelist.CloudNodeListMonitorActor.start(Cloud(), timer, calculator).proxy(),
]
try:
    peers = [poller.actor_ref.tell_proxy() for poller in pollers]
    peers += [slurm.ComputeNodeUpdateActor.start(Cloud, timer).tell_proxy(), timer, Arvados, Cloud]
    peers += [[54, 5, 1], calculator, 0, len(FLEET)]
    began = cpu_time()
    manager = daemon.NodeManagerDaemonActor.start(*peers).proxy()
    wait_until_idle(manager)
    times = [cpu_time() - began]
    for _ in range(question["ticks"]):
        began = cpu_time()
        for poller in pollers:
            poller.poll()
        wait_until_idle(manager)
        times.append(cpu_time() - began)
    busy = daemon.status.tracker.get("nodes_busy")
    json.dump({"adoption": times[0], "ticks": times[1:], "busy": busy}, sys.stdout)
finally:
    rmtree(programs)
    pykka.ActorRegistry.stop_all()
