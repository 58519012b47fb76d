"""The planner alone: values in, a wishlist out."""

import math
import re
from collections import Counter
from pathlib import Path

import hypothesis
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodemanager.model.capacity import Availability, NodeCapacity
from nodemanager.model.caps import Cap, CapKind, Scope
from nodemanager.model.demand import Job, JobComponent, TaskGroup
from nodemanager.model.machines import Resources, gpus
from nodemanager.model.snapshot import NodeReport
from nodemanager.model.wishlist import Verdict
from nodemanager.policy.limits.ledger import LaunchOption, limit_caps
from nodemanager.policy.offers import make_offers
from nodemanager.policy.plan import explain
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.planner import STEPS, plan
from tests.support.worlds import GPU, IMAGE, LARGE, ON_EC2, SMALL, SPOT_FIRST, make_settings

TWO_ZONES = {"launch": {**IMAGE, "subnets": ["subnet-0a", "subnet-0b"]}}


class Site:
    def __init__(self, **settings):
        self.settings = make_settings(**settings)
        self.offers = OfferIndex(self.settings, make_offers(self.settings))
        self.capacities = []

    def node(self, size, availability=Availability.READY, zone="", busy=False):
        offer = next(offer for offer in self.offers.offers if offer.key.size == size)
        free = Resources() if busy else offer.machine.capacity
        reclaimable = availability <= Availability.DRAINING and not busy
        place, name = LaunchOption(offer, zone).place, f"{size}{len(self.capacities)}"
        self.capacities.append(
            NodeCapacity(
                name, availability, offer.machine, free, place, offer.price, offer.weight, reclaimable
            )
        )
        return name

    def plan(self, *jobs, caps=(), **situation):
        jobs = [each._replace(id=str(number)) for number, each in enumerate(jobs)]
        caps = [*limit_caps(self.settings), *caps]
        return plan(PlanInput(self.offers, jobs, caps, self.capacities, **situation))


def job(cpus=2, memory=100, gpu=0, nodes=1, copies=1, quotas=(), **component):
    shape = JobComponent(Resources(cpus, memory, gpus(gpu)), nodes, nodes, **component)
    return Job("", (shape,), copies, quotas=quotas)


def tasks(count, min_nodes=1, max_nodes=None):
    return Job(
        "", (JobComponent(Resources(), min_nodes, max_nodes or count, (TaskGroup(count, Resources(1)),)),)
    )


def bought(wishlist):
    return Counter(launch.offer.key.size for launch in wishlist.launches for _ in launch.loads)


def verdicts(wishlist):
    return [(result.verdict.kind, result.copies) for result in wishlist.results]


def test_each_job_is_deducted_before_the_next_is_tested():
    site = Site()
    site.node("small")
    wishlist = site.plan(job(2), job(2))
    assert verdicts(wishlist) == [("starting", 1), ("booting", 1)]


@pytest.mark.parametrize(
    ("wanted", "size"),
    [
        (job(2), "small"),
        (job(3), "large"),
        (job(1, memory=3891), "small"),
        (job(1, memory=3892), "large"),
        (job(1, gpu=1), "gpu"),
        (job(1, scratch_mib=1), "large"),
        (job(1, features=(frozenset({"instancetype=large"}),)), "large"),
        (job(1, features=(frozenset({"instancetype=gpu"}),)), "gpu"),
    ],
)
def test_the_cheapest_fit_is_bought_and_a_gpu_only_if_nothing_else_will_do(wanted, size):
    site = Site(sizes={"small": SMALL, "large": {**LARGE, "scratch": "1GB"}, "gpu": GPU})
    assert bought(site.plan(wanted)) == {size: 1}


def test_whole_cores_are_not_shared():
    sizes = {"threaded": {"cpus": 8, "cores": 4, "memory": "32GiB", "price": 1}}
    assert bought(Site(sizes=sizes).plan(job(1, copies=8))) == {"threaded": 1}
    assert bought(Site(sizes=sizes, pool={"whole_cores": True}).plan(job(1, copies=8))) == {"threaded": 2}


def test_a_pool_of_higher_priority_is_tried_first_and_the_next_takes_the_overflow():
    pools = {
        "cheap": {"cloud": "site", "sizes": {"small": SMALL}},
        "prepaid": {
            "cloud": "site",
            "priority": 1,
            "max_nodes": 1,
            "sizes": {"costly": {**SMALL, "price": 9}},
        },
    }
    assert bought(Site(pools=pools).plan(job(copies=3))) == {"costly": 1, "small": 2}


def test_impossible_jobs_delay_no_other():
    wishlist = Site().plan(*[job(17)] * 1000, job(2))
    assert verdicts(wishlist) == [("impossible", 1)] * 1000 + [("booting", 1)]
    assert "16 CPUs, not 17" in wishlist.results[0].verdict.reason


