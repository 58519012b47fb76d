"""What `doctor` finds on Azure, and the shipped roles."""

import pytest

from nodemanager.clouds.azure import rights
from nodemanager.model.errors import SoldOut
from nodemanager.model.findings import Level
from tests.clouds.rigs import POOL
from tests.clouds.test_azure import EVERYTHING
from tests.support import azure_description
from tests.support.azure_stand_in import GALLERY_IMAGE, PERMISSIONS, ROLES, error

SIZE = {"cpus": 2, "memory": "4GiB", "price": 0.1, "spot_price": 0.02}
NO_ZONE_2 = [{"type": "Zone", "restrictionInfo": {"zones": ["2"]}}]


def faults(azure, launch=None, pool=None):
    found = [finding for finding in azure.connect(launch, pool).diagnose() if finding.level is not Level.OK]
    assert all(finding.cure for finding in found)
    return found


def the_fault(azure, launch=None, pool=None):
    (fault,) = faults(azure, launch, pool)
    return fault.level, fault.subject.removesuffix(f" of pool {POOL}"), fault.message


def test_a_wrong_subnet_and_version_are_named(azure):
    launch = {"subnet": azure.launch["subnet"] + "-missing", "image": "debian:debian-12:12:9.9"}
    assert [finding.subject.split()[0] for finding in faults(azure, launch)] == ["image", "subnet"]


def test_the_right_to_read_power_states_is_tried_before_there_is_a_vm(azure):
    azure.server.inject("status", error(403, "AuthorizationFailed"))
    assert the_fault(azure)[:2] == (Level.ERROR, "power states")


@pytest.mark.parametrize(
    ("taken", "where", "named"),
    [
        ("microsoft.compute/virtualmachines/delete", "the resource group", "virtualMachines/delete"),
        ("*/subnets/join/*", "nodes", "subnets/join/action"),
        ("Microsoft.ManagedIdentity/*", "node", "assign/action"),
    ],
)
def test_a_missing_right_is_named(azure, taken, where, named):
    azure.server.not_actions = [taken]
    level, subject, message = the_fault(azure, EVERYTHING)
    assert (level, subject) == (Level.ERROR, f"rights on {where}") and message.endswith(named)


@pytest.mark.parametrize("kind", ["permissions", "resource_skus_list", "usage_list"])
def test_what_cannot_be_read_is_a_warning(azure, kind):
    azure.server.inject(kind, error(403, "AuthorizationFailed"))
    level, _, message = the_fault(azure)
    assert level is Level.WARNING and message.startswith("not checked")


@pytest.mark.parametrize(
    ("sku", "launch", "words"),
    [
        ({"restrictions": NO_ZONE_2}, {"zones": [2]}, "in zone 2"),
        ({"CpuArchitectureType": "Arm64"}, {}, "which is for x64"),
        ({"HyperVGenerations": "V1"}, {}, "generation V2"),
        ({"DiskControllerTypes": "NVMe"}, {}, "NVME"),
        ({"TrustedLaunchDisabled": True}, {}, "no Trusted Launch"),
        ({"AcceleratedNetworkingEnabled": False}, {"accelerated_networking": True}, "no accelerated"),
        ({"PremiumIO": False}, {"disk_type": "Premium_LRS"}, "no premium disks"),
        ({"LowPriorityCapable": False}, {}, "not sold as spot"),
    ],
)
def test_a_size_that_cannot_launch_is_a_warning_and_a_pool_of_them_an_error(azure, sku, launch, words):
    azure.server.set_security("TrustedLaunch")
    odd = {f"Standard_D{number}": SIZE for number in range(5)}
    for name in odd:
        azure.server.add_sku(name, **sku)
    for sizes, wanted in ((odd | {azure.size: SIZE}, Level.WARNING), (odd, Level.ERROR)):
        pool = {"sizes": sizes, "markets": ["spot"]}
        level, subject, message = the_fault(azure, {"image": GALLERY_IMAGE, **launch}, pool)
        assert (level, subject) == (wanted, "offers") and words in message and "and 2 more" in message


def test_sizes_with_different_obstacles_are_one_error_with_each_cure(azure):
    azure.server.add_sku("Standard_D1", NO_ZONE_2)
    (fault,) = faults(
        azure, {"zones": [2]}, {"sizes": dict.fromkeys(("Standard_D1", "Standard_D2ps_v5"), SIZE)}
    )
    assert fault.level is Level.ERROR
    assert (
        fault.cure == "change `launch.zones`, or change `launch.image`, or take those sizes out of the pool"
    )


@pytest.mark.parametrize(
    ("image", "launch", "words"),
    [
        ({"osState": "Specialized"}, {}, "specialized"),
        ({"purchasePlan": {"name": "paid"}}, {}, "purchase plan"),
        ({}, {"security_type": "TrustedLaunch"}, "does not allow TrustedLaunch"),
        ({}, {"secure_boot": True}, "no secure boot"),
        (
            {"features": [{"name": "SecurityType", "value": "TrustedLaunch"}]},
            {"security_type": "Standard"},
            "only as TrustedLaunch",
        ),
    ],
)
def test_an_image_that_cannot_boot_is_an_error(azure, image, launch, words):
    azure.server.image |= image
    level, subject, message = the_fault(azure, {"image": GALLERY_IMAGE, **launch})
    assert (level, subject) == (Level.ERROR, "image") and words in message


