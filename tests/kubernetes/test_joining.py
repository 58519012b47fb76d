"""The boot script, run by a real shell."""

import tempfile
from pathlib import Path
from subprocess import CompletedProcess

from nodemanager import schedulers
from nodemanager.clouds import boot
from nodemanager.model.vms import LaunchRequest
from nodemanager.policy.offers import make_offers
from tests.kubernetes.objects import settings_for
from tests.support.machine import Machine


def booted(zone="", **steps):
    pool = {
        "features": ["team=web", "node-role.kubernetes.io/worker"],
        "kubelet": {"taints": ["gpu:NoExecute"]},
        "launch": {"image": "00000000-0000-0000-0000-000000000000", "zones": ["a", "b"]},
    }
    clouds = {"site": {"provider": "openstack", "command": None}}
    settings = settings_for("unused", pools={"cpu": pool}, clouds=clouds)
    [offer] = make_offers(settings)
    joining = schedulers.connect(settings).joining(offer, steps)
    request = LaunchRequest("lab", "token", offer.key, zone, 1, "", joining)
    script = boot.compose(request, boot.known_name("lab-token-0"))
    with tempfile.TemporaryDirectory() as folder, Machine(Path(folder)) as machine:
        return CompletedProcess(script, machine.run(script), machine.console), joining


def test_the_join_command_is_handed_name_labels_and_taints():
    done, _ = booted("b", before_join="PREFIX=kubelet", join='echo "$PREFIX" $NODEMANAGER_KUBELET_ARGS')
    program, name, labels, taints = done.stdout.splitlines()[-1].split()
    assert (done.returncode, program, name) == (0, "kubelet", "--hostname-override=lab-token-0")
    assert taints == "--register-with-taints=nodemanager/startup:NoSchedule,gpu:NoExecute"
    assert set(labels.removeprefix("--node-labels=").split(",")) == {
        "nodemanager=lab",
        "nodemanager/pool=cpu",
        "nodemanager/vm=lab-token-0",
        "instancetype=small",
        "node.kubernetes.io/instance-type=small",
        "team=web",
        "topology.kubernetes.io/zone=b",
    }


def test_a_failed_health_check_stops_the_join():
    done, _ = booted(health_check="false", join="echo joined")
    assert (done.returncode, "joined" in done.stdout) == (1, False)


def test_the_node_object_is_whole_and_bears_each_vms_name():
    node = booted()[1].details_for("lab-token-7")["node"]
    labels = node["metadata"]["labels"]
    assert node["metadata"]["name"] == labels["kubernetes.io/hostname"] == "lab-token-7"
    assert labels["node-role.kubernetes.io/worker"] == "true"
    assert [taint["key"] for taint in node["spec"]["taints"]] == ["nodemanager/startup", "gpu"]
