"""`import-config`, on sample Arvados files for EC2, GCE and Azure."""

import configparser
import re

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nodemanager.configuration import load
from tests.settings.samples import changed, write
from tests.settings.test_properties import damaged

COMMON = """\
[Daemon]
dispatcher = slurm
min_nodes = 1
max_nodes = 8
max_total_price = 4.5
poll_time = 60
wishlist_poll_time = 10
max_poll_time = 300
boot_fail_after = 1800
consecutive_idle_count = 3
node_mem_scaling = 0.9
watchdog = 300

[Manage]
address = 0.0.0.0
port = 8989
ManagementToken = SECRET-1

[Logging]
level = INFO
pykka = WARNING

[Arvados]
host = zyxwv.example.org
token = SECRET-2%
"""
EC2 = f"""{COMMON}
[Cloud]
provider = ec2
shutdown_windows = 54, 5, 1

[Cloud Credentials]
key = SECRET-3
secret = SECRET-4
region = us-east-1
timeout = 30

[Cloud List]
tag_arvados-class = dynamic-compute

[Cloud Create]
ping_host = head:443
image_id = ami-1234
subnet_id = subnet-1
security_groups = sg-1, sg-2

[Size m4.large]
cores = 2
price = 0.126
scratch = 32768

[Size m4.xlarge]
cores = 4
ram = 14400

[Size m4.large.spot]
instance_type = m4.large
preemptible = true
cores = 2
price = 0.04
"""
GCE = f"""{COMMON}
[Cloud]
provider = gce

[Cloud Credentials]
user_id = SECRET-3@example.org
key = -----BEGIN PRIVATE KEY-----
  SECRET-4
project = genomics-1
datacenter = us-central1-a

[Cloud Create]
image = compute-1
network = cluster

[Size n1-standard-2]
cores = 2
price = 0.076
"""
AZURE = f"""{COMMON}
[Cloud]
provider = azure

[Cloud Credentials]
subscription_id = 00000000-0000-0000-0000-000000000000
key = SECRET-3
secret = SECRET-4
region = East US

[Cloud List]
ex_resource_group = nodes

[Cloud Create]
image = https://store.example.org/disk.vhd?sig=SECRET-5
ex_network = net
tag_arvados-class = dynamic-compute
tag_team = genomics

[Size Standard_D3]
cores = 4
price = 0.56
"""


@pytest.fixture
def convert(cli, tmp_path):
    return lambda content: cli("import-config", write(tmp_path, content, "old.cfg"))


def test_an_ec2_file_becomes_one_that_loads(convert, tmp_path):
    new = load(write(tmp_path, convert(EC2).out))
    assert (new.cluster, new.limits.max_nodes, new.limits.max_price_per_hour) == ("zyxwv", 8, 4.5)
    assert "0.0.0.0:8989" in convert(EC2).out
    assert (new.scheduler.poll, new.watchdog, new.policy.boot_timeout) == (10, 300, 1800)
    assert (new.policy.shutdown_windows, new.policy.consecutive_idle_count) == ((3240, 300, 60), 3)
    cloud, nodes, spot = new.clouds["ec2"], new.pools["nodes"], new.pools["spot"]
    assert (cloud.region, cloud.poll, cloud.timeout) == ("us-east-1", 60, 30)
    assert (nodes.launch.image, nodes.launch.security_groups) == ("ami-1234", ("sg-1", "sg-2"))
    assert (nodes.sizes["m4.large"].memory, nodes.sizes["m4.large"].scratch) == (8192, 32768)
    assert (nodes.sizes["m4.xlarge"].memory * 0.9, nodes.sizes["m4.xlarge"].price) == (14400, 0.2)
    assert (spot.markets, spot.sizes["m4.large"].spot_price) == (("spot",), 0.04)
    assert (spot.min_nodes, nodes.min_nodes) == (1, 0)


def test_a_gce_file_becomes_one_that_loads(convert, tmp_path):
    new = load(write(tmp_path, convert(GCE).out))
    pool = new.pools["nodes"]
    assert (new.clouds["gce"].region, pool.launch.zones) == ("us-central1", ("us-central1-a",))
    assert pool.sizes["n1-standard-2"].memory == 7680


def test_what_an_azure_file_does_not_tell_is_left_to_fill_in(convert):
    outcome = convert(AZURE)
    launch = yaml.safe_load(outcome.out)["pools"]["nodes"]["launch"]
    assert launch["subnet"].endswith("/nodes/providers/Microsoft.Network/virtualNetworks/net/subnets/default")
    assert launch["tags"] == {"team": "genomics"}
    assert set(re.findall(r"(\w+): is required", outcome.err)) == {"image", "ssh_key", "memory"}


@pytest.mark.parametrize("text", [EC2, GCE, AZURE], ids=["ec2", "gce", "azure"])
def test_each_key_is_listed_or_makes_a_difference_and_no_secret_is_copied(convert, text):
    outcome = convert(text)
    assert "SECRET" not in outcome.out + outcome.err
    parser = configparser.RawConfigParser()
    parser.optionxform = str
    parser.read_string(text)
    for section in parser.sections():
        for key, value in parser[section].items():
            if key != "dispatcher" and f"[{section}] {key}: " not in outcome.out:
                assert convert(text.replace(f"\n{key} = {value}\n", "\n")).out != outcome.out, key


@pytest.mark.parametrize(
    "form",
    [
        EC2.replace("\n", "\r\n").encode("utf-16"),
        EC2.encode("utf-8-sig"),
        EC2.replace(" = ", ": ").replace("max_nodes", "MAX_NODES").replace("ec2", "EC2"),
        EC2.replace("[Daemon]", "[ daemon ]").replace("= 8\n", '= "8" ; at most\n').replace("32768", "32 GB"),
    ],
    ids=["utf-16", "bom", "colons and case", "quotes, comments and units"],
)
def test_other_forms_read_the_same(convert, form):
    assert yaml.safe_load(convert(form).out) == yaml.safe_load(convert(EC2).out)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("0.126", "0,126", "[Size m4.large] price is '0,126': write a number"),
        ("ec2", "dummy", "[Cloud] provider must be one of ec2, gce, azure"),
        ("min_nodes = 1", "max_nodes = 1", ":4: 'max_nodes' is set twice"),
        ("token = SECRET-2%", "token SECRET-2", ":25: is neither"),
        ("timeout = 30", "  secret2 = SECRET", "region runs over several lines"),
        ("[Daemon]", "SECRET\n[Daemon]", ":1: comes before any [Section]"),
    ],
)
def test_a_bad_file_names_the_place_and_shows_no_secret(convert, old, new, words):
    outcome = convert(changed(EC2, old, new))
    assert (outcome.status, outcome.out) == (2, "")
    assert words in outcome.err
    assert "SECRET" not in outcome.err


@settings(max_examples=200, suppress_health_check=list(HealthCheck))
@given(content=st.sampled_from([EC2, GCE, AZURE]).flatmap(damaged))
def test_any_file_gives_yaml_or_one_error(convert, content):
    outcome = convert(content)
    assert outcome.status == 2 or "pools" in yaml.safe_load(outcome.out)