def test_a_named_version_must_be_in_the_location_and_have_no_data_disks(azure):
    launch = {"image": f"{GALLERY_IMAGE}/versions/1.0.0"}
    azure.server.version["storageProfile"] = {"dataDiskImages": [{"lun": 0}]}
    assert "data disks" in the_fault(azure, launch)[2]
    azure.server.version["publishingProfile"] = {"targetRegions": [{"name": "West US"}]}
    assert "not replicated to eastus" in the_fault(azure, launch)[2]


def test_an_ecdsa_key_is_an_error_of_its_pool_and_not_of_the_file(azure):
    assert the_fault(azure, {"ssh_key": "ecdsa-sha2-nistp256 AAAA"})[:2] == (Level.ERROR, "SSH key")


def test_placement_is_checked(azure):
    assert the_fault(azure, {"placement": "missing"})[:2] == (Level.ERROR, "placement.group")
    azure.server.add_sku("Standard_HB2", RdmaEnabled=True)
    assert "InfiniBand" in the_fault(azure, {"placement": "mpi"}, {"sizes": {"Standard_HB2": SIZE}})[2]
    azure.server.orchestration = "Uniform"
    assert "not Flexible" in the_fault(azure, {"placement": {"scale_set": "ib"}})[2]
    azure.server.placement["zones"] = ["1"]
    assert "only in zone 1" in the_fault(azure, {"placement": "mpi"})[2]
    azure.server.placement["location"] = "westus"
    assert "is in westus" in the_fault(azure, {"placement": "mpi"})[2]


def test_a_reservation_must_hold_the_pools_size_in_one_of_its_zones_and_needs_no_quota(azure):
    azure.server.usages["cores"] = 0
    azure.server.reservations = {(azure.size, "3"): 1}
    assert the_fault(azure, {"reservation": "prepaid"})[:2] == (Level.ERROR, "reservation")
    assert faults(azure, {"reservation": "prepaid", "zones": [2, 3]}) == []


def test_quotas_are_by_family_on_demand_and_one_for_all_spot(azure):
    azure.server.usages |= {"standardDFamily": 10, "lowPriorityCores": 0, "standardNFamily": 0}
    assert the_fault(azure)[1:] == (
        "quota standardDFamily",
        "it is 10, and the limits allow our VMs to take 200",
    )
    spot = {"markets": ["spot"], "sizes": {azure.size: SIZE}}
    assert the_fault(azure, pool=spot)[1] == "quota lowPriorityCores"


def test_the_roles_allow_just_what_the_driver_calls_and_only_read_beyond_its_group(azure):
    cloud = azure.connect(EVERYTHING)
    vms = cloud.launch(azure.request())
    assert cloud.console(vms[0]) == f"{vms[0].name} boots"
    azure.server.hidden = {vms[0].name}
    cloud.list_vms()
    azure.server.reservations = {(azure.size, azure.zone): 1}
    azure.connect({"reservation": "prepaid"}).launch(azure.request())
    azure.set_capacity(0)
    with pytest.raises(SoldOut):
        cloud.launch(azure.request())
    cloud.terminate(vms)
    # Azure demands these of a launch, for what it makes and names, though they are no calls of ours.
    implied = {action for action in rights.ON_GROUP if "/disks/" in action or "networkInterfaces" in action}
    implied.add("Microsoft.Compute/capacityReservationGroups/capacityReservations/deploy/action")
    for launch in (
        EVERYTHING,
        {"reservation": "prepaid"},
        {"image": f"{GALLERY_IMAGE}/versions/1.0.0", "placement": {"group": "mpi", "scale_set": "ib"}},
        {"image": "/SharedGalleries/g/Images/i", "placement": {"availability_set": "ib"}, "zones": None},
        {"image": "/CommunityGalleries/g/Images/i"},
    ):
        assert faults(azure, launch) == []
        driver = azure.connect(launch)
        implied |= {action for _, action in rights.on_linked(driver.settings, driver.launches[POOL])}
    calls = [
        sent for sent in azure.server.requests if "/providers/" in sent.path and PERMISSIONS not in sent.path
    ]
    assert {azure_description.find_operation(sent)[0] for sent in calls} == set(azure_description.OPERATIONS)
    in_group, beyond = set(), set()
    for sent in calls:
        namespace, *steps = sent.path.split("/providers/")[1].split("/")
        verb = {"GET": "read", "PUT": "write", "DELETE": "delete", "POST": "action"}[sent.method]
        (in_group if "/resourceGroups/" in sent.path else beyond).add(
            "/".join([namespace, *steps[::2], verb])
        )
    assert set(ROLES["azure-subscription-role"]) == beyond and all(
        action.endswith("/read") for action in beyond
    )
    assert {*ROLES["azure-role"], *ROLES["azure-linked-role"]} == in_group | implied
    assert set(ROLES["azure-role"]) == set(rights.ON_GROUP)
    assert set(ROLES["azure-role"]).isdisjoint(ROLES["azure-linked-role"])


def test_a_wrong_security_group_or_location_is_named(azure):
    launch = {"security_group": EVERYTHING["security_group"] + "-missing"}
    assert the_fault(azure, launch)[:2] == (Level.ERROR, "security_group")
    (fault,) = [each for each in azure.connect(location="eastsu").diagnose() if each.level is Level.ERROR]
    assert "`location`" in fault.cure
