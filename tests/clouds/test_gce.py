"""Compute Engine's behaviour beyond the contract, against a stand-in checked against Google's API model."""

import json
from pathlib import Path

import pytest
import yaml

from nodemanager.clouds.catalog import CatalogRow
from nodemanager.clouds.gce.driver import STATES
from nodemanager.model.errors import CloudError, Denied, QuotaReached, SoldOut, Throttled
from nodemanager.model.findings import Level
from nodemanager.model.vms import CLUSTER_TAG, ReasonCode, VmState
from nodemanager.testing.contract import ids, names, unknown_outcome
from tests.support import gce_description, gce_stand_in
from tests.support.gce_stand_in import PROJECT, REGION
from tests.support.stand_in import THROTTLE, Request

EVERYTHING = {
    "instance_template": "node",
    "subnetwork": "cluster",
    "public_ip": True,
    "network_tags": ["compute"],
    "service_account": "node@example.iam.gserviceaccount.com",
    "disk": "100GiB",
    "disk_type": "pd-ssd",
    "local_ssds": 2,
    "accelerator": "nvidia-tesla-t4",
    "labels": {"team": "genomics"},
}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("instances/bulkInsert", {"count": 2}),
        ("instances/bulkInsert", {"instanceProperties": {"label": {}}}),
        ("instances/bulkInsert", {"instanceProperties": {"scheduling": {"provisioningModel": "Spot"}}}),
        ("instances/bulkInsert?requestID=1", {"count": "2"}),
        ("instances/bulkCreate", {"count": "2"}),
    ],
)
def test_googles_description_refuses_mistakes(path, body):
    request = Request("POST", f"/compute/v1/projects/{PROJECT}/zones/{REGION}-a/{path}", {}, json.dumps(body))
    with pytest.raises(AssertionError):
        gce_description.check_request(request)


def test_a_batch_is_one_call_with_every_setting(gce):
    sizes = {gce.size: {"cpus": 2, "memory": "8GiB", "gpus": 2, "price": 1}}
    cloud, request = gce.connect(EVERYTHING, {"sizes": sizes}), gce.request(20, spot=True)
    assert len(cloud.launch(request)) == 20
    assert {vm.spot for vm in cloud.list_vms()} == {True}
    (sent,) = gce.server.calls("launch")
    properties = sent.json["instanceProperties"]
    assert sent.json["sourceInstanceTemplate"] == f"projects/{PROJECT}/global/instanceTemplates/node"
    assert [disk["autoDelete"] for disk in properties["disks"]] == [True] * 3
    assert properties["disks"][0]["initializeParams"]["diskSizeGb"] == "100"
    assert properties["guestAccelerators"] == [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 2}]
    assert properties["scheduling"]["instanceTerminationAction"] == "DELETE"
    assert properties["scheduling"]["onHostMaintenance"] == "TERMINATE"
    assert {"key": "startup-script", "value": cloud.boot_script(request)} in properties["metadata"]["items"]


def test_a_template_keeps_its_own_disks_and_network(gce):
    gce.connect({"image": None, "instance_template": "node"}).launch(gce.request())
    assert (
        not {"disks", "networkInterfaces"} & gce.server.calls("launch")[0].json["instanceProperties"].keys()
    )


def test_a_slow_operation_is_unknown_and_a_replay_takes_it_up(gce):
    request = gce.request(2)
    gce.server.polls_until_done = 10**6
    unknown_outcome(gce.connect(timeout=0.5).launch, request)
    gce.server.polls_until_done = 0
    assert names(gce.connect().launch(request)) == request.names
    assert len(gce.server.operations) == 1


@pytest.mark.parametrize("kind", ["compute.zoneOperations.get", "compute.instances.list"])
def test_a_refusal_after_acceptance_does_not_claim_that_nothing_changed(gce, kind):
    gce.server.inject(kind, THROTTLE)
    unknown_outcome(gce.connect().launch, gce.request())


def test_a_replay_that_google_has_forgotten_finds_the_vms(gce):
    request = gce.request(2)
    first = gce.connect().launch(request)
    gce.server.operations.clear()
    assert ids(gce.connect().launch(request)) == ids(first)


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize(
    ("status", "code", "message", "kind"),
    [
        (503, "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS", "no", SoldOut),
        (400, "IP_SPACE_EXHAUSTED", "no", SoldOut),
        (400, "UNSUPPORTED_OPERATION", "Machine type with name 'a' does not exist in zone 'b'.", SoldOut),
        (403, "QUOTA_EXCEEDED", "Quota 'N2_CPUS' exceeded.", QuotaReached),
        (403, "RESOURCE_OPERATION_RATE_EXCEEDED", "no", Throttled),
        (503, "INTERNAL_ERROR", "no", Denied),
        (400, "SERVICE_ACCOUNT_ACCESS_DENIED", "no", Denied),
    ],
)
def test_a_failed_operation_is_classed_by_its_cause(gce, status, code, message, kind, hidden):
    gce.server.operation_error, gce.server.hides_causes = (status, code, message), hidden
    with pytest.raises(kind, match=f"{code}: {message}"):
        gce.connect().launch(gce.request())


