"""The OpenStack driver against a stand-in: the logins and faults that the real services do not offer."""

import os
import sys
from dataclasses import replace

import pytest
import yaml

from nodemanager.model.errors import Denied, InputError
from nodemanager.model.findings import Level
from nodemanager.model.vms import CLUSTER_TAG, Joining, ReasonCode, VmState
from nodemanager.testing.contract import names, unknown_outcome
from tests.clouds.rigs import POOL, Rig
from tests.support.certificates import Certificate
from tests.support.lab_openstack import NovaMetadata
from tests.support.machine import Machine
from tests.support.openstack_stand_in import CLIENT_SECRET, FLAVOR, PASSWORD, OpenStackStandIn
from tests.support.stand_in import HANG, LOSE, Response


@pytest.fixture
def nova(tmp_path):
    with Rig() as rig:
        rig.server = rig.enter_context(OpenStackStandIn())
        for name in [name for name in os.environ if name.startswith("OS_")]:
            rig.patch.delenv(name)
        rig.set_environment(rig.server.environment | {"HOME": tmp_path, "no_proxy": "*"})
        rig.cloud, rig.launch = {"provider": "openstack"}, {"image": "slurm"}
        yield rig


@pytest.fixture
def profile(nova, tmp_path):
    """Write an entry of clouds.yml, and return a driver that uses it."""

    def write(auth, **entry):
        entry["auth"] = {"auth_url": nova.server.url, "project_name": "hpc", **auth}
        path = tmp_path / ".config/openstack/clouds.yml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(yaml.safe_dump({"clouds": {"site": entry}}))
        return nova.connect(profile="site")

    return write


USER = {"username": "daemon", "password": PASSWORD}


def batch(nova, count, **more):
    return replace(nova.request(count, **more), least=count)


@pytest.mark.parametrize(
    ("keys", "user", "project"),
    [
        ({}, {"id": "default"}, {"id": "default"}),
        ({"domain_name": "campus"}, {"name": "campus"}, {"name": "campus"}),
        (
            {"domain_id": "d1", "user_domain_name": "ldap", "user_domain_id": "x"},
            {"name": "ldap"},
            {"id": "d1"},
        ),
    ],
)
def test_a_domain_holds_for_the_user_and_the_project(nova, profile, keys, user, project):
    profile(USER | keys).list_vms()
    auth = nova.server.calls("login")[0].json["auth"]
    assert (auth["identity"]["password"]["user"]["domain"], auth["scope"]["project"]["domain"]) == (
        user,
        project,
    )


@pytest.mark.parametrize(
    ("auth_type", "more", "grant"),
    [("v3oidcclientcredentials", {}, "client_credentials"), ("v3oidcpassword", USER, "password")],
)
def test_an_openid_login_goes_to_the_provider_and_gives_keystone_no_password(
    nova, profile, auth_type, more, grant
):
    auth = {
        "identity_provider": "site",
        "protocol": "openid",
        "client_id": "c",
        "client_secret": CLIENT_SECRET,
    }
    auth["access_token_endpoint"] = f"{nova.server.url}/openid/token"
    assert profile(auth | more, auth_type=auth_type).list_vms() == []
    assert nova.server.requests[0].form["grant_type"] == grant
    assert nova.server.calls("login")[0].json["auth"]["identity"]["methods"] == ["token"]


def test_a_token_from_elsewhere_logs_in(nova, profile):
    token = nova.server.grant_token().body["access_token"]
    federated = {"identity_provider": "site", "protocol": "openid", "access_token": token}
    assert profile(federated, auth_type="v3oidcaccesstoken").list_vms() == []
    assert profile({"token": token}, auth_type="token").list_vms() == []


