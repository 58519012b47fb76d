"""EC2's behaviour beyond the contract, against moto."""

import gzip
import json
import sys
from base64 import b64decode
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

import botocore.session
import pytest
import yaml
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from nodemanager.clouds.catalog import CatalogRow
from nodemanager.clouds.catalog_refresher import CatalogRefresher
from nodemanager.clouds.ec2 import PROVIDER, Ec2Settings, credentials, instances
from nodemanager.clouds.ec2.services import Services
from nodemanager.model.errors import CloudError, Denied, QuotaReached, SoldOut, Throttled
from nodemanager.model.findings import Level
from nodemanager.model.vms import CLUSTER_TAG, Joining, ReasonCode, VmState
from nodemanager.testing.contract import ids, names, unknown_outcome
from tests.clouds.rigs import POOL
from tests.support.ec2_proxy import Ec2Proxy, api_model, error, service_of
from tests.support.stand_in import LOSE, Response


@pytest.fixture
def everything(ec2):
    """Return launch settings that use every key."""
    client = ec2.moto.client
    client.create_launch_template(
        LaunchTemplateName=ec2.cluster, LaunchTemplateData={"ImageId": ec2.moto.image}
    )
    ec2.moto.connect("iam").create_instance_profile(InstanceProfileName=ec2.cluster)
    return {
        "launch_template": ec2.cluster,
        "subnets": ec2.moto.subnets[:2],
        "security_groups": client.create_security_group(GroupName=ec2.cluster, Description="-")["GroupId"],
        "instance_profile": ec2.cluster,
        "key_name": "admin",
        "disk": "100GiB",
        "tags": {"team": "a&b=c d"},
    }


def described(ec2, vm):
    return ec2.moto.client.describe_instances(InstanceIds=[vm.id])["Reservations"][0]["Instances"][0]


def access_key(ec2):
    return ec2.server.requests[-1].headers["Authorization"].split("Credential=")[1].split("/")[0]


def test_stock_moto_starts_a_whole_batch_from_an_image_alone(ec2):
    cloud = ec2.connect({"image": "ami-0123456789abcdef0"}, endpoint=ec2.moto.url)
    request = replace(ec2.request(3), least=3)
    started = cloud.launch(request)
    assert names(started) == names(cloud.list_vms()) == names(ec2.moto.instances()) == request.names
    assert ec2.moto.user_data(started[0].id) == cloud.boot_script(request)
    assert "Linux version" in cloud.console(started[0])


def test_every_launch_setting_reaches_the_instance(ec2, everything):
    cloud = ec2.connect(everything)
    (vm,) = cloud.launch(ec2.request(spot=True, zone=everything["subnets"][1]))
    instance = described(ec2, vm)
    assert [(found.zone, found.spot) for found in cloud.list_vms()] == [(everything["subnets"][1], True)]
    options = instance["MetadataOptions"]
    assert (options["HttpTokens"], options["HttpPutResponseHopLimit"]) == ("required", 2)
    assert [group["GroupId"] for group in instance["SecurityGroups"]] == [everything["security_groups"]]
    assert (instance["KeyName"], instance["IamInstanceProfile"]["Arn"].split("/")[-1]) == (
        "admin",
        ec2.cluster,
    )
    tags = {tag["Key"]: tag["Value"] for tag in instance["Tags"]}
    assert (tags["team"], tags["Name"], tags["aws:ec2launchtemplate:version"]) == ("a&b=c d", vm.name, "1")
    (disk,) = instance["BlockDeviceMappings"]
    (volume,) = ec2.moto.client.describe_volumes(VolumeIds=[disk["Ebs"]["VolumeId"]])["Volumes"]
    assert (volume["Size"], disk["Ebs"]["DeleteOnTermination"]) == (100, True)
    assert {"Key": CLUSTER_TAG, "Value": ec2.cluster} in volume["Tags"]
    assert ec2.server.calls("launch")[0].form["TagSpecification.3.ResourceType"] == "network-interface"


def test_a_launch_template_may_supply_the_image(ec2, everything):
    (vm,) = ec2.connect({"image": None, "launch_template": ec2.cluster}).launch(ec2.request())
    assert described(ec2, vm)["ImageId"] == ec2.moto.image


