"""A real kubelet in a QEMU guest, under the real daemon and control plane, with a Node's own rights."""

import os
import subprocess

import pytest

from nodemanager import configuration, schedulers
from nodemanager.policy.offers import make_offers
from nodemanager.schedulers.kubernetes.capacity import holds
from tests.guests.kubelet_cloud import IMAGE, KUBELET, GuestCloud, build_image
from tests.kubernetes.objects import container, pod
from tests.kubernetes.site import Site
from tests.support.control_plane import ControlPlane
from tests.support.kubernetes_programs import find

BOOT_S = 900
"""Ample for a boot on a busy machine."""
pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(3 * BOOT_S)]

TWO_NUMA_NODES = """
    -cpu Nehalem -smp 12,sockets=2,cores=3,threads=2 -m 2048
    -object memory-backend-ram,id=first,size=1G -numa node,cpus=0-5,memdev=first
    -object memory-backend-ram,id=second,size=1G -numa node,cpus=6-11,memdev=second
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return build_image(tmp_path_factory.mktemp("image"))


@pytest.fixture
def plane():
    # Under software emulation a busy kubelet's heartbeats can be far apart.
    with ControlPlane(node_grace=BOOT_S) as plane:
        yield plane


def boxed(name, *containers, **spec):
    containers = [each | {"image": IMAGE, "imagePullPolicy": "Never"} for each in containers]
    spec |= {
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
        "dnsPolicy": "Default",
    }
    return pod(name, containers=containers, **spec)


def pinning(name, *cpus, **spec):
    limits = ({"cpu": str(count), "memory": "64Mi"} for count in cpus)
    return boxed(name, *(container(f"c{n}", each) for n, each in enumerate(limits)), **spec)


def test_a_kubelet_joins_by_the_boot_script_runs_a_pod_and_is_removed(plane, image, tmp_path):
    pool = {
        "features": ["team=web", "node-role.kubernetes.io/worker"],
        "boot": {"join": f"{KUBELET} $NODEMANAGER_KUBELET_ARGS &"},
        "sizes": {"small": {"cpus": 1, "memory": "1700MiB"}},
    }
    cloud = GuestCloud(plane, image, tmp_path, "-smp 1 -m 2048")
    with Site(plane, tmp_path, cloud, pools={"cpu": pool}, policy={"boot_timeout": BOOT_S}) as site:
        work = container(cpu="500m") | {"command": ["sh", "-c", "echo $((6 * 7)) >/dev/termination-log"]}
        selector = {"team": "web", "node-role.kubernetes.io/worker": "true"}
        plane.create(boxed("job", work, restartPolicy="Never", nodeSelector=selector))
        site.daemon.start()
        site.wait(lambda: plane.pods()["job"]["status"]["phase"] == "Succeeded", "the pod to end", BOOT_S)
        job = plane.pods()["job"]
        assert job["status"]["containerStatuses"][0]["state"]["terminated"]["message"] == "42\n"
        site.wait_empty()
        assert list(cloud.guests) == [job["spec"]["nodeName"]]
        assert not site.daemon.lines("problem")


def test_a_kubelet_of_another_name_admits_the_pods_that_the_model_admits(plane, image, tmp_path):
    """Two CPUs are reserved, so the NUMA nodes begin with 4 and 6 to pin. A spot notice ends the node."""
    name = "ip-10-0-2-15"
    flags = f"--hostname-override={name} --node-labels=$NODEMANAGER_LABELS"
    size = {"cpus": 12, "cores": 6, "numa_nodes": 2, "reserved_cpus": 2, "memory": "1700MiB"}
    kubelet = {"cpu_manager_policy": "static", "topology_manager_policy": "single-numa-node"}
    pool = {
        "boot": {"join": f"{KUBELET} {flags} --register-with-taints=$NODEMANAGER_TAINTS &"},
        "kubelet": {**kubelet, "full_pcpus_only": True},
        "sizes": {"small": size},
        "min_nodes": 1,
    }
    config = {
        "cpuManagerPolicy": "static",
        "cpuManagerPolicyOptions": {"full-pcpus-only": "true"},
        "topologyManagerPolicy": "single-numa-node",
        "kubeReserved": {"cpu": "2"},
    }
    cloud = GuestCloud(plane, image, tmp_path, TWO_NUMA_NODES, config, name)
    changes = {"pools": {"cpu": pool}, "policy": {"boot_timeout": BOOT_S}, "limits": {"max_nodes": 1}}
    with Site(plane, tmp_path, cloud, **changes) as site:
        site.daemon.start()
        site.wait(lambda: name in plane.nodes() and not site.taints(name), "the node to open", BOOT_S)
        [vm], settings = cloud.vms, configuration.load(site.daemon.config)
        scheduler = schedulers.connect(settings)

        def verdicts(pod_name, *cpus):
            """Return whether the model admits the pod, and then the kubelet's phase or reason for it."""
            plane.create(pinning(pod_name, *cpus, schedulingGates=[{"name": "example.com/wait"}]))
            snapshot = site.wait(lambda: (s := scheduler.read()).waiting and s, "the gated pod")
            admits = holds(snapshot.nodes[vm].free, snapshot.waiting[0].shape[0].per_node)
            plane.call(
                "PATCH", f"/api/v1/namespaces/default/pods/{pod_name}", {"spec": {"schedulingGates": []}}
            )
            site.wait(lambda: plane.pods()[pod_name]["status"]["phase"] != "Pending", "the kubelet", BOOT_S)
            site.wait(lambda: not scheduler.read().waiting, "the watch to catch up")
            status = plane.pods()[pod_name]["status"]
            return admits, status.get("reason", status["phase"])

        assert verdicts("too-wide", 8) == (False, "TopologyAffinityError")
        assert verdicts("half-a-core", 3) == (False, "SMTAlignmentError")
        assert verdicts("first", 2) == (True, "Running")
        assert verdicts("second", 4) == (True, "Running")
        assert verdicts("fits-only-in-sum", 4) == (False, "TopologyAffinityError")
        assert verdicts("one-container-on-each", 2, 2) == (True, "Running")
        assert "(TopologyAffinityError)" in site.wait_log("admitting pods on")

        cloud.capacity = 0
        plane.delete_pods(*plane.pods())
        on_notice = scheduler.joining(make_offers(settings)[0], {}).on_notice
        env = {"PATH": f"{find('node', 'kubectl').parent}:{os.environ['PATH']}", "HOME": str(tmp_path)}
        env["NODEMANAGER_KUBECONFIG"] = str(plane.kubeconfig("node", plane.node_user(name)))
        subprocess.run(["bash", "-ec", on_notice], env=env | {"NODEMANAGER_NODE": vm}, check=True)
        site.wait_log("gave notice")
        site.wait_empty()