@pytest.mark.parametrize(
    ("auth", "auth_type", "words"),
    [
        (USER, "v3oidcdeviceauthz", "cannot log in with auth_type v3oidcdeviceauthz"),
        (USER, "v3oidcpassword", "access-token-endpoint"),
        ({"username": "daemon"}, "password", "neither a password"),
        (USER | {"project_name": ""}, "password", "name no project"),
    ],
)
def test_credentials_that_cannot_work_are_denied_and_sent_nowhere(nova, profile, auth, auth_type, words):
    with pytest.raises(Denied, match=words):
        profile(auth, auth_type=auth_type).list_vms()
    assert nova.server.requests == []


def test_only_a_refused_login_is_denied_and_it_shows_no_password(nova, profile, caplog):
    with pytest.raises(Denied, match="HTTP 401") as caught:
        profile(USER | {"password": "wrong-password"}).list_vms()
    assert "wrong-password" not in str(caught.value) + caplog.text
    for fault in (Response(503), Response(200, "<html>"), HANG):
        nova.server.inject("login", fault)
        error = unknown_outcome(nova.connect(timeout=0.5).list_vms)
    assert "within 0.5 s" in str(error)


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_certificates_hold_for_keystone_and_nova(nova, profile, tmp_path):
    server, client = Certificate.make(tmp_path), Certificate.make(tmp_path, "client")
    nova.server = nova.enter_context(OpenStackStandIn(tls=server.server_context(client)))
    ours, trust = {"cert": "~/client.crt", "key": str(client.key_file)}, {"cacert": str(server.cert_file)}
    assert profile(USER, **ours, **trust).list_vms() == profile(USER, **ours, verify=False).list_vms() == []
    assert "CERTIFICATE_VERIFY_FAILED" in str(unknown_outcome(profile(USER, **ours).list_vms))
    unknown_outcome(profile(USER, **trust).list_vms)


def test_a_missing_library_is_one_clear_error(nova):
    nova.patch.setitem(sys.modules, "keystoneauth1", None)
    with pytest.raises(Denied, match="pip install keystoneauth1"):
        nova.connect().list_vms()


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ("Exceeded maximum number of retries. Exhausted all hosts available", ReasonCode.SOLD_OUT),
        ("No fixed IP addresses available for network: n1", ReasonCode.SOLD_OUT),
        ("Quota exceeded, too many servers in group", ReasonCode.QUOTA),
        ("Build of instance 1 aborted: VolumeSizeExceedsAvailableQuota: 100G", ReasonCode.QUOTA),
        ("Build of instance 1 aborted: Image 2 is unacceptable: no data", ReasonCode.DENIED),
        ("libvirtError", ReasonCode.OTHER),
    ],
)
def test_a_failed_server_has_novas_reason(nova, message, code):
    marks = ({CLUSTER_TAG: nova.cluster}, [f"nodemanager-{nova.cluster}"])
    nova.server.add("vm", *marks, status="ERROR", fault={"code": 500, "message": f"{message}\n"})
    (vm,) = nova.connect().list_vms()
    assert (vm.state, vm.reason, vm.reason_code) == (VmState.STOPPED, message, code)


def test_a_server_of_a_batch_asks_which_it_is(nova, tmp_path):
    request = batch(nova, 12, joining=Joining("echo $NODEMANAGER_NODE >joined", "", {}))
    with NovaMetadata() as metadata, Machine(tmp_path) as machine:
        metadata.inject("read", Response(503))
        assert machine.run(nova.connect().boot_script(request), metadata.environment("vm", 11)) == 0
    assert (tmp_path / "joined").read_text().strip() == request.names[11]


def test_a_batch_keeps_its_nodes_names_whatever_becomes_of_its_calls(nova):
    cloud = nova.connect()
    for kind, fault in (("launch", LOSE), ("list", Response(429)), ("list", Response(200, {"servers": []}))):
        request = batch(nova, 3)
        nova.server.inject(kind, fault, after=kind == "list")
        unknown_outcome(cloud.launch, request)
        assert names(cloud.launch(request)) == request.names
    assert all(server["description"] == server["name"] for server in nova.server.vms.values())
    nova.server.inject("rename", Response(500), after=1)
    request = batch(nova, 3)
    assert names(cloud.launch(request)) == names(cloud.launch(request)) == request.names
    assert nova.count() == 12


