"""Logins to Google through google-auth, against the stand-in's token service."""

import json
import sys

import pytest

from nodemanager.model.errors import Denied, Throttled
from nodemanager.testing.contract import unknown_outcome
from tests.support.certificates import Certificate
from tests.support.gce_stand_in import GceStandIn, error
from tests.support.stand_in import HANG, Response

IMPERSONATE = "v1/projects/-/serviceAccounts/daemon@example.iam.gserviceaccount.com:generateAccessToken"


def user(gce, token="good-refresh-token"):
    secrets = {"client_id": "a", "client_secret": "b", "refresh_token": token}
    return {"type": "authorized_user", "token_uri": f"{gce.server.url}/token", **secrets}


def federated(gce, source):
    return {
        "type": "external_account",
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/a/providers/b",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{gce.server.url}/token",
        "credential_source": source,
    }


@pytest.fixture
def secure(gce, tmp_path):
    """A stand-in on HTTPS, which the library demands for impersonation."""
    certificate = Certificate.make(tmp_path)
    gce.patch.setenv("REQUESTS_CA_BUNDLE", str(certificate.cert_file))
    with GceStandIn(tls=certificate.server_context()) as gce.server:
        gce.cloud["endpoint"] = gce.server.url
        yield gce


@pytest.mark.parametrize(("seconds", "logins"), [(3600, 1), (0, 3)])
def test_a_token_is_kept_until_it_is_about_to_expire(gce, seconds, logins):
    gce.server.token_seconds = seconds
    cloud = gce.connect()
    for _ in range(3):
        cloud.list_vms()
    assert (len(gce.server.calls("login")), len(gce.server.calls("list"))) == (logins, 3)


def test_without_a_key_gclouds_login_comes_before_the_hosts_account(gce):
    gce.patch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    gce.connect().list_vms()
    assert gce.server.calls("login")[-1].path.endswith("/service-accounts/default/token")
    gce.key_file.with_name("application_default_credentials.json").write_text(json.dumps(user(gce)))
    gce.connect().list_vms()
    assert gce.server.calls("login")[-1].form["grant_type"] == "refresh_token"


def test_workload_identity_federation_reads_its_token_anew_for_each_login(gce, tmp_path):
    token = tmp_path / "oidc"
    token.write_text("good-oidc-token")
    gce.key_file.write_text(json.dumps(federated(gce, {"file": str(token)})))
    cloud = gce.connect()
    assert cloud.list_vms() == []
    token.write_text("stale-oidc-token")
    gce.expire_token()
    with pytest.raises(Denied, match="invalid_grant") as caught:
        cloud.list_vms()
    assert "stale-oidc-token" not in str(caught.value)
    token.unlink()
    with pytest.raises(Denied, match=str(token)):
        cloud.list_vms()


def test_a_program_may_supply_the_federated_token(gce, tmp_path):
    answer = {"version": 1, "success": True, "token_type": "urn:ietf:params:oauth:token-type:jwt"}
    (tmp_path / "answer").write_text(json.dumps(answer | {"id_token": "good-id-token"}))
    gce.key_file.write_text(json.dumps(federated(gce, {"executable": {"command": f"cat {tmp_path}/answer"}})))
    with pytest.raises(Denied, match="GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES"):
        gce.connect().list_vms()
    gce.patch.setenv("GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES", "1")
    assert gce.connect().list_vms() == []


def test_aws_keys_may_be_exchanged_for_a_token(gce):
    keys = {"AWS_REGION": "us-east-1", "AWS_ACCESS_KEY_ID": "good-key", "AWS_SECRET_ACCESS_KEY": "b"}
    gce.set_environment(keys)
    source = {"environment_id": "aws1", "regional_cred_verification_url": "https://sts.invalid"}
    kind = {"subject_token_type": "urn:ietf:params:aws:token-type:aws4_request"}
    gce.key_file.write_text(json.dumps(federated(gce, source) | kind))
    assert gce.connect().list_vms() == []


def test_a_workforce_user_may_log_in(gce):
    workforce = {"type": "external_account_authorized_user", "token_url": f"{gce.server.url}/token"}
    gce.key_file.write_text(json.dumps(user(gce) | workforce))
    assert gce.connect().list_vms() == []


def test_a_service_account_may_be_impersonated(secure):
    impersonation = {
        "type": "impersonated_service_account",
        "service_account_impersonation_url": f"{secure.server.url}/{IMPERSONATE}",
        "source_credentials": secure.server.service_account_key(),
    }
    secure.key_file.write_text(json.dumps(impersonation))
    assert secure.connect().list_vms() == []
    assert [login.path for login in secure.server.calls("login")] == ["/token", f"/{IMPERSONATE}"]


def test_a_refused_login_is_denied_without_its_secret(gce):
    gce.key_file.write_text(json.dumps(user(gce, "revoked-token")))
    with pytest.raises(Denied, match="invalid_grant") as caught:
        gce.connect().list_vms()
    assert "revoked-token" not in str(caught.value)


@pytest.mark.parametrize("on_a_vm", [False, True])
def test_a_token_service_in_trouble_is_asked_once_and_is_no_refusal(gce, on_a_vm):
    if on_a_vm:
        gce.patch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    for fault in (Response(503), HANG, Response(429)):
        gce.server.inject("login", fault)
    for words in ("HTTP 503", "0.5 s"):
        assert words in str(unknown_outcome(gce.connect(timeout=0.5).list_vms))
    with pytest.raises(Throttled):
        gce.connect().list_vms()
    assert len(gce.server.calls("login")) == 3


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"type": "external_account"}',
        '{"type": "password"}',
        '{"type": "service_account", "client_email": "a", "private_key": "hunter2"}',
    ],
)
def test_a_bad_key_file_is_named_and_not_quoted(gce, text):
    gce.key_file.write_text(text)
    with pytest.raises(Denied, match=str(gce.key_file)) as caught:
        gce.connect().list_vms()
    assert "hunter2" not in str(caught.value)


def test_a_missing_library_is_named(gce):
    gce.patch.setitem(sys.modules, "google.auth.exceptions", None)
    with pytest.raises(Denied, match="pip install google-auth"):
        gce.connect().list_vms()


def test_a_controller_with_default_scopes_is_told_which_it_needs(gce):
    gce.server.inject("list", error(403, "insufficientPermissions", "Insufficient Permission"))
    with pytest.raises(Denied, match="access scope cloud-platform"):
        gce.connect().list_vms()
