"""What changes a real controller's identity, and what does not."""

import shutil
import socket

import pytest

from nodemanager.schedulers.slurm.site import Config, identity_of
from tests.support.slurm_lab import HEAD, wait_for

pytestmark = pytest.mark.slurm

BACKUP = "10.77.0.2"


def test_it_survives_a_restart_that_loses_all_state(rig):
    identity = rig.slurm.identify()
    assert rig.slurm.read().scheduler == identity
    rig.lab.stop_controller()
    shutil.rmtree(rig.lab.dir / "state")
    (rig.lab.dir / "state").mkdir()
    rig.lab.start_controller()
    assert not rig.templates()
    assert rig.slurm.identify() == identity


def test_it_differs_in_a_copy_of_slurm_conf_that_names_another_controller(rig):
    identity = rig.slurm.identify()
    rig.lab.stop_controller()
    rig.lab.run("ip", "addr", "add", "10.77.0.3/16", "dev", "br0")
    rig.lab.configure("SlurmctldHost=localhost(10.77.0.3)")
    rig.lab.start_controller()
    assert rig.slurm.identify() != identity


def test_it_survives_a_failover(make_rig):
    hosts = f"SlurmctldHost={socket.gethostname()}({HEAD})", f"SlurmctldHost=backup({BACKUP})"
    rig = make_rig(*hosts, "SlurmctldTimeout=5", "MessageTimeout=2")
    identity, lab = rig.slurm.identify(), rig.lab
    lab.boot("backup", "#!/bin/sh\nexec slurmctld -D\n", env={"LAB_ADDRESS": BACKUP})
    wait_for(lambda: "at backup is UP" in lab.run("scontrol", "ping", check=False), "the backup")
    lab.kill_node("slurmctld")
    wait_for(lambda: "Running as primary" in lab.log("backup"), "the failover")
    assert rig.slurm.identify() == identity


def test_its_recipe_is_fixed_because_live_vms_carry_it():
    config = Config(ClusterName="lab", SlurmctldPort="6817", StateSaveLocation="/var/spool/slurmctld")
    config["SlurmctldHost[0]"] = "head"
    assert identity_of(config) == "c630a74ee8f252c9"
