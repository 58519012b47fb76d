"""Azure's behaviour beyond the contract, against a stand-in that is checked against Azure's SDK."""

import json
from base64 import b64decode
from pathlib import Path

import pytest

from nodemanager.clouds.catalog import CatalogRow
from nodemanager.model.errors import Denied, SoldOut, Throttled
from nodemanager.model.findings import Level
from nodemanager.model.vms import CLUSTER_TAG, VmState
from nodemanager.testing.contract import ids, names, unknown_outcome
from tests.support import azure_description
from tests.support.azure_stand_in import PROVIDERS, SECRET
from tests.support.stand_in import LOSE, THROTTLE, Request, Response

EVERYTHING = {
    "image": "debian:debian-12:12-gen2:latest",
    "admin_user": "admin2",
    "security_group": f"{PROVIDERS}/Microsoft.Network/networkSecurityGroups/nodes",
    "identity": f"{PROVIDERS}/Microsoft.ManagedIdentity/userAssignedIdentities/node",
    "accelerated_networking": True,
    "disk": "100GiB",
    "disk_type": "Premium_LRS",
    "tags": {"team": "genomics"},
}


@pytest.mark.parametrize(
    ("version", "body"),
    [
        ("2026-04-01", {}),
        ("2026-04-01", {"location": "eastus", "zones": [1]}),
        ("2026-04-01", {"location": "eastus", "properties": {"priority": "spot"}}),
        ("2026-04-01", {"location": "eastus", "properties": {"provisioningState": "Succeeded"}}),
        ("2026-04-01", {"location": "eastus", "properties": {"osProfile": {"custom_data": ""}}}),
        ("2015-06-15", {"location": "eastus"}),
    ],
)
def test_azures_sdk_refuses_mistakes(version, body):
    target = f"{PROVIDERS}/Microsoft.Compute/virtualMachines/a?api-version={version}"
    with pytest.raises(AssertionError):
        azure_description.check_request(Request("PUT", target, {}, json.dumps(body)))


def test_each_vm_gets_every_setting_and_its_own_name(azure):
    cloud, request = azure.connect(EVERYTHING), azure.request(2, spot=True)
    cloud.launch(request)
    assert {vm.spot for vm in cloud.list_vms()} == {True}
    for name, sent in zip(request.names, azure.server.calls("launch"), strict=True):
        properties = sent.json["properties"]
        assert f"NODEMANAGER_NODE={name}\n" in b64decode(properties["osProfile"]["customData"]).decode()
        assert (properties["evictionPolicy"], properties["billingProfile"]) == ("Delete", {"maxPrice": -1})
        assert properties["storageProfile"]["osDisk"]["diskSizeGB"] == 100
        assert properties["storageProfile"]["imageReference"]["sku"] == "12-gen2"
        assert list(sent.json["identity"]["userAssignedIdentities"]) == [EVERYTHING["identity"]]


def test_one_call_deletes_a_vm_with_its_disk_and_interface(azure):
    cloud = azure.connect()
    vms = cloud.launch(azure.request(10))
    assert (len(azure.server.disks), len(azure.server.interfaces)) == (10, 10)
    del azure.server.requests[:]
    cloud.terminate(vms)
    assert (azure.server.vms, azure.server.disks, azure.server.interfaces) == ({}, set(), {})
    assert [azure.server.kind(sent) for sent in azure.server.requests] == [
        *["terminate"] * 10,
        "network_interfaces_list",
    ]


def test_a_listing_costs_two_calls_a_page_and_fails_without_the_states(azure):
    for index in range(100):
        azure.server.add(f"vm-{index}", {CLUSTER_TAG: azure.cluster})
    azure.server.add("elsewhere", {CLUSTER_TAG: azure.cluster}, "westus")
    azure.set_page_size(60)
    cloud = azure.connect()
    assert [vm.state for vm in cloud.list_vms()] == [VmState.RUNNING] * 100
    assert [azure.server.kind(sent) for sent in azure.server.requests] == [
        "login",
        "list",
        "list",
        "status",
        "status",
    ]
    azure.throttle("status")
    with pytest.raises(Throttled) as caught:
        cloud.list_vms()
    assert caught.value.retry_after == 7


def test_an_interface_that_a_refusal_strands_is_swept_once_azure_lets_go(azure):
    cloud = azure.connect()
    vms = cloud.launch(azure.request())
    azure.server.interfaces["other"] = {
        "id": "/other",
        "name": "other",
        "location": "eastus",
        "properties": {},
    }
    azure.set_capacity(1)
    azure.server.reserved = True
    with pytest.raises(SoldOut):
        cloud.launch(azure.request())
    cloud.list_vms()
    assert (len(azure.server.interfaces), len(azure.server.calls("network_interfaces_delete"))) == (3, 1)
    azure.server.reserved = False
    cloud.terminate(vms)
    assert list(azure.server.interfaces) == ["other"]


def test_the_interface_of_a_vm_that_is_being_made_is_not_swept(azure):
    cloud = azure.connect()
    coming, going = cloud.launch(azure.request(2))
    azure.server.interfaces[f"{coming.name}-nic-1a2b"]["properties"].clear()
    cloud.terminate([going])
    assert len(azure.server.interfaces) == 1


def test_a_launch_that_fails_late_is_listed_as_sold_out(azure):
    azure.server.fail_late = True
    azure.set_capacity(0)
    cloud = azure.connect()
    assert [vm.state for vm in cloud.launch(azure.request())] == [VmState.PENDING]
    assert [(vm.state, vm.sold_out) for vm in cloud.list_vms()] == [(VmState.STOPPED, True)]
    cloud.terminate(cloud.list_vms())
    assert (azure.server.vms, azure.server.interfaces) == ({}, {})


