"""What is told to people: Events for the owners of pods, and kubelets' rejections for the operator."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping

from nodemanager.model.errors import SchedulerError
from nodemanager.model.wishlist import Verdict
from nodemanager.schedulers.kubernetes.api import Api, Refusal, time_stamp
from nodemanager.schedulers.kubernetes.pods import Pod

REJECTIONS_SHOWN_FOR = 600.0
_SERVED = (Verdict.STARTING, Verdict.BOOTING)


def send_events(api: Api, pods: Iterable[Pod], reasons: Mapping[str, str]) -> None:
    """To the pods that get no node. The reason is the one that cluster-autoscaler's users look for."""
    notes = {job: note for job, note in reasons.items() if _is_news(note)}
    faults = []
    for pod in (pod for pod in pods if pod.id in notes) if notes else ():
        namespace, name = pod.id.split("/")
        about = {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": pod.uid}
        event = {
            "metadata": {"name": f"{name[:200].rstrip('.-')}.{time.time_ns():x}"},
            "involvedObject": about,
            "type": "Warning" if notes[pod.id].startswith(Verdict.IMPOSSIBLE) else "Normal",
            "reason": "NotTriggerScaleUp",
            "message": notes[pod.id][:1024],
            "source": {"component": "nodemanager"},
            "count": 1,
            **dict.fromkeys(("firstTimestamp", "lastTimestamp"), time_stamp()),
        }
        try:
            api.call("POST", f"/api/v1/namespaces/{namespace}/events", event)
        except Refusal as refusal:
            faults.append(str(refusal))
    if faults:
        raise SchedulerError(faults[0])


def _is_news(note: str) -> bool:
    return bool(note) and not note.startswith(_SERVED) and "policy.launch_window" not in note


def rejections(pods: Iterable[Pod]) -> dict[str, str]:
    """As troubles. Such a pod is never Unschedulable, and its controller may burn one after another."""
    since, by_node = time.time() - REJECTIONS_SHOWN_FOR, defaultdict(list)
    for pod in pods:
        if pod.rejection and pod.started > since:
            by_node[pod.node].append(pod)
    return {
        f"admitting pods on {node}": f"its kubelet rejected {failed[0].id} ({failed[0].rejection})"
        + (f" and {len(failed) - 1} more" if len(failed) > 1 else "")
        for node, failed in by_node.items()
    }
