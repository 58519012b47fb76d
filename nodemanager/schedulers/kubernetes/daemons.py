"""Reads DaemonSets: which of them a node gets, and what each takes there."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from nodemanager.schedulers.kubernetes.amounts import frozen
from nodemanager.schedulers.kubernetes.api import Json, KubernetesApi
from nodemanager.schedulers.kubernetes.needs import PodProfile, read_profile
from nodemanager.schedulers.kubernetes.placement import Traits
from nodemanager.schedulers.kubernetes.pods import Pod

DAEMON_SETS = "/apis/apps/v1/daemonsets"
NOT_AWAITED = "nodemanager/not-awaited"


class Daemon(NamedTuple):
    """One DaemonSet."""

    id: str
    uid: str
    profile: PodProfile
    awaited: bool
    """Whether a new node must wait for this DaemonSet's pod to be Ready."""
    is_ready_somewhere: bool = True
    failing_on: int = 0
    """The number of nodes that should run it, if it is Ready on none. Otherwise it is 0."""


def list_daemons(api: KubernetesApi) -> list[Daemon]:
    return list(filter(None, api.listing(DAEMON_SETS, read_daemon)[0]))


def as_admitted(daemons: Iterable[Daemon], pods: Mapping[str, Mapping[str, Pod]]) -> list[Daemon]:
    """Return the DaemonSets by id, with their requests raised to those of their newest pods.

    Admission may add to a template: default requests, an overhead or a sidecar. `pods` has each DaemonSet's
    pods under its uid.
    """
    found = []
    for daemon in sorted(daemons, key=attrgetter("id")):
        newest = max(pods.get(daemon.uid, {}).values(), key=attrgetter("created_at", "id"), default=None)
        found.append(_with_requests_of(daemon, newest) if newest else daemon)
    return found


def daemons_on(traits: Traits, daemons: Sequence[Daemon]) -> list[Daemon]:
    """Return the DaemonSets that would run on a node with these labels and taints."""
    return [daemon for daemon in daemons if not daemon.profile.needs.placement.objection(traits)]


def how_to_inspect(daemon_id: str) -> str:
    namespace, name = daemon_id.split("/")
    return f"`kubectl describe daemonset -n {namespace} {name}`"


def read_daemon(daemon_set: Json) -> Daemon | None:
    """Read a DaemonSet, or return None if it is being deleted."""
    meta = daemon_set["metadata"]
    if "deletionTimestamp" in meta:
        return None
    profile = read_profile(daemon_set["spec"]["template"], meta["namespace"], placed=False)
    awaited = (meta.get("annotations") or {}).get(NOT_AWAITED) != "true"
    status = daemon_set.get("status") or {}
    is_ready = bool(status.get("numberReady"))
    failing_on = 0 if is_ready else status.get("desiredNumberScheduled", 0)
    return Daemon(f"{meta['namespace']}/{meta['name']}", meta["uid"], profile, awaited, is_ready, failing_on)


def _with_requests_of(daemon: Daemon, pod: Pod) -> Daemon:
    needs = daemon.profile.needs
    requests = Counter(dict(needs.requests)) | Counter(dict(pod.profile.needs.requests))
    return daemon._replace(profile=daemon.profile._replace(needs=needs._replace(requests=frozen(requests))))