@pytest.mark.parametrize(
    ("provisioning", "codes", "state"),
    [
        ("Creating", [], VmState.PENDING),
        ("Succeeded", [], VmState.UNKNOWN),
        ("Succeeded", ["PowerState/stopped"], VmState.STOPPED),
        ("Succeeded", ["PowerState/deallocated"], VmState.STOPPED),
        (
            "Failed",
            ["ProvisioningState/failed/VMExtensionProvisioningError", "PowerState/running"],
            VmState.RUNNING,
        ),
        ("Failed", ["ProvisioningState/failed/InternalExecutionError"], VmState.STOPPED),
        ("Failed", [], VmState.UNKNOWN),
        ("Deleting", ["PowerState/running"], VmState.TERMINATING),
    ],
)
def test_states(azure, provisioning, codes, state):
    azure.server.add("vm", {CLUSTER_TAG: azure.cluster})
    azure.server.set_state("vm", provisioning, *codes)
    assert [(vm.state, vm.sold_out) for vm in azure.connect().list_vms()] == [(state, False)]


def test_a_replay_changes_no_vm_that_a_lagging_listing_hides(azure):
    cloud, request = azure.connect(), azure.request(2)
    first = cloud.launch(request)
    azure.server.inject("list", Response(200, {"value": []}))
    assert ids(cloud.launch(request)) == ids(first)


def test_midway_throttling_makes_a_launch_partial_and_a_lost_reply_makes_it_unknown(azure):
    cloud, request = azure.connect(), azure.request(30)
    azure.server.inject("launch", THROTTLE, times=30, after=2)
    assert names(cloud.launch(request)) == sorted(azure.server.vms)
    assert azure.count() == 2
    assert len(azure.server.calls("launch")) <= 10
    azure.heal()
    azure.server.inject("launch", LOSE, after=1)
    unknown_outcome(cloud.launch, azure.request(3))


def test_credentials_are_a_secret_or_a_federated_token_or_the_hosts_identity(azure, tmp_path):
    azure.set_environment({"AZURE_CLIENT_SECRET": "wrong-secret"})
    with pytest.raises(Denied, match="invalid_client") as caught:
        azure.connect().list_vms()
    assert "wrong-secret" not in str(caught.value)
    azure.patch.delenv("AZURE_CLIENT_SECRET")
    azure.connect().list_vms()
    (tmp_path / "token").write_text(f"{SECRET}\n")
    azure.set_environment({"AZURE_FEDERATED_TOKEN_FILE": tmp_path / "token"})
    azure.connect().list_vms()
    _, identity, federated = azure.server.calls("login")
    assert (identity.query["client_id"], federated.form["client_assertion"]) == ("client", SECRET)


def test_doctor_names_a_wrong_subnet_and_version(azure):
    launch = {"subnet": azure.launch["subnet"] + "-missing", "image": "debian:debian-12:12:9.9"}
    errors = [finding.subject for finding in azure.connect(launch).diagnose() if finding.level is Level.ERROR]
    assert [subject.split()[0] for subject in errors] == ["image", "subnet"]


def test_the_catalog_has_what_this_subscription_can_buy_at_todays_prices_for_linux(azure):
    azure.set_page_size(2)
    assert azure.connect().catalog().rows == [
        CatalogRow("Standard_D2ps_v5", 2, 2, 8192, 0, 0, 0.077, "arm64"),
        CatalogRow("Standard_D2s_v4", 2, 1, 8192, 0, 0, 0.1, "x86_64", spot_price=0.02),
        CatalogRow("Standard_NC24ads_A100_v4", 24, None, 220 * 1024, 1, 64, 3.673, "x86_64", "a100"),
    ]


@pytest.mark.parametrize("reply", [Response(429, "slow down"), Response(200, {"value": []})])
def test_a_price_list_that_breaks_off_gives_way_to_the_bundled_one(azure, reply):
    azure.set_page_size(2)
    azure.server.inject("prices", reply, after=1)
    catalog = azure.connect().catalog()
    assert catalog.bundled and "Azure's price list" in catalog.failure
    assert [row.price for row in catalog.rows] == [None, pytest.approx(0.096, rel=0.02), None]


def test_the_role_has_an_action_for_each_call_made(azure):
    cloud = azure.connect(EVERYTHING)
    vms = cloud.launch(azure.request())
    assert cloud.console(vms[0]) == f"{vms[0].name} boots"
    azure.set_capacity(0)
    with pytest.raises(SoldOut):
        cloud.launch(azure.request())
    cloud.terminate(vms)
    for image in (
        EVERYTHING["image"],
        azure.launch["image"],
        f"{PROVIDERS}/Microsoft.Compute/galleries/g/images/i",
    ):
        assert {finding.level for finding in azure.connect({"image": image}).diagnose()} == {Level.OK}
    needed = set()
    for sent in (sent for sent in azure.server.requests if "/providers/" in sent.path):
        namespace, *steps = sent.path.split("/providers/")[1].split("/")
        verb = {"GET": "read", "PUT": "write", "DELETE": "delete", "POST": "action"}[sent.method]
        needed.add("/".join([namespace, *steps[::2], verb]))
    granted = set(json.loads((Path(__file__).parents[2] / "config/azure-role.json").read_text())["Actions"])
    assert needed <= granted
    of_a_launch = ("/join/", "/assign/", "/disks/", "/networkInterfaces/write", "/images/versions/")
    assert [action for action in granted - needed if not any(part in action for part in of_a_launch)] == []
