"""Compute Engine's behaviour beyond the contract, against a stand-in checked against Google's API model."""

import json
from pathlib import Path

import pytest
import yaml

from nodemanager.clouds.catalog import CatalogRow
from nodemanager.model.errors import CloudError, Denied, SoldOut
from nodemanager.model.findings import Level
from nodemanager.model.vms import CLUSTER_TAG, VmState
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


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (503, "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS", SoldOut),
        (400, "IP_SPACE_EXHAUSTED", SoldOut),
        (403, "RESOURCE_OPERATION_RATE_EXCEEDED", SoldOut),
        (503, "INTERNAL_ERROR", SoldOut),
        (400, "SERVICE_ACCOUNT_ACCESS_DENIED", Denied),
    ],
)
def test_a_failed_operation_is_final(gce, status, code, kind):
    gce.server.operation_error = (status, code)
    with pytest.raises(kind, match=code):
        gce.connect().launch(gce.request())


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
    user = {
        "type": "authorized_user",
        "client_id": "a",
        "client_secret": "b",
        "token_uri": f"{gce.server.url}/token",
    }
    path = gce.key_file.with_name("application_default_credentials.json")
    path.write_text(json.dumps(user | {"refresh_token": "good-refresh-token"}))
    gce.connect().list_vms()
    assert [login.method for login in gce.server.calls("login")] == ["GET", "POST"]
    path.write_text(json.dumps(user | {"refresh_token": "revoked-token"}))
    with pytest.raises(Denied, match="invalid_grant") as caught:
        gce.connect().list_vms()
    assert "revoked-token" not in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"type": "external_account"}',
        '{"type": "service_account", "client_email": "a", "private_key": "b"}',
    ],
)
def test_a_bad_key_file_is_named(gce, text):
    gce.key_file.write_text(text)
    with pytest.raises(Denied, match=str(gce.key_file)):
        gce.connect().list_vms()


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


def test_the_role_has_a_permission_for_each_method_called_and_none_to_spare(gce):
    cloud = gce.connect(EVERYTHING)
    vms = cloud.launch(gce.request())
    assert cloud.console(vms[0]) == f"{vms[0].name} boots\n"
    cloud.terminate(vms)
    cloud.diagnose()
    gce.connect({"image": "slurm"}).diagnose()
    gce.connect(pool=ON_SPOT).catalog()
    called = {
        gce_description.find_method(sent)[0]["id"] for sent in gce.server.requests if sent.path != "/token"
    }
    needed = {name.replace("aggregatedList", "list").replace("bulkInsert", "create") for name in called}
    needed.remove("cloudbilling.services.skus.list")  # The price list is public.
    role = yaml.safe_load((Path(__file__).parents[2] / "config/gce-role.yaml").read_text())
    of_a_launch = ("use", "set")
    granted = {
        name for name in role["includedPermissions"] if not name.split(".")[-1].startswith(of_a_launch)
    }
    assert granted == needed | {"compute.disks.create"}
