"""Runs the boot scripts, with a stand-in for the metadata service."""

import pytest

from nodemanager.model.vms import Joining
from tests.support.machine import Machine
from tests.support.metadata import Metadata
from tests.support.slurm_lab import wait_for
from tests.support.stand_in import Response

JOINING = Joining(
    # Through `sh -c`, so that the name must have been exported.
    script="sh -c 'echo $NODEMANAGER_NODE' >joined",
    on_notice='echo try >>tries\ntest -e may-close || exit 1\necho "$NODEMANAGER_NODE" >closed',
    details={},
)


@pytest.fixture
def metadata():
    with Metadata() as server:
        yield server


@pytest.fixture
def boot(tmp_path, metadata):
    """Run a script as the last VM of its request, with short sleeps, and return its exit status."""
    with Machine(tmp_path) as machine:
        yield lambda cloud, request: machine.run(
            cloud.boot_script(request), metadata.environment("vm", request.count - 1, request.names[-1])
        )


@pytest.mark.parametrize("rig", ["ec2", "gce", "azure", "command"], indirect=True)
def test_a_single_vm_knows_its_name_without_asking(rig, boot, metadata, tmp_path):
    request = rig.request(joining=JOINING)
    assert boot(rig.connect(), request) == 0
    assert ((tmp_path / "joined").read_text().strip(), metadata.requests) == (request.names[0], [])


@pytest.mark.parametrize("rig", ["ec2", "gce"], indirect=True)
def test_a_vm_of_a_batch_asks_until_it_gets_a_sensible_answer(rig, boot, metadata, tmp_path):
    request = rig.request(12, joining=JOINING)
    for nonsense in (Response(503), Response(200, ""), Response(200, "<html>$(touch hacked)")):
        metadata.inject("read", nonsense)
    assert boot(rig.connect(), request) == 0
    assert (tmp_path / "joined").read_text().strip() == request.names[11]
    assert (len(metadata.calls("read")), (tmp_path / "hacked").exists()) == (4, False)


def test_a_vm_that_never_learns_its_name_does_not_join(gce, boot, metadata, tmp_path):
    metadata.unreachable = True
    assert boot(gce.connect(), gce.request(2, joining=JOINING)) == 1
    assert not (tmp_path / "joined").exists()


@pytest.mark.parametrize("rig", ["ec2", "gce", "azure"], indirect=True)
def test_a_spot_vm_drains_its_node_on_notice_and_tries_until_that_works(rig, boot, metadata, tmp_path):
    request, tries, closed = rig.request(spot=True, joining=JOINING), tmp_path / "tries", tmp_path / "closed"
    assert boot(rig.connect(), request) == 0
    metadata.inject("read", Response(500))
    wait_for(lambda: metadata.fired["reply"] and len(metadata.calls("read")) > 3, "the watcher to poll")
    assert not tries.exists()
    metadata.give_notice("vm")
    wait_for(lambda: tries.exists() and tries.read_text().count("try") > 1, "a second try")
    (tmp_path / "may-close").touch()
    wait_for(lambda: closed.exists() and closed.read_text().strip() == request.names[0], "the node to close")