def test_the_policy_allows_exactly_the_calls_that_are_made(ec2, everything):
    ec2.server.default_key = "alias/ours"
    cloud = ec2.connect(everything | {"placement": "mpi"})
    vms = cloud.launch(ec2.request(spot=True))
    cloud.diagnose()
    cloud.console(vms[0])
    cloud.terminate(vms)
    cloud.catalog()
    ec2.connect({"image": None, "launch_template": ec2.cluster, "reservation": "cr-0a"}).diagnose()
    implied = {
        "TagSpecification": "ec2:CreateTags",
        "IamInstanceProfile": "iam:PassRole",
        "InstanceMarketOptions": "iam:CreateServiceLinkedRole",
    }
    needed = set()
    for request in ec2.server.requests:
        target = request.headers.get("X-Amz-Target")
        action = target.rpartition(".")[2] if target else request.form["Action"]
        needed.add(f"{service_of(request).replace('-', '')}:{action}")
        needed |= {right for key, right in implied.items() if key.encode() in request.body}
    allowed = {action for statement in STATEMENTS for action in actions_of(statement)}
    assert needed - {"sts:GetCallerIdentity"} == allowed  # Everyone may ask who they are.


STATEMENTS = json.loads((Path(__file__).parents[2] / "config/ec2-policy.json").read_text())["Statement"]


def actions_of(statement):
    return [statement["Action"]] if isinstance(statement["Action"], str) else statement["Action"]


def test_the_policy_reaches_only_the_instances_of_the_starter_files_cluster():
    cluster = yaml.safe_load(PROVIDER.example.read_text())["cluster"]
    conditions = {
        action: statement.get("Condition")
        for statement in STATEMENTS
        for action in actions_of(statement)
        if ":instance/" in str(statement.get("Resource"))
    }
    assert conditions == {
        "ec2:RunInstances": {"StringEquals": {f"aws:RequestTag/{CLUSTER_TAG}": cluster}},
        "ec2:TerminateInstances": {"StringEquals": {f"aws:ResourceTag/{CLUSTER_TAG}": cluster}},
        "ec2:GetConsoleOutput": {"StringEquals": {f"aws:ResourceTag/{CLUSTER_TAG}": cluster}},
    }


def test_every_state_in_the_api_model_is_mapped():
    assert set(api_model("ec2").shape_for("InstanceStateName").enum) == set(instances.STATES)


def test_each_partition_has_botocores_addresses():
    resolver = botocore.session.get_session().get_component("data_loader").load_data("endpoints")
    assert len(resolver["partitions"]) >= 8
    for partition in resolver["partitions"]:
        region = next(name for name in partition["regions"] if "global" not in name)
        services = Services.of(Ec2Settings(provider="ec2", region=region))
        assert services.ec2.url == f"https://ec2.{region}.{partition['dnsSuffix']}"
        iam = partition["services"].get("iam", {})
        if known := iam.get("endpoints", {}).get(iam.get("partitionEndpoint")):
            assert (services.iam.url, services.iam.region) == (
                f"https://{known['hostname']}",
                known["credentialScope"]["region"],
            )


def test_the_aws_ca_bundle_is_used(ec2, tmp_path):
    ec2.set_environment({"AWS_CA_BUNDLE": tmp_path / "missing.pem"})
    with pytest.raises(Denied, match=r"missing\.pem"):
        ec2.connect(endpoint=ec2.server.url.replace("http:", "https:")).list_vms()


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("Server.InsufficientInstanceCapacity", ReasonCode.SOLD_OUT),
        ("Client.VolumeLimitExceeded", ReasonCode.QUOTA),
        ("Client.InternalError", ReasonCode.DENIED),
        ("Client.InvalidSnapshot.NotFound", ReasonCode.DENIED),
        ("Server.SpotInstanceTermination", ReasonCode.RECLAIMED),
        ("Server.InternalError", ReasonCode.OTHER),
    ],
)
def test_an_instance_that_ec2_has_terminated_is_listed_with_its_reason(ec2, code, expected):
    assert code in api_model("ec2").shape_for("StateReason").members["Message"].documentation
    cloud = ec2.connect()
    dead, ended_by_us = cloud.launch(ec2.request(2))
    cloud.terminate([dead, ended_by_us])
    ec2.server.state_reasons[dead.id] = code
    (vm,) = cloud.list_vms()
    assert (vm.name, vm.state, vm.reason_code) == (dead.name, VmState.TERMINATED, expected)
    assert vm.reason.startswith(f"{code}: as EC2 words it")


