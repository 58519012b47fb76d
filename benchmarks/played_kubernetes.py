"""A large cluster in a real API server and etcd. We play its scheduler, controllers, kubelets and cloud.

To create 50,000 pods through the API would take many minutes. So one object of each sort is created there,
and copies of the bytes that the API server stored for it are written into etcd.
"""

import base64
import itertools
import json
import random
import time
import uuid
from typing import NamedTuple

import requests
import yaml

from benchmarks import kubernetes_objects as objects
from benchmarks.kubernetes_objects import APP, CLUSTER, MEMORY, NODE, SIZE, SUFFIX, ZONE_NAME
from nodemanager import configuration, schedulers
from nodemanager.model.vms import CLUSTER_TAG, POOL_TAG, SCHEDULER_TAG, SIZE_TAG, TOKEN_TAG, node_name
from tests.kubernetes.objects import ZONE
from tests.support.slurm_lab import wait_for

APP_PODS_PER_NODE = 9
DEPLOYMENTS = 500
ZONES = ("zone-a", "zone-b", "zone-c")

_NODES, _PODS = "/api/v1/nodes", "/api/v1/namespaces/default/pods"
_KEYS = {_NODES: "/registry/minions", _PODS: "/registry/pods/default"}
_WRITES_PER_TRANSACTION = 100


class _Original(NamedTuple):
    """An object as the API server stored it."""

    stored: bytes
    uid: str

    def copy(self, key, replacements):
        """Return etcd's request to store a copy. Protobuf records lengths, so none may change."""
        stored = self.stored
        for old, new in {**replacements, self.uid: str(uuid.uuid5(uuid.NAMESPACE_URL, key))}.items():
            assert len(old) == len(new), (old, new)
            stored = stored.replace(old.encode(), new.encode())
        return {"requestPut": {"key": _encoded(key.encode()), "value": _encoded(stored)}}


