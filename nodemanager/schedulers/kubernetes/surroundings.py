"""Watches what matters only when pods move or nodes go: budgets, Services, attachments and namespaces.

Each kind is watched only while it is asked for. One that the role may not list counts as empty, and as a
failure, so that the role of an earlier version still serves.
"""

from typing import NamedTuple, TypeVar

from nodemanager.schedulers.kubernetes.affinity import NamespaceLabels
from nodemanager.schedulers.kubernetes.api import FORBIDDEN, ApiError, Json, KubernetesApi
from nodemanager.schedulers.kubernetes.needs import PodProfile
from nodemanager.schedulers.kubernetes.placement import Selector, read_selector, selects
from nodemanager.schedulers.kubernetes.watch import Watch

T = TypeVar("T")


class PodSelector(NamedTuple):
    """The pods that a PodDisruptionBudget or a Service selects."""

    namespace: str
    selector: Selector | None
    """None selects no pod."""

    def selects(self, pod: PodProfile) -> bool:
        in_namespace = pod.namespace == self.namespace
        return in_namespace and self.selector is not None and selects(self.selector, dict(pod.labels))


class Budget(NamedTuple):
    """One PodDisruptionBudget."""

    name: str
    pods: PodSelector
    disruptions_allowed: int
    allows_unready: bool = False
    """Whether a pod that is not ready may be evicted without using up a disruption."""


class Surroundings:
    """Reads the four kinds. One thread at a time may use it."""

    def __init__(self, api: KubernetesApi) -> None:
        self._budgets = Watch(api, "/apis/policy/v1/poddisruptionbudgets", _read_budget)
        self._services = Watch[PodSelector](api, "/api/v1/services", _read_service)
        self._attachments = Watch(api, "/apis/storage.k8s.io/v1/volumeattachments", _read_attachment)
        self._namespaces = Watch(api, "/api/v1/namespaces", _read_namespace)
        self.failures: dict[str, str] = {}
        """A message for each kind that could not be listed when that was last tried."""

    def budgets(self) -> list[Budget]:
        return self._read(self._budgets, "poddisruptionbudgets")

    def balanced_services(self) -> list[PodSelector]:
        """Return the Services to which a load balancer can send connections through any node."""
        return self._read(self._services, "services")

    def attachments(self) -> dict[str, str]:
        """Return the name of an attached volume for each node that has any."""
        return dict(self._read(self._attachments, "volumeattachments"))

    def namespaces(self) -> NamespaceLabels:
        return dict(self._read(self._namespaces, "namespaces"))

    def _read(self, watch: Watch[T], kind: str) -> list[T]:
        self.failures.pop(f"listing {kind}", None)
        try:
            return list(watch.current().values())
        except ApiError as error:
            if error.status != FORBIDDEN:
                raise
            self.failures[f"listing {kind}"] = (
                f"{error.said}; apply this version's config/kubernetes/rbac.yaml"
            )
            return []


def _read_budget(budget: Json) -> Budget:
    meta, selector = budget["metadata"], budget["spec"].get("selector")
    pods = PodSelector(meta["namespace"], None if selector is None else read_selector(selector))
    status = budget.get("status") or {}
    is_healthy = 0 < status.get("desiredHealthy", 0) <= status.get("currentHealthy", 0)
    allows_unready = is_healthy or budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
    return Budget(meta["name"], pods, status.get("disruptionsAllowed", 0), allows_unready)


def _read_service(service: Json) -> PodSelector | None:
    spec = service["spec"]
    if spec.get("type") not in ("LoadBalancer", "NodePort"):
        return None
    selector = read_selector({"matchLabels": spec.get("selector")})
    return PodSelector(service["metadata"]["namespace"], selector or None)


def _read_attachment(attachment: Json) -> tuple[str, str]:
    spec = attachment["spec"]
    return spec["nodeName"], spec["source"].get("persistentVolumeName") or attachment["metadata"]["name"]


def _read_namespace(namespace: Json) -> tuple[str, dict[str, str]]:
    return namespace["metadata"]["name"], namespace["metadata"].get("labels") or {}
