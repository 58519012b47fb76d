"""What `doctor` finds out about an EC2 account and pool before any VM is billed."""

import pytest

from nodemanager.clouds import checks
from nodemanager.clouds.ec2 import pool_checks
from nodemanager.clouds.ec2.account_checks import quota_code
from nodemanager.model.findings import Level
from nodemanager.model.machines import OfferKey
from tests.support.ec2_proxy import error
from tests.support.stand_in import Response

SIZE = {"cpus": 2, "memory": "2GiB", "price": 0.1, "spot_price": 0.03}


@pytest.fixture(scope="module")
def instance_types():
    """moto takes seconds to describe every size, so its first answer is kept for the other tests."""
    return {}


@pytest.fixture
def doctor(ec2, instance_types):
    def describe(request):
        key = request.body
        instance_types[key] = instance_types.get(key) or ec2.server._forward(request)
        return instance_types[key]

    def run(launch=None, sizes=("c7i.large",), **pool):
        findings = ec2.connect(launch, {"sizes": dict.fromkeys(sizes, SIZE), **pool}).diagnose()
        assert all(finding.cure for finding in findings if finding.level is not Level.OK)
        assert ec2.count() == 0
        return {finding.subject.split()[0]: finding for finding in findings}

    ec2.server._DescribeInstanceTypes = describe
    return run


def zone_of(ec2, subnet):
    return ec2.moto.client.describe_subnets(SubnetIds=[subnet])["Subnets"][0]["AvailabilityZone"]


def offer_only(ec2, pairs):
    items = "".join(
        f"<item><instanceType>{size}</instanceType><location>{zone}</location></item>" for size, zone in pairs
    )
    name = "DescribeInstanceTypeOfferings"
    body = f"<{name}Response><instanceTypeOfferingSet>{items}</instanceTypeOfferingSet></{name}Response>"
    ec2.server.inject(name, Response(200, body))


def test_each_size_is_tried_in_each_zone_and_market_where_it_is_sold(ec2, doctor):
    first, second = ec2.moto.subnets[:2]
    zones = zone_of(ec2, first), zone_of(ec2, second)
    offer_only(ec2, [("c7i.large", zones[0]), ("c7i.large", zones[1]), ("m7i.large", zones[0])])
    ec2.server.denied_sizes = {"m7i.large"}
    found = doctor({"subnets": [first, second]}, ["c7i.large", "m7i.large"], markets=["spot", "on_demand"])
    assert (found["offers"].level, found["offers"].message) == (
        Level.WARNING,
        f"m7i.large: not sold in {zones[1]}",
    )
    forms = [request.form for request in ec2.server.calls("dry_run")]
    tried = {
        (form["InstanceType"], form["SubnetId"], "InstanceMarketOptions.MarketType" in form) for form in forms
    }
    places = [("c7i.large", first), ("c7i.large", second), ("m7i.large", first)]
    assert tried == {(*place, spot) for place in places for spot in (True, False)}
    assert found["launch"].level is Level.WARNING
    assert "m7i.large" in found["launch"].message and "c7i" not in found["launch"].message


def test_a_pool_whose_sizes_cannot_run_its_image_is_an_error(ec2, doctor):
    found = doctor(sizes=["c7g.large"])["offers"]
    assert (found.level, found.message) == (Level.ERROR, "c7g.large: cannot run the image, which is x86_64")


def test_a_size_is_checked_against_the_images_boot_mode_and_the_market(ec2, doctor):
    image = "<imageState>available</imageState><architecture>x86_64</architecture><bootMode>uefi</bootMode>"
    body = f"<DescribeImagesResponse><imagesSet><item>{image}</item></imagesSet></DescribeImagesResponse>"
    ec2.server.inject("DescribeImages", Response(200, body))
    found = doctor(sizes=["c4.large", "c7i.large", "hpc6a.48xlarge"], markets=["spot"])["offers"]
    assert (
        found.message == "c4.large: cannot boot the image, which needs uefi; hpc6a.48xlarge: not sold as spot"
    )


def test_dry_runs_are_few_cover_every_family_and_wait_out_throttling(ec2, doctor):
    families = ["c5", "c6i", "m5", "m6i", "r5", "r6i", "c6a", "m6a"]
    sizes = [f"{family}.{size}" for family in families for size in ("large", "xlarge")]
    ec2.patch.setattr(pool_checks, "MOST_DRY_RUNS", 9)
    ec2.patch.setattr(pool_checks.time, "sleep", lambda seconds: None)
    ec2.server.inject("dry_run", error(503, "RequestLimitExceeded"), times=2)
    assert doctor(sizes=sizes)["launch"].message == "EC2 accepts 9 dry runs"
    assert {each.form["InstanceType"].partition(".")[0] for each in ec2.server.calls("dry_run")} == set(
        families
    )


def test_the_image_of_a_launch_template_is_checked(ec2, doctor):
    ec2.moto.client.create_launch_template(
        LaunchTemplateName=ec2.cluster, LaunchTemplateData={"ImageId": ec2.moto.image}
    )
    found = doctor(
        {"image": None, "launch_template": ec2.cluster, "launch_template_version": 1}, ["c7g.large"]
    )
    assert ec2.moto.image in found["image"].message and found["offers"].level is Level.ERROR


