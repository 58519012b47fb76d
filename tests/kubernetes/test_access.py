"""Credentials, paging and `doctor`, against the real API server."""

import base64
import json
import shutil

import pytest
import yaml

from nodemanager import schedulers
from nodemanager.model.errors import InputError, SchedulerError
from nodemanager.model.findings import Level
from nodemanager.policy.offers import make_offers
from nodemanager.schedulers.kubernetes import api, credentials, doctor
from nodemanager.schedulers.kubernetes import kubeconfig as kubeconfigs
from tests.kubernetes.objects import daemon_set, node, settings_for
from tests.support.control_plane import ROOT
from tests.support.kubelets import running

SMALL = {"cpu": "2", "memory": "4Gi", "pods": "110"}


def connect(kubeconfig, **changes):
    return schedulers.connect(settings_for(kubeconfig, **changes))


def encoded(path):
    return base64.b64encode(path.read_bytes()).decode()


def plugin(plane, *statuses):
    """Set up a credential plugin that answers with each status in turn."""
    (plane.dir / "answers").write_text("".join(f"{json.dumps({'status': each})}\n" for each in statuses))
    script = 'echo "$KUBERNETES_EXEC_INFO" | grep -q ExecCredential && head -1 "$FILE" && sed -i 1d "$FILE"'
    variables = [{"name": "FILE", "value": str(plane.dir / "answers")}]
    command = {"command": "sh", "args": ["-c", script], "env": variables}
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", **command}}


@pytest.mark.kubernetes
def test_every_kind_of_credential_is_let_in(plane):
    plane.create(node("static", SMALL))
    certificate, key = plane.dir / "client.crt", plane.dir / "client.key"
    (plane.dir / "token").write_text(f"{plane.least_token}\n")
    users = [
        {"tokenFile": "token"},
        {"client-certificate": "client.crt", "client-key": str(key)},
        {"client-certificate-data": encoded(certificate), "client-key-data": encoded(key)},
        plugin(plane, {"clientCertificateData": certificate.read_text(), "clientKeyData": key.read_text()}),
    ]
    inline = {"certificate-authority": None, "certificate-authority-data": encoded(plane.certificate)}
    for user in users:
        assert list(connect(plane.kubeconfig("user", user, **inline)).read().nodes) == ["static"]


@pytest.mark.kubernetes
def test_a_plugin_runs_again_when_its_token_is_refused_or_has_expired(plane):
    expired = {"token": plane.least_token, "expirationTimestamp": "2020-01-01T00:00:00Z"}
    user = plugin(
        plane, {"token": "revoked"}, expired, {"token": plane.least_token}, {"token": "not asked for"}
    )
    connect(plane.kubeconfig("user", user)).read()
    assert (plane.dir / "answers").read_text().count("\n") == 1


@pytest.mark.kubernetes
def test_inside_a_cluster_the_service_account_is_used(plane, tmp_path, monkeypatch):
    plane.create(node("static", SMALL))
    (tmp_path / "token").write_text(plane.least_token)
    shutil.copy(plane.certificate, tmp_path / "ca.crt")
    monkeypatch.setattr(kubeconfigs, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", plane.server.rpartition(":")[2])
    assert list(connect("", scheduler={"kubeconfig": None}).read().nodes) == ["static"]


@pytest.mark.parametrize(
    ("user", "cluster", "complaint"),
    [
        ({"token": "wrong-secret"}, {}, r"refused \(401\)"),
        ({"token": "wrong-secret\nx"}, {}, "malformed"),
        ({"tokenFile": "absent"}, {}, "absent: No such file"),
        ({"exec": {"command": "false"}}, {}, "plugin false failed with status 1"),
        ({"token": "wrong-secret"}, {"certificate-authority": "client.crt"}, "certificate verify failed"),
        ({"token": "wrong-secret"}, {"tls-server-name": "other"}, "mismatch"),
    ],
)
@pytest.mark.kubernetes
def test_a_failure_to_get_in_is_one_message_without_the_secret(plane, user, cluster, complaint):
    with pytest.raises(SchedulerError, match=complaint) as failure:
        connect(plane.kubeconfig("user", user, **cluster)).read()
    assert "wrong-secret" not in str(failure.value)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("users: [{token: secret", "not valid YAML"),
        ("", "is no kubeconfig"),
        ("contexts: [{name: prod, context: {}}]", "has no current context; its contexts are: prod"),
    ],
)
def test_a_bad_kubeconfig_refuses_the_start(tmp_path, text, complaint):
    (tmp_path / "file").write_text(text)
    with pytest.raises(InputError, match=complaint):
        connect(tmp_path / "file").verify()


