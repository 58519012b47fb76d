"""Azure's behaviour beyond the contract, against a stand-in that is checked against Azure's SDK."""

import json
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from azure.mgmt.compute.models import GalleryProvisioningState

from nodemanager.clouds.catalog import CatalogRow
from nodemanager.model.errors import Denied, InputError, SoldOut, Throttled
from nodemanager.model.vms import CLUSTER_TAG, ReasonCode, VmState
from nodemanager.testing.contract import ids, names, unknown_outcome
from tests.support import azure_description
from tests.support.azure_stand_in import GALLERY_IMAGE, PROVIDERS, error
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


def last_launch(azure, launch, **request):
    azure.connect(launch).launch(azure.request(**request))
    return azure.server.calls("launch")[-1].json["properties"]


@pytest.mark.parametrize("provisioning", [member.value for member in GalleryProvisioningState] + ["Canceled"])
def test_every_provisioning_state_is_mapped_with_every_power_state(azure, provisioning):
    """The SDK types a VM's states as text. Its one list of Compute's provisioning states is for galleries."""
    for power in ("starting", "running", "stopping", "stopped", "deallocating", "deallocated"):
        azure.server.add(power, {CLUSTER_TAG: azure.cluster})
        azure.server.set_state(power, provisioning, f"PowerState/{power}")
    states = {vm.name: vm.state for vm in azure.connect().list_vms()}
    assert VmState.UNKNOWN not in states.values()
    assert states["running"] is (VmState.TERMINATING if provisioning == "Deleting" else VmState.RUNNING)


@pytest.mark.parametrize(
    ("code", "message", "reason_code"),
    [
        ("AllocationTimedOut", "it took too long", ReasonCode.SOLD_OUT),
        ("OverConstrainedAllocationRequest", "the size is not available", ReasonCode.SOLD_OUT),
        ("SubscriptionNotAuthorizedForImage", "not authorized", ReasonCode.DENIED),
        ("QuotaExceeded", "no cores left", ReasonCode.QUOTA),
        ("OperationNotAllowed", "exceeding approved Cores quota", ReasonCode.QUOTA),
        ("OperationNotAllowed", "the disk is too small", ReasonCode.OTHER),
        ("KeyVaultAccessForbidden", "no access to the key", ReasonCode.DENIED),
        ("OSProvisioningTimedOut", "the guest did not report", ReasonCode.OTHER),
    ],
)
def test_a_failed_vm_has_azures_reason(azure, code, message, reason_code):
    azure.server.add("vm", {CLUSTER_TAG: azure.cluster})
    azure.server.set_state("vm", "Failed", f"ProvisioningState/failed/{code}", message=f"{message}\n")
    (vm,) = azure.connect().list_vms()
    assert (vm.state, vm.reason, vm.reason_code) == (VmState.STOPPED, f"{code}: {message}", reason_code)


def test_a_vm_that_the_subscriptions_list_withholds_is_asked_for_its_own_state(azure):
    cloud = azure.connect()
    azure.server.hidden = {cloud.launch(azure.request(2))[0].name}
    assert [vm.state for vm in cloud.list_vms()] == [VmState.RUNNING] * 2
    assert len(azure.server.calls("virtual_machines_get")) == 1
    azure.server.inject("status", error(403, "AuthorizationFailed"), times=2)
    assert [vm.state for vm in cloud.list_vms()] == [VmState.RUNNING] * 2
    for index in range(60):
        azure.server.add(f"vm-{index}", {CLUSTER_TAG: azure.cluster})
    with pytest.raises(Denied, match="AuthorizationFailed"):
        cloud.list_vms()


@pytest.mark.parametrize(
    ("image", "field"),
    [
        (GALLERY_IMAGE, "id"),
        (f"{GALLERY_IMAGE}/versions/1.0.0", "id"),
        ("/CommunityGalleries/hpc-1a2b/Images/slurm/Versions/latest", "communityGalleryImageId"),
        ("/SharedGalleries/1a2b-HPC/Images/slurm", "sharedGalleryImageId"),
    ],
)
def test_an_image_of_a_trusted_launch_vm_boots_with_no_more_settings(azure, image, field):
    azure.server.set_security("TrustedLaunch")
    sent = last_launch(azure, {"image": image})
    assert sent["storageProfile"]["imageReference"] == {field: image}
    assert sent["securityProfile"]["uefiSettings"] == {"secureBootEnabled": False, "vTpmEnabled": True}


def test_a_security_type_that_the_image_only_supports_must_be_asked_for(azure):
    azure.server.set_security("TrustedLaunchAndConfidentialVmSupported")
    assert "securityProfile" not in last_launch(azure, {"image": GALLERY_IMAGE})
    assert last_launch(azure, {"security_type": "Standard"})["securityProfile"] == {
        "securityType": "Standard"
    }
    sent = last_launch(
        azure, {"image": GALLERY_IMAGE, "security_type": "ConfidentialVM", "secure_boot": True}
    )
    assert sent["securityProfile"]["uefiSettings"]["secureBootEnabled"]
    assert "securityProfile" in sent["storageProfile"]["osDisk"]["managedDisk"]


