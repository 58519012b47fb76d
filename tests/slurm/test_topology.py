"""Our nodes under each topology plugin: they run jobs, or `doctor` gives a cure after which they do."""

import pytest

from nodemanager.model.findings import Level
from nodemanager.model.snapshot import DrainState, SetDrainState
from nodemanager.schedulers.slurm.conf_diff import diff_lines
from nodemanager.schedulers.slurm.topology import Switch, path_for
from tests.slurm.rig import Rig, faults, record_calls, shim

SITE = (
    "SchedulerParameters=bf_interval=1,batch_sched_delay=0",
    "NodeName=s[1-2] NodeAddr=10.77.0.[2-3] CPUs=2 RealMemory=2000",
    "NodeSet=vms Feature=nodemanager=lab",
    "PartitionName=cloud Nodes=vms Default=YES",
)
TREE = "TopologyPlugin=topology/tree"
SWITCHES = "SwitchName=leaf Nodes=s[1-2]\nSwitchName=top Switches=leaf\n"
SEVERAL = """\
- topology: racks
  block: {blocks: [{block: b1, nodes: "s[1-2]"}, {block: b2}], block_sizes: [2]}
- topology: ib
  cluster_default: true
  tree: {switches: [{switch: top, children: leaf}, {switch: leaf, nodes: "s[1-2]"}]}
"""


@pytest.fixture
def make_site(make_rig):
    def make(file, text, *lines):
        lab = make_rig(*SITE, advertise=False).lab
        (lab.dir / file).write_text(text)
        return restarted(lab, *lines)

    return make


def restarted(lab, *lines):
    lab.configure(*SITE, *lines)
    lab.restart_controller()
    return Rig(lab)


def run_wide_job(rig):
    """Submit it while no node is up, and then let two join as the daemon does."""
    rig.slurm.advertise(rig.offers)
    job = rig.lab.sbatch("-N2", "srun true")
    names = ["lab-a-0", "lab-a-1"]
    for name in names:
        rig.join(name)
    rig.slurm.apply([SetDrainState(name, DrainState.OPEN, DrainState.STARTUP) for name in names])
    rig.lab.wait_job(job, "COMPLETED", timeout=60)


@pytest.mark.releases("26.05")
@pytest.mark.slurm
def test_our_nodes_join_a_switch_of_their_own_and_stay_there(make_site, monkeypatch, tmp_path):
    rig = make_site("topology.conf", SWITCHES, TREE)
    assert faults(rig) == {}
    run_wide_job(rig)
    rig.lab.restart_controller()
    calls = record_calls(monkeypatch, tmp_path)
    rig.slurm.advertise(rig.offers)
    rig.slurm.read()
    assert [call for call in calls() if "update" in call] == []
    assert "Topology=default:top:lab_vms" in rig.lab.run("scontrol", "show", "node", "lab-a-0")
    assert faults(rig) == {}


@pytest.mark.releases("26.05")
@pytest.mark.slurm
def test_in_topology_yaml_a_node_joins_the_tree_and_keeps_its_block(make_site):
    rig = make_site("topology.yaml", SEVERAL)
    rig.lab.add_node("lab-b-0", "CPUs=1 Feature=nodemanager=lab State=DRAIN Topology=racks:b2")
    run_wide_job(rig)
    shown = rig.lab.run("scontrol", "show", "node", "lab-b-0")
    assert ("racks:b2" in shown, "ib:top:lab_vms" in shown, faults(rig)) == (True, True, {})


@pytest.mark.releases("26.05")
@pytest.mark.slurm
def test_a_node_that_the_tree_refuses_is_still_undrained_and_doctor_says_so(make_site, monkeypatch, tmp_path):
    rig = make_site("topology.conf", SWITCHES, TREE)
    shim(monkeypatch, tmp_path, "scontrol", 'case "$*" in *Topology=*) exit 1 ;; esac; exec "$REAL" "$@"')
    rig.slurm.advertise(rig.offers)
    rig.join("lab-a-0")
    rig.slurm.apply([SetDrainState("lab-a-0", DrainState.OPEN, DrainState.STARTUP)])
    assert rig.slurm.read_nodes()["lab-a-0"].drain_state is DrainState.OPEN
    assert faults(rig) == {"topology": Level.WARNING}


@pytest.mark.releases("24.11", "22.05")
@pytest.mark.slurm
def test_on_an_older_slurm_the_lines_of_the_diff_cure_a_tree_and_its_routing(make_site, slurm_release):
    routing = "RoutePlugin=route/topology" if slurm_release == "22.05" else "TopologyParam=RouteTree"
    rig = make_site("topology.conf", SWITCHES, TREE, routing)
    assert faults(rig) == {"topology": Level.ERROR, "routing": Level.ERROR}
    rig = restarted(rig.lab, TREE, *diff_lines(rig.settings, rig.offers).splitlines())
    assert faults(rig) == {}
    run_wide_job(rig)


@pytest.mark.releases("26.05", "24.11")
@pytest.mark.slurm
def test_under_blocks_our_nodes_work_in_a_partition_of_their_own(make_site):
    block = "TopologyPlugin=topology/block"
    rig = make_site("topology.conf", "BlockName=b1 Nodes=s[1-2]\nBlockSizes=2\n", block)
    rig.lab.run("scontrol", "create", "PartitionName=mixed", "Nodes=ALL")
    rig.slurm.advertise(rig.offers)
    assert rig.lab.run("sbatch", "-p", "mixed", "-N3", "--wrap", "true", check=False) == ""
    assert faults(rig) == {"topology": Level.WARNING}
    rig.lab.run("scontrol", "delete", "PartitionName=mixed")
    assert faults(rig) == {}
    run_wide_job(rig)


@pytest.mark.parametrize(
    ("children", "path"),
    [
        ({"only": (0, ())}, ["only"]),
        ({"a": (0, ()), "top": (1, ("a",)), "apart": (0, ())}, ["top", "lab_vms"]),
        ({"lab_vms": (0, ()), "wan": (1, ("lab_vms",)), "top": (2, ("wan",))}, ["top", "wan", "lab_vms"]),
        ({"a": (0, ()), "top": (1, ("a",)), "lab_vms": (0, ())}, ["lab_vms"]),
    ],
)
def test_the_path_to_our_switch(children, path):
    switches = {name: Switch(level, frozenset(), below) for name, (level, below) in children.items()}
    assert path_for("lab", switches) == path
