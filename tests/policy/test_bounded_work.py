"""The work for one job is bounded, whatever it asks for and however many sizes there are."""

from random import Random

import pytest

from nodemanager.model.capacity import Availability, NodeCapacity, Placement
from nodemanager.model.caps import Cap, CapKind, Scope
from nodemanager.model.demand import Job, JobComponent, TaskGroup
from nodemanager.model.machines import Resources, gpus, size_feature
from nodemanager.model.wishlist import Verdict
from nodemanager.policy.limits.budget import MonthlyCost
from nodemanager.policy.limits.ledger import LaunchOption, Ledger, limit_caps
from nodemanager.policy.offers import make_offers
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.draft import Draft
from nodemanager.policy.plan.existing import FirstFit
from nodemanager.policy.plan.funding import Funding
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.planner import plan
from nodemanager.policy.plan.queue_index import QueueIndex
from nodemanager.policy.plan.user_limit import MOST_REQUESTS, beyond_limit
from tests.support.worlds import GPU, LARGE, SMALL, make_settings


def many_sizes(count, random):
    sizes = {}
    for number in range(count):
        cpus = random.choice([2, 4, 8, 16, 32, 64])
        sizes[f"s{number}"] = {
            "cpus": cpus,
            "memory": f"{cpus * 4}GiB",
            "price": cpus * random.uniform(0.04, 0.08),
        }
    return sizes


def calls_of(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(1) or original(*given))
    return calls


def idle_nodes(offer, count):
    node = NodeCapacity("", Availability.READY, offer.machine, offer.machine.capacity)
    return [node._replace(name=f"n{number}", place=LaunchOption(offer, "").place) for number in range(count)]


def planned(component, sizes):
    settings = make_settings(sizes=sizes, max_nodes=1000)
    return plan(
        PlanInput(OfferIndex(settings, make_offers(settings)), [Job("1", (component,))], limit_caps(settings))
    )


@pytest.mark.parametrize(("alternatives", "kind"), [(64, Verdict.BOOTING), (65, Verdict.NOT_READY)])
def test_a_wide_job_with_too_many_alternatives_is_told_so(alternatives, kind):
    sizes = many_sizes(alternatives, Random(1))
    features = tuple(frozenset([size_feature(name)]) for name in sizes)

    [wide] = planned(JobComponent(Resources(1), 2, 2, features=features), sizes).results
    [narrow] = planned(JobComponent(Resources(1), features=features), sizes).results

    assert (wide.verdict.kind, narrow.verdict.kind) == (kind, Verdict.BOOTING)
    assert ("65 combinations" in wide.verdict.reason) == (kind is Verdict.NOT_READY)


def test_only_so_many_of_one_users_requests_are_planned_for_and_others_are_not_delayed():
    settings = make_settings(max_nodes=1000)
    offers = OfferIndex(settings, make_offers(settings))

    def job(memory, user="ann", **fields):
        return Job(f"{user} {memory} {fields}", (JobComponent(Resources(1, memory)),), user=user, **fields)

    held = [job(memory, not_ready="it is held") for memory in range(5000, 5010)]
    held += [job(memory, begin_at=10**6) for memory in range(6000, 6010)]
    within = [job(10**6 + number) for number in range(MOST_REQUESTS - 1)] + [job(100)]
    jobs = [*held, *within, job(101), job(100, account="again"), job(101, user="bo"), job(102)]

    results = plan(PlanInput(offers, jobs, limit_caps(settings))).results[-5:]

    assert [each.verdict.kind for each in results] == [
        "booting",
        "not_ready",
        "booting",
        "booting",
        "not_ready",
    ]
    assert "2,000 different requests" in results[-1].verdict.reason
    assert job(101).shape[0] in offers._fitting
    assert job(102).shape[0] not in offers._fitting


def test_few_sizes_are_laid_out_for_a_wide_job(monkeypatch):
    tried = calls_of(monkeypatch, fit.Spread, "more_needed")

    assert planned(JobComponent(Resources(2), 4, 4), many_sizes(300, Random(1))).launches
    assert len(tried) < 5


