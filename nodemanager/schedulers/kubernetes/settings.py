"""Kubernetes's own keys under `scheduler`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from nodemanager.files.units import Duration, Period
from nodemanager.settings.names import is_label, matching
from nodemanager.settings.schema import Pool, SchedulerSettings, Settings

_LEASE = matching(r"[a-z0-9-]{1,63}/[a-z0-9.-]{1,253}", "write `namespace/name`, in lower case")
_NO_LABEL = "cannot be a label; use up to 63 letters and digits, with `.`, `_` or `-` between them"


class KubernetesSettings(SchedulerSettings):
    explain_to_users: bool = True
    """Give each pod that gets no node an Event that says why."""
    kubeconfig: Path | None = None
    """Left out, it is the pod's service account inside a cluster, else $KUBECONFIG or ~/.kube/config."""
    context: str | None = None
    """Which context of that file, if not its current one."""
    timeout: Period = 30.0
    """The longest that the API server, or a credential plugin, may stay silent."""
    bind_wait: Duration = 5.0
    """How long after a node's taint a pod may still bind to it. 20 ms are added for each unbound pod."""
    priority_cutoff: int = -10
    """Pods of lower priority buy no node."""
    lease: Annotated[str, *_LEASE] = "kube-system/nodemanager"
    """The Lease that a copy must hold in order to act."""
    lease_duration: Period = 15.0
    """How long another copy waits for a silent holder."""
    test_image: str = "busybox"
    """The image in which `doctor --boot` runs `true`."""

    def objections(self, pool: Pool) -> Iterator[tuple[tuple[str, ...], str]]:
        if pool.boot.conf_server:
            yield ("boot", "conf_server"), "is only for Slurm; use `join`"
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
    key, equals, value = feature.partition("=")
    return key, value if equals else "true"


def _is_no_label(feature: str) -> bool:
    return not is_label(*label_of(feature))


def own_settings(settings: Settings) -> KubernetesSettings:
    assert isinstance(settings.scheduler, KubernetesSettings)
    return settings.scheduler
