"""Measures the daemon, and its load on a real API server, in a cluster of the size that Kubernetes supports.

python -m benchmarks.kubernetes DATA
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks import peers
from benchmarks.figures import Figure, run_alone
from benchmarks.footprint import cpu_seconds, memory_mb
from benchmarks.played_kubernetes import APP_PODS_PER_NODE, PlayedKubernetes
from benchmarks.relay import Relay
from tests.support.control_plane import ROOT, ControlPlane
from tests.support.slurm_lab import wait_for

NODES = 5000
CYCLES = 5
POLL_S = 2
HEARTBEAT_S = 300
"""How often a kubelet posts an unchanged status. It renews its Lease more often, but we watch no Leases."""
QUIET_S = 60
CONSOLIDATE_AFTER_S = 60
"""The least wait at which the search for a consolidation has its usual pace of one in 30 s."""

_LEAST_NODE_BYTES = 5000
_LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/nodemanager"


class Run:
    """One checkout's daemon beside the cluster. It reaches the API server through a relay that counts."""

    def __init__(self, plane, cluster, relay, checkout):
        self._plane, self._cluster, self._relay, self._checkout = plane, cluster, relay, checkout
        self._nodes = len(cluster.zones)
        self._options = {"cwd": checkout, "env": {**os.environ, "PYTHONPATH": str(checkout)}, "text": True}

    def cycles(self):
        """Yield the figures of single cycles, while 1% as many pods wait as run."""
        cluster, changed = self._cluster, self._nodes * (APP_PODS_PER_NODE + 1) // 100
        cluster.add_pending(changed)
        with self._daemon("benchmarks.stepped_daemon") as daemon:
            server_s = self._server_seconds()
            adoption = self._step(daemon)
            assert adoption["verdicts"] == {"blocked": changed}, adoption
            yield Figure("first read and adoption", adoption["seconds"] + adoption["seconds_after"], "s")
            yield Figure("first read: CPU of the API server and etcd", self._server_seconds() - server_s, "s")
            yield Figure("first read: traffic", self._relay.bytes / 1e6, "MB")
            seconds = [self._cycle(daemon, changed) for _ in range(CYCLES)]
            yield Figure("median cycle with 1% of the pods changed", median(seconds), "s")
            yield Figure("the slowest of those", max(seconds), "s")
            seconds = [self._cycle(daemon, 0) for _ in range(CYCLES)]
            yield Figure("median cycle with only heartbeats", median(seconds), "s")
        cluster.remove_pending()

    def quiet_minute(self):
        """Yield the figures of `nodemanager run` over a minute in which no pod waits or changes."""
        # The released version has no consolidation.
        policy = {"consolidate_after": CONSOLIDATE_AFTER_S} if self._checkout == ROOT else {}
        with self._daemon("nodemanager", "run", "--config", **policy) as daemon:
            wait_for(lambda: self._has_adopted(daemon), "the adoption", 600, interval=2)
            if policy:
                time.sleep(CONSOLIDATE_AFTER_S / 2)  # Then the minute has both of its searches.
            self._relay.reset()
            daemon_s, server_s, began = cpu_seconds(daemon.pid), self._server_seconds(), time.monotonic()
            for second in range(QUIET_S):
                due = [self._nodes * each // HEARTBEAT_S for each in (second, second + 1)]
                self._cluster.send_heartbeats(due[1] - due[0])
                time.sleep(max(began + second + 1 - time.monotonic(), 0))
            requests, traffic = self._relay.requests.copy(), self._relay.bytes
            daemon_s, server_s = cpu_seconds(daemon.pid) - daemon_s, self._server_seconds() - server_s
            peak_mb = memory_mb(daemon.pid, "VmHWM")
            assert self._has_adopted(daemon)
        assert requests["PUT", _LEASE], f"the daemon did not hold the Lease: {requests}"
        assert traffic > _LEAST_NODE_BYTES * due[1], "the heartbeats did not reach the daemon"
        watches = sum(count for (method, _), count in requests.items() if method == "WATCH")
        on_lease = sum(count for (_, path), count in requests.items() if path == _LEASE)
        yield Figure("a quiet minute: requests", requests.total())
        yield Figure("a quiet minute: of those, renewals of watches", watches)
        yield Figure("a quiet minute: of those, reads and writes of the Lease", on_lease)
        yield Figure("a quiet minute: traffic", traffic / 1e6, "MB")
        yield Figure("a quiet minute: the daemon's CPU", daemon_s, "s")
        yield Figure("a quiet minute: CPU of the API server and etcd, heartbeats included", server_s, "s")
        yield Figure("peak memory of `run`", peak_mb, "MB")
        self._plane.call("DELETE", _LEASE)

    @contextlib.contextmanager
    def _daemon(self, *command, **policy):
        """Start a module with a new journal. The configuration's path is its last argument."""
        with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
            config = self._cluster.write_config(Path(folder), self._relay.url, **policy)
            self._relay.reset()
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            with subprocess.Popen(
                [sys.executable, "-m", *command, config], **pipes, **self._options
            ) as daemon:
                try:
                    yield daemon
                except Exception:
                    print(Path(log.name).read_text()[-4000:], file=sys.stderr)
                    raise
                finally:
                    daemon.kill()

    def _cycle(self, daemon, changed):
        """Return the CPU time that the daemon needs for a poll's heartbeats and so many changed pods."""
        before_s = cpu_seconds(daemon.pid)
        self._cluster.send_heartbeats(self._nodes * POLL_S // HEARTBEAT_S)
        if changed:
            self._cluster.churn(changed)
        time.sleep(POLL_S)
        seconds = cpu_seconds(daemon.pid) - before_s  # The watches' threads have parsed the events.
        # The queue grows with each churn, by its last events. So its length shows that all have arrived.
        for _ in range(10):
            cycle = self._step(daemon)
            seconds += cycle["seconds"] + cycle["seconds_after"]
            if cycle["verdicts"] == {"blocked": len(self._cluster.pending)}:
                return seconds
            time.sleep(POLL_S)
        raise AssertionError(f"the daemon has not seen {len(self._cluster.pending)} pods wait: {cycle}")

    def _step(self, daemon):
        print(file=daemon.stdin, flush=True)
        cycle = json.loads(daemon.stdout.readline())
        assert cycle["states"] == {"busy": self._nodes}, cycle
        assert not cycle["problems"], cycle
        return cycle

    def _has_adopted(self, daemon):
        """Return whether the daemon has current data on every node and pod, and finds nothing wrong."""
        assert daemon.poll() is None, "the daemon has ended"
        argv = [sys.executable, "-m", "nodemanager", "status", "--json", "--config", daemon.args[-1]]
        status = json.loads(subprocess.run(argv, capture_output=True, **self._options).stdout or "{}")
        if not status.get("live") or status["problems"]:
            return False
        busy = sum(node["state"] == "busy" for node in status["nodes"])
        return (busy, status["running"]) == (self._nodes, len(self._cluster.running))

    def _server_seconds(self):
        return sum(cpu_seconds(self._plane.pid(name)) for name in ("kube-apiserver", "etcd"))


def measure(options):
    """Kubernetes: 5,000 nodes and 50,000 pods in a real API server (CPU time)"""
    checkouts = {"": ROOT, "released: ": peers.released(options.peers)}
    with ControlPlane() as plane, Relay(plane) as relay:
        cluster = PlayedKubernetes(plane, NODES)
        for prefix, checkout in checkouts.items():
            run = Run(plane, cluster, relay, checkout)
            for figures in (run.cycles(), run.quiet_minute()):
                yield from (figure._replace(what=prefix + figure.what) for figure in figures)


if __name__ == "__main__":
    run_alone(measure)