def test_the_rights_that_no_dry_run_shows_are_simulated(ec2, doctor):
    assert doctor()["rights"].level is Level.OK
    assert ec2.cluster in ec2.server.calls("SimulatePrincipalPolicy")[0].form.values()
    ec2.server.refused_rights = {"ec2:TerminateInstances"}
    found = doctor()["rights"]
    assert (found.level, "ec2:TerminateInstances" in found.message, ec2.cluster in found.cure) == (
        Level.ERROR,
        True,
        True,
    )
    ec2.server.inject("SimulatePrincipalPolicy", error(403, "AccessDenied"))
    assert doctor()["rights"].level is Level.WARNING


@pytest.mark.parametrize(
    ("key", "level"), [("alias/aws/ebs", Level.OK), ("arn:aws:kms:::key/1", Level.WARNING)]
)
def test_a_default_key_of_the_accounts_own_is_a_warning(ec2, doctor, key, level):
    ec2.server.default_key = key
    assert doctor()["EBS"].level is level


@pytest.mark.parametrize(
    ("vcpus", "level", "words"),
    [
        (0.0, Level.WARNING, "even one VM of c7i.large"),
        (19.0, Level.WARNING, "take 20"),
        (20.0, Level.OK, "take 20"),
    ],
)
def test_a_quota_is_compared_with_the_limits(ec2, doctor, vcpus, level, words):
    ec2.server.vcpu_quotas["L-1216C47A"] = vcpus
    found = doctor(max_nodes=10)["quota"]
    assert (found.level, words in found.message, "L-1216C47A" in found.subject) == (level, True, True)


def test_each_family_has_its_own_quota():
    sizes = [
        "h1.2xlarge",
        "hpc7a.96xlarge",
        "i4i.large",
        "inf2.xlarge",
        "d3.xlarge",
        "dl1.24xlarge",
        "mac2.metal",
    ]
    standard = [size for size in sizes if quota_code(OfferKey("", size, False)) == "L-1216C47A"]
    assert standard == ["h1.2xlarge", "i4i.large", "d3.xlarge"]
    assert quota_code(OfferKey("", "g6.xlarge", True)) == "L-3819A6DF"


def test_a_placement_group_must_exist_in_one_zone_with_a_group_that_allows_efa(ec2, doctor):
    client = ec2.moto.client
    group = client.create_security_group(GroupName=ec2.cluster, Description="-")["GroupId"]
    launch = {"placement": "mpi", "security_groups": group}
    assert "InvalidPlacementGroup.Unknown" in doctor(launch)["placement"].message
    ec2.server.placement_groups["mpi"] = "cluster"
    itself = {
        "GroupId": group,
        "IpPermissions": [{"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group}]}],
    }
    client.authorize_security_group_ingress(**itself)
    found = doctor(launch | {"subnets": ec2.moto.subnets[:2]})
    assert (found["placement"].level, found["EFA"].level) == (Level.ERROR, Level.WARNING)
    client.authorize_security_group_egress(**itself)
    found = doctor(launch | {"subnets": ec2.moto.subnets[:1]})
    assert (found["placement"].level, found["EFA"].level) == (Level.OK, Level.OK)


@pytest.mark.parametrize(
    ("differs", "words"),
    [
        ({}, "is active, for 4 x c7i.large"),
        ({"state": "expired"}, "is expired"),
        ({"instanceType": "p5.48xlarge"}, "not for c7i.large"),
        ({"availabilityZone": "us-east-1z"}, "is in us-east-1z"),
        ({"reservationType": "capacity-block"}, "is a Capacity Block"),
    ],
)
def test_a_reservation_must_suit_its_pool(ec2, doctor, differs, words):
    subnet = ec2.moto.subnets[0]
    sound = {"state": "active", "instanceType": "c7i.large", "totalInstanceCount": 4}
    ec2.server.reservations["cr-0a"] = sound | {"availabilityZone": zone_of(ec2, subnet)} | differs
    found = doctor({"reservation": "cr-0a", "subnets": subnet})["reservation"]
    assert (found.level, words in found.message) == (Level.ERROR if differs else Level.OK, True)


def test_credentials_in_a_home_directory_that_the_service_cannot_see_are_a_warning(ec2, doctor, tmp_path):
    ec2.set_environment({"HOME": tmp_path})
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").touch()
    assert "home" not in doctor()
    ec2.patch.setattr(checks, "HIDDEN_HOMES", (tmp_path,))
    assert f"{tmp_path}/.aws/credentials" in doctor()["home"].message


def test_a_wrong_image_is_one_error_and_a_refused_look_up_names_the_policy(ec2, doctor):
    assert [name for name, found in doctor(ec2.wrong_image).items() if found.level is Level.ERROR] == [
        "image"
    ]
    ec2.server.inject("DescribeSubnets", error(403, "UnauthorizedOperation"))
    assert "config/ec2-policy.json" in doctor({"subnets": ec2.moto.subnets[0]})["subnet"].cure


def test_only_the_pools_sizes_are_described(ec2, doctor):
    """The daemon runs these checks at its start, and all sizes' XML would add 30 MB to it for good."""
    describe, replies = ec2.server._DescribeInstanceTypes, []

    def note(request):
        replies.append(describe(request))
        return replies[-1]

    ec2.server._DescribeInstanceTypes = note
    found = doctor(sizes=["c7i.large", "c7i.none"])
    assert found["sizes"].message == "the cloud lists no c7i.none"
    assert [str(reply.body).count("<instanceType>") for reply in replies] == [1]
