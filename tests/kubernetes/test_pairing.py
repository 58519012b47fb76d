"""Kubelets that do not register under their VM's name."""

import json
import shlex

import pytest

from nodemanager import schedulers
from nodemanager.model.snapshot import DrainState, SetDrainState
from nodemanager.model.vms import Vm, VmState
from nodemanager.policy.offers import make_offers
from nodemanager.schedulers.kubernetes.nodes import VM_LABEL, read_node
from nodemanager.schedulers.kubernetes.pairing import Pairing
from tests.kubernetes.objects import HOSTNAME, node, pod, settings_for
from tests.support.machine import Machine

SMALL = {"cpu": "2", "memory": "4Gi", "pods": "110"}
OURS = {"nodemanager": "lab", "nodemanager/pool": "cpu", "instancetype": "small"}
AZURE = "azure:///subscriptions/s/resourceGroups/g/providers/Microsoft.Compute"
PRIVATE_NAME = "ip-10-0-0-1.ec2.internal"


def kube_node(name, provider_id="", labels=None, ready="True"):
    meta = {"name": name, "uid": name, "resourceVersion": "1", "labels": labels}
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    return read_node({"metadata": meta, "spec": {"providerID": provider_id}, "status": status})


def paired(vm_id, *nodes):
    pairing = Pairing("lab")
    pairing.note_vms("site", [Vm(vm_id, "lab-a-0", VmState.RUNNING, 0, "cpu", "small")])
    pairing.update({each.name: each for each in nodes})
    return pairing


@pytest.mark.parametrize(
    ("provider_id", "vm_id", "pairs"),
    [
        ("aws:///eu-west-1a/i-0abc", "i-0abc", True),
        ("aws:////i-0abc", "i-0abc", True),
        ("aws:///eu-west-1a/i-0abcd", "i-0abc", False),
        ("gce://project/us-east1-b/lab-a-0", "us-east1-b/lab-a-0", True),
        ("gce://project/us-east1-c/lab-a-0", "us-east1-b/lab-a-0", False),
        (f"{AZURE}/virtualMachines/lab-a-0", "lab-a-0", True),
        (f"{AZURE.lower()}/virtualmachines/lab-a-0", "lab-a-0", True),
        (f"{AZURE}/virtualMachineScaleSets/system/virtualMachines/1", "1", False),
        ("openstack:///5f0c-77", "5f0c-77", True),
        ("openstack://RegionTwo/5f0c-77", "5f0c-77", True),
        ("hcloud://4711", "4711", True),
        ("own://rack/7", "own://rack/7", True),
        ("", "i-0abc", False),
    ],
)
def test_a_provider_id_names_the_vm(provider_id, vm_id, pairs):
    assert paired(vm_id, kube_node("host", provider_id)).vm_names == ({"host": "lab-a-0"} if pairs else {})


def test_the_label_counts_only_on_a_node_of_our_cluster():
    ours = kube_node("ours", labels={"nodemanager": "lab", VM_LABEL: "lab-b-0"})
    theirs = kube_node("theirs", labels={"nodemanager": "lab-b", VM_LABEL: "lab-b-c-0"})
    assert paired("id", ours, theirs).vm_names == {"ours": "lab-b-0"}


def test_a_label_that_came_with_the_image_yields_to_the_name_and_the_provider_id():
    baked = {"nodemanager": "lab", VM_LABEL: "lab-old-0"}
    assert paired("i-1", kube_node("lab-a-0", labels=baked)).vm_names == {}
    assert paired("i-1", kube_node("host", "aws:///a/i-1", baked)).vm_names == {"host": "lab-a-0"}


def test_of_two_nodes_of_one_vm_the_one_that_responds_is_paired():
    old, new = kube_node("a", "aws:///a/i-1", ready="Unknown"), kube_node("b", "aws:///a/i-1")
    assert paired("i-1", old, new).vm_names == {"b": "lab-a-0"}


def test_a_node_stays_paired_after_its_vm_has_gone():
    host = kube_node("host", "aws:///a/i-1")
    pairing = paired("i-1", host)
    pairing.note_vms("site", [])
    pairing.update({"host": host})
    assert pairing.vm_names == {"host": "lab-a-0"}


@pytest.mark.kubernetes
def test_a_node_known_only_by_its_provider_id_joins_outlasts_a_restart_and_is_removed(make_site, plane):
    site = make_site()

    def rename(made):
        meta = made["metadata"]
        made["spec"]["providerID"], meta["labels"] = f"own://id-{meta['name']}", {}
        meta["name"] = meta["labels"][HOSTNAME] = PRIVATE_NAME

    site.cloud.edit_node = rename
    plane.create(pod("web"))
    site.daemon.start()
    assert site.wait_running(1) == {"web": PRIVATE_NAME}
    [vm] = site.cloud.vms
    assert plane.nodes()[PRIVATE_NAME]["metadata"]["labels"][VM_LABEL] == vm
    site.daemon.kill()
    site.daemon.start()
    site.wait(lambda: f"{vm} ({PRIVATE_NAME})" in site.daemon.cli("status").out, "both names in the status")
    report = site.daemon.cli("explain", PRIVATE_NAME, "--json").json
    assert (report["name"], report["alias"], report["jobs"][0]["id"]) == (vm, PRIVATE_NAME, "default/web")
    plane.delete_pods("web")
    site.wait_empty()
    assert site.cloud.launched == ["small"]
    assert not site.daemon.lines("problem")


@pytest.mark.kubernetes
@pytest.mark.parametrize(
    ("user", "name"), [(f"system:node:{PRIVATE_NAME}", PRIVATE_NAME), ("someone", "lab-a-0"), ("", "lab-a-0")]
)
def test_a_spot_notice_cordons_the_kubelets_own_node_as_interrupted(plane, tmp_path, user, name):
    settings = settings_for(plane.least)
    scheduler = schedulers.connect(settings)
    plane.create(node(name, SMALL, OURS | {VM_LABEL: "lab-a-0"}))
    with Machine(tmp_path) as machine:
        machine.write("var/lib/kubelet/kubeconfig", "")
        whoami = f"printf {shlex.quote(user)}" if user else "exit 1"
        machine.stand_in("kubectl", f'[ "$3" = patch ] || {whoami}')
        on_notice = scheduler.joining(make_offers(settings)[0], {}).on_notice
        assert machine.run(on_notice, {"NODEMANAGER_NODE": "lab-a-0"}) == 0
        command, _, patch = machine.calls("kubectl")[-1].partition(" --type merge --patch ")
    assert command.startswith(f"--kubeconfig {machine.root}/var/lib/kubelet/kubeconfig ")
    plane.call("PATCH", f"/api/v1/nodes/{command.split()[-1]}", json.loads(patch))
    assert scheduler.read_nodes()["lab-a-0"].drain_state is DrainState.INTERRUPTED
    scheduler.apply([SetDrainState("lab-a-0", DrainState.TERMINATING, DrainState.INTERRUPTED)])
    assert scheduler.read_nodes()["lab-a-0"].drain_state is DrainState.TERMINATING
