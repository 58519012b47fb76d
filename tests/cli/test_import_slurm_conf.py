"""`import-config`, on the slurm.conf of a hybrid cluster that runs on power saving."""

import re

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nodemanager import clouds
from nodemanager.configuration import load
from nodemanager.model.machines import Resources
from nodemanager.policy.offers import make_offers
from nodemanager.schedulers.slurm import values
from tests.settings.samples import changed, write
from tests.settings.test_properties import damaged

CONF = """\
# The institute's cluster
ClusterName=Bio_HPC
SlurmctldHost=head1(10.0.0.5)
SlurmctldHost=head2
SlurmctldParameters=cloud_reg_addrs,enable_configless
AccountingStoragePass=SECRET
ResumeProgram=/opt/cloud/resume
SuspendProgram=/opt/cloud/suspend
SuspendTime=300
ResumeTimeout=600
SuspendExcNodes=node[01-04]
NodeName=node[01-04] CPUs=32 RealMemory=128000 Feature=fast
NodeName=DEFAULT State=CLOUD RealMemory=15000
NodeName=aws[001-010] CPUs=8 ThreadsPerCore=2 Feature=c5.2xlarge,fast Weight=50
NodeName=aws[011-020] CPUs=8 ThreadsPerCore=2 Feature=c5.2xlarge,fast Weight=60
NodeName=gpu-[1-2] Sockets=1 CoresPerSocket=4 RealMemory=60000 Gres=gpu:t4:2,nvme:1 TmpDisk=2000
NodeSet=quick Feature=fast
NodeSet=ours Nodes=node[01-02]
PartitionName=DEFAULT MaxTime=1-0
PartitionName=batch Nodes=quick Default=YES AllowGroups=bio
PartitionName=gpu Nodes=ours,gpu-[1-2] SuspendTime=900
PartitionName=local Nodes=node[01-04]
"""


@pytest.fixture
def convert(cli, tmp_path):
    return lambda content, *options: cli("import-config", write(tmp_path, content, "old.conf"), *options)


def remarks(outcome, title):
    return [line[2:] for line in re.search(rf"^{title}.*:\n((?:  .*\n)+)", outcome.err, re.M)[1].splitlines()]


def pools(outcome):
    return yaml.safe_load(outcome.out)["pools"]


def test_like_cloud_nodes_become_a_pool_that_takes_the_same_jobs(convert, tmp_path):
    outcome = convert(CONF)
    assert "SECRET" not in outcome.out + outcome.err
    filled = outcome.out.replace("price: null", "price: 1").replace("region: null", "region: us-east-1")
    new = load(write(tmp_path, filled.replace("image: null", "image: ami-1")))
    assert (new.cluster, new.limits.max_nodes, list(new.pools)) == ("bio-hpc", 22, ["aws", "gpu"])
    aws, gpu = new.pools.values()
    assert (aws.max_nodes, aws.features) == (20, ("pool_aws", "c5.2xlarge", "fast"))
    assert (aws.policy.idle_grace, gpu.policy.idle_grace, gpu.policy.boot_timeout) == (300, 900, 600)
    assert aws.boot.conf_server == "10.0.0.5,head2"
    machines = {offer.key.size: offer.machine for offer in make_offers(new)}
    devices = (("gpu", 2), ("gpu:t4", 2), ("nvme", 1))
    assert {size: machine[:3] for size, machine in machines.items()} == {
        "c5.2xlarge": (Resources(8, 15000), 2, 0),
        "gpu": (Resources(4, 60000, devices), 1, 2000),
    }
    assert "pool gpu: rename its size to the cloud's name for gpu-[1-2]" in remarks(outcome, "Note")
    left_out = [re.search(r":(\d+): (\w+)", line).groups() for line in remarks(outcome, "Not carried")]
    assert left_out == [("7", "ResumeProgram"), ("8", "SuspendProgram"), ("11", "SuspendExcNodes")]


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("quick", "node[01-04],aws_pool"),
        ("ALL", "node[01-04],aws_pool,gpu_pool"),
        ("ours,aws[001-020],node04", "ours,node04,aws_pool"),
        ("feature{fast}", "node[01-04],aws_pool"),
    ],
)
def test_a_partition_keeps_its_own_nodes_and_its_settings(convert, nodes, expected):
    assert remarks(convert(changed(CONF, "Nodes=quick", f"Nodes={nodes}")), "For slurm.conf") == [
        "NodeSet=aws_pool Feature=pool_aws",
        "NodeSet=gpu_pool Feature=pool_gpu",
        f"PartitionName=batch Nodes={expected} Default=YES AllowGroups=bio",
        "PartitionName=gpu Nodes=ours,gpu_pool SuspendTime=900",
    ]


