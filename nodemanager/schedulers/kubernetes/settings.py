"""The keys under `scheduler` that only Kubernetes has."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from nodemanager.files.units import Duration, Period
from nodemanager.settings.names import is_label, matching
from nodemanager.settings.schema import Pool, SchedulerSettings, Settings

_LEASE = matching(r"[a-z0-9-]{1,63}/[a-z0-9.-]{1,253}", "write `namespace/name`, in lower case")
_NO_LABEL = "cannot be a label; use up to 63 letters and digits, with `.`, `_` or `-` between them"


class KubernetesSettings(SchedulerSettings):
    """The `scheduler` section for Kubernetes."""

    has_templates = False

    explain_to_users: bool = True
    """Whether each pod that gets no node is given an Event that says why."""
    kubeconfig: Path | None = None
    """The kubeconfig to use. The default is the pod's service account inside a cluster, and otherwise
    the files in $KUBECONFIG, merged as kubectl does, or ~/.kube/config."""
    context: str | None = None
    """The context to use from the kubeconfig, if not its current one."""
    timeout: Period = 30.0
    """The longest wait for an answer from the API server or from a credential plugin."""
    bind_wait: Duration = 5.0
    """How long to wait, after tainting a node, for pods that the scheduler had already assigned to it. 20 ms
    are added for each unbound pod."""
    daemonset_wait: Duration = 180.0
    """How long a new node that is Ready waits for its DaemonSets' pods before it takes other pods anyway.
    The wait is at most half of `policy.boot_timeout`, and 30 s for a DaemonSet that fails on every node."""
    priority_cutoff: int = -10
    """The lowest pod priority for which a node is bought or kept. A pod below it is evicted when its node
    has no other work."""
    evict_lone_replicas: bool = False
    """Whether a controller's only pod may be moved for age, a roll-out or consolidation. Its service is then
    down until the next pod is ready."""
    detach_timeout: Duration = 90.0
    """The longest that an emptied node's VM is kept for its volumes to detach."""
    load_balancer_wait: Duration = 15.0
    """How long a VM is kept after its node is excluded from load balancers, if the cluster has a Service of
    type LoadBalancer or NodePort."""
    lease: Annotated[str, *_LEASE] = "kube-system/nodemanager"
    """The Lease, as `namespace/name`, that a copy of the daemon must hold in order to act. If the
    daemons of another `cluster` have taken it, `-CLUSTER` is added to the name."""
    lease_duration: Period = 15.0
    """How long a standby copy waits before it takes over from a holder that has stopped renewing."""
    test_image: str = "busybox"
    """The container image in which `doctor --boot` runs `true`."""

    def objections(self, pool: Pool) -> Iterator[tuple[tuple[str, ...], str]]:
        if pool.boot.conf_server:
            yield ("boot", "conf_server"), "is only for Slurm; use `join`"
        slurms = {"slurmd_conf", "manage_hosts", "orphan_timeout"}
        for key in pool.boot.model_dump(include=slurms, exclude_defaults=True):
            yield ("boot", key), "is only for Slurm; remove it"
        if pool.steer_jobs:
            yield ("steer_jobs",), "is only for Slurm, since a waiting pod cannot be changed; remove it"
        if pool.kubelet.full_pcpus_only and pool.kubelet.cpu_manager_policy != "static":
            yield ("kubelet", "full_pcpus_only"), "needs `cpu_manager_policy: static`"
        yield from ((("features",), f"{each} {_NO_LABEL}") for each in pool.features if _is_no_label(each))
        for name, size in pool.sizes.items():
            for each in filter(_is_no_label, [f"instancetype={name}", *size.features]):
                yield ("sizes", name), f"{each} {_NO_LABEL}"
            if size.gres:
                yield ("sizes", name, "gres"), "is only for Slurm; use `extended_resources`"
            if pool.kubelet.full_pcpus_only and not size.cores:
                yield ("sizes", name), "needs `cores`, since the pool has `full_pcpus_only`"


def label_of(feature: str) -> tuple[str, str]:
    """Return the label that stands for a feature. A feature without `=` gets the value `true`."""
    key, equals, value = feature.partition("=")
    return key, value if equals else "true"


def _is_no_label(feature: str) -> bool:
    return not is_label(*label_of(feature))


def own_settings(settings: Settings) -> KubernetesSettings:
    assert isinstance(settings.scheduler, KubernetesSettings)
    return settings.scheduler