def test_a_cause_that_may_not_be_read_is_no_shortage_and_the_permission_is_named(gce):
    gce.server.capacity, gce.server.hides_causes = 0, True
    gce.server.lacking = {"compute.zoneOperations.list"}
    with pytest.raises(Denied, match=r"VM_MIN_COUNT_NOT_REACHED.*compute\.zoneOperations\.list"):
        gce.connect().launch(gce.request())


def test_a_launch_that_failed_on_a_rate_limit_can_be_repeated_even_across_a_restart(gce):
    cloud, request = gce.connect(), gce.request(2)
    gce.server.operation_error = (403, "RESOURCE_OPERATION_RATE_EXCEEDED", "slow down")
    with pytest.raises(Throttled):
        cloud.launch(request)
    gce.server.operation_error = None
    assert names(cloud.launch(request)) == names(gce.connect().launch(request)) == request.names
    assert gce.count() == 2


def test_a_machine_type_that_a_zone_lacks_is_sold_out_there(gce):
    gce.server.absent = {(gce.zone, gce.size)}
    with pytest.raises(SoldOut, match="does not exist in zone"):
        gce.connect().launch(gce.request())


def test_every_status_in_googles_description_is_mapped():
    statuses = gce_description.document()["schemas"]["Instance"]["properties"]["status"]["enum"]
    assert STATES.keys() == set(statuses)
    assert not {VmState.UNKNOWN, VmState.TERMINATED} & set(STATES.values())


@pytest.mark.parametrize("status", ["PENDING_STOP", "REPAIRING"])
def test_a_vm_that_may_still_have_jobs_is_not_called_stopped(gce, status):
    gce.server.add("vm", {CLUSTER_TAG: gce.cluster}, status=status)
    assert [vm.state for vm in gce.connect().list_vms()] == [VmState.RUNNING]


def test_a_vm_that_google_stopped_says_why_at_the_cost_of_one_call(gce):
    cloud = gce.connect()
    taken, broken, _ = names(cloud.launch(gce.request(3)))
    cloud.list_vms()
    gce.server.stop_vm(taken, "preempted", "Instance was preempted.")
    gce.server.stop_vm(broken, "hostError", "Instance terminated\nby Compute Engine.")
    for _ in range(2):
        assert [(vm.reason, vm.reason_code) for vm in cloud.list_vms()] == [
            ("compute.instances.preempted: Instance was preempted.", ReasonCode.RECLAIMED),
            ("compute.instances.hostError: Instance terminated by Compute Engine.", ReasonCode.OTHER),
            ("", ReasonCode.OTHER),
        ]
    assert len(gce.server.calls("compute.zoneOperations.list")) == 1


@pytest.mark.parametrize(
    ("lacking", "started"), [({"compute.zoneOperations.list"}, "2000-01-01"), (set(), "2999-01-01")]
)
def test_the_status_message_stands_in_for_an_event_that_is_hidden_or_from_an_earlier_run(
    gce, lacking, started
):
    gce.server.add("vm", {CLUSTER_TAG: gce.cluster}, statusMessage="Stopped.", lastStartTimestamp=started)
    gce.server.stop_vm("vm", "preempted", "Instance was preempted.")
    gce.server.lacking = lacking
    (vm,) = gce.connect().list_vms()
    assert (vm.state, vm.reason, vm.reason_code) == (VmState.STOPPED, "Stopped.", ReasonCode.OTHER)


def test_after_the_listing_of_all_regions_has_failed_our_zones_are_asked(gce):
    gce.server.add("dropped-zone", {CLUSTER_TAG: gce.cluster}, f"{REGION}-f")
    cloud = gce.connect()
    gce.server.inject("list", gce_stand_in.error(503, "backendError"))
    unknown_outcome(cloud.list_vms)
    assert names(cloud.list_vms()) == ["dropped-zone"]
    assert ["aggregated" in sent.path for sent in gce.server.calls("list")] == [True] + [False] * 4
    gce.server.unreachable_zones = [f"{REGION}-c"]
    unknown_outcome(cloud.list_vms)
    gce.server.unreachable_zones, gce.server.lacking = [], {"compute.regions.get"}
    assert names(cloud.list_vms()) == ["dropped-zone"]


