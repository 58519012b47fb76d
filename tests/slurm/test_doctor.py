"""Each finding, with the faulty setting in a real slurm.conf."""

import os
import shlex
import time

import pytest

from nodemanager.model.findings import Level
from nodemanager.schedulers.slurm.conf import conf_lines
from tests.slurm.rig import SIZES, faults, settings_for, shim
from tests.support.slurm_lab import wait_for

pytestmark = pytest.mark.slurm
POWER_SAVING = ["SuspendProgram=/bin/true", "ResumeProgram=/bin/true"]
STATIC = "NodeName=static NodeAddr=10.77.0.2"
NOBODY = 65534


@pytest.mark.releases
def test_the_lines_of_slurm_conf_make_a_cluster_without_findings(make_rig):
    pools = {
        "cpu": {"cloud": "site", "sizes": {"a": SIZES["c7i.large"]}, "boot": {"conf_server": "head"}},
        "gpu": {"cloud": "site", "sizes": {"b": SIZES["Standard_NC.8"]}, "features": ["pool_gpu"]},
    }
    settings = settings_for(pools=pools)
    rig = make_rig(settings=settings, advertise=False)
    rig = make_rig(*conf_lines(settings, rig.offers).splitlines(), settings=settings, advertise=False)
    foreseen = rig.slurm.diagnose(rig.offers)
    assert (faults(rig), rig.templates()) == ({}, [])
    rig.slurm.advertise(rig.offers)
    assert list(rig.slurm.read().partitions.values()) == [{"lab"}, {"lab", "gpu"}]
    assert rig.slurm.diagnose(rig.offers) == foreseen


@pytest.mark.parametrize(
    ("lines", "subject", "level"),
    [
        (["SelectTypeParameters=CR_Core"], "memory", Level.WARNING),
        (["DefMemPerCPU=0"], "memory", Level.WARNING),
        (["MaxNodeCount=12"], "MaxNodeCount", Level.ERROR),
        (["SchedulerType=sched/builtin"], "backfill", Level.ERROR),
        (["SchedulerParameters=bf_interval=-1"], "backfill", Level.ERROR),
        (["SchedulerParameters=bf_continue"], "backfill", Level.WARNING),
        (
            [
                *POWER_SAVING,
                "SuspendTime=60",
                "PartitionName=main Nodes=ALL SuspendTime=INFINITE PowerDownOnIdle=YES",
            ],
            "power saving",
            Level.ERROR,
        ),
        (["PartitionName=main Nodes=ALL DefMemPerNode=64000"], "memory", Level.WARNING),
        (["PartitionName=main Nodes=ALL State=DOWN"], "pool cpu", Level.WARNING),
        (["PartitionName=main Nodes=ALL LLN=YES"], "LLN", Level.WARNING),
        (["SelectTypeParameters=CR_Core_Memory,CR_LLN"], "LLN", Level.WARNING),
        (["SlurmctldHost=localhost"], "SlurmctldHost", Level.WARNING),
        (["GresTypes=fpga"], "GresTypes", Level.ERROR),
        (["NodeSet=some Feature=other", "PartitionName=main Nodes=some"], "pool cpu", Level.ERROR),
        (["JobAcctGatherType=jobacct_gather/cgroup"], "JobAcctGatherType", Level.WARNING),
    ],
)
def test_a_faulty_setting_is_found(make_rig, lines, subject, level):
    assert faults(make_rig(*lines, advertise=False)) == {subject: level}


@pytest.mark.releases
@pytest.mark.parametrize(("width", "level"), [(5, Level.ERROR), (50, Level.WARNING)])
def test_a_narrow_tree_is_a_fault_only_on_an_old_slurm(make_rig, slurm_release, width, level):
    found = faults(make_rig(f"TreeWidth={width}", advertise=False))
    assert found == ({"TreeWidth": level} if slurm_release == "22.05" else {})


def test_a_default_for_memory_in_each_of_our_partitions_will_do(make_rig):
    assert faults(make_rig("DefMemPerCPU=0", "PartitionName=main Nodes=ALL DefMemPerCPU=900")) == {}


@pytest.mark.releases
def test_cloud_dns_is_an_error_exactly_where_it_fails_job_steps(make_rig, slurm_release):
    rig = make_rig("SlurmctldParameters=cloud_dns")
    rig.join("lab-a-0", undrained=True)
    works = rig.lab.run("srun", "echo", "ran", check=False) == "ran\n"
    assert (works, faults(rig)) == (
        (False, {"cloud_dns": Level.ERROR}) if slurm_release == "22.05" else (True, {})
    )


def test_a_spot_pool_is_of_little_use_where_jobs_are_not_requeued(make_rig):
    settings = settings_for({"a": {**SIZES["c7i.large"], "spot_price": 0.01}}, pool={"markets": ["spot"]})
    assert faults(make_rig("JobRequeue=0", settings=settings)) == {"JobRequeue": Level.WARNING}


def test_a_federation_is_found_and_the_templates_share_of_the_cluster_is_stated(make_rig):
    rig = make_rig(accounting=True)
    (stated,) = [each.message for each in rig.slurm.diagnose(rig.offers) if each.subject == "accounting"]
    assert (faults(rig), "templates' 40 CPUs" in stated) == ({}, True)
    rig.lab.run("sacctmgr", "-i", "add", "cluster", "other")
    rig.lab.run("sacctmgr", "-i", "add", "federation", "both", "clusters=lab,other")
    assert wait_for(lambda: faults(rig)) == {"federation": Level.WARNING}


