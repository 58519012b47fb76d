"""Tells people what is wrong: pods' owners through Events, and the operator about rejected pods."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping

from nodemanager.model.errors import SchedulerError
from nodemanager.model.wishlist import JobNote, Verdict
from nodemanager.schedulers.kubernetes.api import ApiError, KubernetesApi, time_stamp
from nodemanager.schedulers.kubernetes.pods import Pod

REJECTIONS_SHOWN_S = 600.0


def send_events(api: KubernetesApi, pods: Mapping[str, Pod], notes: Mapping[str, JobNote]) -> None:
    """Create an Event for each pod that gets no node, with the reason that cluster-autoscaler uses."""
    faults = []
    for job, note in notes.items():
        if job not in pods or not _is_news(note):
            continue
        pod = pods[job]
        namespace, name = pod.id.split("/")
        about = {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": pod.uid}
        event = {
            "metadata": {"name": f"{name[:200].rstrip('.-')}.{time.time_ns():x}"},
            "involvedObject": about,
            "type": "Warning" if note.kind is Verdict.IMPOSSIBLE else "Normal",
            "reason": "NotTriggerScaleUp",
            "message": note.text[:1024],
            "source": {"component": "nodemanager"},
            "count": 1,
            **dict.fromkeys(("firstTimestamp", "lastTimestamp"), time_stamp()),
        }
        try:
            api.call("POST", f"/api/v1/namespaces/{namespace}/events", event)
        except ApiError as error:
            faults.append(str(error))
    if faults:
        raise SchedulerError(faults[0])


def _is_news(note: JobNote) -> bool:
    """Return whether the note deserves an Event: the pod gets no node, and is not just briefly delayed."""
    return not note.kind.has_nodes and note.setting != "policy.launch_window"


def rejections(pods: Iterable[Pod]) -> dict[str, str]:
    """Return a failure for each node whose kubelet has lately rejected pods.

    Such a pod is never Unschedulable, and its controller may keep creating others that fail in the same way.
    """
    since, by_node = time.time() - REJECTIONS_SHOWN_S, defaultdict(list)
    for pod in pods:
        if pod.rejection and pod.started_at > since:
            by_node[pod.node].append(pod)
    failures = {}
    for node, rejected in by_node.items():
        first, *others = sorted(rejected, key=lambda pod: pod.id)
        more = f" and {len(others)} more" if others else ""
        failures[f"admitting pods on {node}"] = f"its kubelet rejected {first.id} ({first.rejection}){more}"
    return failures
