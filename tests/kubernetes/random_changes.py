"""Seeded changes to a small cluster: to all that an adapter's snapshot is made from."""

import random
from datetime import UTC, datetime

from nodemanager.model.vms import Vm, VmState
from nodemanager.schedulers.kubernetes.nodes import EVICTED_UP_TO, NO_LOAD_BALANCERS, STARTUP_TAINT
from tests.kubernetes import objects
from tests.kubernetes.objects import ANY_TAINT, HOSTNAME, ZONE

OURS = {"nodemanager": "lab", "nodemanager/pool": "cpu", "instancetype": "small"}
NODES = ("lab-a-0", "lab-b-0", "lab-c-0", "host-0", "host-1", "static")
"""Those that start with `host` are paired with a VM by their providerID."""
PODS = [f"pod-{number}" for number in range(20)]
APPS, DAEMON_SETS, CLAIMS = ("web", "db", "cache"), ("logs", "network"), ("disk-0", "disk-1")


def drain_taint(state):
    return {"key": "nodemanager/closed", "value": state, "effect": "NoSchedule"}


def stamp(unix_time):
    return datetime.fromtimestamp(unix_time, UTC).isoformat()


class RandomChanges:
    """Makes one change at a time. `vms` is the cloud's listing."""

    def __init__(self, cluster, seed):
        self._cluster, self._random = cluster, random.Random(seed)
        self.vms = []

    def make_one(self):
        weights = {
            self._create_pod: 10,
            self._change_pod: 8,
            self._delete_pod: 3,
            self._create_node: 2,
            self._change_node: 4,
            self._delete_node: 0.5,
            self._change_daemon_set: 1,
            self._change_volume: 2,
            self._change_budget: 1,
            self._change_namespace: 0.5,
            self._list_vms: 1,
            self._pass_time: 2,
        }
        self._random.choices(list(weights), weights.values())[0]()

    def _one_of(self, *choices):
        return self._random.choice(choices)

    def _some(self, kind):
        things = list(self._cluster.all(kind).values())
        return self._one_of(*things) if things else None

    def _create_pod(self):
        app, other, key = self._one_of(*APPS), self._one_of(*APPS), self._one_of(HOSTNAME, ZONE)
        in_namespaces = objects.apart_from(other, key)
        [term] = in_namespaces["podAntiAffinity"][objects.REQUIRED]
        term["namespaceSelector"] = {"matchLabels": {"team": "a"}}
        spec = self._one_of(
            *[{}] * 4,
            {
                "affinity": self._one_of(
                    objects.apart_from(other, key), objects.near(other, key), in_namespaces
                )
            },
            {"affinity": objects.apart_from(self._one_of(*DAEMON_SETS))},
            {"topologySpreadConstraints": [objects.spread_over(key, app)]},
            {"volumes": objects.claiming(self._one_of(*CLAIMS))},
            {"priority": self._one_of(-20, 5)},
        )
        pod = objects.pod(self._one_of(*PODS), self._one_of("100m", "300m"), {"app": app}, **spec)
        owner = {"kind": "ReplicaSet", "uid": app, "controller": True}
        if self._random.random() < 0.2:
            owner |= {"kind": "DaemonSet", "uid": self._one_of(*DAEMON_SETS)}
        pod["metadata"]["ownerReferences"] = [owner]
        pod["metadata"]["creationTimestamp"] = stamp(self._cluster.now + self._random.randrange(-5, 5))
        pod["status"] = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}
        if self._random.random() < 0.6:
            self._bind(pod)
        self._cluster.put(pod)

    def _bind(self, pod):
        pod["spec"].setdefault("nodeName", self._one_of(*NODES))
        pod["status"] = {"conditions": [{"type": "Ready", "status": self._one_of("True", "True", "False")}]}

    def _change_pod(self):
        if not (pod := self._some("Pod")):
            return
        match self._one_of("bind", "bind", "nominate", "relabel", "delete", "reject", "nothing"):
            case "bind":
                self._bind(pod)
            case "nominate":
                pod["status"]["nominatedNodeName"] = self._one_of(*NODES)
            case "relabel":
                pod["metadata"]["labels"]["app"] = self._one_of(*APPS)
            case "delete":
                pod["metadata"]["deletionTimestamp"] = stamp(self._cluster.now + 3)
            case "reject":
                pod["status"] = {"phase": "Failed", "reason": "OutOfcpu"}
        self._cluster.put(pod)

    def _delete_pod(self):
        self._cluster.delete("Pod", self._one_of(*PODS))

    def _create_node(self):
        name = self._one_of(*NODES)
        labels = {ZONE: self._one_of("a", "b"), **(OURS if name.startswith("lab") else {})}
        node = objects.node(name, {"cpu": "2", "memory": "4Gi", "pods": "110"}, labels, annotations={})
        if name.startswith("host"):
            node["spec"]["providerID"] = f"own://id-{name}"
        self._cluster.put(node)

    def _change_node(self):
        if not (node := self._some("Node")):
            return
        match self._one_of("heartbeat", "taint", "taint", "cordon", "ready", "evict", "exclude", "zone"):
            case "taint":
                drains = [[drain_taint(state)] for state in ("idle", "interrupted", "terminating")]
                node["spec"]["taints"] = self._one_of([], [], [STARTUP_TAINT._asdict()], *drains)
            case "cordon":
                node["spec"]["unschedulable"] = self._one_of(True, False, False)
            case "ready":
                node["status"]["conditions"][0]["status"] = self._one_of("True", "True", "False", "Unknown")
            case "evict":
                node["metadata"]["annotations"][EVICTED_UP_TO] = repr(self._cluster.now)
            case "exclude":
                node["metadata"]["labels"][NO_LOAD_BALANCERS] = "true"
            case "zone":
                node["metadata"]["labels"][ZONE] = self._one_of("a", "b", "c")
        self._cluster.put(node)

    def _delete_node(self):
        self._cluster.delete("Node", self._one_of(*NODES))

    def _change_daemon_set(self):
        name = self._one_of(*DAEMON_SETS)
        daemon_set = objects.daemon_set(name, self._one_of("50m", "200m"), tolerations=ANY_TAINT)
        daemon_set["metadata"]["uid"] = name
        daemon_set["status"] = {"numberReady": self._one_of(0, 1), "desiredNumberScheduled": 2}
        self._put_or_delete(daemon_set)

    def _change_volume(self):
        volume, claim = objects.zonal_volume(self._one_of(*CLAIMS), self._one_of("a", "b"))
        claim["spec"]["accessModes"] = [self._one_of("ReadWriteOnce", "ReadWriteOncePod")]
        for thing in self._one_of([volume], [claim], [volume, claim], [volume, claim]):
            self._put_or_delete(thing)

    def _change_budget(self):
        status = {"disruptionsAllowed": self._one_of(0, 1)}
        self._put_or_delete({**objects.budget(self._one_of(*APPS), 1), "status": status})

    def _change_namespace(self):
        metadata = {"name": "default", "labels": {"team": self._one_of("a", "b")}}
        self._cluster.put({"kind": "Namespace", "metadata": metadata})

    def _put_or_delete(self, thing):
        if self._random.random() < 0.8:
            self._cluster.put(thing)
        else:
            self._cluster.delete(thing["kind"], thing["metadata"]["name"])

    def _list_vms(self):
        """List one more VM. None is dropped, since only an adapter that saw it would keep its node paired."""
        host = self._one_of("host-0", "host-1")
        vm = Vm(f"id-{host}", f"lab-{host}", VmState.RUNNING, 0, "cpu", "small")
        self.vms = sorted({*self.vms, vm})

    def _pass_time(self):
        self._cluster.now += 2
