"""Short ways to write Kubernetes objects, and a configuration to go with them."""

from nodemanager import configuration
from tests.support.live import merged

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
GPU = "nvidia.com/gpu"
ANY_TAINT = [{"operator": "Exists"}]
SMALL = {"cpus": 2, "memory": "4GiB", "price": 0.1}


def container(name="main", limits=None, **requests):
    resources = {"requests": {key: str(count) for key, count in requests.items()}, "limits": limits or {}}
    return {"name": name, "image": "none", "resources": resources}


def pinned(cpus, name="main", **more):
    return container(name, limits={"cpu": str(cpus), "memory": "1Gi", **more})


def pod(name, cpu=1, labels=None, annotations=None, **spec):
    metadata = {"name": name, "labels": labels or {}, "annotations": annotations or {}}
    spec = {"containers": [container(cpu=cpu)], **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _controller(kind, name, cpu, spec, **own):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod(name, cpu, **spec)["spec"]}
    own |= {"selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": own}


def daemon_set(name, cpu, **spec):
    return _controller("DaemonSet", name, cpu, spec)


def deployment(name, replicas, cpu, **spec):
    return _controller("Deployment", name, cpu, spec, replicas=replicas)


def node(name, allocatable, labels=None, taints=(), annotations=None):
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOSTNAME: name, **(labels or {})}, "annotations": annotations},
        "spec": {"taints": list(taints)},
        "status": {"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def apart_from(app, key=HOSTNAME, kind="podAntiAffinity"):
    return {kind: {REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}]}}


def one_of(key, *values):
    return {"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}


def near(app, key=HOSTNAME):
    return apart_from(app, key, "podAffinity")


def spread_over(key, app, max_skew=1):
    selector = {"matchLabels": {"app": app}}
    return {
        "topologyKey": key,
        "maxSkew": max_skew,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": selector,
    }


def zonal_volume(name, zone):
    """Return a volume in that zone, and a claim that is bound to it."""
    size = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    affinity = {"required": {"nodeSelectorTerms": [one_of(ZONE, zone)]}}
    volume = {"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}, "nodeAffinity": affinity}
    claim = {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": name}
    return [
        {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": size | spec}
        for kind, spec in (("PersistentVolume", volume), ("PersistentVolumeClaim", claim))
    ]


def claiming(name):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]


def budget(app, spare):
    spec = {"maxUnavailable": spare, "selector": {"matchLabels": {"app": app}}}
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app}, "spec": spec}


def pools_in_zones(sizes, zones="abc"):
    """Return one pool for each zone, in place of that of `file_for`. The `command` provider has no zones."""
    pools = {zone: {"cloud": "site", "sizes": sizes, "features": [f"{ZONE}={zone}"]} for zone in zones}
    return {"cpu": None, **pools}


def file_for(kubeconfig, **changes):
    file = {
        "cluster": "lab",
        "scheduler": {"type": "kubernetes", "kubeconfig": str(kubeconfig)},
        "clouds": {"site": {"provider": "command", "command": ["true"]}},
        "limits": {"max_nodes": 20},
        "pools": {"cpu": {"cloud": "site", "sizes": {"small": SMALL}}},
    }
    return merged(file, changes)


def settings_for(kubeconfig, **changes):
    return configuration.from_mapping(file_for(kubeconfig, **changes))
