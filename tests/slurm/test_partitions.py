"""Partitions' access lists and rules of sharing: we buy only what Slurm then lets jobs use."""

import pytest

from tests.slurm.rig import Rig, bought, served, settings_for
from tests.support.slurm_lab import wait_for

pytestmark = pytest.mark.slurm

SIZES = {
    "cheap": {"cpus": 2, "memory": "8GiB", "price": 0.1},
    "dear": {"cpus": 2, "memory": "8GiB", "price": 0.2},
}
TWO_PARTITIONS = (
    "NodeSet=cheap_nodes Feature=instancetype=cheap",
    "NodeSet=dear_nodes Feature=instancetype=dear",
    "PartitionName=cheap Nodes=cheap_nodes Default=YES",
    "PartitionName=open Nodes=dear_nodes",
)
BARS = [
    # A setting of partition `cheap`, the one that undoes it, and what it then refuses.
    ("AllowAccounts=other", "AllowAccounts=ALL", "does not admit account lab"),
    ("DenyAccounts=lab", "DenyAccounts=", "does not admit account lab"),
    ("AllowQos=normal", "AllowQos=ALL", "does not admit QOS own"),
    ("DenyQos=own", "DenyQos=", "does not admit QOS own"),
    ("AllowGroups=mail", "AllowGroups=ALL", "does not admit user games"),
    ("RootOnly=YES", "RootOnly=NO", "does not admit user games"),
    ("ReqResv=YES", "ReqResv=NO", "does not admit jobs without a reservation"),
    ("AllocNodes=login1", "AllocNodes=ALL", "does not admit jobs from host"),
    ("MaxMemPerNode=999", "MaxMemPerNode=0", "allows a job 999 MiB on a node at most"),
]


@pytest.fixture
def site(make_rig):
    rig = make_rig(*TWO_PARTITIONS, settings=settings_for(SIZES), accounting=True)
    for command in ("qos own", "account science,other", "account lab parent=science"):
        rig.lab.run("sacctmgr", "-i", "add", *command.split())
    rig.lab.run("sacctmgr", "-i", "add", "user", "games", "account=lab", "qos=own", "defaultqos=own")
    wait_for(lambda: "UserName=games" in rig.lab.run("scontrol", "show", "assoc_mgr"))
    rig.join("lab-cheap-0", 0)
    rig.join("lab-dear-0", 1)
    return rig


def partition_used(lab, job):
    """Undrain both nodes, and return the partition in which Slurm then starts the job."""
    lab.update_node("lab-cheap-0", "State=IDLE")
    lab.update_node("lab-dear-0", "State=IDLE")
    lab.wait_job(job, timeout=20)
    return lab.job(job, "Partition")


def clear(lab):
    lab.run("scancel", "--user=games")
    wait_for(lambda: not lab.run("squeue", "-h"))
    lab.update_node("lab-cheap-0,lab-dear-0", "State=DRAIN", "Reason=wait")


def test_nothing_is_bought_in_a_partition_that_refuses_the_job(site, subtests):
    lab = site.lab
    for setting, undoing, refusal in BARS:
        with subtests.test(setting):
            either, barred = (lab.sbatch(f"--mem 1G -p {p}", user="games") for p in ("cheap,open", "cheap"))
            assert bought(Rig(lab, site.settings)) == ["cheap"]
            lab.run("scontrol", "update", "PartitionName=cheap", setting)
            rig = Rig(lab, site.settings)
            assert bought(rig) == ["dear"]
            assert f"partition cheap {refusal}" in rig.waiting()[barred].not_ready
            assert (partition_used(lab, either), lab.job(barred)) == ("open", "PENDING")
        clear(lab)
        lab.run("scontrol", "update", "PartitionName=cheap", undoing)


@pytest.mark.releases
def test_a_list_that_names_an_account_above_the_jobs_is_read_as_slurm_reads_it(site):
    job = site.lab.sbatch("-p cheap,open", user="games")
    site.lab.run("scontrol", "update", "PartitionName=cheap", "AllowAccounts=science", "AllowGroups=games")
    (size,) = bought(site)
    assert partition_used(site.lab, job) == {"cheap": "cheap", "dear": "open"}[size]


@pytest.mark.releases
def test_a_list_of_accounts_without_a_database_is_read_as_slurm_reads_it(make_rig):
    rig = make_rig(*TWO_PARTITIONS, settings=settings_for(SIZES))
    rig.join("lab-cheap-0", 0)
    rig.join("lab-dear-0", 1)
    job = rig.lab.sbatch("-A lab -p cheap,open", user="games")
    rig.lab.run("scontrol", "update", "PartitionName=cheap", "AllowAccounts=other")
    (size,) = bought(rig)
    assert partition_used(rig.lab, job) == {"cheap": "cheap", "dear": "open"}[size]


@pytest.mark.parametrize(
    ("setting", "options", "on_one_node"),
    [
        ("OverSubscribe=FORCE:4", "-c2", 4),
        ("OverSubscribe=FORCE:3", "", 6),
        ("OverSubscribe=YES:2", "-c2 --oversubscribe", 2),
        ("OverSubscribe=YES:2", "-c2", 1),
        ("OverSubscribe=EXCLUSIVE", "", 1),
        ("MaxCPUsPerNode=1", "", 1),
    ],
)
def test_a_node_is_bought_for_as_many_jobs_as_slurm_puts_on_it(make_rig, setting, options, on_one_node):
    settings = settings_for({"cheap": SIZES["cheap"]})
    rig = make_rig(f"PartitionName=main Nodes=ALL Default=YES {setting}", settings=settings)
    rig.lab.sbatch(f"-a 1-{3 * on_one_node} {options}")
    assert len(bought(rig)) == 3
    rig.join("lab-a-0", undrained=True)
    wait_for(lambda: len(rig.slurm.read().running) == on_one_node)
    assert len(bought(rig)) == 2
    rig.lab.update_node("lab-a-0", "State=DRAIN", "Reason=wait")
    rig.lab.run("scancel", "1_1")
    wait_for(lambda: len(rig.slurm.read().running) == on_one_node - 1)
    assert rig.slurm.read().nodes["lab-a-0"].free.cpus == pytest.approx(2 / on_one_node, abs=0.01)


@pytest.mark.releases("26.05", "22.05")
@pytest.mark.parametrize(("setting", "options"), [("ExclusiveUser=YES", ""), ("", "--exclusive=user")])
def test_users_who_may_not_share_a_node_get_one_each(make_rig, setting, options):
    settings = settings_for({"cheap": SIZES["cheap"]})
    rig = make_rig(f"PartitionName=main Nodes=ALL Default=YES {setting}", settings=settings)
    first = rig.lab.sbatch(options, user="games")
    rig.lab.sbatch(options, user="mail")
    assert len(bought(rig)) == 2
    rig.join("lab-a-0", undrained=True)
    rig.lab.wait_job(first)
    assert len(bought(rig)) == 1
    rig.lab.run("scancel", "--user=mail")
    rig.lab.sbatch(user="mail")
    assert served(rig) == (1, set())
