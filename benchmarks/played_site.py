"""A stand-in server for a large cluster and its cloud, and the programs through which a daemon calls it."""

import csv
import itertools
import json
import os
import socket
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random
from types import SimpleNamespace

import yaml

from benchmarks import played_ec2
from benchmarks.played_slurm import Job, Node, PlayedSlurm
from nodemanager import configuration
from nodemanager.model.vms import CLUSTER_TAG, POOL_TAG, SCHEDULER_TAG, SIZE_TAG, TOKEN_TAG, node_name
from nodemanager.policy.offers import make_offers
from nodemanager.schedulers.slurm.site import identity_of, read_config
from nodemanager.schedulers.slurm.templates import Templates
from nodemanager.schedulers.slurm.width import with_widths
from tests.support.moto_server import ENVIRONMENT
from tests.support.stand_in import Response, StandIn

CLUSTER = "bench"
USERS = 20
_VMS_PER_LAUNCH = 10
_MEMORY_REPORTED = 0.97
_PROGRAM = """\
#!/bin/sh
{{ printf '%s\\n' "${{SLURM_TIME_FORMAT%??}}" "$(basename "$0")" "$@" ''; cat; }} |
    curl --silent --show-error --fail --noproxy '*' --header Expect: --data-binary @- {url}/run
"""


def read_queue(path):
    with path.open() as file:
        return [(int(row["cpus"]), int(row["memory_mib"]), int(row["gpus"])) for row in csv.DictReader(file)]


def _job(id, demand, node=""):
    """Return a job. Jobs that ask for the same resources have the same owner."""
    return Job(id, *demand, f"user{sum(demand) % USERS}", node)


