"""Loads the credentials that a kubeconfig names: a token, a client certificate or an exec plugin's answer."""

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

from nodemanager.model.errors import SchedulerError
from nodemanager.schedulers.kubernetes.kubeconfig import KubeContext

_REREAD_AFTER_S = 60.0
"""How often credentials are read again, since tokens and certificates in files are rotated in place."""
_EXPIRY_MARGIN_S = 30.0
_CLUSTER_INFO = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")
_EXEC_EXTENSION = "client.authentication.k8s.io/exec"


class Access(NamedTuple):
    """The TLS context and bearer token to use, and how long they may be used."""

    tls: ssl.SSLContext
    token: str
    lifetime_s: float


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
    token = (folder / user["tokenFile"]).read_text() if "tokenFile" in user else user.get("token", "")
    pair = [_pem(folder, user, "client-certificate"), _pem(folder, user, "client-key")]
    authority = _pem(context.cluster_source.parent, cluster, "certificate-authority")
    lifetime_s = _REREAD_AFTER_S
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


def _pem(folder: Path, section: dict[str, Any], key: str) -> str:
    if data := section.get(f"{key}-data"):
        return base64.b64decode(data).decode()
    return (folder / section[key]).read_text() if key in section else ""


def _cluster_info(cluster: dict[str, Any], authority: str) -> dict[str, Any]:
    """Return `spec.cluster` of an ExecCredential."""
    info = {key: cluster[key] for key in _CLUSTER_INFO if key in cluster}
    if authority:
        info["certificate-authority-data"] = base64.b64encode(authority.encode()).decode()
    for extension in cluster.get("extensions", ()):
        if extension["name"] == _EXEC_EXTENSION:
            info["config"] = extension["extension"]
    return info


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
        spec["cluster"] = _cluster_info(context.cluster, authority)
    question = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    extra = {each["name"]: str(each["value"]) for each in plugin.get("env") or ()}
    name = plugin["command"]
    try:
        done = subprocess.run(
            [context.source.parent / name if "/" in name else name, *map(str, plugin.get("args") or ())],
            env={**os.environ, **extra, "KUBERNETES_EXEC_INFO": json.dumps(question, default=str)},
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