@pytest.mark.parametrize(
    ("settings", "wanted", "setting"),
    [
        ({"max_nodes": 2}, job(nodes=3), "limits.max_nodes"),
        ({"limits": {"max_price_per_hour": 0.5}}, job(16), "limits.max_price_per_hour"),
        ({"pool": {"max_nodes": 2}}, job(nodes=3), "pools.cpu.max_nodes"),
        ({"pool": {"max_job_nodes": 4}}, job(nodes=5), "pools.cpu.max_job_nodes"),
    ],
)
def test_a_job_that_only_a_setting_stops_is_blocked_by_name_and_buys_nothing(settings, wanted, setting):
    wishlist = Site(**settings).plan(wanted)
    assert verdicts(wishlist) == [("blocked", 1)]
    assert wishlist.results[0].verdict.setting == setting
    assert not wishlist.launches


def test_the_schedulers_own_limits_cap_the_demand():
    wishlist = Site(max_nodes=100).plan(job(copies=10**6, quotas=(("its QOS", 2),)), headroom={"its QOS": 21})
    assert bought(wishlist) == {"small": 10}
    assert verdicts(wishlist)[-1] == ("not_ready", 10**6 - 10)


def test_a_job_that_cannot_run_uses_up_none_of_those_limits():
    quotas = (("its QOS", 1),)
    wishlist = Site().plan(job(17, quotas=quotas), job(2, quotas=quotas), headroom={"its QOS": 1})
    assert bought(wishlist) == {"small": 1}


@pytest.mark.parametrize(
    ("wanted", "fleet"),
    [(tasks(7), {"small": 4}), (tasks(7, max_nodes=2), {"large": 1}), (tasks(20, 2, 2), {"large": 2})],
)
def test_tasks_spread_over_the_cheapest_fleet_that_the_job_allows(wanted, fleet):
    assert bought(Site().plan(wanted)) == fleet


def test_a_wide_job_is_completed_in_the_zone_where_it_began():
    site = Site(clouds=ON_EC2, pool=TWO_ZONES)
    site.node("small", Availability.BOOTING, "subnet-0b")
    (launch,) = site.plan(job(nodes=3)).launches
    assert (launch.zone, launch.count) == ("subnet-0b", 2)


def test_a_wide_job_moves_whole_when_its_zone_sells_out():
    site = Site(clouds=ON_EC2, pool=TWO_ZONES)
    site.node("small", zone="subnet-0a")
    wishlist = site.plan(
        job(nodes=3), caps=[Cap(CapKind.SOLD_OUT, "sold out", scope=Scope(zone="subnet-0a"))]
    )
    assert [(launch.zone, launch.count) for launch in wishlist.launches] == [("subnet-0b", 3)]
    assert not wishlist.claimed


def test_the_components_of_one_job_are_bought_together_or_not_at_all():
    both = Job("", (*job(2).shape, *job(16).shape))
    assert bought(Site().plan(both)) == {"small": 1, "large": 1}
    assert not Site(max_nodes=1).plan(both).launches


def test_as_few_idle_nodes_as_will_do_are_given_up():
    sizes = {"small": SMALL, "medium": {**SMALL, "price": 0.5}, "large": LARGE}
    site = Site(sizes=sizes, limits={"max_price_per_hour": 1.4})
    for _ in range(4):
        site.node("small")
    medium = site.node("medium")
    assert list(site.plan(job(16)).to_reclaim) == [medium]


def test_no_node_is_given_up_in_vain():
    site = Site(max_nodes=3)
    site.node("small")
    site.node("small", busy=True)
    site.node("small", busy=True)
    assert not site.plan(job(16, nodes=2)).to_reclaim


def test_a_node_is_given_up_for_a_job_ahead_of_its_claimant_and_not_for_one_behind():
    site = Site(max_nodes=1)
    node = site.node("small")
    assert list(site.plan(job(16), job(2)).to_reclaim) == [node]
    assert not site.plan(job(2), job(16)).to_reclaim


def test_the_room_that_is_being_made_is_kept_for_the_top_job():
    site = Site(max_nodes=2)
    site.node("small", Availability.LEAVING)
    wishlist = site.plan(job(16, nodes=2), job(2))
    assert not wishlist.launches
    assert not wishlist.to_reclaim


def test_a_job_that_cannot_be_requeued_is_bought_no_spot_vm():
    site = Site(**SPOT_FIRST)
    assert [launch.offer.key.spot for launch in site.plan(job(), job(non_preemptible=True)).launches] == [
        True,
        False,
    ]


SIZES = {"small": SMALL, "large": LARGE, "gpu": GPU}
one_component_jobs = st.builds(
    job, st.integers(1, 17), st.integers(0, 70_000), st.integers(0, 1), st.integers(1, 3), st.integers(1, 4)
)
small_jobs = st.builds(job, st.integers(1, 2), copies=st.integers(1, 9))
heterogeneous_jobs = st.builds(lambda a, b: Job("", a.shape + b.shape), small_jobs, one_component_jobs)
queues = st.lists(small_jobs | one_component_jobs | heterogeneous_jobs, max_size=12)
NOT_IN_A_FLEET = {Availability.PLANNED, Availability.DEFERRED, Availability.GONE}
availabilities = st.sampled_from(sorted(set(Availability) - NOT_IN_A_FLEET))
fleets = st.lists(
    st.tuples(st.sampled_from(sorted(SIZES)), availabilities, st.sampled_from(["empty", "full", "cordoned"])),
    max_size=6,
)


