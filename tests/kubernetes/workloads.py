"""Our plans against the real kube-scheduler: `python -m tests.kubernetes.workloads WORKLOADS [SEED]`.

A workload is a few services that spread, attract or repel each other, some with zonal volumes. The nodes that
one plan launches are created, and the scheduler must then place as many pods as the plan did. If it places
fewer, the planner gets another wave.
"""

import contextlib
import random
import sys
from collections import Counter
from typing import NamedTuple

from nodemanager.policy.limits.ledger import limit_caps
from nodemanager.policy.node.capacity import capacity_of_other
from nodemanager.policy.offers import make_offers
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.planner import plan
from tests.kubernetes.differential import GATE, read_with_gated_pods, wait_for_nodes_and_claims
from tests.kubernetes.objects import (
    HOSTNAME,
    SMALL,
    ZONE,
    apart_from,
    claiming,
    near,
    node,
    pod,
    pools_in_zones,
    settings_for,
    spread_over,
    zonal_volume,
)
from tests.support.control_plane import ControlPlane
from tests.support.slurm_lab import wait_for

SIZES = {"small": SMALL, "large": {"cpus": 8, "memory": "16GiB", "price": 0.36}}
MOST_WAVES = 4
_RETRY_S = 15
"""The time that the scheduler gets. It tries a pod again within ten seconds of a change."""


class Outcome(NamedTuple):
    pods: int
    planned: int
    """The pods that the first plan gave a node."""
    placed: list
    """The pods that the scheduler had placed after each wave."""
    vms: int
    unused_vms: int
    left: list
    """The planner's reasons for the pods that never got a node."""


def draw(seed, number):
    """Return the objects of one workload."""
    dice, objects, apps = random.Random(f"workload {seed}/{number}"), [], []
    pick = dice.choice
    if dice.random() < 0.5:
        taint = {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}
        objects.append(
            node("control", {"cpu": "2", "memory": "4Gi", "pods": "110"}, {ZONE: pick("abc")}, [taint])
        )
    for app in ["web", "cache", "db", "queue"][: pick((1, 2, 3, 4))]:
        kinds = [
            {"topologySpreadConstraints": [spread_over(ZONE, app, pick((1, 1, 2)))]},
            {"topologySpreadConstraints": [spread_over(ZONE, app) | {"minDomains": 3}]},
            {"topologySpreadConstraints": [spread_over(HOSTNAME, app)]},
            {"topologySpreadConstraints": [spread_over(ZONE, app), spread_over(HOSTNAME, app)]},
            {"affinity": apart_from(app, pick((ZONE, HOSTNAME)))},
            {"affinity": near(app, pick((ZONE, HOSTNAME)))},
            {},
        ]
        if apps:
            kinds.append({"affinity": near(pick(apps), ZONE)})
            kinds.append({"affinity": near(pick(apps)) | pick(({}, apart_from(app)))})
            kinds.append({"affinity": apart_from(pick(apps), pick((ZONE, HOSTNAME)))})
        spec, cpu, has_volumes = pick(kinds), pick(("250m", "500m", "900m", "1500m")), dice.random() < 0.2
        for replica in range(pick((2, 3, 3, 4, 6))):
            name = f"{app}-{seed}-{number}-{replica}"
            if has_volumes:
                objects += zonal_volume(name, "abc"[replica % 3])
            volumes = claiming(name) if has_volumes else []
            objects.append(pod(name, cpu, {"app": app}, schedulingGates=GATE, volumes=volumes, **spec))
        apps.append(app)
    return objects


def play(plane, objects):
    settings = settings_for(plane.least, pools=pools_in_zones(SIZES), limits={"max_nodes": 50})
    plane.create(*objects)
    placed, planned = [], []
    while len(placed) < MOST_WAVES:
        wait_for_nodes_and_claims(plane)
        wishlist = _plan(settings)
        expected = _count_placed(plane) + sum(result.verdict.kind.has_nodes for result in wishlist.results)
        if placed and expected == placed[-1]:
            break
        planned.append(expected)
        _create_nodes(plane, wishlist, wave=len(placed))
        for name in plane.pods():
            plane.call(
                "PATCH", f"/api/v1/namespaces/default/pods/{name}", {"spec": {"schedulingGates": None}}
            )
        with contextlib.suppress(AssertionError):
            wait_for(
                lambda count=expected: _count_placed(plane) >= count, "the pods", _RETRY_S, interval=0.25
            )
        placed.append(_count_placed(plane))
    vms, placements = plane.nodes().keys() - {"control"}, plane.placements()
    left = sorted({result.verdict.reason for result in wishlist.results})
    plane.clear()
    return Outcome(len(placements), planned[0], placed, len(vms), len(vms - set(placements.values())), left)


def _plan(settings):
    snapshot = read_with_gated_pods(settings)
    offers = OfferIndex(settings, make_offers(settings, machines=snapshot.machines))
    others = [capacity_of_other(report) for report in snapshot.nodes.values()]
    return plan(
        PlanInput(offers, snapshot.waiting, limit_caps(settings), others=others, topology=snapshot.topology)
    )


def _create_nodes(plane, wishlist, wave):
    """Create the nodes cordoned and then open them, as when VMs that were bought together boot together."""
    keys = [launch.offer.key for launch in wishlist.launches for _ in launch.loads]
    names = [f"vm-{wave}-{number}" for number in range(len(keys))]
    for name, key in zip(names, keys, strict=True):
        has = {"cpu": str(SIZES[key.size]["cpus"]), "memory": "4Gi", "pods": "110"}
        plane.create(node(name, has, {ZONE: key.pool}) | {"spec": {"unschedulable": True}})
    wait_for_nodes_and_claims(plane)
    for name in names:
        plane.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"unschedulable": False}})
    wait_for(
        lambda: "unschedulable" not in str([each["spec"] for each in plane.nodes().values()]), "the nodes"
    )


def _count_placed(plane):
    return len(plane.pods(fieldSelector="spec.nodeName!="))


def main(count, seed):
    with ControlPlane(bindings_per_second=500) as plane:
        outcomes = []
        for number in range(count):
            outcomes.append(play(plane, draw(seed, number)))
            if outcomes[-1].placed != [outcomes[-1].pods]:
                print(number, outcomes[-1], flush=True)
    print("workloads by the waves that they took:", dict(Counter(len(each.placed) for each in outcomes)))
    print(f"{sum(each.pods for each in outcomes)} pods, of which the first plans placed", end=" ")
    print(sum(each.planned for each in outcomes))
    print(f"the scheduler placed {sum(each.placed[0] for each in outcomes)} after the first wave", end=" ")
    print(f"and {sum(each.placed[-1] for each in outcomes)} after the last")
    unused = sum(each.unused_vms for each in outcomes)
    print(f"{sum(each.vms for each in outcomes)} VMs, of which {unused} got no pod")


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1)
