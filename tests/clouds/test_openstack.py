"""The OpenStack driver against real keystone and nova. It is one test, so they are started only once."""

from base64 import b64decode
from dataclasses import replace

import pytest
import yaml

from nodemanager.clouds.catalog import CatalogRow
from nodemanager.clouds.openstack.states import STATES
from nodemanager.model.errors import Denied, QuotaReached
from nodemanager.model.findings import Level
from nodemanager.model.vms import ReasonCode, VmState
from nodemanager.testing.contract import EVERY_API, EVERY_CLOUD, EVERY_DRIVER, clause, ids, names
from tests.clouds.rigs import POOL
from tests.clouds.rigs.openstack import OpenStackRig
from tests.support.openstack_lab import IMAGE, MEMBER_PASSWORD, OpenStackLab
from tests.support.stand_in import Response

OWN = []


@pytest.mark.openstack
@pytest.mark.timeout(2400)
def test_openstack(subtests, tmp_path):
    with OpenStackLab(tmp_path) as lab:
        for check in [*EVERY_CLOUD, *EVERY_DRIVER, *EVERY_API, *OWN]:
            with subtests.test(check.__name__), OpenStackRig(lab) as rig:
                rig.folder = tmp_path
                check(rig)


@clause(OWN)
def the_catalog_gives_the_endpoint_of_the_region(rig):
    assert rig.connect(endpoint=None, region="RegionOne").list_vms() == []
    with pytest.raises(Denied, match="0 public compute endpoints in region Atlantis"):
        rig.connect(endpoint=None, region="Atlantis").list_vms()


@clause(OWN)
def a_wrong_password_is_denied(rig):
    rig.set_environment({"OS_PASSWORD": "not-the-password"})
    with pytest.raises(Denied, match="login with HTTP 401"):
        rig.connect().list_vms()


@clause(OWN)
def clouds_yaml_and_secure_yaml_hold_passwords_and_application_credentials(rig):
    lab, wanted = rig.lab, {"application_credential": {"name": "daemon"}}
    made = lab.call("POST", f"{lab.keystone}/users/{lab.user}/application_credentials", wanted, lab.member)
    credential = made.json()["application_credential"]
    user = {"username": "daemon", "user_domain_name": "Default"}
    public = {
        "by-id": {"application_credential_id": credential["id"]},
        "by-name": {"application_credential_name": "daemon", **user},
        "password": {"project_id": lab.project, **user},
    }
    secret = {"application_credential_secret": credential["secret"]}
    secure = {"by-id": secret, "by-name": secret, "password": {"password": MEMBER_PASSWORD}}
    for variable, entries in (("OS_CLIENT_CONFIG_FILE", public), ("OS_CLIENT_SECURE_FILE", secure)):
        root = {"auth_url": lab.keystone.removesuffix("/v3")} if entries is public else {}
        clouds = {name: {"auth": auth | root} for name, auth in entries.items()}
        (rig.folder / variable).write_text(yaml.safe_dump({"clouds": clouds}))
        rig.set_environment({variable: rig.folder / variable, "OS_PASSWORD": "ignored"})
    for profile in public:
        assert rig.connect(profile=profile).list_vms() == []
    with pytest.raises(Denied, match="no entry other"):
        rig.connect(profile="other").list_vms()


@clause(OWN)
def nova_gets_the_boot_script_and_a_volume_that_ends_with_the_server(rig):
    launch = {
        "disk": "10GiB",
        "metadata": {"team": "genomics"},
        "config_drive": True,
        "security_groups": "default",
    }
    cloud, request = rig.connect(launch), rig.request()
    cloud.launch(request)
    (server,) = rig.lab.settled_servers()
    assert b64decode(server["OS-EXT-SRV-ATTR:user_data"]).decode() == cloud.boot_script(request)
    assert [volume["delete_on_termination"] for volume in server["os-extended-volumes:volumes_attached"]] == [
        True
    ]
    assert (server["status"], server["metadata"]["team"], server["image"]) == ("ACTIVE", "genomics", "")


@clause(OWN)
def a_server_keeps_its_node_through_a_rename_and_an_error(rig):
    cloud = rig.connect()
    (vm,) = cloud.launch(rig.request())
    rig.settle()
    url = f"{rig.lab.nova}/servers/{vm.id}"
    assert "FAKE CONSOLE OUTPUT" in cloud.console(vm)
    rig.lab.call("PUT", url, {"server": {"name": "renamed"}})
    for action, state in (
        ({"os-resetState": {"state": "error"}}, VmState.RUNNING),
        ({"os-stop": None}, VmState.STOPPED),
    ):
        rig.lab.call("POST", f"{url}/action", action)
        rig.settle()
        assert [(found.name, found.state, found.sold_out) for found in cloud.list_vms()] == [
            (vm.name, state, False)
        ]


@clause(OWN)
def a_locked_server_holds_up_no_other(rig):
    cloud = rig.connect()
    locked, free = cloud.launch(rig.request(2))
    rig.settle()
    rig.lab.call("POST", f"{rig.lab.nova}/servers/{locked.id}/action", {"lock": None})
    with pytest.raises(Denied, match="locked"):
        cloud.terminate([locked, free])
    rig.settle()
    assert [vm.id for vm in cloud.list_vms()] == [locked.id]


