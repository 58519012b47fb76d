"""What a launch asks of Compute Engine: scheduling, templates, placement, reservations and `extra`."""

from dataclasses import replace

import pytest

from nodemanager.model.errors import Denied, InputError, QuotaReached, SoldOut
from nodemanager.model.vms import POOL_TAG
from nodemanager.testing.contract import names
from tests.clouds.rigs import POOL
from tests.support.gce_stand_in import PROJECT, REGION

SUBNETWORKS = f"projects/{PROJECT}/regions/{REGION}/subnetworks"
FROM_TEMPLATE = {"image": None, "instance_template": "node"}


def sent(gce, launch=None, size="n2-standard-2", spot=False):
    """Launch a VM, and return the `instanceProperties` that Google got."""
    gce.size = size
    gce.connect(launch).launch(gce.request(spot=spot))
    return gce.server.calls("launch")[-1].json["instanceProperties"]


@pytest.mark.parametrize(
    ("size", "policy"),
    [
        ("e2-standard-2", None),
        ("z3-highmem-14-standardlssd", None),
        ("h3-standard-88", "TERMINATE"),
        ("h4d-highmem-192", "TERMINATE"),
        ("c3-highcpu-192-metal", "TERMINATE"),
        ("g2-standard-4", "TERMINATE"),
    ],
)
def test_only_machine_types_that_cannot_migrate_are_told_to_terminate(gce, size, policy):
    assert sent(gce, size=size)["scheduling"].get("onHostMaintenance") == policy


def test_only_a_spot_vm_asks_for_time_to_drain(gce):
    assert sent(gce, spot=True)["scheduling"]["preemptionNoticeDuration"] == {"seconds": "120"}
    assert sent(gce)["scheduling"] == {"provisioningModel": "STANDARD"}


@pytest.mark.parametrize(("limit", "refusal"), [("capacity", SoldOut), ("quota", QuotaReached)])
def test_a_wide_job_gets_all_its_vms_in_one_call_or_none(gce, limit, refusal):
    cloud = gce.connect()
    setattr(gce.server, limit, 599)
    with pytest.raises(refusal):
        cloud.launch(replace(gce.request(600), least=600))
    assert gce.count() == 0
    setattr(gce.server, limit, 600)
    assert len(cloud.launch(replace(gce.request(600), least=600))) == 600
    assert len(gce.server.calls("launch")) == 2


def test_a_templates_metadata_is_kept_but_for_its_script_and_our_tags(gce):
    theirs = {"enable-oslogin": "TRUE", "startup-script": "a", "startup-script-url": "b", POOL_TAG: "c"}
    gce.server.template = {"metadata": {"items": [{"key": k, "value": v} for k, v in theirs.items()]}}
    metadata = {item["key"]: item["value"] for item in sent(gce, FROM_TEMPLATE)["metadata"]["items"]}
    assert (metadata["enable-oslogin"], metadata[POOL_TAG]) == ("TRUE", POOL)
    assert "slurmd" in metadata["startup-script"] and "startup-script-url" not in metadata


def test_a_public_address_leaves_a_vm_in_its_templates_networks(gce):
    filled_in = {"kind": "compute#networkInterface", "name": "nic0"}
    gce.server.template = {"networkInterfaces": [{"subnetwork": "a", **filled_in}, {"subnetwork": "b"}]}
    assert sent(gce, FROM_TEMPLATE | {"public_ip": True})["networkInterfaces"] == [
        {"subnetwork": "a", "accessConfigs": [{"type": "ONE_TO_ONE_NAT"}]},
        {"subnetwork": "b"},
    ]


@pytest.mark.parametrize(
    ("theirs", "spot", "ours"),
    [
        ("FLEX_START", False, "FLEX_START"),
        ("RESERVATION_BOUND", False, "RESERVATION_BOUND"),
        ("SPOT", False, "STANDARD"),
        ("FLEX_START", True, "SPOT"),
    ],
)
def test_a_template_may_choose_any_provisioning_model_but_the_market(gce, theirs, spot, ours):
    gce.server.template = {"scheduling": {"provisioningModel": theirs}}
    launch = {"instance_template": f"projects/{PROJECT}/regions/{REGION}/instanceTemplates/node"}
    assert sent(gce, launch, spot=spot)["scheduling"]["provisioningModel"] == ours