def test_only_our_region_is_listed_and_all_of_it_must_answer(gce):
    gce.server.add("dropped-zone", {CLUSTER_TAG: gce.cluster}, f"{REGION}-f", status="TERMINATED")
    gce.server.add("elsewhere", {CLUSTER_TAG: gce.cluster}, "europe-west1-b")
    gce.server.unreachable_zones = ["asia-east1-b"]
    cloud = gce.connect()
    assert [(vm.name, vm.state) for vm in cloud.list_vms()] == [("dropped-zone", VmState.STOPPED)]
    gce.server.unreachable_zones = [f"{REGION}-c"]
    with pytest.raises(CloudError, match=f"{REGION}-c"):
        cloud.list_vms()


def test_a_zone_outside_the_region_is_never_launched_in(gce):
    cloud = gce.connect({"zones": "europe-west1-b", "subnetwork": "missing"})
    with pytest.raises(Denied, match="not a zone of"):
        cloud.launch(gce.request(zone="europe-west1-b"))
    errors = [finding.subject.split()[0] for finding in cloud.diagnose() if finding.level is Level.ERROR]
    assert (errors, gce.count()) == (["zone", "subnet"], 0)


def test_a_protected_vm_holds_up_no_other(gce):
    cloud = gce.connect()
    vms = cloud.launch(gce.request(20))
    gce.server.vms[vms[0].name]["deletionProtection"] = True
    with pytest.raises(Denied, match="protected"):
        cloud.terminate(vms)
    assert list(gce.server.vms) == [vms[0].name]


ON_SPOT = {"sizes": None, "catalog": {}, "markets": ["spot", "on_demand"]}


def test_a_plain_machine_type_costs_the_sum_of_its_parts(gce):
    gce.set_page_size(4)
    cloud = gce.connect(pool=ON_SPOT)
    assert cloud.catalog().rows == [
        CatalogRow("a2-ultragpu-1g", 12, 6, 174080, 1, 375, None, "x86_64", "a100"),
        CatalogRow("c4a-standard-4", 4, 4, 16384, 0, 0, 0.16, "arm64"),
        CatalogRow("e2-micro", 2, 1, 1024, 0, 0, None, "x86_64"),
        CatalogRow("g2-standard-4", 4, 2, 16384, 1, 0, 1.648, "x86_64", "l4", 0.256),
        CatalogRow("n2-standard-2", 2, 1, 8192, 0, 0, 0.092, "x86_64", None, 0.028, 0.15),
    ]
    assert cloud.catalog().rows[-1].interruptions == 0.15
    assert len(gce.server.calls("compute.advice.capacityHistory")) == 2, "once a day for each spot size"


def test_prices_do_without_preemption_rates_and_sizes_without_the_billing_api(gce):
    gce.server.inject("compute.advice.capacityHistory", gce_stand_in.error(403, "forbidden"), times=2)
    catalog = gce.connect(pool=ON_SPOT).catalog()
    assert (catalog.failure, catalog.rows[-1].spot_price, catalog.rows[-1].interruptions) == ("", 0.028, None)
    gce.server.inject("cloudbilling.services.skus.list", gce_stand_in.error(403, "accessNotConfigured"))
    catalog = gce.connect().catalog()
    assert catalog.bundled and "accessNotConfigured" in catalog.failure
    assert catalog.rows[-1].price == pytest.approx(0.097, rel=0.02)


def test_the_role_has_each_permission_that_the_calls_need_and_none_to_spare(gce):
    gce.server.reserve(gce.zone, "paid", gce.size, 1)
    cloud = gce.connect(EVERYTHING | {"placement": "close", "reservation": "paid"})
    vms = cloud.launch(gce.request())
    assert cloud.console(vms[0]) == f"{vms[0].name} boots\n"
    gce.server.stop_vm(vms[0].name, "hostError", "")
    cloud.terminate(cloud.list_vms())
    cloud.diagnose()
    gce.connect({"image": "slurm"}).diagnose()
    gce.connect(pool=ON_SPOT).catalog()
    calls = [sent for sent in gce.server.requests if gce.server.kind(sent) != "login"]
    role = yaml.safe_load((Path(__file__).parents[2] / "config/gce-role.yaml").read_text())
    assert set(role["includedPermissions"]) == set().union(*map(gce_stand_in.permissions, calls))
    tested = gce.server.calls("cloudresourcemanager.projects.testIamPermissions")[0].json["permissions"]
    assert gce_stand_in.permissions(gce.server.calls("launch")[0]) <= set(tested)
    assert set(tested) <= set(role["includedPermissions"])
