"""A `command` cloud whose every VM runs a stand-in kubelet, from the Node object that it is handed."""

import contextlib
import copy
import threading
import time
from datetime import UTC, datetime

import requests

from tests.support.command_cloud import CommandCloud

_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


class Kubelet:
    """Registers its node, keeps it Ready, starts the pods bound to it and ends those that are deleted."""

    def __init__(self, cloud, node, allocatable):
        self._cloud, self._plane, self._node = cloud, cloud.plane, copy.deepcopy(node)
        cloud.edit_node(self._node)
        self.name, self._allocatable = self._node["metadata"]["name"], allocatable
        self._session = self._plane.session()
        self._posted, self._renewed_at = None, 0.0
        self._off = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def power_off(self):
        self._off.set()
        self._thread.join()
        self._session.close()

    def pods(self, session=None):
        selector = f"spec.nodeName={self.name},status.phase!=Succeeded,status.phase!=Failed"
        return self._plane.call("GET", "/api/v1/pods", session=session, fieldSelector=selector)["items"]

    def _call(self, method, path, body=None, **query):
        return self._plane.call(method, path, body, self._session, **query)

    def _run(self):
        while not self._off.wait(0.3):
            with contextlib.suppress(requests.RequestException):
                if self._posted or not self._cloud.booting:
                    self._report()
                    for pod in self.pods(self._session):
                        self._tend(pod)

    def _report(self):
        amounts = {key: count for key, count in self._allocatable.items() if key not in self._cloud.withheld}
        if amounts == self._posted and time.monotonic() - self._renewed_at < 2:
            return
        ready = {"type": "Ready", "status": "True"}
        status = {"capacity": amounts, "allocatable": amounts, "conditions": [ready]}
        if not self._call("PATCH", f"/api/v1/nodes/{self.name}/status", {"status": status}):
            self._call("POST", "/api/v1/nodes", {**self._node, "status": status})
        lease = {"spec": {"renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")}}
        if not self._call("PATCH", f"{_LEASES}/{self.name}", lease):
            self._call("POST", _LEASES, {"metadata": {"name": self.name}, **lease})
        self._posted, self._renewed_at = amounts, time.monotonic()

    def _tend(self, pod):
        meta = pod["metadata"]
        path = f"/api/v1/namespaces/{meta['namespace']}/pods/{meta['name']}"
        if "deletionTimestamp" in meta:
            self._call("DELETE", path, gracePeriodSeconds=0)
        elif pod["status"]["phase"] == "Pending" and (status := self._cloud.admit(pod)):
            self._call("PATCH", f"{path}/status", {"status": status})


def running(_pod=None):
    return {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


def is_daemon(pod):
    return any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", ()))


class KubeletCloud(CommandCloud):
    """`allocatable` is by size. The other attributes are dials, and the truth about what happened."""

    def __init__(self, plane, allocatable):
        self.plane, self.allocatable = plane, allocatable
        self.booting = False
        self.withheld = set()
        self.admit = running
        self.edit_node = lambda node: None
        self.kubelets = {}
        self.launched = []
        self.killed = []
        """The pods, other than daemons, that were on a VM when it was terminated."""
        super().__init__()

    def __exit__(self, *details):
        super().__exit__(*details)
        for name in list(self.kubelets):
            self.vanish(name)

    def vanish(self, name):
        self.vms.pop(name, None)
        self.kubelets.pop(name).power_off()

    def _launch(self, asked):
        response = super()._launch(asked)
        for vm in asked["vms"]:
            if vm["name"] in self.vms and vm["name"] not in self.kubelets:
                self.kubelets[vm["name"]] = Kubelet(self, vm["node"], self.allocatable[asked["size"]])
                self.launched.append(asked["size"])
        return response

    def _terminate(self, asked):
        for name in [name for name, vm in self.vms.items() if vm["id"] in asked["ids"]]:
            with self.plane.session() as session:
                pods = self.kubelets[name].pods(session)
            self.killed += [pod["metadata"]["name"] for pod in pods if not is_daemon(pod)]
            self.vanish(name)
        return super()._terminate(asked)