def test_a_missing_template_is_denied_before_any_launch(gce):
    with pytest.raises(Denied, match="instanceTemplates/missing"):
        gce.connect({"instance_template": "missing"}).launch(gce.request())
    assert not gce.server.calls("launch")


@pytest.mark.parametrize(
    ("placement", "size", "nic", "tier_1"),
    [
        ("close", "c2-standard-60", "GVNIC", True),
        ("close", "n2d-standard-32", "GVNIC", False),
        ("close", "c3d-standard-30", "GVNIC", True),
        ("close", "z3-highmem-44-highlssd", "GVNIC", True),
        ("close", "c4-standard-96-lssd", "GVNIC", False),
        ("close", "c4-standard-288-lssd", "GVNIC", True),
        ("close", "h3-standard-88", "GVNIC", False),
        ("close", "c3-standard-192-metal", None, True),
        ({"group": "close", "fast_network": False}, "c2-standard-60", None, False),
    ],
)
def test_placement_brings_the_fast_network_that_the_size_has(gce, placement, size, nic, tier_1):
    properties = sent(gce, {"placement": placement}, size)
    assert properties["resourcePolicies"] == ["close"]
    assert properties["scheduling"]["onHostMaintenance"] == "TERMINATE"
    assert properties["networkInterfaces"][0].get("nicType") == nic
    assert ("networkPerformanceConfig" in properties) == tier_1


@pytest.mark.parametrize(("size", "kind"), [("h4d-standard-192", "IRDMA"), ("a4-highgpu-8g", "MRDMA")])
def test_each_rdma_subnetwork_gets_an_interface_of_the_sizes_kind(gce, size, kind):
    placement = {"group": "close", "rdma_subnetworks": ["r0", "r1"]}
    assert sent(gce, {"placement": placement}, size)["networkInterfaces"][1:] == [
        {"subnetwork": f"{SUBNETWORKS}/{name}", "nicType": kind} for name in ("r0", "r1")
    ]


def test_vms_go_only_into_the_reservation_and_a_full_one_is_sold_out(gce):
    gce.server.reserve(gce.zone, "paid", gce.size, 2)
    cloud, request = gce.connect({"reservation": "paid"}), gce.request(3)
    assert names(cloud.launch(request)) == request.names[:2]
    with pytest.raises(SoldOut, match="reservation 'paid'"):
        cloud.launch(gce.request())
    with pytest.raises(Denied, match="'other' does not exist"):
        gce.connect({"reservation": "other"}).launch(gce.request())


def test_a_shared_dense_reservation_is_named_by_its_project_and_binds_the_vm(gce):
    gce.server.reserve(gce.zone, "paid", gce.size, 1)
    properties = sent(gce, {"reservation": "projects/owner/reservations/paid", "reservation_bound": True})
    assert properties["reservationAffinity"]["values"] == ["projects/owner/reservations/paid"]
    assert properties["scheduling"]["provisioningModel"] == "RESERVATION_BOUND"


def test_extra_is_applied_last(gce):
    scheduling = {"onHostMaintenance": "MIGRATE", "automaticRestart": None}
    properties = sent(gce, {"placement": "close", "extra": {"scheduling": scheduling, "canIpForward": True}})
    assert properties["scheduling"] == {"provisioningModel": "STANDARD", "onHostMaintenance": "MIGRATE"}
    assert properties["canIpForward"] is True


@pytest.mark.parametrize(
    ("launch", "words"),
    [
        ({"extra": {"labels": {"team": "a"}}}, "launch.labels"),
        ({"extra": {"metadata": {"items": []}}}, "instance_template"),
        ({"extra": {"disks": []}}, "launch.disk"),
        ({"extra": {"machine_type": "a"}}, "sizes"),
        ({"extra": {"scheduling": None}}, "markets"),
        ({"extra": {"scheduling": {"provisioningModel": "SPOT"}}}, "markets"),
        ({"extra": {"instanceProperties": {"canIpForward": True}}}, "directly under"),
        ({"extra": {"resourcePolicies": []}, "placement": "close"}, "drop `placement`"),
        ({"extra": {"reservationAffinity": {"key": "a"}}, "reservation": "paid"}, "drop `reservation`"),
        ({"reservation_bound": True}, "needs `reservation`"),
        ({"placement": "regions/r/resourcePolicies/close"}, "not its path"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_cure(gce, launch, words):
    with pytest.raises(InputError, match=words):
        gce.settings(launch)
