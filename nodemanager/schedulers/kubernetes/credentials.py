"""Finds the API server and the credentials for it, in a kubeconfig or a pod's service account."""

import base64
import json
import math
import os
import ssl
import subprocess
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from nodemanager.files.text import read_text
from nodemanager.model.errors import InputError, SchedulerError
from nodemanager.schedulers.kubernetes.settings import KubernetesSettings

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_REREAD_AFTER_S = 60.0
"""How often credentials are read again, since tokens and certificates in files are rotated in place."""
_EXPIRY_MARGIN_S = 30.0


class KubeContext(NamedTuple):
    """A kubeconfig's entries for one cluster and one user."""

    source: Path
    cluster: dict[str, Any]
    user: dict[str, Any]


class Access(NamedTuple):
    """The TLS context and bearer token to use, and how long they may be used."""

    tls: ssl.SSLContext
    token: str
    lifetime_s: float


def find_context(settings: KubernetesSettings) -> KubeContext:
    """Return the cluster and the user to connect with. Raises InputError."""
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if settings.kubeconfig is None and host:
        server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        cluster = {"server": server, "certificate-authority": "ca.crt"}
        return KubeContext(SERVICE_ACCOUNT / "token", cluster, {"tokenFile": "token"})
    usual = os.environ.get("KUBECONFIG", "").split(os.pathsep)[0] or "~/.kube/config"
    path = settings.kubeconfig or Path(usual).expanduser()
    try:
        return _context_in(path, yaml.safe_load(read_text(path)), settings.context)
    except (yaml.YAMLError, RecursionError) as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        raise InputError(f"{path}:{mark.line + 1 if mark else 1}: this is not valid YAML") from None
    except (AttributeError, TypeError):
        raise InputError(f"{path} is no kubeconfig; `kubectl config view --raw` prints one") from None


def _context_in(path: Path, file: Any, name: str | None) -> KubeContext:
    def entry(kind: str, wanted: object) -> dict[str, Any]:
        entries = {each.get("name"): each.get(kind) or {} for each in file.get(f"{kind}s") or ()}
        if wanted not in entries:
            known = ", ".join(map(str, entries)) or "none"
            what = f"no {kind} {wanted}" if wanted else f"no current {kind}"
            raise InputError(f"{path} has {what}; its {kind}s are: {known}")
        return {key: value for key, value in entries[wanted].items() if value}

    context = entry("context", name or file.get("current-context"))
    cluster = entry("cluster", context.get("cluster"))
    user = entry("user", context["user"]) if "user" in context else {}
    if not str(cluster.get("server")).startswith(("https://", "http://")):
        raise InputError(f"{path}: the cluster's `server` must start with https://")
    if unsupported := user.keys() & {"auth-provider", "username", "as"}:
        key = min(unsupported)
        raise InputError(f"{path}: `{key}` is not supported; use a token, a client certificate or `exec`")
    return KubeContext(path, cluster, user)


def gain_access(context: KubeContext, timeout_s: float) -> Access:
    """Load the context's credentials, running its exec plugin if need be. Raises SchedulerError."""
    try:
        return _gain_access(context, timeout_s)
    except OSError as error:
        what = f"{error.filename}: {error.strerror}" if error.filename else error
        raise SchedulerError(f"the credentials in {context.source} cannot be used: {what}") from None
    except (ValueError, TypeError, KeyError, AttributeError):
        raise SchedulerError(f"the credentials in {context.source} are malformed") from None


def _gain_access(context: KubeContext, timeout_s: float) -> Access:
    folder, cluster, user = context.source.parent, context.cluster, context.user

    def pem(section: dict[str, Any], key: str) -> str:
        if data := section.get(f"{key}-data"):
            return base64.b64decode(data).decode()
        return (folder / section[key]).read_text() if key in section else ""

    token = (folder / user["tokenFile"]).read_text() if "tokenFile" in user else user.get("token", "")
    pair, lifetime_s = [pem(user, "client-certificate"), pem(user, "client-key")], _REREAD_AFTER_S
    authority = pem(cluster, "certificate-authority")
    if "exec" in user and not token:
        status = _run_plugin(context, authority, timeout_s)
        token, lifetime_s = status.get("token", ""), math.inf
        if "clientKeyData" in status:
            pair = [status["clientCertificateData"], status["clientKeyData"]]
        if expiry := status.get("expirationTimestamp"):
            lifetime_s = datetime.fromisoformat(expiry).timestamp() - time.time() - _EXPIRY_MARGIN_S
    token = str(token).strip()
    if not token.isprintable() or not token.isascii():
        raise ValueError("no header can hold this token")
    return Access(_tls(authority, pair, bool(cluster.get("insecure-skip-tls-verify"))), token, lifetime_s)


def _tls(authority: str, pair: list[str], insecure: bool) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if insecure:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    elif authority:
        tls.load_verify_locations(cadata=authority)
    else:
        tls.load_default_certs()
    if any(pair):
        with tempfile.NamedTemporaryFile("w") as file:  # The ssl module reads keys only from files.
            print(*pair, sep="\n", file=file, flush=True)
            tls.load_cert_chain(file.name, password="")
    return tls


def _run_plugin(context: KubeContext, authority: str, timeout_s: float) -> dict[str, Any]:
    """Run the user's exec plugin, and return the `status` of the ExecCredential that it prints."""
    plugin, spec = context.user["exec"], dict[str, Any](interactive=False)
    if plugin.get("provideClusterInfo"):
        encoded = base64.b64encode(authority.encode()).decode()
        spec["cluster"] = {"server": context.cluster["server"], "certificate-authority-data": encoded}
    question = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    extra = {each["name"]: str(each["value"]) for each in plugin.get("env") or ()}
    name = plugin["command"]
    try:
        done = subprocess.run(
            [context.source.parent / name if "/" in name else name, *map(str, plugin.get("args") or ())],
            env={**os.environ, **extra, "KUBERNETES_EXEC_INFO": json.dumps(question)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired:
        raise SchedulerError(f"the credential plugin {name} did not end within {timeout_s:g} s") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:300]
        raise SchedulerError(f"the credential plugin {name} failed with status {done.returncode}: {said}")
    status: dict[str, Any] = json.loads(done.stdout)["status"]
    return status
