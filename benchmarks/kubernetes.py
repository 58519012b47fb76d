"""Measures a cycle at cluster-autoscaler's published scale, which is 1,000 nodes of 30 pods.

    python -m benchmarks.kubernetes

The real actors and the real adapter run against a stand-in API server on loopback. A cycle is one poll:
taking in the watches' events, planning, and acting. One pending pod in a hundred is
replaced before each, so that no plan can be reused. The baseline is the first cycle, which lists every pod,
as each cycle would without a watch. cluster-autoscaler is not run; it reports under 10 s a cycle.
"""

import argparse
import contextlib
import json
import queue
import statistics
import tempfile
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from nodemanager import app, configuration, schedulers
from nodemanager.actors.runtime.loop import VirtualLoop
from nodemanager.journal import MemoryJournal
from nodemanager.model.vms import Vm, VmState

PODS_A_NODE = 30
POLL = 2
STAMP = "2026-01-01T00:00:00Z"
CASES = {
    "no nodes, all pods pending": None,
    "nodes still starting, all pods pending": "starting",
    "nodes full, as many pods again pending": "full",
}


def pod(number, node=None):
    """Return a pod of one of 100 Deployments. They differ in memory, so that there are 100 shapes."""
    family = number % 100
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "uid": f"set-{family}", "controller": True}
    container = {
        "name": "main",
        "image": "example/app:1",
        "resources": {"requests": {"cpu": "100m", "memory": f"{200 + family}Mi"}},
        "env": [{"name": f"SETTING_{n}", "value": "x" * 40} for n in range(20)],
    }
    tolerations = [
        {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute"}
        for key in ("not-ready", "unreachable")
    ]
    meta = {"name": f"pod-{number}", "namespace": "default", "uid": f"uid-{number}", "resourceVersion": "1"}
    meta |= {"creationTimestamp": STAMP, "labels": {"app": f"app-{family}"}, "ownerReferences": [owner]}
    spec = {"containers": [container], "tolerations": tolerations, **({"nodeName": node} if node else {})}
    waiting = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    status = {"phase": "Running"} if node else {"phase": "Pending", "conditions": [waiting]}
    return {"metadata": meta, "spec": spec, "status": status}


def node(name, starting):
    labels = {"nodemanager": "bench", "nodemanager/pool": "all", "instancetype": "std"}
    labels |= {"node.kubernetes.io/instance-type": "std", "kubernetes.io/hostname": name}
    return {
        "metadata": {"name": name, "uid": name, "resourceVersion": "1", "labels": labels},
        "spec": {"taints": [{"key": "nodemanager/startup", "effect": "NoSchedule"}] if starting else []},
        "status": {
            "allocatable": {"cpu": "3", "memory": "15Gi", "pods": "110"},
            "conditions": [{"type": "Ready", "status": str(not starting)}],
            "images": [{"names": [f"example/app-{n}@sha256:{'0' * 64}"], "sizeBytes": 1} for n in range(30)],
        },
    }


def until(end_mono, events):
    """Yield the events that are queued before a watch ends."""
    with contextlib.suppress(queue.Empty):
        while (left_s := end_mono - time.monotonic()) > 0:
            yield events.get(timeout=left_s)


class Handler(BaseHTTPRequestHandler):
    """A stand-in API server that serves fixed lists and a watch of queued events."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        address = urlsplit(self.path)
        query = dict(parse_qsl(address.query))
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if "watch" in query:
            events = self.server.events if address.path == "/api/v1/pods" else queue.Queue()
            chunks = until(time.monotonic() + int(query["timeoutSeconds"]), events)
        else:
            items = self.server.lists.get(address.path, [])
            start = int(query.get("continue", 0))
            end = start + int(query.get("limit", 0))
            meta = json.dumps({"resourceVersion": "1", "continue": str(end) if end < len(items) else ""})
            chunks = [b'{"metadata":%s,"items":[%s]}' % (meta.encode(), b",".join(items[start:end]))]
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class Cloud:
    """A cloud in memory, whose new VMs stay pending."""

    def __init__(self, names):
        self.vms = [Vm(name, name, VmState.RUNNING, time.time(), "all", "std") for name in names]

    def list_vms(self):
        return self.vms

    def launch(self, request):
        new = [Vm(name, name, VmState.PENDING, time.time(), "all", "std") for name in request.names]
        self.vms = [*self.vms, *new]
        return new


def settings_for(port, folder, nodes):
    kubeconfig = {
        "current-context": "bench",
        "contexts": [{"name": "bench", "context": {"cluster": "bench"}}],
        "clusters": [{"name": "bench", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
    }
    (path := Path(folder, "kubeconfig")).write_text(json.dumps(kubeconfig))
    return configuration.from_mapping(
        {
            "cluster": "bench",
            "scheduler": {"type": "kubernetes", "kubeconfig": str(path), "poll": POLL},
            "clouds": {"site": {"provider": "command", "command": ["true"]}},
            "limits": {"max_nodes": nodes},
            "pools": {
                "all": {"cloud": "site", "sizes": {"std": {"cpus": 3, "memory": "16GiB", "price": 0.1}}}
            },
        }
    )


def measure(state, nodes, cycles, folder):
    pending = nodes * PODS_A_NODE
    names = [f"bench-old-{n}" for n in range(nodes)] if state else []
    running = [pod(-1 - n, names[n % nodes]) for n in range(pending)] if state == "full" else []
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.events = queue.Queue()
    server.lists = {
        "/api/v1/nodes": [json.dumps(node(name, state == "starting")).encode() for name in names],
        "/api/v1/pods": [json.dumps(each).encode() for each in [*running, *map(pod, range(pending))]],
    }
    del running
    threading.Thread(target=server.serve_forever, daemon=True).start()
    settings, cloud, loop = (
        settings_for(server.server_port, folder, nodes),
        Cloud(names),
        VirtualLoop(time.time()),
    )
    scheduler = schedulers.connect(settings)
    scheduler.annotate = lambda reasons: None  # At most 20 Events a poll, which the stand-in does not take.
    began = time.process_time()
    service = app.start(settings, app.Ports(scheduler, {"site": cloud}, MemoryJournal()), loop)
    loop.run_for(POLL / 2)
    first, spent, turnover = time.process_time() - began, [], pending // 100
    for cycle in range(cycles):
        old = range(cycle * turnover, (cycle + 1) * turnover)
        events = [(kind, n + shift) for n in old for kind, shift in (("DELETED", 0), ("ADDED", pending))]
        lines = [json.dumps({"type": kind, "object": pod(n)}).encode() + b"\n" for kind, n in events]
        began = time.process_time()
        for line in lines:
            server.events.put(line)
        while f"uid-{events[-1][1]}" not in scheduler._inventory._pod_watch._objects:
            time.sleep(0.02)
        loop.run_for(POLL)
        spent.append(time.process_time() - began)
    results = service.view().wishlist.results
    assert f"default/pod-{events[-1][1]}" in {result.job.id for result in results}
    verdicts = dict(Counter(str(result.verdict.kind) for result in results))
    service.halt()
    server.shutdown()
    return first, spent, len(cloud.vms), verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--cycles", type=int, default=7)
    options = parser.parse_args()
    print("CPU seconds, the stand-in server's included")
    for title, state in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            first, spent, vms, verdicts = measure(state, options.nodes, options.cycles, folder)
        median = statistics.median(spent)
        print(f"{title}: {vms} VMs, {verdicts}")
        print(f"  a cycle: {median:.2f}, at worst {max(spent):.2f}")
        print(f"  the first, which lists every pod: {first:.2f}, or {first / median:.1f} times as much")


if __name__ == "__main__":
    main()
