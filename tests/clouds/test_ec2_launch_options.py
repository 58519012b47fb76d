"""Placement, EFA, reservations and `launch.extra` on EC2. The proxy checks each request's model."""

import pytest

from nodemanager.clouds.ec2 import Ec2Launch, launch_request
from nodemanager.model.errors import InputError
from tests.support.ec2_proxy import api_model, wire_name


def sent(ec2, launch, size=None, **request):
    ec2.size = size or ec2.size
    ec2.connect(launch).launch(ec2.request(**request))
    return ec2.server.calls("launch")[-1].form


def under(form, prefix):
    return {key.removeprefix(prefix): value for key, value in form.items() if key.startswith(prefix)}


def test_a_placement_group_brings_an_efa_on_each_card_with_the_pools_subnet_and_groups(ec2):
    subnet = ec2.moto.subnets[0]
    group = ec2.moto.client.create_security_group(GroupName=ec2.cluster, Description="-")["GroupId"]
    launch = {"placement": "mpi", "subnets": subnet, "security_groups": group}
    form = sent(ec2, launch, "hpc7a.96xlarge", zone=subnet)
    shared = {
        "DeviceIndex": "0",
        "SubnetId": subnet,
        "SecurityGroupId.1": group,
        "DeleteOnTermination": "true",
    }
    assert under(form, "NetworkInterface.1.") == shared | {"NetworkCardIndex": "0", "InterfaceType": "efa"}
    assert under(form, "NetworkInterface.2.") == shared | {
        "NetworkCardIndex": "1",
        "InterfaceType": "efa-only",
    }
    assert not under(form, "NetworkInterface.3.") | under(form, "SubnetId") | under(form, "SecurityGroupId")
    assert form["Placement.GroupName"] == "mpi"


@pytest.mark.parametrize("efas", [1, 16])
def test_a_first_card_without_efa_gets_a_plain_interface(ec2, efas):
    hardware = launch_request.Hardware(network_cards=efas + 1, efas=efas)
    params = launch_request.parameters(ec2.request(), Ec2Launch(image="ami-0", placement="mpi"), hardware)
    assert [each["InterfaceType"] for each in params["NetworkInterface"]] == [
        "interface",
        *["efa-only"] * efas,
    ]


@pytest.mark.parametrize(("size", "efa"), [("c7i.large", True), ("hpc7a.96xlarge", False)])
def test_a_placement_group_works_without_efa(ec2, size, efa):
    form = sent(ec2, {"placement": {"group": "pg-0123456789abcdef0", "efa": efa}}, size)
    assert (form["Placement.GroupId"], under(form, "NetworkInterface")) == ("pg-0123456789abcdef0", {})


@pytest.mark.parametrize(
    ("reservation", "key", "block"),
    [
        ("cr-0123", "CapacityReservationId", False),
        ("cr-0123", "CapacityReservationId", True),
        ("arn:aws:resource-groups:us-east-1:1:group/ours", "CapacityReservationResourceGroupArn", False),
    ],
)
def test_a_pool_with_a_reservation_launches_only_into_it(ec2, reservation, key, block):
    form = sent(ec2, {"reservation": reservation, "capacity_block": block})
    assert under(form, "CapacityReservationSpecification.") == {
        "CapacityReservationPreference": "capacity-reservations-only",
        f"CapacityReservationTarget.{key}": reservation,
    }
    assert form.get("InstanceMarketOptions.MarketType") == ("capacity-block" if block else None)


def test_extra_is_merged_and_its_spot_options_go_only_with_spot(ec2):
    extra = {
        "CpuOptions": {"CoreCount": 1, "ThreadsPerCore": 1},
        "EbsOptimized": True,
        "MetadataOptions": {"HttpPutResponseHopLimit": None},
        "BlockDeviceMappings": [{"DeviceName": "/dev/sdf", "Ebs": {"VolumeSize": 50}}],
        "InstanceMarketOptions": {"SpotOptions": {"MaxPrice": 0.5}},
    }
    form = sent(ec2, {"extra": extra}, spot=True)
    assert (form["CpuOptions.ThreadsPerCore"], form["EbsOptimized"]) == ("1", "true")
    assert under(form, "MetadataOptions.") == {"HttpEndpoint": "enabled", "HttpTokens": "required"}
    assert form["BlockDeviceMapping.1.Ebs.VolumeSize"] == "50"
    assert under(form, "InstanceMarketOptions.SpotOptions.").keys() >= {"MaxPrice", "SpotInstanceType"}
    assert not under(sent(ec2, {"extra": extra}), "InstanceMarketOptions")


def test_extra_takes_every_parameter_by_its_name_in_the_aws_cli(ec2):
    def example(shape, wire):
        if shape.type_name == "list":
            return [example(shape.member, wire)]
        if shape.type_name != "structure":
            return 1
        members = shape.members.items()
        return {wire_name(name, each) if wire else name: example(each, wire) for name, each in members}

    shape = api_model("ec2").operation_model("RunInstances").input_shape
    written, expected = example(shape, False), example(shape, True)
    del written["TagSpecifications"], expected["TagSpecification"]
    assert launch_request._in_wire_names(written) == expected


@pytest.mark.parametrize(
    ("launch", "named"),
    [
        ({"extra": {"ClientToken": "mine"}}, "`ClientToken` would override"),
        ({"extra": {"clienttoken": None}}, "`clienttoken` would override"),
        ({"extra": {"TagSpecifications": [{"Tags": []}]}}, "use `launch.tags`"),
        ({"extra": {"TagSpecification.1.Tag.2.Value": "other"}}, "use `launch.tags`"),
        ({"extra": {"InstanceMarketOptions": None}}, "use `markets`"),
        (
            {"extra": {"InstanceMarketOptions": {"SpotOptions": {"SpotInstanceType": "persistent"}}}},
            "VMs of its own",
        ),
        ({"extra": {"BlockDeviceMappings": []}, "disk": "20GiB"}, "would replace `disk`"),
        ({"capacity_block": True}, "needs the block's id"),
        ({"reservation": "ours"}, "cr-"),
        ({"placement": True}, "the name of a group"),
        ({"placement": {"group": "mpi", "efo": True}}, "efo"),
    ],
)
def test_a_wrong_setting_is_named_when_the_file_is_read(ec2, launch, named):
    with pytest.raises(InputError, match=named):
        ec2.settings(launch)
