"""What `doctor` finds on Compute Engine."""

from pathlib import Path

import pytest
import yaml

from nodemanager.model.findings import Level
from tests.clouds.rigs import POOL
from tests.support.gce_stand_in import REGION, error
from tests.support.stand_in import Response

OTHER_ZONE = f"{REGION}-a"
SIZE = {"cpus": 2, "memory": "1GiB", "price": 1, "spot_price": 0.5}
EVERYTHING = {
    "instance_template": "node",
    "subnetwork": "cluster",
    "service_account": "node@example.iam.gserviceaccount.com",
    "accelerator": "nvidia-tesla-t4",
    "placement": {"group": "close", "rdma_subnetworks": "rdma"},
    "reservation": "paid",
}


def faults(gce, launch=None, pool=None):
    found = [each for each in gce.connect(launch, pool).diagnose() if each.level is not Level.OK]
    assert all(each.cure for each in found)
    return found


def only_fault(gce, launch=None, pool=None):
    (found,) = faults(gce, launch, pool)
    return f"{found.level} {found.subject}: {found.message}. {found.cure}"


def test_a_sound_pool_with_every_setting_passes_and_nothing_is_changed(gce):
    for zone in gce.launch["zones"]:
        gce.server.reserve(zone, "paid", gce.size, 1)
    assert faults(gce, EVERYTHING) == []
    written = {sent.path.split(":")[-1] for sent in gce.server.requests if sent.method != "GET"}
    assert written == {"/token", "testIamPermissions"}


def test_no_reply_makes_doctor_raise(gce):
    gce.connect(EVERYTHING).diagnose()
    kinds = {gce.server.kind(sent) for sent in gce.server.requests} - {"login", "list"}
    junk = dict.fromkeys(
        ("properties", "permissions", "quotas", "guestOsFeatures", "groupPlacementPolicy"), 1
    )
    for reply in (Response(200, "[]"), Response(200, junk), Response(500)):
        gce.heal()
        for kind in kinds:
            gce.server.inject(kind, reply, times=20)
        assert {"permissions", "quotas"} <= {each.subject for each in faults(gce, EVERYTHING)}


def test_a_size_that_one_zone_lacks_is_a_warning_and_one_that_all_lack_an_error(gce):
    gce.server.absent = {(OTHER_ZONE, gce.size)}
    assert only_fault(gce).startswith(f"warning offers of pool {POOL}: {gce.size}: not sold in {OTHER_ZONE}")
    gce.server.absent.add((gce.zone, gce.size))
    assert faults(gce)[0].level is Level.ERROR


def test_hundreds_of_sizes_cost_no_more_calls_or_findings(gce):
    faults(gce)
    for_one = len(gce.server.requests)
    found = faults(gce, pool={"sizes": {f"n2-custom-{n}": SIZE for n in range(300)}})
    assert (len(gce.server.requests), len(found)) == (2 * for_one, 2)


@pytest.mark.parametrize(("others", "level"), [({}, "error"), ({"n2-standard-2": SIZE}, "warning")])
def test_sizes_must_have_the_architecture_of_the_image_even_a_templates(gce, others, level):
    disk = {"boot": True, "autoDelete": True, "initializeParams": {"sourceImage": "global/images/slurm"}}
    gce.server.template = {"disks": [disk]}
    gce.server.quotas["PREEMPTIBLE_CPUS"] = 10_000
    for launch in (None, {"image": None, "instance_template": "node"}):
        found = only_fault(gce, launch, {"sizes": {"c4a-standard-4": SIZE, **others}, "markets": ["spot"]})
        assert found.startswith(f"{level} offers") and "c4a-standard-4: cannot run the image" in found