def test_with_a_config_drive_each_server_has_a_call_and_a_script_of_its_own(nova):
    nova.connect({"config_drive": True}).launch(batch(nova, 3))
    assert len({sent.json["server"]["user_data"] for sent in nova.server.calls("launch")}) == 3


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ({"key_name": "a"}, "put it under `server`"),
        ({"server": {"metadata": {"a": "b"}}}, "use `launch.metadata`"),
        ({"server": {"max_count": 2}}, "how many"),
        ({"os:scheduler_hints": None}, "use `launch.placement`"),
    ],
)
def test_extra_cannot_change_our_fields(nova, extra, words):
    with pytest.raises(InputError, match=words):
        nova.settings({"extra": extra})


def from_file(nova, tmp_path, text):
    (tmp_path / "clouds.yaml").write_text(text)
    nova.set_environment({"OS_CLIENT_CONFIG_FILE": tmp_path / "clouds.yaml"})
    return nova.connect(profile="site")


def test_an_entry_may_merge_another_and_have_nulls(nova, tmp_path):
    nova.server.inject("login", Response(401))
    text = f"""
        clouds:
          base:
            auth: &auth {{auth_url: "{nova.server.url}", username: 007, password: 0123, project_name: hpc}}
          site:
            auth: {{<<: *auth, project_name: other}}
            cacert: null
            region_name: ~
    """
    with pytest.raises(Denied, match="HTTP 401"):
        from_file(nova, tmp_path, text).list_vms()
    user = nova.server.calls("login")[0].json["auth"]["identity"]["password"]["user"]
    assert (user["name"], user["password"]) == ("007", "0123")
    assert from_file(nova, tmp_path, text.replace("0123", PASSWORD)).list_vms() == []


@pytest.mark.parametrize(
    ("line", "words"),
    [("\tpassword: hunter2", "at line 3"), ("    auth_url: keystone", "auth_url with https")],
)
def test_a_wrong_line_of_clouds_yaml_is_named_and_not_quoted(nova, tmp_path, line, words):
    with pytest.raises(Denied, match=words) as caught:
        from_file(nova, tmp_path, f"clouds:\n  site:\n{line}\n").list_vms()
    assert "hunter2" not in str(caught.value)


def faults(nova, **pool):
    found = [finding for finding in nova.connect(pool=pool).diagnose() if finding.level is not Level.OK]
    return [(finding.level, finding.subject.removesuffix(f" of pool {POOL}")) for finding in found]


@pytest.mark.parametrize(("roles", "level"), [(["reader"], Level.ERROR), (["hpc-user"], Level.WARNING)])
def test_doctor_names_a_role_that_may_not_launch(nova, roles, level):
    nova.server.roles = roles
    assert faults(nova) == [(level, "rights")]


@pytest.mark.parametrize(
    "image", [{"minRam": 8192}, {"minDisk": 40}, {"metadata": {"architecture": "aarch64"}}]
)
def test_doctor_names_a_flavor_that_does_not_fit_the_image(nova, image):
    nova.server.flavors[0]["extra_specs"] = {"capabilities:cpu_info:arch": "s== x86_64"}
    nova.server.flavors.append(FLAVOR | {"name": "large", "ram": 8192, "disk": 0})
    nova.server.image |= image
    assert faults(nova) == [(Level.ERROR, "offers")]
    sizes = {name: {"cpus": 2, "memory": "4GiB", "price": 1} for name in ("small", "large")}
    assert faults(nova, sizes=sizes) == [(Level.WARNING, "offers")]


def test_doctor_names_an_image_that_is_not_active(nova):
    nova.server.image["status"] = "SAVING"
    assert faults(nova) == [(Level.ERROR, "image")]
