"""`doctor` calls power saving an error exactly where a real Slurm powers our nodes down."""

import pytest

from nodemanager.model.findings import Level
from tests.slurm.rig import faults
from tests.support.slurm_lab import wait_for

pytestmark = pytest.mark.slurm
SITE = (
    "SuspendProgram=/bin/true",
    "ResumeProgram=/bin/true",
    "SlurmctldParameters=power_save_interval=1",
    "NodeSet=vms Feature=nodemanager=lab",
    "NodeName=own NodeAddr=10.77.0.2",
    "NodeName=first NodeAddr=10.77.0.3",
    "PartitionName=own Nodes=own,first SuspendTime=3600",
)
OURS = "PartitionName=cloud Nodes=vms"


def is_suspended(make_rig, *lines):
    """Return whether Slurm suspends an idle node of ours, and check that doctor has foreseen it."""
    rig = make_rig(*SITE, *lines, advertise=False)
    found = faults(rig)
    # Power saving reads its exclusions at its first pass, which must come before our node does.
    rig.lab.start_static_node("first", "10.77.0.3")
    rig.lab.update_node("first", "State=POWER_DOWN")
    wait_for(lambda: "powering_down" in rig.lab.nodes()["first"], "power saving's first pass")
    rig.join("lab-a-0", undrained=True)
    # A node that falls idle later is the witness that power saving has had its chance.
    rig.lab.start_static_node("own", "10.77.0.2")
    rig.lab.wait_job(rig.lab.sbatch("-p own --mem 1", "sleep 3"), "COMPLETED")
    rig.lab.update_node("own", "State=POWER_DOWN")
    wait_for(lambda: "powering_down" in rig.lab.nodes()["own"], "power saving to take the witness")
    suspended = "power" in rig.lab.nodes()["lab-a-0"]
    assert found == ({"power saving": Level.ERROR} if suspended else {})
    return suspended


@pytest.mark.parametrize(
    ("lines", "suspended"),
    [
        (["SuspendTime=1", OURS], True),
        ([f"{OURS} SuspendTime=1"], True),
        ([OURS], False),
        (["SuspendTime=1", OURS, "SuspendExcStates=DOWN,DYNAMIC_NORM"], False),
        (["SuspendTime=1", OURS, "SuspendExcNodes=vms"], False),
    ],
)
def test_a_setting_suspends_our_nodes_or_spares_them(make_rig, lines, suspended):
    assert is_suspended(make_rig, *lines) is suspended


@pytest.mark.releases
def test_one_partition_without_a_suspend_time_spares_them_in_all(make_rig):
    lines = "SuspendTime=1", f"{OURS} SuspendTime=1", "PartitionName=more Nodes=vms SuspendTime=INFINITE"
    assert not is_suspended(make_rig, *lines)


@pytest.mark.releases
def test_an_excluded_partition_spares_new_nodes_only_on_a_newer_slurm(make_rig, slurm_release):
    assert is_suspended(make_rig, "SuspendTime=1", OURS, "SuspendExcParts=cloud") is (
        slurm_release == "22.05"
    )
