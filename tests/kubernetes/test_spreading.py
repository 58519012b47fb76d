"""Topology spread and pod affinity, with the daemon beside the real control plane."""

from collections import Counter

import pytest

from tests.kubernetes.objects import (
    HOSTNAME,
    SMALL,
    ZONE,
    deployment,
    near,
    pod,
    pools_in_zones,
    spread_over,
)

pytestmark = pytest.mark.kubernetes

LARGE = {"cpus": 8, "memory": "16GiB", "price": 0.39}


def start_once_unschedulable(site, count):
    def all_have_been_tried():
        pods = site.plane.pods().values()
        return len(pods) == count and all(each["status"].get("conditions") for each in pods)

    site.wait(all_have_been_tried, "the scheduler's verdicts")
    site.daemon.start()


def test_six_replicas_over_three_zones_buy_one_vm_in_each(make_site, plane):
    site = make_site(pools=pools_in_zones({"small": SMALL, "large": LARGE}))
    plane.create(
        deployment("web", 6, 1, topologySpreadConstraints=[spread_over(ZONE, "web") | {"minDomains": 3}])
    )
    start_once_unschedulable(site, 6)

    placed = site.wait_running(6)

    zones = Counter(plane.nodes()[name]["metadata"]["labels"][ZONE] for name in placed.values())
    assert zones == {"a": 2, "b": 2, "c": 2} and site.cloud.launched == ["small"] * 3


def test_a_spread_by_hostname_buys_its_vms_in_one_launch(make_site, plane):
    site = make_site()
    site.cloud.booting = True
    plane.create(deployment("web", 4, "500m", topologySpreadConstraints=[spread_over(HOSTNAME, "web")]))
    start_once_unschedulable(site, 4)
    site.wait(lambda: site.cloud.launched, "a launch")
    site.wait_polls(2)
    assert site.daemon.cli("explain", f"default/{min(plane.pods())}", "--json").json["starts_at"]
    site.cloud.booting = False

    site.wait_running(4)

    assert len(site.cloud.calls("launch")) == 1 and len(site.cloud.launched) == 4


def test_pods_that_must_share_a_node_buy_a_size_that_holds_both(make_site, plane):
    site = make_site(pools={"cpu": {"sizes": {"large": LARGE}}})
    plane.create(pod("app", 2, affinity=near("cache")), pod("cache", 2, {"app": "cache"}))
    plane.create(pod("orphan", affinity=near("nobody")))
    start_once_unschedulable(site, 3)

    assert set(site.wait_running(2)) == {"app", "cache"}
    assert site.cloud.launched == ["large"]
    orphan = site.daemon.cli("explain", "default/orphan", "--json").json
    assert orphan["starts_at"] is None and "where other pods run" in orphan["start"]
    [event] = site.wait(lambda: plane.events("orphan"), "an Event")
    assert event.startswith(
        f"not_ready: no new node would help, because it would share its {HOSTNAME} with no"
    )
