"""What pods buy, from their specs alone."""

import pytest

from nodemanager.model.demand import Job, JobComponent
from nodemanager.model.errors import InputError
from nodemanager.policy.limits.ledger import limit_caps
from nodemanager.policy.offers import make_offers
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.planner import plan
from nodemanager.schedulers.kubernetes.amounts import amount, effective_requests
from nodemanager.schedulers.kubernetes.capacity import AntiAffinities, demand
from nodemanager.schedulers.kubernetes.daemons import Daemon
from nodemanager.schedulers.kubernetes.expected_nodes import expected_nodes
from nodemanager.schedulers.kubernetes.needs import read_profile
from tests.kubernetes.objects import GPU, ZONE, apart_from, container, pinned, pod, settings_for

STATIC = {"cpu_manager_policy": "static"}
ALIGNED = STATIC | {"topology_manager_policy": "single-numa-node"}
TWO_CELLS = {"cpus": 32, "cores": 16, "memory": "64GiB", "numa_nodes": 2, "gpus": 2, "price": 1}


def planned(pods, daemons=(), **changes):
    settings = settings_for("unused", **changes)
    tenants = [read_profile(each, "default", placed=False) for each in pods]
    aversions = AntiAffinities(frozenset(term for each in tenants for term in each.needs.anti_affinity))
    daemons = [Daemon("d", "d", read_profile(each, "default", placed=False), True) for each in daemons]
    machines = {key: each.machines(daemons, aversions) for key, each in expected_nodes(settings).items()}
    parts = [
        JobComponent(demand(each.needs, aversions.matching(each)), rule=each.needs.placement)
        for each in tenants
    ]
    jobs = [Job(str(number), (component,)) for number, component in enumerate(parts)]
    return plan(
        PlanInput(OfferIndex(settings, make_offers(settings, machines=machines)), jobs, limit_caps(settings))
    )


def bought(pods, **options):
    """Return the number of pods on each VM, or why the first pod gets none."""
    wishlist = planned(pods, **options)
    loads = [len(load) for launch in wishlist.launches for load in launch.loads]
    return loads or wishlist.results[0].verdict.reason.partition("small, ")[2]


def sidecar(cpu):
    return container("side", cpu=cpu) | {"restartPolicy": "Always"}


@pytest.mark.parametrize(
    ("spec", "millis"),
    [
        ({"initContainers": [container(cpu=3)], "containers": [container(cpu=1)] * 2}, 3000),
        ({"initContainers": [sidecar(0.5)]}, 1500),
        ({"initContainers": [sidecar(0.5), container(cpu=3)]}, 3500),
        ({"initContainers": [container(cpu=3), sidecar(0.5)]}, 3000),
        ({"overhead": {"cpu": "250m"}}, 1250),
        ({"overhead": {"cpu": "250m"}, "resources": {"requests": {"cpu": "2"}}}, 2250),
        ({"containers": [container(limits={"cpu": "2"})]}, 2000),
    ],
)
def test_effective_requests(spec, millis):
    assert dict(effective_requests(pod("p", 1, **spec)["spec"], {}))["cpu"] == millis


def test_quantities():
    texts = ("1536Mi", "1.5Gi", "1e3", "1E", "2k", "100m", "1E3")
    assert [amount("memory", text) for text in texts] == [3 << 29, 3 << 29, 1000, 10**18, 2000, 1, 1000]


@pytest.mark.parametrize(
    ("kubelet", "size", "containers", "expected"),
    [
        (ALIGNED, {}, [pinned(10)], [2, 1]),
        (STATIC, {}, [pinned(10)], [3]),
        (ALIGNED, {}, [container(cpu=10)], [3]),
        (ALIGNED, {}, [pinned("10500m")], [3]),
        (ALIGNED, {}, [pinned(20)], "has no NUMA node with 20 CPUs to pin"),
        (ALIGNED, {}, [pinned(10), pinned(10, "b")], [1, 1, 1]),
        (ALIGNED, {}, [pinned(16)], [1, 1, 1]),
        (ALIGNED, {}, [pinned(2, **{GPU: "2"})], "has no NUMA node with 2 CPUs to pin and 2 GPUs"),
        (
            ALIGNED | {"topology_manager_scope": "pod"},
            {},
            [pinned(10), pinned(10, "b")],
            "has no NUMA node with 20 CPUs to pin",
        ),
        (STATIC | {"full_pcpus_only": True}, {}, [pinned(3)], "pins only whole cores of 2 CPUs, not 3"),
        (STATIC, {"cpus": 8, "cores": 4, "reserved_cpus": 1}, [pinned(7)], [1, 1, 1]),
        (STATIC, {"cpus": 8, "cores": 4, "reserved_cpus": 0.1}, [pinned(4)], [1, 1, 1]),
        (ALIGNED, {"cpus": 8, "cores": 4, "reserved_cpus": 1}, [pinned(1)], [3]),
        (
            ALIGNED | {"full_pcpus_only": True},
            {"cpus": 8, "cores": 4, "reserved_cpus": 1},
            [pinned(4)],
            [1, 1, 1],
        ),
    ],
)
def test_three_pods_under_the_kubelets_policies(kubelet, size, containers, expected):
    pools = {"cpu": {"sizes": {"small": TWO_CELLS | size}, "kubelet": kubelet}}
    assert bought([pod("p", containers=containers)] * 3, pools=pools) == expected


