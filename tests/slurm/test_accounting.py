"""The limits in slurmdbd: we buy for just as many jobs as Slurm then lets run."""

import re

import pytest

from tests.slurm.rig import Rig, bought, served
from tests.support.slurm_lab import wait_for

pytestmark = pytest.mark.slurm

SAFE = "AccountingStorageEnforce=associations,limits,qos,safe"
SHARED = [
    # What sacctmgr is told, the options of 30 tasks, how many may run, and the limit on the rest.
    (["user games set MaxJobs=10"], "", 10, "limit of 10 running jobs on user games in account lab"),
    (["account science set MaxJobs=4"], "", 4, "limit of 4 running jobs on user games in account lab"),
    (["account science set GrpTRES=cpu=7"], "-c2", 3, "limit of 7 CPUs on account science"),
    (["account lab set GrpTRES=mem=5G"], "--mem 1G", 5, "limit of 5120 MiB of memory on account lab"),
    (["qos own set MaxJobsPerUser=3"], "", 3, "limit of 3 running jobs for user games in QOS own"),
    (["qos own set MaxTRESPerUser=gres/gpu=4"], "-G2", 2, "limit of 4 GPUs for user games in QOS own"),
    (["qos own set MaxTRESPerAccount=cpu=6"], "-n3", 2, "limit of 6 CPUs for account lab in QOS own"),
    (["qos own set GrpJobs=6", "account lab set GrpJobs=2"], "", 6, "limit of 6 running jobs in QOS own"),
    (["qos part set GrpJobs=5", "qos own set GrpJobs=2"], "", 5, "limit of 5 running jobs in QOS part"),
    (["account lab set GrpTRESRunMins=cpu=130"], "-c2 -t30", 2, "limit of 130 CPU minutes on account lab"),
    (["account science set GrpTRESMins=cpu=200"], "-t60", 3, "budget of 200 CPU minutes on account science"),
    (
        ["account lab set GrpTRES=cpu=3", "qos own set LimitFactor=2"],
        *("", 6, "limit of 6 CPUs on account lab"),
    ),
    (
        ["qos own set GrpTRESRunMins=cpu=250 UsageFactor=2 Flags=UsageFactorSafe"],
        *("-t60", 2, "limit of 250 CPU minutes in QOS own"),
    ),
    (
        ["qos own set MaxTRESRunMinsPerUser=cpu=250"],
        *("-t60", 4, "limit of 250 CPU minutes for user games in QOS own"),
    ),
    (
        ["qos own set MaxTRESRunMinsPerAccount=cpu=190"],
        *("-t60", 3, "limit of 190 CPU minutes for account lab in QOS own"),
    ),
    (
        ["qos part set GrpJobs=2", "qos own set GrpJobs=5 Flags=OverPartQOS"],
        *("", 5, "limit of 5 running jobs in QOS own"),
    ),
]
ALONE = [
    # What sacctmgr is told, a job that may run, a job that may not, and why not.
    ("user games set MaxTRES=cpu=4", "-c4", "-c8", "alone exceeds the limit of 4 CPUs for one job on user"),
    (
        "qos own set MaxTRESPerNode=cpu=2",
        "-c2",
        "-c3",
        "the limit of 2 CPUs for one job on a node in QOS own",
    ),
    ("qos own set MaxTRESMins=cpu=60", "-c2 -t30", "-c2 -t31", "the limit of 60 CPU minutes for one job"),
    ("qos own set MinTRES=cpu=2", "-c2", "-c1", "less than the minimum of 2 CPUs for one job in QOS own"),
    ("qos own set MaxWall=20", "-t20", "-t21", "alone exceeds the limit of 20 minutes for one job"),
    (
        "account science set GrpWall=100",
        "-t10",
        "-t101",
        "minutes that are left of GrpWall on account science",
    ),
    ("account lab set GrpTRESRunMins=cpu=50", "-t50", "-t51", "alone exceeds the limit of 50 CPU minutes"),
]


def tell(lab, *commands):
    for command in commands:
        lab.run("sacctmgr", "-i", *command.split(), check=False)


def undone(change):
    """Return the change that lifts the limits which this one sets."""
    change = re.sub(r"UsageFactor=\d+", "UsageFactor=1.0", change).replace(" Flags=", " Flags-=")
    return re.sub(r"=\d+G?(?= |$)", "=-1", change)


@pytest.fixture
def rig(make_rig):
    rig = make_rig(SAFE, accounting=True)
    tell(rig.lab, "add qos own,part", "add account science", "add account lab parent=science")
    tell(rig.lab, "add user games account=lab qos=own defaultqos=own")
    wait_for(lambda: "UserName=games" in rig.lab.run("scontrol", "show", "assoc_mgr"))
    rig.lab.run("scontrol", "update", "PartitionName=main", "QoS=part")
    rig.lab.add_node("big", "CPUs=64 Gres=gpu:16 State=DRAIN", memory_mib=64000)
    return rig


def clear(lab, changes):
    lab.run("scancel", "--user=games")
    wait_for(lambda: not lab.run("squeue", "-h"))
    lab.update_node("big", "State=DRAIN", "Reason=wait")
    tell(lab, *(f"modify {undone(change)}" for change in changes))


def limit_reasons(lab):
    return [reason for reason in lab.run("squeue", "-ho%r").split() if re.search("Max|Grp|Min", reason)]


def test_we_buy_for_as_many_jobs_as_slurms_limits_then_let_run(rig, subtests):
    lab = rig.lab
    for changes, options, allowed, limit in SHARED:
        with subtests.test(limit):
            tell(lab, *(f"modify {change}" for change in changes))
            lab.sbatch(f"-a 1-30 {options}", user="games")
            why = {f"it would exceed the {limit}"}
            wait_for(lambda expected=(allowed, why): served(Rig(lab)) == expected, limit, timeout=15)
            before = Rig(lab)
            before.slurm.read()  # Slurm's counters of minutes are now cached, with no job in them.
            lab.update_node("big", "State=IDLE")
            reasons = wait_for(lambda: limit_reasons(lab))
            assert len(before.slurm.read().running) == allowed
            assert served(before) == served(Rig(lab)) == (0, why), reasons
        clear(lab, changes)


def test_a_job_that_slurm_would_never_start_buys_nothing(rig, subtests):
    lab = rig.lab
    for change, fits, exceeds, why in ALONE:
        with subtests.test(change):
            good, bad = (lab.sbatch(options, user="games") for options in (fits, exceeds))
            tell(lab, f"modify {change}")
            wait_for(
                lambda job=bad, why=why: why in (Rig(lab).waiting()[job].not_ready or ""), why, timeout=15
            )
            assert Rig(lab).waiting()[good].not_ready is None
            lab.update_node("big", "State=IDLE")
            lab.wait_job(good)
            wait_for(lambda: limit_reasons(lab))
            assert lab.job(bad) == "PENDING"
        clear(lab, [change])


def test_an_exclusive_job_counts_whole_nodes_and_gets_none_that_is_above_its_limit(rig):
    tell(rig.lab, "modify account lab set GrpTRES=cpu=7")
    rig.lab.sbatch("-a 1-30 --exclusive", user="games")
    wait_for(lambda: bought(Rig(rig.lab)) == ["c7i.large"] * 3, "three nodes of two CPUs", timeout=15)
    rig.lab.run("scancel", "--user=games")
    rig.lab.sbatch("--exclusive --mem 8G", user="games")
    assert bought(Rig(rig.lab)) == []