class PlayedKubernetes:
    """Full nodes, each with a DaemonSet's pod and nine of Deployments. Every tenth Deployment is spread."""

    def __init__(self, plane, nodes):
        self._plane, self._random = plane, random.Random(0)
        plane.stop("default-scheduler")
        plane.stop("kube-controller-manager")
        self._etcd = requests.Session()
        self._etcd.trust_env = False
        self.zones = {node_name(CLUSTER, f"{n:010}", 0): ZONES[n % len(ZONES)] for n in range(nodes)}
        """Each node's zone, which is also the name of its pool."""
        self.running = {}
        """The node of each running pod of a Deployment, by the pod's number."""
        self.pending = []
        self._numbers, self._next_heartbeats = itertools.count(), itertools.cycle(self.zones)
        self._app_pods = {
            sort: self._original(_PODS, objects.app_pod(*sort))
            for sort in itertools.product((False, True), repeat=2)
        }
        self._is_loaded = False
        self._load()
        self._is_loaded = True

    def add_pending(self, count):
        numbers = list(itertools.islice(self._numbers, count))
        self.pending += numbers
        self._write(map(self._app_pod, numbers))

    def remove_pending(self):
        self._write(map(_deletion, self.pending))
        self.pending = []

    def churn(self, count):
        """Change so many pods: some end, as many pending ones take their places, and a few more arrive."""
        turnover = (count - 1) // 3
        ended = self._random.sample(list(self.running), turnover)
        bound, self.pending = self.pending[:turnover], self.pending[turnover:]
        for old, new in zip(ended, bound, strict=True):
            self.running[new] = self.running.pop(old)
        self._write([*map(_deletion, ended), *map(self._app_pod, bound)])
        self.add_pending(count - 2 * turnover)

    def send_heartbeats(self, count):
        """Post the status of the next nodes, with nothing new in it but the time, as their kubelets would."""
        conditions = objects.node_conditions(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()))
        for name in itertools.islice(self._next_heartbeats, count):
            self._plane.call("PATCH", f"{_NODES}/{name}/status", {"status": {"conditions": conditions}})

    def write_config(self, folder, server, **policy):
        """Write a daemon's configuration and its cloud's listing into the folder. Return the first's path."""
        kubeconfig = self._plane.kubeconfig("relayed", {"token": self._plane.least_token}, server=server)
        sizes = {SIZE: {"cpus": 8, "memory": "32GiB", "price": 0.4}}
        file = {
            "cluster": CLUSTER,
            "state_dir": str(folder / "state"),
            "scheduler": {"type": "kubernetes", "kubeconfig": str(kubeconfig)},
            "clouds": {
                "site": {"provider": "command", "command": ["sh", "-c", 'cat "$0"', str(folder / "vms")]}
            },
            "limits": {"max_nodes": len(self.zones)},
            "policy": policy,
            "pools": {
                zone: {"cloud": "site", "sizes": sizes, "features": [f"{ZONE}={zone}"]} for zone in ZONES
            },
        }
        identity = schedulers.connect(configuration.from_mapping(file)).identify()
        vms = [_vm(name, zone, identity) for name, zone in self.zones.items()]
        (folder / "vms").write_text(json.dumps({"vms": vms}))
        (folder / "config.yaml").write_text(yaml.safe_dump(file))
        return folder / "config.yaml"

    def _load(self):
        sets = "/apis/apps/v1/namespaces/default/daemonsets"
        uid = self._plane.call("POST", sets, objects.agent())["metadata"]["uid"]
        counts = dict.fromkeys(("desiredNumberScheduled", "numberReady"), len(self.zones))
        self._plane.call("PATCH", f"{sets}/agent/status", {"status": counts})
        node, agent_pod = (
            self._original(_NODES, objects.node()),
            self._original(_PODS, objects.agent_pod(uid)),
        )
        self._write(
            node.copy(f"{_KEYS[_NODES]}/{name}", {NODE: name, ZONE_NAME: zone})
            for name, zone in self.zones.items()
        )
        self._write(
            agent_pod.copy(f"{_KEYS[_PODS]}/logging-{n:06}", {NODE: name, APP: "logging", SUFFIX: f"{n:06}"})
            for n, name in enumerate(self.zones)
        )
        self.running = {next(self._numbers): name for name in self.zones for _ in range(APP_PODS_PER_NODE)}
        self._write(map(self._app_pod, self.running))
        last = _pod_name(max(self.running))
        wait_for(lambda: self._plane.get(f"{_PODS}/{last}", resourceVersion=0), "the API server's cache", 600)

    def _app_pod(self, number):
        deployment, name = number % DEPLOYMENTS, _pod_name(number)
        original = self._app_pods[number in self.running, deployment % 10 == 0]
        replacements = {APP: f"app-{deployment:03}", SUFFIX: f"{number:06}", MEMORY: f"{400 + deployment}Mi"}
        return original.copy(f"{_KEYS[_PODS]}/{name}", {**replacements, NODE: self.running.get(number, NODE)})

    def _original(self, collection, thing):
        """Have the API server admit and store an object, and then delete it."""
        name = thing["metadata"]["name"]
        uid = self._plane.call("POST", collection, thing)["metadata"]["uid"]
        if collection == _NODES:
            self._plane.call("PATCH", f"{collection}/{name}", {"spec": thing["spec"]})  # Ends `not-ready`.
        self._plane.call("PATCH", f"{collection}/{name}/status", {"status": thing["status"]})
        [found] = self._ask_etcd("range", {"key": _encoded(f"{_KEYS[collection]}/{name}".encode())})["kvs"]
        self._plane.call("DELETE", f"{collection}/{name}", gracePeriodSeconds=0)
        return _Original(base64.b64decode(found["value"]), uid)

    def _write(self, writes):
        """Writes in one transaction share a version, and a watch that resumed among them would skip some."""
        writes, most = iter(writes), 1 if self._is_loaded else _WRITES_PER_TRANSACTION
        while batch := list(itertools.islice(writes, most)):
            self._ask_etcd("txn", {"success": batch})

    def _ask_etcd(self, verb, body):
        response = self._etcd.post(f"{self._plane.etcd}/v3/kv/{verb}", json=body, timeout=120)
        assert response.ok, response.text
        return response.json()


def _pod_name(number):
    return f"app-{number % DEPLOYMENTS:03}-{number:06}"


def _deletion(number):
    return {"requestDeleteRange": {"key": _encoded(f"{_KEYS[_PODS]}/{_pod_name(number)}".encode())}}


def _encoded(data):
    return base64.b64encode(data).decode()


def _vm(name, pool, identity):
    tags = {CLUSTER_TAG: CLUSTER, POOL_TAG: pool, SIZE_TAG: SIZE, SCHEDULER_TAG: identity}
    tags[TOKEN_TAG] = name.split("-")[1]
    return {
        "id": name,
        "name": name,
        "size": SIZE,
        "state": "running",
        "launched_at": time.time(),
        "tags": tags,
    }
