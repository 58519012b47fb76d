"""Runs a trivial pod on one node, to show that a freshly booted VM can really run pods."""

import time
from contextlib import suppress

from nodemanager.model.errors import SchedulerError
from nodemanager.model.findings import Finding, Level
from nodemanager.schedulers.kubernetes.api import ApiError, Json, KubernetesApi

_SUBJECT = "test pod"
_PODS = "/api/v1/namespaces/default/pods"
_FORBIDDEN = 403


def run_test_pod(api: KubernetesApi, node: str, image: str, timeout_s: float) -> Finding:
    here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    spec = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "tolerations": [{"operator": "Exists"}],
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [here]}}
        },
        "containers": [{"name": "test", "image": image, "command": ["true"]}],
    }
    try:
        pod = api.call("POST", _PODS, {"metadata": {"generateName": "nodemanager-test-"}, "spec": spec})
        name = pod["metadata"]["name"]
        phase = _outcome(api, f"{_PODS}/{name}", timeout_s).get("phase")
    except SchedulerError as error:
        if isinstance(error, ApiError) and error.status == _FORBIDDEN:
            cure = "The daemon's role cannot create pods. To try one, use an administrator's kubeconfig."
            return Finding(Level.WARNING, _SUBJECT, f"Not tried: {error}.", cure)
        return Finding(Level.ERROR, _SUBJECT, f"{error}.", "Fix that, and try again.")
    if phase == "Succeeded":
        return Finding(Level.OK, _SUBJECT, f"Pod {name} ran on {node}.")
    cure = f"Read `kubectl events -n default`; check that the node can pull {image} (`scheduler.test_image`)."
    return Finding(Level.ERROR, _SUBJECT, f"Pod {name} on {node} did not succeed: it is {phase}.", cure)


def _outcome(api: KubernetesApi, path: str, timeout_s: float) -> Json:
    """Wait for the pod to end or for the timeout, then delete the pod and return its last status."""
    deadline_mono = time.monotonic() + timeout_s
    try:
        while True:
            status: Json = api.call("GET", path)["status"]
            if status.get("phase") in ("Succeeded", "Failed") or time.monotonic() > deadline_mono:
                return status
            time.sleep(0.25)
    finally:
        with suppress(SchedulerError):
            api.call("DELETE", path, {"gracePeriodSeconds": 0})