def test_nodes_of_one_line_in_different_partitions_become_different_pools(convert):
    outcome = convert(CONF + "PartitionName=DEFAULT Nodes=aws[001-003]\nPartitionName=debug\n")
    assert {name: pool["max_nodes"] for name, pool in pools(outcome).items()} == {
        "aws": 3,
        "aws-2": 17,
        "gpu": 2,
    }
    assert remarks(outcome, "For slurm.conf")[-1] == "PartitionName=debug Nodes=aws_pool"


@pytest.mark.parametrize(
    ("hardware", "size"),
    [
        ("", {"cpus": 1}),
        ("Procs=4", {"cpus": 4}),
        ("Sockets=16", {"cpus": 16}),
        ("Sockets=2 CoresPerSocket=24 ThreadsPerCore=2", {"cpus": 96, "cores": 48, "sockets": 2}),
        ("CPUs=48 Sockets=2 CoresPerSocket=24 ThreadsPerCore=2", {"cpus": 48, "sockets": 2}),
        ("CPUs=16 CoresPerSocket=8", {"cpus": 16, "sockets": 2}),
        ("Boards=2 SocketsPerBoard=2 CoresPerSocket=2", {"cpus": 8, "sockets": 4}),
        ("CPUs=7 Sockets=1 CoresPerSocket=4", {"cpus": 4}),
        ("Gres=gpu", {"cpus": 1, "gpus": 1}),
        ("Gres=gpu:a:1,gpu:b:2", {"cpus": 1, "gres": {"gpu:a": 1, "gpu:b": 2}}),
    ],
)
def test_hardware_is_read_by_slurms_rules(convert, hardware, size):
    (pool,) = pools(convert(f"NodeName=n1 State=CLOUD RealMemory=1000 {hardware}\n")).values()
    assert pool["sizes"] == {"n": {**size, "memory": "1000MiB", "price": None}}


def test_what_is_set_aside_for_the_system_goes_to_slurmd(convert):
    pool = pools(convert(changed(CONF, "TmpDisk=2000", "memspeclimit=2048 CoreSpecCount=1")))["gpu"]
    assert pool["boot"]["slurmd_conf"] == "CoreSpecCount=1 MemSpecLimit=2048"


def test_nodes_that_were_never_suspended_get_the_usual_idle_grace(convert):
    assert "idle_grace" not in pools(convert(changed(CONF, "=900", "=INFINITE")))["gpu"]["policy"]


@pytest.mark.parametrize("provider", clouds.BUILT_IN)
def test_only_blanks_remain_to_fix_with_any_provider(convert, provider):
    problems = remarks(convert(CONF, "--provider", provider), "To fix")
    assert [each for each in problems if not re.search("is required|set `image`", each)] == []
    assert sum(".price: is required" in each for each in problems) == 2