SIZES = many_sizes(100, Random(1))
BLOCKING_CAPS = {
    "each size is sold out": [Cap(CapKind.SOLD_OUT, "sold out", scope=Scope(size=size)) for size in SIZES],
    "the market is sold out": [Cap(CapKind.SOLD_OUT, "sold out", scope=Scope(spot=False))],
    "the budget is low": [Cap(CapKind.BUDGET_LOW, "low", ceiling=0.5, cost=lambda _: 1.0)],
    "there is room for three nodes": [Cap(CapKind.LIMIT, "three", ceiling=3)],
}


@pytest.mark.parametrize("name", BLOCKING_CAPS)
def test_a_size_that_a_cap_forbids_is_not_tested_again_for_each_job(monkeypatch, name):
    settings, width = make_settings(sizes=SIZES, max_nodes=1000), 4 if "three" in name else 1
    jobs = [Job(str(memory), (JobComponent(Resources(1, memory), width, width),)) for memory in range(50)]
    tested = calls_of(monkeypatch, Ledger, "_charges")

    wishlist = plan(PlanInput(OfferIndex(settings, make_offers(settings)), jobs, BLOCKING_CAPS[name]))

    assert {result.verdict.cap.kind for result in wishlist.results} == {BLOCKING_CAPS[name][0].kind}
    assert len(tested) <= 2 * (len(SIZES) + len(jobs))