@pytest.mark.parametrize(
    ("launch", "feature"),
    [
        ({"placement": "close"}, "GVNIC"),
        ({"extra": {"shieldedInstanceConfig": {"enableSecureBoot": True}}}, "UEFI_COMPATIBLE"),
        ({"extra": {"confidentialInstanceConfig": {"enableConfidentialCompute": True}}}, "SEV_CAPABLE"),
        ({"extra": {"confidentialInstanceConfig": {"confidentialInstanceType": "TDX"}}}, "TDX_CAPABLE"),
    ],
)
def test_the_image_must_have_the_features_that_the_settings_need(gce, launch, feature):
    gce.server.image = {}
    assert f"--guest-os-features={feature}" in only_fault(gce, launch)
    gce.server.image = {"guestOsFeatures": [{"type": feature}]}
    assert faults(gce, launch) == []


@pytest.mark.parametrize(
    ("dial", "value", "words"),
    [
        ("template", {"disks": [{"initializeParams": {}}]}, "would outlive its VM"),
        ("template", {"scheduling": {"provisioningModel": "SPOT"}}, "is for spot VMs"),
        ("policy", {"groupPlacementPolicy": {"availabilityDomainCount": 2}}, "not a compact"),
        ("policy", {"groupPlacementPolicy": {"collocation": "COLLOCATED", "vmCount": 4}}, "exactly 4"),
        ("policy", {"status": "INVALID"}, "is INVALID"),
        ("absent", {(OTHER_ZONE, "nvidia-tesla-t4")}, "warning accelerator"),
    ],
)
def test_an_unfit_resource_is_named(gce, dial, value, words):
    setattr(gce.server, dial, value)
    assert words in only_fault(gce, EVERYTHING | {"image": None, "reservation": None})


@pytest.mark.parametrize(
    ("size", "more", "words"),
    [
        ("c2-standard-60", {}, "only the size c2-standard-60"),
        ("n2-standard-2", {"specificReservationRequired": False}, "--require-specific-reservation"),
        ("n2-standard-2", {"deploymentType": "DENSE"}, "reservation_bound"),
    ],
)
def test_an_unfit_reservation_is_named(gce, size, more, words):
    gce.server.reserve(gce.zone, "paid", size, 1, **more)
    assert words in only_fault(gce, {"reservation": "projects/owner/reservations/paid", "zones": gce.zone})
    assert "/projects/owner/zones/" in gce.server.calls("compute.reservations.get")[0].path


def test_a_reservation_must_be_in_one_of_the_zones(gce):
    assert only_fault(gce, {"reservation": "paid"}).startswith("error reservation")
    gce.server.reserve(gce.zone, "paid", gce.size, 1)
    assert only_fault(gce, {"reservation": "paid"}).startswith("warning reservation")


@pytest.mark.parametrize(
    ("permission", "launch", "level"),
    [
        ("compute.instances.delete", None, "error"),
        ("compute.zoneOperations.list", None, "warning"),
        ("compute.subnetworks.use", None, "warning"),
        ("compute.resourcePolicies.use", {"placement": "close"}, "error"),
        ("iam.serviceAccounts.actAs", {"service_account": "node@example.com"}, "error"),
    ],
)
def test_a_lacking_permission_is_named_if_a_pool_needs_it(gce, permission, launch, level):
    gce.server.lacking = {permission}
    found = only_fault(gce, launch)
    assert found.startswith(level) and permission in found
    assert bool(faults(gce)) == (launch is None)


def test_a_condition_for_another_cluster_is_found(gce):
    gce.server.inject("compute.instances.getSerialPortOutput", error(403, "forbidden"))
    assert f"start with {gce.cluster}-" in only_fault(gce)


def test_the_shipped_condition_is_for_the_examples_cluster():
    config = Path(__file__).parents[2] / "config"
    condition, example = (
        yaml.safe_load((config / f"gce{end}.yaml").read_text()) for end in ("-condition", "")
    )
    assert f'.startsWith("{example["cluster"]}-")' in condition["expression"]


