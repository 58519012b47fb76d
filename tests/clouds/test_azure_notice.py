"""Runs a spot VM's watcher against Azure's scheduled events."""

import json
import shutil

from nodemanager.model.vms import Joining
from tests.support.machine import Machine
from tests.support.metadata import Metadata
from tests.support.slurm_lab import wait_for
from tests.support.stand_in import Response


def test_a_vm_drains_only_for_its_own_eviction_and_waits_long_for_the_first_answer(azure, tmp_path):
    request = azure.request(spot=True, joining=Joining(":", "touch drained", {}))
    (name,) = request.names

    def events(*pairs):
        listed = [{"EventType": kind, "Resources": names, "Description": name} for kind, names in pairs]
        return Response(200, json.dumps({"Events": listed}, indent=2))

    with Metadata() as metadata, Machine(tmp_path) as machine:
        machine.stand_in("curl", f'exec {shutil.which("curl")} "$@"')
        metadata.inject("read", Response(500))
        metadata.inject("read", events(("Preempt", [f"{name}1", "other"]), ("Freeze", [name])), times=2)
        assert machine.run(azure.connect().boot_script(request), metadata.environment("vm", 0, name)) == 0
        wait_for(lambda: len(metadata.calls("read")) > 4 or (tmp_path / "drained").exists(), "five polls")
        assert not (tmp_path / "drained").exists()
        metadata.inject("read", events(("Freeze", ["other"]), ("Preempt", ["other", name])))
        wait_for((tmp_path / "drained").exists, "the drain")
        limits = [call.rpartition("--max-time ")[2].split()[0] for call in machine.calls("curl")]
    assert limits[:4] == ["150", "150", "5", "5"]
