"""What a snapshot says of a real cluster."""

import pytest

from nodemanager import schedulers
from nodemanager.schedulers.kubernetes import watch
from tests.kubernetes.objects import ZONE, apart_from, node, one_of, pod, settings_for
from tests.support.slurm_lab import wait_for

pytestmark = pytest.mark.kubernetes

SMALL = {"cpu": "2", "memory": "4Gi", "pods": "110"}
OURS = {"nodemanager": "lab", "nodemanager/pool": "cpu", "instancetype": "small"}


@pytest.fixture
def scheduler(plane):
    return schedulers.connect(settings_for(plane.least, pools={"cpu": {"features": [f"{ZONE}=a"]}}))


def waiting(scheduler, count):
    snapshot = wait_for(lambda: len((s := scheduler.read()).waiting) == count and s, f"{count} waiting pods")
    return snapshot, {job.id.removeprefix("default/"): job for job in snapshot.waiting}


def priority(name, value):
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name},
        "value": value,
    }


def test_pods_that_no_node_would_help_are_told_apart_and_the_rest_come_by_priority(plane, scheduler):
    plane.create(priority("urgent", 100), priority("filler", -11))
    plane.create(
        pod("plain"),
        pod("urgent", priorityClassName="urgent"),
        pod("filler", priorityClassName="filler"),
        pod("gated", schedulingGates=[{"name": "example.com/quota"}]),
        pod("diskless", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}]),
        pod("untried", schedulerName="absent"),
    )
    _, jobs = waiting(scheduler, 5)
    assert (next(iter(jobs)), [name for name, job in jobs.items() if not job.not_ready]) == (
        "urgent",
        ["urgent", "plain"],
    )
    for name, word in {
        "filler": "cutoff",
        "gated": "gates",
        "diskless": "absent",
    }.items():
        assert word in jobs[name].not_ready


def test_a_nominated_pod_is_no_demand_and_is_charged_to_its_node(plane, scheduler):
    plane.create(priority("pushy", 100), node("static", SMALL), pod("victim", "1500m", nodeName="static"))
    plane.create(pod("pushy", 1, priorityClassName="pushy"))
    snapshot = wait_for(lambda: "being preempted" in str((s := scheduler.read()).waiting) and s, "preemption")
    assert snapshot.nodes["static"].free.cpus < 0.001


def test_a_volume_ties_its_pod_to_a_zone_under_any_drivers_label(plane, scheduler):
    def claim(name, **spec):
        spec |= {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
        made = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}
        plane.create(made, pod(name, volumes=volumes))

    for zone in "ab":
        affinity = {"required": {"nodeSelectorTerms": [one_of("topology.csi.example.com/zone", zone)]}}
        spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/d"}}
        head = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": f"disk-{zone}"}}
        plane.create({**head, "spec": {**spec, "nodeAffinity": affinity}})
        claim(f"in-{zone}", volumeName=f"disk-{zone}")
    head = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "provisioner": "csi.example.com"}
    plane.create({**head, "metadata": {"name": "late"}, "volumeBindingMode": "WaitForFirstConsumer"})
    claim("anywhere", storageClassName="late")
    claim("unbound", storageClassName="absent")
    snapshot, jobs = waiting(scheduler, 4)
    [machines] = snapshot.machines.values()
    assert {name: job.not_ready or job.shape[0].rule(machines[""]) for name, job in jobs.items()} == {
        "in-a": None,
        "in-b": "does not meet the affinity of its volume disk-b (topology.csi.example.com/zone=b)",
        "anywhere": None,
        "unbound": "its claim unbound has no volume, and a new node would not bring one",
    }


def test_only_one_pod_is_demand_for_a_claim_that_is_read_write_once_pod(plane, scheduler):
    spec = {"accessModes": ["ReadWriteOncePod"], "resources": {"requests": {"storage": "1Gi"}}}
    disk = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOncePod"]}
    disk["csi"] = {"driver": "csi.example.com", "volumeHandle": "solo"}
    head = {"apiVersion": "v1", "metadata": {"name": "solo"}}
    plane.create({**head, "kind": "PersistentVolume", "spec": disk})
    plane.create({**head, "kind": "PersistentVolumeClaim", "spec": {**spec, "volumeName": "solo"}})
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "solo"}}]
    plane.create(node("full", SMALL), pod("filler", 2, nodeName="full"))
    plane.create(pod("a", volumes=volumes), pod("b", volumes=volumes))
    taken = "its claim solo is ReadWriteOncePod, and goes to pod default/"
    assert [job.not_ready for job in waiting(scheduler, 2)[1].values()] == [None, f"{taken}a"]
    plane.create(pod("user", 0, nodeName="full", volumes=volumes))
    wait_for(lambda: {job.not_ready for job in scheduler.read().waiting} == {f"{taken}user"}, "both to wait")


def test_a_pod_that_came_and_went_between_reads_shows_even_as_watches_are_renewed(
    plane, scheduler, monkeypatch
):
    monkeypatch.setattr(watch, "_WATCH_S", 1)
    plane.create(node("lab-a-0", SMALL, OURS))
    last_busy = scheduler.read().nodes["lab-a-0"].last_busy
    pods = scheduler._inventory._pod_watch
    first = pods._late_at_mono
    wait_for(lambda: pods._late_at_mono > first, "the watch to be renewed")
    plane.create(pod("brief", nodeName="lab-a-0"))
    plane.delete_pods("brief")
    wait_for(lambda: scheduler.read().nodes["lab-a-0"].last_busy > last_busy, "the pod to show")


def test_plan_and_a_dry_run_take_no_lease_and_launch_nothing(make_site, plane, scheduler):
    site = make_site()
    plane.create(pod("a", "100m"), pod("b", "100m", {"app": "b"}, affinity=apart_from("b")))
    waiting(scheduler, 2)
    [launch] = site.daemon.cli("plan", "--json").json["launches"]
    assert (launch["count"], launch["jobs"]) == (1, [{"cpus": 0.1, "memory_mib": 0, "gpus": 0, "count": 2}])
    site.daemon.start("--dry-run")
    site.wait_log("launch.*1 x small")
    assert not site.cloud.launched
    assert not plane.get("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/nodemanager")