def test_an_image_is_read_once_and_again_after_a_refusal(azure):
    cloud = azure.connect({"image": GALLERY_IMAGE})
    azure.server.inject("gallery_images_get", error(403, "AuthorizationFailed"))
    for _ in range(3):
        cloud.launch(azure.request())
    assert len(azure.server.calls("gallery_images_get")) == 2
    azure.server.set_security("TrustedLaunch")
    with pytest.raises(Denied, match="security type"):
        cloud.launch(azure.request())
    assert cloud.launch(azure.request())


@pytest.mark.parametrize(("size", "accelerated"), [("Standard_D2s_v4", True), ("Standard_D2ps_v5", False)])
def test_a_placement_groups_name_also_gives_the_fast_network_where_there_is_one(azure, size, accelerated):
    azure.size = size
    sent = last_launch(azure, {"placement": "mpi"})
    assert sent["proximityPlacementGroup"] == {
        "id": f"{PROVIDERS}/Microsoft.Compute/proximityPlacementGroups/mpi"
    }
    (interface,) = sent["networkProfile"]["networkInterfaceConfigurations"]
    assert interface["properties"]["enableAcceleratedNetworking"] is accelerated


def test_vms_join_a_scale_set_or_an_availability_set(azure):
    scale_set = f"{PROVIDERS}/Microsoft.Compute/virtualMachineScaleSets/ib"
    sent = last_launch(azure, {"placement": {"scale_set": scale_set}})
    assert (sent["virtualMachineScaleSet"], "proximityPlacementGroup" in sent) == ({"id": scale_set}, False)
    azure.zone = ""
    sent = last_launch(azure, {"placement": {"group": "mpi", "availability_set": "ib"}, "zones": None})
    assert sent["availabilitySet"]["id"].endswith("/availabilitySets/ib")


def test_a_reservation_is_filled_and_never_exceeded(azure):
    azure.server.reservations = {(azure.size, azure.zone): 4}
    azure.server.allocated = ["/a/strangers/vm"]
    cloud = azure.connect({"reservation": "prepaid"})
    (first,) = cloud.launch(azure.request())
    azure.server.allocated.append(azure.server.vms[first.name]["id"])
    for refused in (replace(azure.request(3), least=3), azure.request(zone="1")):
        with pytest.raises(SoldOut, match="reservation prepaid has room for"):
            cloud.launch(refused)
    request = azure.request(3)
    assert ids(cloud.launch(request)) == ids(cloud.launch(request)) == request.names[:2]
    with pytest.raises(SoldOut):
        cloud.launch(azure.request())
    assert azure.count() == 3


def test_launches_at_once_share_the_room_in_a_reservation(azure):
    azure.server.reservations = {(azure.size, azure.zone): 5}
    cloud = azure.connect({"reservation": "prepaid"})
    with ThreadPoolExecutor(3) as threads:
        started = threads.map(cloud.launch, [azure.request(2) for _ in range(3)])
    assert sorted(map(len, started)) == [1, 2, 2]


def test_extra_fields_are_merged_into_the_request(azure):
    disk = {"lun": 0, "createOption": "Empty", "diskSizeGB": 512, "deleteOption": "Delete"}
    storage = {"dataDisks": [disk], "osDisk": {"diffDiskSettings": {"option": "Local"}}}
    sent = last_launch(
        azure, {"extra": {"properties": {"storageProfile": storage, "diagnosticsProfile": None}}}
    )
    assert sent["storageProfile"]["dataDisks"] == [disk] and "diagnosticsProfile" not in sent
    assert {"diffDiskSettings", "deleteOption"} <= sent["storageProfile"]["osDisk"].keys()


@pytest.mark.parametrize(
    ("launch", "words"),
    [
        ({"security_type": "Standard", "secure_boot": True}, "`secure_boot` needs"),
        ({"placement": {"availability_set": "ib"}}, "remove `zones`"),
        ({"placement": {"availability_set": "a", "scale_set": "b"}}, "cannot be in both"),
        ({"placement": {"accelerated_networking": False}}, "name a `group`"),
        ({"placement": "a/b"}, "a name, or a whole id"),
        ({"placement": "mpi", "reservation": "prepaid"}, "but a `scale_set`"),
        ({"extra": {"Tags": {"a": "b"}}}, "use `launch.tags`"),
        ({"extra": {"properties": {"osProfile": None}}}, "computerName"),
        ({"extra": {"properties": {"storageProfile": {"dataDisks": [{"lun": 0}]}}}}, "deleteOption: Delete"),
        ({"extra": {"name": "a", "properties": {"storageProfile": {"dataDisks": []}}}}, "names each VM"),
    ],
)
def test_a_wrong_launch_setting_gets_its_cure(azure, launch, words):
    with pytest.raises(InputError, match=words):
        azure.settings(launch)


def test_a_private_key_is_refused_without_being_shown(azure):
    with pytest.raises(InputError, match="the public key itself") as caught:
        azure.settings({"ssh_key": "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n"})
    assert "hunter2" not in str(caught.value)


def test_a_key_may_end_in_the_line_break_of_a_yaml_block(azure):
    linux = last_launch(azure, {"ssh_key": "ssh-rsa AAAA me\n"})["osProfile"]["linuxConfiguration"]
    assert linux["ssh"]["publicKeys"][0]["keyData"] == "ssh-rsa AAAA me"