def test_signatures_equal_botocores_in_a_region_that_libcloud_lacks(ec2):
    keys = {"AWS_ACCESS_KEY_ID": "AKIAENV", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_SESSION_TOKEN": "session"}
    ec2.set_environment(keys)
    ec2.server.inject(
        "list", Response(200, "<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>")
    )
    assert ec2.connect(region="eu-central-2").list_vms() == []
    (sent,) = ec2.server.requests
    fields = dict(field.split("=") for field in sent.headers["Authorization"].split(" ", 1)[1].split(", "))
    headers = {name: sent.headers[name] for name in fields["SignedHeaders"].split(";")}
    request = AWSRequest(sent.method, ec2.server.url + sent.target, headers, sent.body)
    request.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials(*keys.values()), "ec2", "eu-central-2")
    # botocore would leave out a header or two that libcloud signs.
    signer.headers_to_sign = lambda request: request.headers
    text = signer.string_to_sign(request, signer.canonical_request(request))
    assert signer.signature(text, request) == fields["Signature"]
    assert (sent.method, sent.target, headers["x-amz-security-token"]) == ("POST", "/", "session")


def test_a_partial_launch_takes_one_call_and_is_not_topped_up_after_a_lost_reply(ec2):
    request = ec2.request(3)
    ec2.set_capacity(2)
    ec2.server.inject("launch", LOSE)
    unknown_outcome(ec2.connect().launch, request)
    assert (ec2.count(), len(ec2.server.calls("launch"))) == (2, 1)
    ec2.server.capacity.clear()
    assert names(ec2.connect().launch(request)) == request.names[:2]
    assert ec2.count() == 2


def test_a_replay_is_safe_while_listings_lag(ec2):
    cloud, request = ec2.connect(), ec2.request(2)
    ec2.server.list_lag = 1000
    ec2.lose_reply("launch")
    unknown_outcome(cloud.launch, request)
    assert cloud.list_vms() == []
    assert names(cloud.launch(request)) == request.names
    assert (ec2.count(), ec2.server.fired["replay"]) == (2, 1)


def test_a_replay_is_safe_where_tokens_are_ignored(ec2):
    cloud, request = ec2.connect(), ec2.request(2)
    ec2.lose_reply("launch")
    unknown_outcome(cloud.launch, request)
    assert names(cloud.launch(request)) == request.names
    assert len(ec2.server.calls("launch")) == 1


def test_a_replay_under_changed_settings_finds_the_first_launch(ec2):
    request = ec2.request(2)
    first = ec2.connect().launch(request)
    assert ids(ec2.connect({"key_name": "new"}).launch(request)) == ids(first)
    ec2.server.list_nothing = True
    unknown_outcome(ec2.connect({"key_name": "new"}).launch, request)


def test_subnets_sell_out_one_by_one(ec2):
    full, free = ec2.moto.subnets[:2]
    ec2.server.capacity[ec2.size, full] = 0
    cloud = ec2.connect({"subnets": [full, free]})
    with pytest.raises(SoldOut):
        cloud.launch(ec2.request(zone=full))
    assert [vm.zone for vm in cloud.launch(ec2.request(zone=free))] == [free]


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (400, "InsufficientInstanceCapacity", SoldOut),
        (400, "InsufficientFreeAddressesInSubnet", SoldOut),
        (400, "SpotMaxPriceTooLow", SoldOut),
        (400, "Unsupported", SoldOut),
        (400, "UnsupportedOperation", Denied),
        (400, "InstanceLimitExceeded", QuotaReached),
        (400, "MaxSpotInstanceCountExceeded", QuotaReached),
        (400, "RequestLimitExceeded", Throttled),
        (400, "InvalidAMIID.NotFound", Denied),
        (401, "AuthFailure", Denied),
        (403, "UnauthorizedOperation", Denied),
        (500, "InternalError", CloudError),
        (503, "Unavailable", CloudError),
    ],
)
def test_errors_are_typed_by_their_code(ec2, status, code, kind):
    ec2.server.inject("launch", error(status, code))
    with pytest.raises(CloudError, match=code) as caught:
        ec2.connect().launch(ec2.request())
    assert type(caught.value) is kind


