"""What the host's files and variables may and may not change in a call to a cloud."""

import ssl

import pytest

from nodemanager.clouds.tls import Tls
from nodemanager.clouds.transport import Transport
from nodemanager.model.errors import CloudError, Denied
from tests.support.certificates import Certificate
from tests.support.stand_in import Response, StandIn


class Echo(StandIn):
    def kind(self, request):
        return "echo"

    def answer(self, request):
        return Response(200, request.headers.get("Authorization", "none"))


@pytest.fixture
def certificate(tmp_path):
    return Certificate.make(tmp_path)


def send(server, **tls):
    transport = Transport(10)
    transport.tls = Tls(**tls)
    return transport.send("GET", server.url, headers={"Authorization": "Bearer ours"}).text


def test_netrc_does_not_replace_our_token(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login someone password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with Echo() as server:
        assert send(server) == "Bearer ours"


def test_a_server_is_trusted_only_by_a_named_authority(certificate, monkeypatch):
    with Echo(tls=certificate.server_context()) as server:
        with pytest.raises(CloudError, match="certificate verify failed"):
            send(server)
        assert send(server, ca_file=str(certificate.cert_file)) == send(server, verify=False) == "Bearer ours"
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate.cert_file))
        assert send(server) == "Bearer ours"


def test_the_hosts_name_must_be_in_its_certificate(certificate):
    with (
        Echo("127.0.0.2", tls=certificate.server_context()) as server,
        pytest.raises(CloudError, match="mismatch"),
    ):
        send(server, ca_file=str(certificate.cert_file))


def test_a_client_certificate_is_shown(certificate, tmp_path):
    client, trusted = Certificate.make(tmp_path, "client"), str(certificate.cert_file)
    with Echo(tls=certificate.server_context(client)) as server:
        with pytest.raises(CloudError):
            send(server, ca_file=trusted)
        files = {"cert_file": str(client.cert_file), "key_file": str(client.key_file)}
        assert send(server, ca_file=trusted, **files) == "Bearer ours"


def test_the_authorities_are_loaded_once(certificate, monkeypatch):
    loads, load = [], ssl.SSLContext.load_verify_locations
    monkeypatch.setattr(
        ssl.SSLContext, "load_verify_locations", lambda *args, **keys: loads.append(load(*args, **keys))
    )
    with Echo(tls=certificate.server_context()) as server:
        for _ in range(3):
            send(server, ca_file=str(certificate.cert_file))
    assert len(loads) == 1


@pytest.mark.parametrize("content", [None, "not a certificate"])
def test_an_unusable_bundle_is_named(certificate, tmp_path, content):
    bundle = tmp_path / "bundle.pem"
    if content:
        bundle.write_text(content)
    with Echo(tls=certificate.server_context()) as server, pytest.raises(Denied, match=r"bundle\.pem"):
        send(server, ca_file=str(bundle))