@clause(OWN)
def every_status_in_novas_schema_is_mapped(rig):
    assert set(rig.lab.server_statuses()) == set(STATES)
    assert [status for status in STATES if STATES[status] is VmState.UNKNOWN] == ["UNKNOWN"]


@clause(OWN)
def a_job_of_several_nodes_gets_all_or_nothing(rig):
    cloud, request = rig.connect(), replace(rig.request(2), least=2)
    rig.set_quota(1)
    with pytest.raises(QuotaReached):
        cloud.launch(request)
    assert rig.count() == 0
    rig.set_quota(2)
    rig.set_capacity(1)
    cloud.launch(request)
    rig.settle()
    listed = cloud.list_vms()
    assert names(listed) == request.names
    for vm in listed:
        assert (vm.state, vm.reason_code) == (VmState.STOPPED, ReasonCode.SOLD_OUT)
        assert vm.reason.startswith("No valid host was found.")


@clause(OWN)
def a_batch_joins_its_server_group_and_each_server_is_the_node_of_its_launch_index(rig):
    group = rig.lab.add_server_group("close", "affinity")
    extra = {"server": {"OS-DCF:diskConfig": "AUTO"}, "os:scheduler_hints": {"rack": "r12"}}
    cloud = rig.connect({"placement": "close", "reservation": "r-1", "extra": extra})
    request = replace(rig.request(4), least=4)
    started = cloud.launch(request)
    (sent,) = rig.server.calls("launch")
    assert sent.json["os:scheduler_hints"] == {"group": group, "reservation": "r-1", "rack": "r12"}
    servers = rig.lab.settled_servers()
    assert {(server["status"], server["OS-DCF:diskConfig"]) for server in servers} == {("ACTIVE", "AUTO")}
    by_index = {server["id"]: request.names[server["OS-EXT-SRV-ATTR:launch_index"]] for server in servers}
    assert {server["id"]: server["description"] for server in servers} == by_index
    rig.lab.call("PUT", f"{rig.lab.nova}/servers/{servers[0]['id']}", {"server": {"name": "renamed"}})
    rig.lab.call("PUT", f"{rig.lab.nova}/servers/{servers[1]['id']}", {"server": {"description": "edited"}})
    assert {vm.id: vm.name for vm in started} == {vm.id: vm.name for vm in cloud.launch(request)} == by_index
    members = rig.lab.call("GET", f"{rig.lab.nova}/os-server-groups/{group}", token=rig.lab.member).json()
    assert sorted(members["server_group"]["members"]) == ids(started)
    with pytest.raises(Denied, match="no server groups named far"):
        rig.connect({"placement": "far"}).launch(rig.request())


@clause(OWN)
def doctor_names_each_wrong_setting_and_a_small_quota(rig):
    def faults(launch):
        found = [finding for finding in rig.connect(launch).diagnose() if finding.level is not Level.OK]
        assert all(finding.cure for finding in found)
        return {finding.subject.removesuffix(f" of pool {POOL}"): finding.level for finding in found}

    wrong = {"zones": ["mars"], "key_name": "lost", "security_groups": ["open"], "placement": "far"}
    found = faults(wrong)
    assert [subject for subject in found if found[subject] is Level.ERROR] == [
        "key pair",
        "placement",
        "zones",
    ]
    assert found["security groups"] is Level.WARNING
    rig.lab.add_server_group("near", "soft-affinity")
    key = {"keypair": {"name": "admin key"}}
    rig.lab.call("POST", f"{rig.lab.nova}/os-keypairs", key, rig.lab.member)
    rig.set_quota(5)
    right = {
        "zones": ["nova", "mars"],
        "key_name": "admin key",
        "security_groups": "default",
        "placement": "near",
    }
    warned = ("zones", "quota instances", "quota server-group-members of near")
    assert faults(right) == dict.fromkeys(warned, Level.WARNING)


@clause(OWN)
def flavors_are_the_catalog_and_have_no_price(rig):
    specs = {"extra_specs": {"pci_passthrough:alias": "a100:2,infiniband:1"}}
    rig.lab.call("POST", f"{rig.lab.nova}/flavors/id-small/os-extra_specs", specs)
    assert rig.connect().catalog().rows == [CatalogRow("small", 2, None, 4096, 2, 0, None)]
    rig.size = "unheard-of"
    with pytest.raises(Denied, match="no flavor unheard-of"):
        rig.connect().launch(rig.request())
    rig.size = "small"


@clause(OWN)
def doctor_names_a_wrong_network(rig):
    findings = {finding.subject: finding.level for finding in rig.connect({"networks": IMAGE}).diagnose()}
    assert (findings[f"image of pool {POOL}"], findings[f"network of pool {POOL}"]) == (Level.OK, Level.ERROR)


@clause(OWN)
def a_token_that_is_refused_twice_is_denied(rig):
    rig.server.inject("list", Response(401, {"error": {"message": "no"}}), times=2)
    with pytest.raises(Denied):
        rig.connect().list_vms()
