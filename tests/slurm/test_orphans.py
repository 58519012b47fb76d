"""`boot.orphan_timeout` on real Slurm: which VMs power themselves off, and which stay."""

import time

import pytest

from nodemanager.clouds import boot
from nodemanager.model.snapshot import DrainState, SetHold
from nodemanager.policy.offers import launch_request
from tests.slurm.rig import settings_for
from tests.support.slurm_lab import wait_for

pytestmark = pytest.mark.slurm

TIMEOUT_S = 3


class Orphans:
    """VMs whose watchers sleep until `begin`, and count their polls."""

    def __init__(self, make_rig):
        pool = {"boot": {"orphan_timeout": TIMEOUT_S}}
        settings = settings_for(pool=pool, scheduler={"lease_duration": 3})
        # Slurm now and then takes a node that is resumed in its first second for one that has rebooted.
        self.rig = make_rig("ReturnToService=2", settings=settings)
        self.lab = self.rig.lab

    def add(self, token, scontrol=""):
        """Boot a VM and undrain its node. `scontrol` is shell code that its watcher runs before each call."""
        rig, folder = self.rig, self.lab.work / token
        request = launch_request(rig.settings, rig.slurm.joining, rig.offers[0], token, "")
        folder.mkdir()
        shims = {
            "sleep": f"until sleep 0.5; [ -e {folder}/../begin ]; do :; done; echo >>{folder}/polls",
            "scontrol": f'{scontrol}\nexec scontrol "$@"',
        }
        for name, body in shims.items():
            (folder / name).write_text(f"#!/bin/bash\nPATH=${{PATH#*:}}\n{body}\n")
            (folder / name).chmod(0o755)
        (folder / "polls").touch()
        [name] = request.names
        self.lab.boot(token, boot.compose(request, f"PATH={folder}:$PATH\n{boot.known_name(name)}"))
        wait_for(lambda: name in self.lab.nodes(), f"{name} to join")
        self.lab.update_node(name, "State=RESUME")
        return name

    def begin(self):
        (self.lab.work / "begin").touch()

    def is_off(self, token):
        return (self.lab.dir / "units" / token / "powered-off").exists()

    def outlast(self, *tokens):
        """Wait until each watcher has had twice its time, and return the VMs that are off."""

        def polls(token):
            return len((self.lab.work / token / "polls").read_text())

        enough = {token: polls(token) + 2 * TIMEOUT_S + 2 for token in tokens}
        wait_for(lambda: all(self.is_off(token) or polls(token) >= enough[token] for token in tokens))
        return {token for token in tokens if self.is_off(token)}


@pytest.fixture
def orphans(make_rig):
    return Orphans(make_rig)


def test_only_a_vm_that_nobody_has_a_claim_on_goes(orphans):
    goes = ["idle", "broken", "lapsed", "removed", "condemned"]
    stays = ["held", "drained", "reserved", "busy", "suspended"]
    lab, node = orphans.lab, {token: orphans.add(token) for token in [*goes, *stays]}
    orphans.rig.slurm.apply([SetHold(node["held"], float("inf")), SetHold(node["lapsed"], time.time() - 5)])
    lab.update_node(node["broken"], "State=DRAIN", "Reason=Kill task failed")
    lab.update_node(node["drained"], "State=DRAIN", "Reason=not nodemanager: State=IDLE")
    lab.update_node(node["condemned"], "State=DRAIN", "Reason=nodemanager:terminating")
    reservation = ["StartTime=now", "Duration=60", "Users=root", f"Nodes={node['reserved']}"]
    wait_for(lambda: lab.run("scontrol", "create", "reservation", *reservation, check=False))
    wait_for(lambda: "reserved" in lab.nodes()[node["reserved"]])
    lab.run("salloc", "--no-shell", "-w", node["busy"])
    lab.run("salloc", "--no-shell", "-J", "asleep", "-w", node["suspended"])
    lab.run("scontrol", "suspend", lab.run("squeue", "-h", "-n", "asleep", "-o", "%A").strip())
    lab.run("scontrol", "delete", f"NodeName={node['removed']}")

    orphans.begin()
    assert orphans.outlast(*node) == set(goes)
    reports = orphans.rig.slurm.read_nodes()
    assert reports[node["idle"]].drain_state is DrainState.RETIRING
    assert reports[node["condemned"]].drain_state is DrainState.TERMINATING
    reasons = {token: reports[node[token]].reason for token in stays if reports[node[token]].reason}
    assert reasons == {"drained": "not nodemanager: State=IDLE"}


def test_a_vm_stays_while_the_controller_cannot_be_read_or_a_step_runs_that_slurm_has_forgotten(orphans):
    lab = orphans.lab
    orphans.add("cut", f"[ -e {lab.work}/mended ] || exit 1")
    forgets = 'case "$*" in *"show node"*) echo "Node ${*: -1} not found"; exit 1 ;; esac'
    job = lab.sbatch(f"-w {orphans.add('forgotten', forgets)}", "touch started; sleep 3600")
    wait_for((lab.work / "started").exists)

    orphans.begin()
    assert orphans.outlast("cut", "forgotten") == set()
    (lab.work / "mended").touch()
    lab.run("scancel", job)
    wait_for(lambda: orphans.is_off("cut") and orphans.is_off("forgotten"))


def test_a_job_or_a_daemon_that_comes_just_before_the_drain_keeps_the_vm(orphans):
    lab, before_drain = orphans.lab, '[ "$1" != update ] || {}'.format
    node = orphans.add("job", before_drain("salloc --no-shell -w $NODEMANAGER_NODE"))
    orphans.begin()
    wait_for(lambda: "drain" in lab.nodes()[node])
    assert orphans.outlast("job") == set()

    lab.run("scontrol", "create", "NodeName=lab_lease", "CPUs=1", "State=FUTURE")
    node = orphans.add("daemon", before_drain("scontrol update NodeName=lab_lease Comment=$$"))
    wait_for(lambda: "drain" in lab.nodes()[node])
    assert orphans.outlast("daemon") == set()
