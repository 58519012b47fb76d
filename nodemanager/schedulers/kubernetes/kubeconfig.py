"""Finds the API server and the user to connect as, in kubeconfig files or a pod's service account."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from nodemanager.files.text import read_text
from nodemanager.model.errors import InputError
from nodemanager.schedulers.kubernetes.settings import KubernetesSettings

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_KINDS = ("context", "cluster", "user")


class KubeContext(NamedTuple):
    """The entries for one cluster and one user. The paths in each are relative to the file that it is in."""

    cluster_source: Path
    cluster: dict[str, Any]
    source: Path
    """The file that the user is in."""
    user: dict[str, Any]


class _Merged:
    """Kubeconfig files, merged as by kubectl: the first to name an entry, or the current context, wins."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._names = os.pathsep.join(map(str, paths))
        self._entries: dict[str, dict[object, tuple[Path, dict[str, Any]]]] = {kind: {} for kind in _KINDS}
        self.current_context = ""
        for path in paths:
            try:
                self._add(path, yaml.safe_load(read_text(path)), may_be_empty=len(paths) > 1)
            except (yaml.YAMLError, RecursionError) as error:
                # The parser's own message quotes the line, which may hold a token.
                mark = getattr(error, "problem_mark", None)
                raise InputError(f"{path}:{mark.line + 1 if mark else 1}: this is not valid YAML") from None
            except (AttributeError, TypeError):
                raise InputError(f"{path} is no kubeconfig; `kubectl config view --raw` prints one") from None

    def _add(self, path: Path, file: Any, may_be_empty: bool) -> None:
        if file is None and may_be_empty:
            return
        self.current_context = self.current_context or file.get("current-context")
        for kind, entries in self._entries.items():
            for each in file.get(f"{kind}s") or ():
                fields = {key: value for key, value in (each.get(kind) or {}).items() if value}
                entries.setdefault(str(each.get("name")), (path, fields))

    def entry(self, kind: str, wanted: object) -> tuple[Path, dict[str, Any]]:
        """Return the named entry, after the file that it is in."""
        entries = self._entries[kind]
        if not wanted or str(wanted) not in entries:
            known = ", ".join(map(str, entries)) or "none"
            what = f"no {kind} {wanted}" if wanted else f"no current {kind}"
            raise InputError(f"{self._names} has {what}; its {kind}s are: {known}")
        return entries[str(wanted)]


def find_context(settings: KubernetesSettings) -> KubeContext:
    """Return the cluster and the user to connect with. Raises InputError."""
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if settings.kubeconfig is None and host:
        server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        cluster = {"server": server, "certificate-authority": "ca.crt"}
        token = SERVICE_ACCOUNT / "token"
        return KubeContext(token, cluster, token, {"tokenFile": "token"})
    files = _Merged([settings.kubeconfig] if settings.kubeconfig else _usual_paths())
    source, context = files.entry("context", settings.context or files.current_context)
    cluster_source, cluster = files.entry("cluster", context.get("cluster"))
    source, user = files.entry("user", context["user"]) if "user" in context else (source, {})
    if not str(cluster.get("server")).startswith(("https://", "http://")):
        raise InputError(f"{cluster_source}: the cluster's `server` must start with https://")
    if unsupported := user.keys() & {"auth-provider", "username", "as"}:
        key = min(unsupported)
        raise InputError(f"{source}: `{key}` is not supported; use a token, a client certificate or `exec`")
    return KubeContext(cluster_source, cluster, source, user)


def _usual_paths() -> list[Path]:
    """Return the files in $KUBECONFIG that exist. If none does, return the first, for the error's sake."""
    names = [name for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    paths = [Path(name).expanduser() for name in names or ["~/.kube/config"]]
    return [path for path in paths if os.path.exists(path)] or paths[:1]  # noqa: PTH110 - it never raises
