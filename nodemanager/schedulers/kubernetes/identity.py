"""Finds the identity by which a cluster's VMs are told from those of another cluster."""

from nodemanager.model.vms import scheduler_identity
from nodemanager.schedulers.kubernetes.api import FORBIDDEN, NOT_FOUND, ApiError, KubernetesApi

NAMESPACE_PATH = "/api/v1/namespaces/kube-system"


def identify(api: KubernetesApi) -> str:
    """Return the identity, from the UID of the namespace kube-system. It is empty if we may not read that."""
    try:
        uid = api.call("GET", NAMESPACE_PATH).get("metadata", {}).get("uid")
    except ApiError as error:
        if error.status not in (FORBIDDEN, NOT_FOUND):
            raise
        return ""
    return scheduler_identity(uid) if uid else ""