@pytest.mark.parametrize("seed", range(20))
def test_the_size_that_is_found_is_the_cheapest_of_all(seed):
    random = Random(seed)
    sizes, tasks = many_sizes(40, random), random.randint(4, 200)
    component = JobComponent(Resources(), 2, random.randint(4, 20), (TaskGroup(tasks, Resources(1)),))
    vms = {name: max(-(-tasks // size["cpus"]), 2) for name, size in sizes.items()}
    prices = [
        count * sizes[name]["price"]
        for name, count in vms.items()
        if count <= min(component.max_nodes, tasks)
    ]

    [launch] = planned(component, sizes).launches

    assert launch.count * launch.offer.price == pytest.approx(min(prices))


def test_each_part_of_a_heterogeneous_job_counts_against_its_owners_limit():
    def job(number):
        parts = tuple(JobComponent(Resources(1, number * 1000 + part)) for part in range(MOST_REQUESTS // 2))
        return Job(str(number), parts, user="ann")

    jobs = [job(number) for number in range(3)]
    assert beyond_limit(QueueIndex().update(jobs), begin_by=0) == {("ann", jobs[2].shape)}


def test_a_budget_prices_only_so_many_of_one_users_wide_jobs():
    settings = make_settings(max_nodes=1000, limits={"budget": 1000})
    offers = OfferIndex(settings, make_offers(settings))
    shapes = [(JobComponent(Resources(1, memory), 4, 4),) for memory in range(MOST_REQUESTS + 50)]
    jobs = [Job(str(number), shape, user="ann", time_limit=60) for number, shape in enumerate(shapes)]

    Funding(MonthlyCost("UTC", [], 0).spending([], [], 0), offers, QueueIndex().update(jobs), [], [], 60, 0)

    assert len(offers._least_price) == MOST_REQUESTS


def test_jobs_of_one_shape_with_many_begin_times_are_packed_as_one_group():
    settings = make_settings(max_nodes=1000)
    shape = (JobComponent(Resources(1, 100)),)
    jobs = [Job(str(number), shape, begin_at=1 + number) for number in range(100)]
    draft = Draft(PlanInput(OfferIndex(settings, make_offers(settings)), jobs, unix_time=1000), {})

    assert [like.jobs for like in draft.packer()._likes] == [jobs]


def test_a_wide_job_is_not_tested_against_every_node_that_has_room(monkeypatch):
    settings = make_settings(max_nodes=2000)
    offers = OfferIndex(settings, make_offers(settings))
    tested = calls_of(monkeypatch, FirstFit, "_need_on")
    job = Job("1", (JobComponent(Resources(1), 4, 4),))

    wishlist = plan(PlanInput(offers, [job], ours=idle_nodes(offers.offers[0], 1000)))

    assert len(wishlist.claimed) == 4
    assert len(tested) < 100


def test_a_wide_job_still_finds_the_only_zone_that_has_enough_nodes():
    settings = make_settings(max_nodes=2000)
    offers = OfferIndex(settings, make_offers(settings))
    nodes = [
        node._replace(place=node.place._replace(zone=str(min(number, 200))), weight=number)
        for number, node in enumerate(idle_nodes(offers.offers[0], 204))
    ]

    wishlist = plan(PlanInput(offers, [Job("1", (JobComponent(Resources(1), 4, 4),))], ours=nodes))

    assert list(wishlist.claimed) == ["n200", "n201", "n202", "n203"]


def test_jobs_that_exclude_different_nodes_are_matched_to_the_sizes_once(monkeypatch):
    settings = make_settings(sizes=SIZES, max_nodes=1000)
    shapes = [(JobComponent(Resources(1), excluded=frozenset([str(number)])),) for number in range(20)]
    matched = calls_of(monkeypatch, OfferIndex, "_match")

    wishlist = plan(PlanInput(OfferIndex(settings, make_offers(settings)), [Job(str(s), s) for s in shapes]))

    assert wishlist.launches
    assert len(matched) == 1


@pytest.mark.parametrize("pool", [{"max_job_nodes": 3}, {"policy": {"burst_after": 60}}], ids=str)
def test_the_sizes_of_a_pool_that_a_job_may_not_use_are_not_laid_out(monkeypatch, pool):
    settings = make_settings(sizes=SIZES, max_nodes=1000, pool=pool)
    offers = OfferIndex(settings, make_offers(settings))
    busy = [node._replace(free=Resources(), place=Placement()) for node in idle_nodes(offers.offers[0], 4)]
    tried = calls_of(monkeypatch, fit.Spread, "more_needed")

    wishlist = plan(PlanInput(offers, [Job("1", (JobComponent(Resources(1), 4, 4),))], others=busy))

    assert wishlist.results[0].verdict.kind is Verdict.BLOCKED
    assert len(tried) < 5


def test_an_impossible_job_is_compared_with_each_kind_of_node_and_only_once_with_the_sizes(monkeypatch):
    settings = make_settings(sizes=SIZES, max_nodes=1000)
    offers = OfferIndex(settings, make_offers(settings))
    job = Job("1", (JobComponent(Resources(1), features=(frozenset(["absent"]),)),))
    busy = [node._replace(free=Resources()) for node in idle_nodes(offers.offers[0], 500)]
    inputs = PlanInput(offers, [job], ours=busy)
    first = plan(inputs)
    compared = calls_of(monkeypatch, fit, "mismatch")

    assert plan(inputs).results == first.results
    assert first.results[0].verdict.kind is Verdict.IMPOSSIBLE
    assert len(compared) < 5


def test_a_forbidden_size_is_tested_again_once_a_victim_frees_more_than_its_job_needs():
    sizes = {"small": SMALL, "large": LARGE, "gpu": GPU}
    settings = make_settings(sizes=sizes, limits={"max_price_per_hour": LARGE["price"]})
    offers = OfferIndex(settings, make_offers(settings))
    (node,) = idle_nodes(offers.offers[-1], 1)
    busy = node._replace(free=Resources(), price=LARGE["price"], drainable=True)
    jobs = [Job("1", (JobComponent(Resources(4, 0, gpus(1))),)), Job("2", (JobComponent(Resources(2)),))]

    wishlist = plan(PlanInput(offers, jobs, limit_caps(settings), [busy], blocked_for_s={"1": 10**6}))

    assert list(wishlist.to_drain) == [busy.name]
    assert all("waits for other nodes to go" in result.verdict.reason for result in wishlist.results)
