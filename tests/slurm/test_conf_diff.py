"""`slurm-conf --diff`, against a live Slurm."""

import pytest

from nodemanager.schedulers.slurm.conf_diff import diff_lines
from tests.settings.samples import CONFIG, write
from tests.slurm.rig import faults, settings_for, shim

pytestmark = pytest.mark.slurm
ON_PREM = "NodeName=own NodeAddr=10.77.0.2 CPUs=2 RealMemory=2000"
SUSPENDING = ("SuspendProgram=/bin/true", "ResumeProgram=/bin/true", "SuspendTime=600")


def diff(rig):
    """Return each line, and whether a warning precedes it."""
    lines, warned = {}, False
    for line in diff_lines(rig.settings, rig.offers).splitlines():
        if line.startswith("#"):
            warned |= line.startswith("# WARNING")
        else:
            lines[line], warned = warned, False
    return lines


@pytest.mark.releases
def test_it_keeps_the_sites_options_warns_of_effects_and_leaves_nothing_to_do(make_rig, slurm_release):
    own = (ON_PREM, "PartitionName=lab Nodes=own Default=YES AllowGroups=games")
    site = (
        "SelectTypeParameters=CR_CPU,CR_Pack_Nodes",
        "DefMemPerCPU=0",
        "MaxNodeCount=4",
        "TreeWidth=50",
        "SchedulerParameters=bf_window=2880,bf_interval=60,batch_sched_delay=10",
        "GresTypes=fpga",
        "SlurmctldParameters=idle_on_node_suspend",
    )
    rig = make_rig(
        *own, *site, settings=settings_for(pool={"boot": {"conf_server": "head"}}), advertise=False
    )
    lines = diff(rig)
    assert {line.lower(): warned for line, warned in lines.items() if "MaxNodeCount" not in line} == {
        "selecttypeparameters=cr_cpu_memory,cr_pack_nodes": True,
        "defmempercpu=1900": True,
        **({"treewidth=65533": True} if slurm_release == "22.05" else {}),
        "schedulerparameters=bf_window=2880,batch_sched_delay=10,bf_interval=5,bf_continue": True,
        "grestypes=fpga,gpu": False,
        "slurmctldparameters=idle_on_node_suspend,enable_configless": False,
        "nodeset=lab_nodes feature=nodemanager=lab": False,
        "partitionname=lab2 nodes=lab_nodes": True,
    }
    rig.lab.configure(*own, *lines)
    rig.lab.restart_controller()
    assert (diff(rig), faults(rig)) == ({}, {})


def test_our_own_partition_is_spared_from_power_saving_and_keeps_its_settings(make_rig):
    ours = (
        "NodeSet=lab_nodes Feature=nodemanager=lab",
        "PartitionName=vms Nodes=lab_nodes SuspendTime=9 MaxTime=5",
    )
    expected = {"PartitionName=vms Nodes=lab_nodes SuspendTime=INFINITE MaxTime=5": False}
    assert diff(make_rig(*SUSPENDING, *ours)) == expected


def test_the_command_adds_a_default_partition_only_where_there_is_none(make_rig, cli, tmp_path, monkeypatch):
    make_rig(ON_PREM, "PartitionName=own Nodes=own", advertise=False)
    config = write(tmp_path, CONFIG)
    assert (
        "PartitionName=genomics Nodes=genomics_nodes Default=YES\n"
        in cli("slurm-conf", "--diff", "-c", config).out
    )
    shim(monkeypatch, tmp_path, "scontrol", "echo no controller >&2; exit 1")
    assert cli("slurm-conf", "--diff", "-c", config) == (
        1,
        "",
        "scontrol show config failed: no controller\n",
    )