@pytest.mark.parametrize(
    "form",
    [
        CONF.replace("\n", "\r\n").encode("utf-8-sig"),
        CONF.encode("utf-16"),
        CONF.replace("The institute's", "Das Institut für").encode("cp1252"),
        re.sub(r"\w+=|CLOUD|DEFAULT", lambda word: word[0].swapcase(), CONF),
        re.sub(r"(?<=\S) (?=\w+=)", " \\\\  # goes on\n\t", CONF),
        re.sub(r"(\w+)=(\S+)", r'\1 = "\2"', CONF).replace("\n", "  # NodeName=x State=CLOUD\n\n  "),
        CONF.replace("Feature=c5", "Features=c5").rstrip(),
    ],
    ids=["bom and crlf", "utf-16", "cp1252", "case", "continued", "quotes and comments", "synonym"],
)
def test_other_forms_read_the_same(convert, form):
    settings = yaml.safe_load(convert(CONF).out)
    assert settings["pools"]
    assert yaml.safe_load(convert(form).out) == settings


def test_included_files_share_the_defaults_and_name_their_own_lines(convert, tmp_path):
    head, _, tail = CONF.partition("NodeName=aws[001")
    (tmp_path / "parts").mkdir()
    write(tmp_path, "include bio_hpc.conf\n", "parts/all.conf")
    nodes = write(tmp_path, f"NodeName=aws[001{tail}", "parts/bio_hpc.conf")
    assert pools(convert(f"{head}Include parts/all.conf\n")) == pools(convert(CONF))
    assert pools(convert(f"{head}Include {tmp_path}/parts/%c.conf # ours\n")) == pools(convert(CONF))
    nodes.write_text(changed(nodes.read_text(), "Sockets=1", "Sockets=one"))
    assert convert(f"{head}Include parts/all.conf\n").err.startswith(f"{nodes}:3: Sockets is 'one'")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("RealMemory=60000", "RealMemory=60G", ":16: RealMemory is '60G': write a whole number"),
        ("RealMemory=60000", "RealMemory=60", ":16: RealMemory is '60': write the VM's memory in MiB"),
        (" RealMemory=15000", "", ":14: NodeName is 'aws[001-010]': the nodes have no RealMemory"),
        ("gpu:t4:2", "gpu:t+4:2", ":16: Gres is 'gpu:t+4:2,nvme:1': use up to 63 letters"),
        ("aws[011-020]", "aws[011-020", ":15: NodeName is 'aws[011-020': write names such as"),
        ("aws[011-020]", "aws[020-011]", ":15: NodeName is 'aws[020-011]': write names such as"),
        ("aws[011-020]", "aws[010-020]", "old.conf:14 defines aws010 too; keep one"),
        ("aws[011-020]", "a[1-99999]b[1-99999]", ":15: NodeName is 'a[1-99999]b[1-99999]': that is over"),
        ("Nodes=ours,gpu-[1-2]", "Nodes=gpu-[1-]", ":21: Nodes is 'gpu-[1-]': write names such as"),
        ("Pass=SECRET", "Pass=MY SECRET", ":6: expected Key=value after"),
        ("SuspendTime=300", "SuspendTime=5m", ":9: SuspendTime is '5m': write a whole number"),
        ("ResumeTimeout=600", "Include lost.conf", ":10: cannot include"),
        ("ResumeTimeout=600", "Include old.conf", ":10: Include is limited to 8 levels"),
        ("State=CLOUD", "State=UNKNOWN", "no NodeName line has State=CLOUD"),
        (
            "NodeName=DEFAULT State=CLOUD",
            "Include *.conf\nNodeName=DEFAULT",
            ":13: Include '*.conf': Slurm does",
        ),
    ],
)
def test_a_file_that_cannot_be_converted_gets_one_error_with_its_line(convert, old, new, words):
    outcome = convert(changed(CONF, old, new))
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert words in outcome.err
    assert "SECRET" not in outcome.err


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(content=damaged(CONF))
def test_any_file_gives_yaml_or_one_error(convert, content):
    outcome = convert(content)
    assert outcome.status == 2 or pools(outcome)


@given(st.sets(st.from_regex(r"[ab][0-9]{0,3}", fullmatch=True)))
def test_a_host_list_expands_to_the_names_that_it_was_made_of(names):
    assert sorted(values.hosts(values.host_list(names))) == sorted(names)