def test_a_host_port_or_an_anti_affinity_means_one_such_pod_a_node():
    listening = container(cpu="100m") | {"ports": [{"containerPort": 80, "hostPort": 80}]}
    assert bought([pod("p", containers=[listening])] * 3) == [1, 1, 1]
    assert bought([pod("p", "100m", {"app": "db"}, affinity=apart_from("db"))] * 2) == [1, 1]
    shy, db = pod("shy", "100m", affinity=apart_from("db")), pod("db", "100m", {"app": "db"})
    assert bought([shy, db, shy, db, db]) == [2, 3]
    daemon = pod("ingress", containers=[listening])
    assert bought([daemon], daemons=[daemon]) == "has host port 80 in use"


def test_pods_that_request_nothing_take_only_a_slot():
    assert bought([pod("full", 2), *[pod("p", containers=[container()])] * 120]) == [110, 11]


def test_daemons_take_capacity_only_where_they_would_run():
    pods, elsewhere = [pod("p", 1)] * 2, pod("d", "100m", nodeSelector={"gpu": "true"})
    assert bought(pods, daemons=[elsewhere]) == [2]
    assert bought(pods, daemons=[pod("d", "100m")]) == [1, 1]


def test_features_are_labels_and_a_pools_taints_must_be_tolerated():
    pools = {"cpu": {"features": ["team=web", "fast"], "kubelet": {"taints": ["team=web:NoSchedule"]}}}
    own = {"nodeSelector": {"team": "web", "fast": "true", "kubernetes.io/os": "linux"}}
    assert bought([pod("p", **own, tolerations=[{"key": "team", "value": "web"}])], pools=pools) == [1]
    assert bought([pod("p", **own)], pools=pools).startswith("has the taint team=web:NoSchedule")


def test_a_pod_tied_to_a_zone_buys_in_its_subnet():
    launch = {"image": "ami-0123456789abcdef0", "subnets": ["subnet-0a", "subnet-0b", "subnet-0c"]}
    pools = {"cpu": {"launch": launch, "kubelet": {"zones": {"subnet-0b": "east-b", "subnet-0c": "east-c"}}}}
    clouds = {"site": {"provider": "ec2", "region": "us-east-1", "command": None}}
    pods = [pod("p", "100m"), *(pod("p", "100m", nodeSelector={ZONE: f"east-{z}"}) for z in "cbc")]
    launches = planned(pods, pools=pools, clouds=clouds).launches
    assert [(each.zone, len(*each.loads)) for each in launches] == [
        ("subnet-0a", 1),
        ("subnet-0c", 2),
        ("subnet-0b", 1),
    ]


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"pools": {"cpu": {"features": ["a=b:c"]}}}, "pools.cpu.features: a=b:c cannot be a label"),
        ({"pools": {"cpu": {"kubelet": {"taints": ["gpu"]}}}}, "write `key=value:Effect`"),
        ({"pools": {"cpu": {"kubelet": {"full_pcpus_only": True}}}}, "needs `cpu_manager_policy: static`"),
        ({"pools": {"cpu": {"sizes": {"small": {"numa_nodes": 3}}}}}, "numa_nodes must divide"),
        ({"pools": {"cpu": {"sizes": {"small": {"reserved_cpus": 2}}}}}, "leaves no CPU"),
        ({"pools": {"cpu": {"kubelet": STATIC}}, "scheduler": None}, "pools.cpu.kubelet: is only for"),
    ],
)
def test_settings_that_cannot_work_are_refused(changes, complaint):
    with pytest.raises(InputError, match=complaint):
        settings_for("unused", **changes)


@pytest.mark.parametrize(
    ("spec_cpus", "status", "charged"),
    [
        (1, {}, 1250),
        (1, {"resources": {"requests": {"cpu": "3250m"}}}, 3250),
        (1, {"resources": {"requests": {"cpu": "1250m"}}, "allocatedResources": {"cpu": "2250m"}}, 2250),
        (4, {"allocatedResources": {"cpu": "2250m"}, "reason": "Deferred"}, 4250),
        (4, {"allocatedResources": {"cpu": "2250m"}, "reason": "Infeasible"}, 2250),
    ],
)
def test_a_pod_level_resize_is_charged_as_the_scheduler_charges_it(spec_cpus, status, charged):
    spec = {"containers": [container()], "resources": {"requests": {"cpu": str(spec_cpus)}}}
    conditions = [{"type": "PodResizePending", "reason": status.get("reason")}]
    requests = effective_requests(spec | {"overhead": {"cpu": "250m"}}, status | {"conditions": conditions})
    assert dict(requests)["cpu"] == charged