@pytest.mark.kubernetes
def test_the_files_in_kubeconfig_are_merged_and_the_first_entry_wins(plane, tmp_path, monkeypatch):
    plane.create(node("static", SMALL))
    (tmp_path / "token").write_text(plane.least_token)
    first = {"current-context": "mine", "users": [{"name": "user", "user": {"tokenFile": "token"}}]}
    last = {"contexts": [{"name": "mine", "context": {"cluster": "lab", "user": "user"}}]}
    for name, text in {"first": yaml.safe_dump(first), "empty": "", "last": yaml.safe_dump(last)}.items():
        (tmp_path / name).write_text(text)
    with_cluster = plane.kubeconfig("user", {"token": "loses"})
    paths = ["", tmp_path / "absent", tmp_path / "first", tmp_path / "empty", with_cluster, tmp_path / "last"]
    monkeypatch.setenv("KUBECONFIG", ":".join(map(str, paths)))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert list(connect("", scheduler={"kubeconfig": None}).read().nodes) == ["static"]


@pytest.mark.kubernetes
def test_a_plugin_that_asks_for_it_is_told_all_about_the_cluster(plane, tmp_path):
    script = f'echo "$KUBERNETES_EXEC_INFO" >{tmp_path}/asked; echo \'{{"status": {{}}}}\''
    user = {"exec": {"command": "sh", "args": ["-c", script], "provideClusterInfo": True}}
    passed = {"tls-server-name": "api", "proxy-url": "http://127.0.0.1:1", "disable-compression": True}
    passed["insecure-skip-tls-verify"] = True
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "lab"}}]
    extensions += [{"name": "another", "extension": {"kept": "back"}}]
    settings = settings_for(plane.kubeconfig("user", user, extensions=extensions, **passed)).scheduler
    credentials.gain_access(kubeconfigs.find_context(settings), 60)
    assert json.loads((tmp_path / "asked").read_text())["spec"]["cluster"] == {
        "server": plane.server,
        "certificate-authority-data": encoded(plane.certificate),
        "config": {"audience": "lab"},
        **passed,
    }


@pytest.mark.kubernetes
def test_a_listing_is_read_to_its_last_page_and_begun_again_if_it_expires(plane, monkeypatch):
    plane.create(*(node(f"static-{n}", SMALL) for n in range(7)))
    monkeypatch.setattr(api, "PAGE", 3)
    call, pages = api.KubernetesApi.call, []

    def expiring_once(self, method, path, body=None, **query):
        pages.extend([path] * ("nodes" in path))
        if len(pages) == 2:
            raise api.ApiError("expired", api.GONE, "")
        return call(self, method, path, body, **query)

    monkeypatch.setattr(api.KubernetesApi, "call", expiring_once)
    assert (len(connect(plane.least).read().nodes), len(pages)) == (7, 5)


def test_the_role_grants_exactly_what_doctor_checks():
    documents = yaml.safe_load_all((ROOT / "config/kubernetes/rbac.yaml").read_text())
    rules = [rule for each in documents for rule in each.get("rules", ())]
    granted = {(*r["apiGroups"], kind, verb) for r in rules for kind in r["resources"] for verb in r["verbs"]}
    assert granted == {(*key, verb) for key, verbs in doctor.PERMISSIONS.items() for verb in verbs}


@pytest.mark.kubernetes
def test_doctor_names_missing_permissions_and_daemons_that_fill_a_size(plane):
    def faults(kubeconfig):
        settings = settings_for(kubeconfig)
        findings = schedulers.connect(settings).diagnose(make_offers(settings))
        return [each.message for each in findings if each.level is not Level.OK]

    assert faults(plane.least) == []
    token = plane.call("POST", "/api/v1/namespaces/default/serviceaccounts/default/token", {})
    [lacking] = faults(plane.kubeconfig("nobody", {"token": token["status"]["token"]}))
    assert "patch nodes" in lacking
    plane.create(daemon_set("greedy", 2))
    assert faults(plane.least) == ["DaemonSets leave no capacity for pods on size small of pool cpu."]


@pytest.mark.kubernetes
def test_doctor_boots_a_vm_and_runs_a_pod_on_it(make_site, plane):
    site = make_site(scheduler={"kubeconfig": str(plane.admin)})
    site.cloud.admit = lambda _: running() | {"phase": "Succeeded"}
    outcome = site.daemon.cli("doctor", "--boot")
    assert (outcome.status, "ran on lab-" in outcome.out) == (0, True), outcome.out
    assert (site.cloud.vms, plane.nodes(), plane.pods()) == ({}, {}, {})