def test_each_offer_counts_against_the_quotas_of_its_series_and_gpus(gce):
    gce.server.quotas = dict.fromkeys(("CPUS", "N2_CPUS", "NVIDIA_L4_GPUS", "NVIDIA_T4_GPUS"), 8)
    gce.server.project_quotas = {"GPUS_ALL_REGIONS": 0, "CPUS_ALL_REGIONS": -1}
    with_gpu = SIZE | {"gpus": 1}
    sizes = {"n2-standard-2": SIZE, "g2-standard-4": with_gpu, "n1-standard-2": with_gpu}
    quotas = gce.connect({"accelerator": "nvidia-tesla-t4"}, {"sizes": sizes}).read_quotas()
    assert {quota.name: {key.size: n for key, n in quota.takes.items()} for quota in quotas} == {
        "CPUS": {"n1-standard-2": 2},
        "N2_CPUS": {"n2-standard-2": 2},
        "NVIDIA_L4_GPUS": {"g2-standard-4": 1},
        "NVIDIA_T4_GPUS": {"n1-standard-2": 1},
        "GPUS_ALL_REGIONS": {"g2-standard-4": 1, "n1-standard-2": 1},
    }


@pytest.mark.parametrize(("preemptible", "quota"), [(0, "N2_CPUS"), (24, "PREEMPTIBLE_CPUS")])
def test_spot_counts_against_the_preemptible_quota_once_there_is_one(gce, preemptible, quota):
    gce.server.quotas = {"N2_CPUS": 8, "PREEMPTIBLE_CPUS": preemptible}
    found = only_fault(gce, pool={"sizes": {gce.size: SIZE}, "markets": ["spot"]})
    assert found.startswith(f"warning quota {quota}:") and "take 200" in found


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ({"Team": "bio"}, "Team: bio"),
        ({"team": "bio lab"}, "team: bio lab"),
        ({"1st": "a"}, "1st: a"),
        ({f"l{n}": "" for n in range(59)}, "58 labels"),
    ],
)
def test_a_label_that_google_refuses_is_an_error_of_its_pool_and_not_of_the_file(gce, labels, words):
    found = only_fault(gce, {"labels": labels})
    assert found.startswith("error labels") and words in found


def test_labels_may_be_empty_or_in_other_alphabets(gce):
    assert faults(gce, {"labels": {"équipe": "生物", "flag": ""}}) == []


@pytest.mark.parametrize(
    ("launch", "warned"),
    [
        ({"placement": "close"}, True),
        ({"placement": {"group": "close", "fast_network": False}}, False),
        ({"placement": "close", "extra": {"networkPerformanceConfig": None}}, False),
    ],
)
def test_tier_1_networking_is_a_warning_since_it_is_billed(gce, launch, warned):
    found = faults(gce, launch, {"sizes": {"n2-standard-32": SIZE, gce.size: SIZE}})
    assert any("Tier_1 networking for n2-standard-32, which" in each.message for each in found) == warned


def test_a_quota_that_the_api_does_not_give_is_named_with_what_it_must_allow(gce):
    gce.server.image = {}
    found = only_fault(gce, pool={"sizes": {"c4a-standard-4": SIZE}})
    assert found.startswith("warning quota C4A_CPUS: not checked") and "take 200" in found


@pytest.mark.parametrize(
    ("market", "name", "limit"),
    [("spot", "PREEMPTIBLE_NVIDIA_H100_GPUS", 8), ("on_demand", "NVIDIA_H100_GPUS", None)],
)
def test_only_spot_h100s_have_their_quota_in_the_api(gce, market, name, limit):
    gce.server.quotas = {"PREEMPTIBLE_NVIDIA_H100_GPUS": 8}
    pool = {"sizes": {"a3-highgpu-1g": SIZE | {"gpus": 1}}, "markets": [market]}
    quotas = gce.connect({"accelerator": "nvidia-h100-80gb"}, pool).read_quotas()
    assert [(quota.name, quota.limit) for quota in quotas if quota.takes] == [(name, limit)]


def test_a_custom_machine_type_is_sold_where_its_series_is(gce):
    for size, levels in (
        ("n2-custom-6-8192", {Level.WARNING}),
        ("n9-custom-6-8192", {Level.WARNING, Level.ERROR}),
    ):
        found = faults(gce, pool={"sizes": {size: SIZE}})
        assert {each.level for each in found} == levels
        assert not any(each.subject.startswith("quota") for each in found)
