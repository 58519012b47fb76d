"""A Node and pods with the fields that a kubelet and the controllers give them, so that their size is real.

The capitalised constants are placeholders, which `played_kubernetes.py` replaces by text of the same length.
"""

from tests.kubernetes.objects import ANY_TAINT, HOSTNAME, ZONE, daemon_set, spread_over

CLUSTER, SIZE = "bench", "std"
NODE, ZONE_NAME = f"{CLUSTER}-nnnnnnnnnn-0", "zone-z"
APP, SUFFIX, MEMORY = "app-qqq", "xxxxxx", "999Mi"
STAMP = "2026-01-01T00:00:00Z"

_DIGEST = "0123456789abcdef" * 4
_POD_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")


def node():
    labels = {"nodemanager": CLUSTER, "nodemanager/pool": ZONE_NAME, "nodemanager/vm": NODE}
    labels |= {"instancetype": SIZE, "node.kubernetes.io/instance-type": SIZE, ZONE: ZONE_NAME}
    labels |= {HOSTNAME: NODE, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    amounts = {"cpu": "8", "memory": "31Gi", "pods": "110", "ephemeral-storage": "100Gi"}
    images = [f"registry.example/team/image-{number}" for number in range(20)]
    status = {
        "capacity": amounts,
        "allocatable": amounts,
        "conditions": node_conditions(STAMP),
        "addresses": [{"type": "InternalIP", "address": "192.0.2.1"}, {"type": "Hostname", "address": NODE}],
        "nodeInfo": dict.fromkeys(("machineID", "systemUUID", "bootID"), _DIGEST[:32]),
        "images": [
            {"names": [f"{each}@sha256:{_DIGEST}", f"{each}:1"], "sizeBytes": 10**8} for each in images
        ],
    }
    return {"metadata": {"name": NODE, "labels": labels}, "spec": {"taints": []}, "status": status}


def node_conditions(heartbeat_at):
    states = {"MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False", "Ready": "True"}
    times = {"lastHeartbeatTime": heartbeat_at, "lastTransitionTime": STAMP}
    words = {"reason": "KubeletReady", "message": "kubelet is posting ready status"}
    return [{"type": kind, "status": state, **times, **words} for kind, state in states.items()]


def agent():
    """Return the DaemonSet."""
    return daemon_set("agent", "100m", tolerations=ANY_TAINT)


def agent_pod(uid):
    owner = {"kind": "DaemonSet", "name": "agent", "uid": uid}
    return _pod(owner, {"cpu": "100m"}, is_bound=True, tolerations=ANY_TAINT)


def app_pod(is_bound, is_spread):
    """Return a Deployment's pod. A node holds nine."""
    owner = {"kind": "ReplicaSet", "name": f"{APP}-5d8f7c6b9", "uid": f"uid-of-{APP}"}
    spreads = [spread_over(ZONE, APP, max_skew=50)] if is_spread else []
    return _pod(owner, {"cpu": "800m", "memory": MEMORY}, is_bound, topologySpreadConstraints=spreads)


def _pod(owner, requests, is_bound, **spec):
    container = {
        "name": "main",
        "image": "registry.example/team/image-1:1",
        "resources": {"requests": requests},
        "ports": [{"containerPort": 8080}],
        "env": [{"name": f"SETTING_{number}", "value": _DIGEST[:30]} for number in range(5)],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
    }
    metadata = {
        "name": f"{APP}-{SUFFIX}",
        "labels": {"app": APP, "pod-template-hash": "5d8f7c6b9"},
        "ownerReferences": [{"apiVersion": "apps/v1", "controller": True, **owner}],
    }
    spec["containers"] = [container]
    if not is_bound:
        waiting = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        return {"metadata": metadata, "spec": spec, "status": {"conditions": [waiting]}}
    state = {
        "name": "main",
        "image": container["image"],
        "imageID": f"{container['image']}@sha256:{_DIGEST}",
        "containerID": f"containerd://{_DIGEST}",
        "ready": True,
        "restartCount": 0,
        "state": {"running": {"startedAt": STAMP}},
        "resources": container["resources"],
        "allocatedResources": requests,
    }
    conditions = [{"type": kind, "status": "True", "lastTransitionTime": STAMP} for kind in _POD_CONDITIONS]
    status = {"phase": "Running", "startTime": STAMP, "hostIP": "192.0.2.1", "podIP": "192.0.2.2"}
    status |= {"conditions": conditions, "containerStatuses": [state]}
    return {"metadata": metadata, "spec": {**spec, "nodeName": NODE}, "status": status}
