"""Logins through azure-identity, against stand-ins for Entra ID and for a host's identity endpoints."""

import subprocess
import sys

import jwt
import pytest
from msal import managed_identity

from nodemanager.model.errors import Denied, Throttled
from nodemanager.testing.contract import unknown_outcome
from tests.support.certificates import Certificate
from tests.support.stand_in import HANG, Response, StandIn

SECRET = "good-client-secret"


class Entra(StandIn):
    def __init__(self, cloud, certificate):
        self._cloud = cloud
        super().__init__(tls=certificate.server_context())

    def kind(self, request):
        return "login" if request.method == "POST" else "discovery"

    def answer(self, request):
        if self.kind(request) == "discovery":
            root = f"{self.url}/tenant"
            endpoints = {
                f"{kind}_endpoint": f"{root}/oauth2/v2.0/{kind}" for kind in ("token", "authorization")
            }
            return Response(200, endpoints | {"issuer": f"{root}/v2.0"})
        form = request.form
        assert (request.path, form["scope"]) == ("/tenant/oauth2/v2.0/token", f"{self._cloud.url}/.default")
        proof = form.get("client_secret") or form["client_assertion"]
        if proof == SECRET or proof.count(".") == 2:
            return self._cloud.grant_token()
        return Response(401, {"error": "invalid_client", "error_description": f"{proof} is wrong"})


@pytest.fixture
def entra(azure, tmp_path):
    certificate = Certificate.make(tmp_path)
    with Entra(azure.server, certificate) as server:
        names = {"AZURE_TENANT_ID": "tenant", "AZURE_CLIENT_ID": "client", "AZURE_AUTHORITY_HOST": server.url}
        azure.set_environment(names | {"REQUESTS_CA_BUNDLE": certificate.cert_file, "no_proxy": "*"})
        yield server


def test_a_secret_logs_in_again_when_its_token_is_refused(azure, entra):
    azure.set_environment({"AZURE_CLIENT_SECRET": SECRET})
    cloud = azure.connect()
    cloud.list_vms()
    cloud.list_vms()
    azure.expire_token()
    cloud.list_vms()
    assert (len(entra.calls("login")), azure.server.calls("login")) == (2, [])


def test_a_wrong_secret_is_denied_and_shown_nowhere(azure, entra, caplog):
    azure.set_environment({"AZURE_CLIENT_SECRET": "wrong-secret"})
    with pytest.raises(Denied, match="invalid_client") as caught:
        azure.connect().list_vms()
    assert "wrong-secret" not in str(caught.value) + caplog.text


def test_a_federated_token_is_read_at_each_login(azure, entra, tmp_path):
    azure.set_environment({"AZURE_FEDERATED_TOKEN_FILE": tmp_path / "token"})
    cloud = azure.connect()
    for content, words in (("expired-token", r"\[hidden\] is wrong"), (None, "cannot read")):
        if content:
            (tmp_path / "token").write_text(content)
        with pytest.raises(Denied, match=words):
            cloud.list_vms()
        (tmp_path / "token").unlink(missing_ok=True)
    (tmp_path / "token").write_text(f"{SECRET}\n")
    assert cloud.list_vms() == []


def test_a_certificate_signs_the_login(azure, entra, tmp_path):
    path = tmp_path / "client.pem"
    azure.set_environment({"AZURE_CLIENT_CERTIFICATE_PATH": path})
    with pytest.raises(Denied, match=r"client\.pem"):
        azure.connect().list_vms()
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=client -keyout -"
    path.write_bytes(subprocess.run(command.split(), check=True, capture_output=True).stdout)
    azure.connect().list_vms()
    assertion = entra.calls("login")[0].form["client_assertion"]
    assert jwt.decode(assertion, options={"verify_signature": False})["sub"] == "client"


def test_trouble_at_entra_is_no_refusal(azure, entra):
    azure.set_environment({"AZURE_CLIENT_SECRET": SECRET})
    entra.inject("login", Response(503, "<html>busy</html>"))
    assert "HTTP 503" in str(unknown_outcome(azure.connect().list_vms))
    entra.inject("login", Response(429, {"error": "slow_down"}, {"Retry-After": "9"}))
    with pytest.raises(Throttled) as caught:
        azure.connect().list_vms()
    assert caught.value.retry_after == 9
    entra.inject("discovery", HANG)
    assert "within 0.5 s" in str(unknown_outcome(azure.connect(timeout=0.5).list_vms))


def test_a_secret_without_its_tenant_names_the_variable(azure, entra):
    azure.set_environment({"AZURE_CLIENT_SECRET": SECRET, "AZURE_TENANT_ID": None})
    with pytest.raises(Denied, match="set AZURE_TENANT_ID"):
        azure.connect().list_vms()


def test_an_authority_without_tls_and_a_token_that_is_not_text_are_named(azure, entra, tmp_path):
    (tmp_path / "token").write_text(SECRET, encoding="utf-16")
    azure.set_environment({"AZURE_FEDERATED_TOKEN_FILE": tmp_path / "token"})
    with pytest.raises(Denied, match="token is not a token in plain text"):
        azure.connect().list_vms()
    azure.set_environment({"AZURE_CLIENT_SECRET": SECRET, "AZURE_AUTHORITY_HOST": azure.server.url})
    with pytest.raises(Denied, match="AZURE_AUTHORITY_HOST with https"):
        azure.connect().list_vms()


def test_a_managed_identity_is_asked_without_a_proxy_and_may_be_updating(azure):
    with StandIn() as proxy:
        proxy.unreachable = True
        cloud = azure.connect()
        azure.set_environment(
            {"AZURE_CLIENT_ID": "client", "http_proxy": proxy.url, "no_proxy": None, "NO_PROXY": None}
        )
        for status in (404, 410):
            azure.server.inject("login", Response(status, {"error": "updating"}))
            assert f"HTTP {status}" in str(unknown_outcome(cloud.list_vms))
        azure.server.inject("login", Response(400, {"error": "Identity not found"}))
        with pytest.raises(Denied, match=r"Identity not found.*AZURE_CLIENT_SECRET is not set"):
            cloud.list_vms()
    assert [sent.query["client_id"] for sent in azure.server.calls("login")] == ["client"] * 3


def test_a_host_on_the_premises_logs_in_through_azure_arc(azure, tmp_path):
    (tmp_path / "challenge.key").write_text("only-root-reads-this")
    azure.patch.setitem(managed_identity._supported_arc_platforms_and_their_prefixes, "linux", str(tmp_path))
    azure.set_environment(
        {"IDENTITY_ENDPOINT": f"{azure.server.url}/arc/token", "IMDS_ENDPOINT": azure.server.url}
    )
    azure.server.inject(
        "login", Response(401, {}, {"WWW-Authenticate": f"Basic realm={tmp_path}/challenge.key"})
    )
    azure.connect().list_vms()
    assert azure.server.calls("login")[1].headers["Authorization"] == "Basic only-root-reads-this"


def test_a_missing_library_is_one_clear_error(azure):
    azure.patch.setitem(sys.modules, "azure.core.pipeline.transport", None)
    with pytest.raises(Denied, match="pip install azure-identity"):
        azure.connect().list_vms()