@pytest.mark.releases("22.05")
def test_select_linear_is_found(make_rig):
    lines = ["SelectType=select/linear", "SelectTypeParameters=CR_Memory", "MaxNodeCount=0", STATIC]
    assert faults(make_rig(*lines, advertise=False))["SelectType"] is Level.ERROR


@pytest.mark.parametrize(
    ("lines", "cgroup", "expected"),
    [
        (["TaskPlugin=task/cgroup"], "ConstrainCores=yes", {"TaskPlugin": Level.WARNING}),
        (
            [
                "TaskPlugin=task/cgroup",
                "JobAcctGatherType=jobacct_gather/linux",
                "JobAcctGatherParams=OverMemoryKill",
            ],
            "",  # With ConstrainRAMSpace=yes here too, the controller does not start.
            {"OverMemoryKill": Level.WARNING},
        ),
        (["TaskPlugin=task/affinity,task/cgroup"], "ConstrainCores=yes\nConstrainRAMSpace=yes", {}),
    ],
)
def test_a_faulty_cgroup_setting_is_found(make_rig, lines, cgroup, expected):
    assert faults(with_cgroup_conf(make_rig(*lines, advertise=False), cgroup)) == expected


@pytest.mark.releases("22.05")
def test_a_limit_on_kernel_memory_is_found_where_slurm_still_has_it(make_rig):
    rig = with_cgroup_conf(make_rig("TaskPlugin=task/cgroup", advertise=False), "ConstrainKmemSpace=yes")
    assert faults(rig) == {"ConstrainKmemSpace": Level.ERROR}


def with_cgroup_conf(rig, text):
    with (rig.lab.dir / "cgroup.conf").open("a") as file:
        print(text, file=file)
    rig.lab.restart_controller()
    return rig


def test_a_conf_server_needs_a_configless_controller(make_rig):
    rig = make_rig(settings=settings_for(pool={"boot": {"conf_server": "head"}}))
    assert faults(rig) == {"configless": Level.ERROR}


def test_partitions_are_read_from_included_files_or_from_templates(make_rig, tmp_path):
    included = tmp_path / "partitions.conf"
    included.write_text(
        "nodeset=big feature=instancetype=Standard_NC.8\nPartitionName=gpu \\\n Nodes=big # x\n"
    )
    rig = make_rig("PartitionName=none", f"Include {included}", advertise=False)
    for _ in range(2):
        (finding,) = [each for each in rig.slurm.diagnose(rig.offers) if each.level is not Level.OK]
        assert finding.message.startswith("Its size c7i.large is in no partition")
        rig.slurm.advertise(rig.offers)


@pytest.mark.parametrize("private", [False, True])
def test_an_ordinary_user_is_told_what_it_may_not_do_or_see(make_rig, monkeypatch, tmp_path, private):
    rig = make_rig(*["PrivateData=jobs", "SlurmctldParameters=rl_enable"] * private)
    job = rig.lab.sbatch()
    assert faults(rig) == {}
    assert bool(rig.lab.run("squeue", "-h", "-j", job, user="nobody", check=False)) is not private
    monkeypatch.setattr(os, "geteuid", lambda: NOBODY)
    as_nobody = shlex.join(rig.lab.command("setpriv", f"--reuid={NOBODY}", "/usr/bin/scontrol"))
    shim(monkeypatch, tmp_path, "scontrol", f'exec {as_nobody} "$@"')
    more = {"PrivateData": Level.ERROR, "rl_enable": Level.WARNING} if private else {}
    assert faults(rig) == {"privileges": Level.ERROR, **more}


def test_a_clock_that_is_off_is_found(rig, monkeypatch):
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 200)
    assert faults(rig) == {"Slurm clock": Level.WARNING}


@pytest.mark.parametrize(
    ("body", "subject"), [("echo slurm 21.08.8", "Slurm version"), ("exit 1", "Slurm controller")]
)
def test_an_old_or_unreachable_slurm_is_the_only_finding(rig, monkeypatch, tmp_path, body, subject):
    shim(monkeypatch, tmp_path, "scontrol", body)
    assert faults(rig) == {subject: Level.ERROR}


def test_the_test_job_runs_on_the_named_node(rig):
    rig.join("lab-a-0", undrained=True)
    rig.join("lab-a-1", offer=1, undrained=True)
    assert rig.slurm.run_test_job("lab-a-1", 90).level is Level.OK
    assert (rig.lab.job("1"), rig.lab.job("1", "NodeList")) == ("COMPLETED", "lab-a-1")


def test_a_test_job_that_fails_or_does_not_start_is_reported_and_leaves_nothing(make_rig):
    rig = make_rig("TaskProlog=/bin/false")
    rig.join("lab-a-0")
    rig.join("lab-a-1", undrained=True)
    assert "is still PENDING after 0.5 s" in rig.slurm.run_test_job("lab-a-0", 0.5).message
    assert "ended as FAILED" in rig.slurm.run_test_job("lab-a-1", 90).message
    assert rig.lab.job("1") == "CANCELLED"


def test_a_site_node_that_outweighs_ours_and_a_misspelt_no_launch_partition_are_found(make_rig):
    rig = make_rig(settings=settings_for(scheduler={"no_launch_partitions": ["main", "scavanger"]}))
    rig.lab.add_node("own", "CPUs=2 Weight=1000")
    assert "Weight" not in faults(rig)
    rig.lab.update_node("own", "Weight=5000000")
    assert {"Weight", "scheduler.no_launch_partitions"} <= faults(rig).keys()