def test_a_bad_id_that_the_message_does_not_name_is_found_by_halves(ec2):
    cloud = ec2.connect()
    vms = cloud.launch(ec2.request(4))
    ec2.server.inject("terminate", error(400, "InvalidInstanceID.NotFound"))
    cloud.terminate(vms)
    assert (ec2.count(), len(ec2.server.calls("terminate"))) == (0, 3)


def test_a_protected_instance_holds_up_no_other(ec2):
    cloud = ec2.connect()
    protected, free = cloud.launch(ec2.request(2))
    ec2.server.inject(
        "terminate", error(400, "OperationNotPermitted", f"'{protected.id}' may not be terminated")
    )
    with pytest.raises(Denied, match=protected.id):
        cloud.terminate([protected, free])
    assert ids(cloud.list_vms()) == [protected.id]


def test_a_stopped_instance_and_one_tagged_by_hand_are_listed(ec2):
    stray = ec2.moto.add_instance({CLUSTER_TAG: ec2.cluster})
    ec2.moto.client.stop_instances(InstanceIds=[stray])
    assert [(vm.name, vm.pool, vm.state) for vm in ec2.connect().list_vms()] == [(stray, "", VmState.STOPPED)]


def test_a_long_boot_script_is_compressed_for_cloud_init(ec2):
    cloud, request = ec2.connect(), ec2.request(joining=Joining("mount /home\n" * 2000, "", {}))
    cloud.launch(request)
    sent = b64decode(ec2.server.calls("launch")[0].form["UserData"])
    assert gzip.decompress(sent).decode() == cloud.boot_script(request)


def test_a_boot_script_that_is_too_long_is_denied_before_any_call(ec2):
    with pytest.raises(Denied, match="before_join"):
        ec2.connect().launch(ec2.request(joining=Joining(Random(0).randbytes(16384).hex(), "", {})))
    assert ec2.server.requests == []


def test_role_credentials_are_refreshed_before_they_expire(ec2):
    """The test uses `credential_process`, which botocore refreshes as it does a role."""
    cloud, grant = ec2.connect(profile="role"), ec2.keys.with_name("grant.json")
    ec2.keys.with_name("config").write_text(f"[profile role]\ncredential_process = cat {grant}\n")
    for key, minutes, used in (
        ("AKIAOLD", 5, "AKIAOLD"),
        ("AKIANEW", 60, "AKIANEW"),
        ("AKIANEXT", 60, "AKIANEW"),
    ):
        expiry = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()
        grant.write_text(
            json.dumps({"Version": 1, "AccessKeyId": key, "SecretAccessKey": "s", "Expiration": expiry})
        )
        cloud.list_vms()
        assert access_key(ec2) == used


@pytest.mark.parametrize("key", ['"AKIAFILE"', "AKIAFILE  # ours", ""])
def test_a_key_with_quotes_or_a_comment_is_named_and_not_sent(ec2, key):
    ec2.keys.write_text(f"[default]\naws_access_key_id = {key}\naws_secret_access_key = a\n")
    with pytest.raises(Denied, match="write the key alone"):
        ec2.connect().list_vms()
    assert ec2.server.requests == []


def test_without_botocore_keys_come_from_the_shared_file(ec2):
    ec2.patch.setattr(credentials, "find_spec", lambda name: None)
    ec2.patch.setitem(sys.modules, "botocore.session", None)
    ec2.keys.write_text("\ufeff[batch]\r\naws_access_key_id = AKIAFILE\r\naws_secret_access_key = a%b\r\n")
    ec2.connect(profile="batch").list_vms()
    assert access_key(ec2) == "AKIAFILE"
    with pytest.raises(Denied, match="install botocore"):
        ec2.connect().list_vms()


def test_no_credentials_are_denied_and_found_once_they_appear(ec2):
    cloud, keys = ec2.connect(), ec2.keys.read_text()
    ec2.keys.write_text("")
    with pytest.raises(Denied, match="no AWS credentials"):
        cloud.list_vms()
    ec2.keys.write_text(keys)
    assert cloud.list_vms() == []