class PlayedSite(StandIn):
    """A site whose fleet is at `limits.max_nodes`, with sizes drawn evenly from the whole catalog.

    Its nodes are all busy, or else all `booting`. Waiting jobs are drawn from `demands`.
    """

    def __init__(self, sizes, demands, nodes, jobs, *, booting=False, provider="command"):
        super().__init__()
        self._folder = tempfile.TemporaryDirectory(prefix="played-")
        self.dir = Path(self._folder.name)
        self.config = self._write_files(sizes, nodes, provider)
        self.env = {**os.environ, **ENVIRONMENT, "PATH": f"{self.dir}:{os.environ['PATH']}", "no_proxy": "*"}
        self.commands = Counter()
        """The number of times that each command has been run."""
        self._random, self._demands, self._ids = Random(0), demands, itertools.count(1)
        self._slurmd = socket.create_server(("127.0.0.1", 0), backlog=4096)
        threading.Thread(target=self._accept_probes, daemon=True).start()
        self.slurm = PlayedSlurm({}, {}, self._slurmd.getsockname()[1])
        self.vms, self._unjoined = [], []
        self._build(nodes)
        if not booting:
            while self._unjoined:
                self._occupy(self._unjoined.pop())
        self._submit(jobs)

    def stop(self):
        self._slurmd.shutdown(socket.SHUT_RDWR)
        self._slurmd.close()
        self._folder.cleanup()
        super().stop()

    def churn(self, share=0.01):
        """Change that share of the nodes: idle ones get jobs, some join, and the rest become idle."""
        with self.lock:
            nodes, count = self.slurm.nodes, round(share * len(self.vms))
            busy = [node for node in nodes.values() if node.job]
            idle = [node for node in nodes.values() if not node.job and not node.flag]
            for node in idle:
                self._occupy(node)
            started = list(itertools.islice(self.slurm.waiting, len(idle)))
            for job in started:
                del self.slurm.waiting[job]
            self._submit(len(started))
            joining, self._unjoined = self._unjoined[: count // 2], self._unjoined[count // 2 :]
            nodes.update((node.name, node._replace(flag="DRAIN")) for node in joining)
            ending = self._random.sample(busy, min(max(count - len(idle) - len(joining), 0), len(busy)))
            nodes.update((node.name, node._replace(job=None)) for node in ending)

    def age(self):
        """Change every waiting job's priority and every node's load, as Slurm does every few minutes."""
        with self.lock:
            self.slurm.waiting = {id: job._replace(age=job.age + 1) for id, job in self.slurm.waiting.items()}
            load = f"{self._random.random():.2f}"
            for node in [node for node in self.slurm.nodes.values() if node.job]:
                self.slurm.nodes[node.name] = node._replace(load=load)

    def kind(self, request):
        return request.path

    def answer(self, request):
        with self.lock:
            self.requests.clear()
            if request.path != "/run":
                self.commands[request.form["Action"]] += 1
                return Response(200, played_ec2.answer(self, request.form))
            head, _, stdin = request.body.decode().partition("\n\n")
            time_mark, *argv = head.split("\n")
            self.commands[" ".join([word for word in argv if word.isalpha()][:3])] += 1
            if argv[0] == "cloud":
                return Response(200, {"vms": self._cloud(argv[1], json.loads(stdin))})
            return Response(200, self.slurm.answer(argv, stdin, time_mark))

    def launch(self, tags, count):
        """Start and return `count` VMs, which join in a later `churn`."""
        offer, vms = self._offers[tags[SIZE_TAG]], []
        size = self._sizes[offer.key.size]
        has = size.cpus, int(size.memory * _MEMORY_REPORTED), size.gpus, size.scratch
        for index in range(count):
            name = node_name(CLUSTER, tags[TOKEN_TAG], index)
            vm = {"id": f"i-{next(self._ids):017x}", "name": name, "size": offer.key.size, "state": "running"}
            vms.append({**vm, "launched_at": int(time.time()), "tags": tags})
            self._unjoined.append(Node(name, *has, ",".join(sorted(offer.machine.features)), offer.weight))
        self.vms += vms
        return vms

    def terminate(self, ids):
        self.vms = [vm for vm in self.vms if vm["id"] not in ids]

    def _cloud(self, verb, question):
        if verb == "launch":
            return self.launch(question["tags"], len(question["vms"]))
        return self.vms if verb == "list" else self.terminate(set(question["ids"]))

    def _write_files(self, sizes, nodes, provider):
        for name in ("scontrol", "squeue", "sinfo", "cloud"):
            (self.dir / name).write_text(_PROGRAM.format(url=self.url))
            (self.dir / name).chmod(0o755)
        cloud, pool = {"command": [str(self.dir / "cloud")]}, {"cloud": "site", "sizes": sizes}
        if provider == "ec2":
            cloud = {"region": "us-east-1", "endpoint": self.url}
            pool["launch"] = {"image": "ami-0123456789abcdef0"}
        settings = {
            "cluster": CLUSTER,
            "state_dir": str(self.dir / "state"),
            "clouds": {"site": {"provider": provider, **cloud}},
            "limits": {"max_nodes": nodes},
            "pools": {"cpu": pool},
        }
        (path := self.dir / "config.yaml").write_text(yaml.safe_dump(settings))
        return path

    def _build(self, count):
        settings = configuration.load(self.config)
        offers = make_offers(settings)
        commands = SimpleNamespace(run=lambda *argv: self.slurm.answer(argv))
        Templates(commands, CLUSTER).reconcile(with_widths(offers, settings, {}, 65000), {}, 65000)
        self._sizes, self._offers = settings.pools["cpu"].sizes, {offer.key.size: offer for offer in offers}
        identity = identity_of(read_config(commands))
        for launch in range(count // _VMS_PER_LAUNCH):
            size, token = self._random.choice(offers).key.size, f"t{launch:07x}"
            tags = {CLUSTER_TAG: CLUSTER, POOL_TAG: "cpu", SIZE_TAG: size, TOKEN_TAG: token}
            self.launch(tags | {SCHEDULER_TAG: identity}, _VMS_PER_LAUNCH)

    def _occupy(self, node):
        """Start a job on the node. One node in three keeps free CPUs, but no memory for a job to use them."""
        cpus = node.cpus if self._random.random() > 1 / 3 else max(node.cpus // 2, 1)
        job = _job(next(self._ids), (cpus, node.memory, node.gpus), node.name)
        self.slurm.nodes[node.name] = node._replace(job=job)

    def _submit(self, count):
        for id in itertools.islice(self._ids, count):
            self.slurm.waiting[id] = _job(id, self._random.choice(self._demands))

    def _accept_probes(self):
        with suppress(OSError):
            while True:
                self._slurmd.accept()[0].close()