def check_plan(queue, fleet, max_nodes, max_price, max_booting, planner=Site.plan):
    site = Site(
        sizes=SIZES, max_nodes=max_nodes, limits={"max_price_per_hour": max_price, "max_booting": max_booting}
    )
    for size, availability, use in fleet:
        site.node(size, availability, busy=use == "full")
        if use == "cordoned" and availability is Availability.READY:
            site.capacities[-1] = site.capacities[-1]._replace(reclaimable=False, cordoned=True)
    wishlist, nodes = planner(site, *queue), {node.name: node for node in site.capacities}
    assert sum(result.copies for result in wishlist.results) == sum(each.copies for each in queue)

    # No limit is passed, and no new VM is empty or overfull.
    vms = len(nodes) + sum(launch.count for launch in wishlist.launches)
    price = sum(node.price for node in nodes.values())
    price += sum(launch.count * launch.offer.price for launch in wishlist.launches)
    assert not wishlist.launches or (vms <= max_nodes and price <= max_price + 1e-6)
    for launch in wishlist.launches:
        for load in launch.loads:
            assert load
            for field in ("cpus", "memory_mib", "gpus"):
                least = [
                    (min(getattr(c.per_node, field) for c in each.shape), copies) for each, copies in load
                ]
                assert sum(amount * copies for amount, copies in least) <= getattr(
                    launch.offer.machine.capacity, field
                )

    # Only usable nodes are claimed, and only unclaimed idle ones are shut down.
    assert all(nodes[name].availability <= Availability.BOOTING for name in wishlist.claimed)
    assert all(nodes[name].reclaimable and name not in wishlist.claimed for name in wishlist.to_reclaim)

    # A one-node job goes without only if no node has capacity for it and no VM for it can be bought.
    booting = vms - sum(node.availability is not Availability.BOOTING for node in nodes.values())
    usable = [node for node in nodes.values() if node.availability <= Availability.BOOTING]
    unused = [node for node in usable if node.name not in {*wishlist.claimed, *wishlist.to_reclaim}]
    for each, _, verdict in wishlist.results:
        if waits_for_room(verdict):
            break  # The limit is reserved for this job, so those behind it may have to wait.
        if len(each.shape) == 1 and each.shape[0].max_nodes == 1 and not verdict.kind.has_nodes:
            needs = each.shape[0].per_node
            assert not [node for node in unused if holds(node.free, needs)]
            fitting = [offer for offer in site.offers.offers if holds(offer.machine.capacity, needs)]
            fitting = [offer for offer in fitting if not offer.machine.capacity.gpus] or fitting
            assert (verdict.kind is Verdict.IMPOSSIBLE) == (not fitting)
            has_place = vms < max_nodes and booting < (max_booting or math.inf)
            reserved = any(waits_for_room(result.verdict) for result in wishlist.results)
            assert reserved or not (has_place and any(price + offer.price <= max_price for offer in fitting))


def waits_for_room(verdict):
    return verdict.cap is not None and verdict == explain.waits_for_room(verdict.caps)


def holds(has, needs):
    return has.cpus >= needs.cpus and has.memory_mib >= needs.memory_mib and has.gpus >= needs.gpus


sites = (queues, fleets, st.integers(0, 12), st.floats(0.05, 6), st.sampled_from([None, None, 1, 3]))


@pytest.mark.slow
@hypothesis.settings(max_examples=300)
@given(*sites)
def test_a_plan_keeps_the_limits_and_buys_what_can_be_bought(queue, fleet, max_nodes, max_price, max_booting):
    check_plan(queue, fleet, max_nodes, max_price, max_booting)


def test_that_property_fails_for_a_planner_that_buys_nothing():
    def buy_nothing(site, *queue):
        return site.plan(*queue, caps=[Cap(CapKind.PAUSE, "planted")])

    check_plan([job()], [], 1, 1.0, None)
    with pytest.raises(AssertionError):
        check_plan([job()], [], 1, 1.0, None, buy_nothing)


def test_the_steps_are_those_that_the_manual_lists():
    manual = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text()
    assert re.findall(r"^\d+\. `(\w+)`", manual, re.M) == [step.__name__ for step in STEPS]


@pytest.mark.parametrize("completing", [False, True])
def test_the_launch_window_takes_a_job_that_is_cleaning_up_for_one_that_has_ended(completing):
    site = Site()
    name = site.node("small", busy=True)
    report = NodeReport(name, site.capacities[0].machine, Resources(), busy=True, completing=completing)
    wishlist = site.plan(job(), reports={name: report})
    assert bool(wishlist.launches) is not completing