def test_doctor_names_a_wrong_subnet_profile_and_size_and_a_volume_that_would_leak(ec2):
    sizes = {
        "c7i.large": {"cpus": 4, "memory": "4GiB", "price": 1},
        "c7i.larg": {"cpus": 1, "memory": "1GiB", "price": 1},
    }
    launch = {"subnets": [ec2.moto.subnets[0], "subnet-0123"], "instance_profile": "nobody"}
    cloud = ec2.connect(launch, {"sizes": sizes})
    found = {finding.subject.split()[0]: finding for finding in cloud.diagnose()}
    assert (found["subnet"].level, found["launch"].level) == (Level.ERROR, Level.ERROR)
    assert "subnet-0123" not in found["launch"].message
    assert (found["image"].level, found["sizes"].level) == (Level.WARNING, Level.WARNING)
    assert found["sizes"].subject == f"sizes of pool {POOL}"
    assert found["sizes"].message == "c7i.large has only 2 CPUs and 4096 MiB; the cloud lists no c7i.larg"


ON_SPOT = {"sizes": None, "catalog": {}, "markets": ["spot", "on_demand"]}


def test_the_catalog_has_current_prices_and_the_highest_spot_price_of_the_pools_zones(ec2):
    subnets = ec2.moto.client.describe_subnets(SubnetIds=ec2.moto.subnets[:2])["Subnets"]
    first, second = (subnet["AvailabilityZone"] for subnet in subnets)
    ec2.server.prices |= {"g6.xlarge": 0.9, "c7g.large": 0.07}
    ec2.server.spot_prices = [
        ("g6.xlarge", first, 0.3, "2026-01-02T00:00:00.000Z"),
        ("g6.xlarge", "elsewhere", 0.8, "2026-01-02T00:00:00.000Z"),
        ("g6.xlarge", second, 0.4, "2026-01-02T00:00:00.000Z"),
        ("g6.xlarge", second, 0.7, "2026-01-01T00:00:00.000Z"),
    ]
    catalog = ec2.connect({"subnets": ec2.moto.subnets[:2]}, ON_SPOT).catalog()
    rows = {row.name: row for row in catalog.rows if row.price}
    assert (rows.keys(), catalog.bundled, catalog.failure) == (ec2.server.prices.keys(), False, "")
    assert rows["g6.xlarge"] == CatalogRow("g6.xlarge", 4, 2, 16384, 1, 250, 0.9, "x86_64", "l4", 0.4)
    assert (rows["c7g.large"].architecture, rows["c7g.large"].spot_price) == ("arm64", None)
    filters = {each["Field"]: each["Value"] for each in ec2.server.calls("GetProducts")[0].json["Filters"]}
    assert (filters["regionCode"], filters["operatingSystem"]) == ("us-east-1", "Linux")


def test_without_the_price_list_the_catalog_has_dated_prices_and_no_zero(ec2):
    refusal = {"__type": "com.amazon#AccessDeniedException", "Message": "first-secret may not"}
    ec2.server.inject("GetProducts", Response(400, refusal))
    ec2.server.spot_prices = [("g6.xlarge", "a", 0.3, "2026-01-02T00:00:00Z")]
    catalog = ec2.connect().catalog()
    assert catalog.bundled and catalog.failure.endswith("AccessDeniedException: [hidden] may not")
    (row,) = (row for row in catalog.rows if row.name == "g6.xlarge")
    assert (row.price, row.spot_price) == (pytest.approx(0.8, rel=0.3), 0.3)
    assert None in {row.price for row in catalog.rows} and 0 not in {row.price for row in catalog.rows}
    assert datetime.fromisoformat(catalog.price_source.rstrip(".").split()[-1]).year >= 2025


def test_motos_constant_spot_price_is_refused_and_the_on_demand_prices_are_not(ec2, tmp_path):
    settings = ec2.settings(pool=ON_SPOT).model_copy(update={"state_dir": tmp_path})
    catalog = CatalogRefresher(settings, "main").refresh()
    assert "spot prices are absurd" in catalog.failure and "at 0.00 USD" in catalog.failure
    assert {row.name: row.price for row in catalog.rows if row.price} == ec2.server.prices
    assert {row.spot_price for row in catalog.rows} == {None}


def test_prices_may_have_an_address_of_their_own(ec2):
    ec2.server.inject("DescribeSpotPriceHistory", error(403, "UnauthorizedOperation"))
    with Ec2Proxy(ec2.moto.url) as price_list:
        catalog = ec2.connect(pool=ON_SPOT, pricing_endpoint=price_list.url).catalog()
    assert price_list.calls("GetProducts") == price_list.requests and not ec2.server.calls("GetProducts")
    assert not catalog.bundled and "UnauthorizedOperation" in catalog.failure
