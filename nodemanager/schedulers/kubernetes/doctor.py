"""Checks a live cluster. Creates nothing but access reviews, which are not stored."""

from collections.abc import Iterator, Sequence

from nodemanager.model.errors import SchedulerError
from nodemanager.model.findings import Finding, Level
from nodemanager.model.wording import counted
from nodemanager.schedulers.kubernetes.amounts import PODS
from nodemanager.schedulers.kubernetes.api import KubernetesApi
from nodemanager.schedulers.kubernetes.capacity import AntiAffinities
from nodemanager.schedulers.kubernetes.daemons import Daemon, how_to_inspect, list_daemons
from nodemanager.schedulers.kubernetes.expected_nodes import ExpectedNode
from nodemanager.schedulers.kubernetes.identity import identify
from nodemanager.schedulers.kubernetes.lease import KubernetesLease
from nodemanager.schedulers.kubernetes.nodes import STARTUP_TAINT
from nodemanager.schedulers.kubernetes.settings import own_settings
from nodemanager.settings.schema import Settings

PERMISSIONS = {
    ("", "nodes"): ("get", "list", "watch", "patch", "delete"),
    ("", "pods"): ("list", "watch", "delete"),
    ("", "pods/eviction"): ("create",),
    ("", "events"): ("create",),
    ("", "namespaces"): ("get", "list", "watch"),
    ("", "persistentvolumeclaims"): ("list", "watch"),
    ("", "persistentvolumes"): ("list", "watch"),
    ("", "services"): ("list", "watch"),
    ("apps", "daemonsets"): ("list", "watch"),
    ("policy", "poddisruptionbudgets"): ("get", "list", "watch"),
    ("storage.k8s.io", "storageclasses"): ("list", "watch"),
    ("storage.k8s.io", "volumeattachments"): ("get", "list", "watch"),
    ("coordination.k8s.io", "leases"): ("get", "create", "update"),
}
_APPLY_RBAC = "Apply config/kubernetes/rbac.yaml, and use the credentials of its service account."


def diagnose(api: KubernetesApi, settings: Settings, expected_nodes: Sequence[ExpectedNode]) -> list[Finding]:
    findings = list(_pools(settings, expected_nodes))
    try:
        version = api.call("GET", "/version").get("gitVersion")
        findings.append(Finding(Level.OK, "API server", f"It answers, and is version {version}."))
        findings.append(_permissions(api, own_settings(settings).lease))
        if findings[-1].level is Level.OK:
            findings += _lease(settings)
            findings += _daemons(list_daemons(api), expected_nodes)
            findings += _identity(api)
    except SchedulerError as error:
        cure = "Check `scheduler.kubeconfig`, and that this host can reach the server that it names."
        findings.append(Finding(Level.ERROR, "API server", f"{error}.", cure))
    return findings


def _pools(settings: Settings, expected_nodes: Sequence[ExpectedNode]) -> Iterator[Finding]:
    for name, expected in {each.key.pool: each for each in expected_nodes}.items():
        pool, subject = settings.pools[name], f"pool {name}"
        if not pool.boot.join and settings.clouds[pool.cloud].provider != "command":
            cure = f"Set `pools.{name}.boot.join`, as config/kubernetes.yaml shows."
            yield Finding(Level.ERROR, subject, "The pool's boot script starts no kubelet.", cure)
        if unnamed := [zone for zone in pool.launch.zone_names() if zone and zone not in expected.zones]:
            message = (
                f"The zone label of {', '.join(unnamed)} is unknown, so no VM is bought there for zonal pods."
            )
            yield Finding(Level.WARNING, subject, message, f"Name each under `pools.{name}.kubelet.zones`.")


def _permissions(api: KubernetesApi, lease: str) -> Finding:
    namespace, name = lease.split("/")
    lacking = []
    for (group, kind), verbs in PERMISSIONS.items():
        resource, _, subresource = kind.partition("/")
        for verb in verbs:
            asked = {"group": group, "resource": resource, "subresource": subresource, "verb": verb}
            if resource == "leases":
                asked |= {"namespace": namespace, "name": "" if verb == "create" else name}
            path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
            if not api.call("POST", path, {"spec": {"resourceAttributes": asked}})["status"]["allowed"]:
                lacking.append(f"{verb} {kind}")
    if lacking:
        return Finding(
            Level.ERROR, "permissions", f"These credentials may not: {', '.join(lacking)}.", _APPLY_RBAC
        )
    return Finding(Level.OK, "permissions", "These credentials have every permission that is needed.")


def _lease(settings: Settings) -> Iterator[Finding]:
    try:
        KubernetesLease(settings).read()
    except SchedulerError as error:
        yield Finding(Level.ERROR, "Lease", f"{error}.", "The daemon stands by until it can read its Lease.")


def _identity(api: KubernetesApi) -> Iterator[Finding]:
    if not identify(api):
        message = (
            "These credentials may not get namespace kube-system, so VMs do not name their cluster, and one "
            "that neither joins nor is in the journal is only reported."
        )
        yield Finding(Level.WARNING, "identity", message, _APPLY_RBAC)


def _daemons(daemons: Sequence[Daemon], expected_nodes: Sequence[ExpectedNode]) -> Iterator[Finding]:
    capacities = {each.key: each.machines(daemons, AntiAffinities())[""].capacity for each in expected_nodes}
    full = {
        f"{key.size} of pool {key.pool}"
        for key, capacity in capacities.items()
        if capacity.cpus < 0.001 or not capacity.memory_mib or not dict(capacity.devices)[PODS]
    }
    if full:
        message = f"DaemonSets leave no capacity for pods on size {', '.join(sorted(full))}."
        yield Finding(Level.WARNING, "DaemonSets", message, "Remove that size, or lower their requests.")
    else:
        yield Finding(
            Level.OK, "DaemonSets", f"There are {len(daemons)}, and they leave capacity on every size."
        )
    for daemon in daemons:
        if daemon.failing_on:
            message = f"DaemonSet {daemon.id} is Ready on none of its {counted(daemon.failing_on, 'node')}."
            yield Finding(Level.WARNING, "DaemonSets", message, f"{how_to_inspect(daemon.id)} says why.")
    if late := [
        daemon.id for daemon in daemons if not daemon.profile.needs.placement.tolerates(STARTUP_TAINT)
    ]:
        message = f"The taint is swapped for a cordon, since it is not tolerated by {', '.join(late)}."
        yield Finding(Level.OK, "startup taint", message)
