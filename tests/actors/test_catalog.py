"""A pool with `catalog`, under the real actors: refreshes, prices that change, and dominated sizes."""

import math

import pytest

from nodemanager.clouds.catalog import CatalogRow
from nodemanager.model.errors import CloudError
from nodemanager.model.records import Kind
from nodemanager.reports.cost import rows_by
from nodemanager.simulator.fakes.cloud.state import Faults
from tests.support.catalogs import ROWS, CatalogWorld, answer
from tests.support.worlds import decisions, problems, run_jobs, sizes_bought

HOUR, DAY = 3600, 86400
UNDOMINATED = ["a.large", "a.small", "g.large"]


@pytest.fixture
def start(tmp_path, monkeypatch):
    def started(**config):
        world = CatalogWorld(tmp_path, monkeypatch, **config)
        world.start()
        world.run_for(10)
        return world

    return started


def running_node(world, runtime=100 * HOUR):
    (task,) = world.submit(runtime, cpus=2)
    world.run_until(lambda: task.start is not None)
    return task.nodes[0]


def test_a_dominated_size_is_bought_when_the_others_sell_out_and_then_has_templates(start):
    world = start()
    assert (world.templates(), problems(world)) == (UNDOMINATED, {})
    offers = {offer.key.size: offer for offer in world.service.view().offers}
    assert offers["b.small"].machine.partitions == {"batch"}
    world.cloud.faults = Faults(sold_out={"a.small"})
    run_jobs(world, partition="batch")
    assert (sizes_bought(world), world.templates()) == (["b.small"], sorted([*UNDOMINATED, "b.small"]))
    world.run_until(world.settled)
    world.restart()
    world.run_for(DAY)
    assert "b.small" in world.templates()
    world.run_for(7 * DAY)
    assert world.templates() == UNDOMINATED


def test_a_size_that_was_only_asked_for_gets_no_templates(start):
    world = start()
    world.cloud.faults = Faults(sold_out={"a.small", "b.small"})
    run_jobs(world)
    assert (sizes_bought(world), world.templates()) == (["a.large"], UNDOMINATED)


def test_a_new_price_changes_what_is_bought_and_leaves_the_templates(start):
    world = start()
    world.refresh(answer(a_small={"price": 0.2}, b_small={"price": 0.05}))
    assert world.templates() == UNDOMINATED
    run_jobs(world)
    assert sizes_bought(world) == ["b.small"]
    assert world.asked_at == [0, HOUR]


def test_a_vms_cost_follows_the_price_while_it_ran_across_a_restart(start):
    world = start(markets=["spot", "on_demand"], min_nodes=1, catalog={"match": "a.*"})
    world.run_for(600)
    (launched,) = world.journal.nodes.values()
    assert (launched.price, launched.on_demand_price) == (0.03, 0.1)
    world.refresh(answer(a_small={"spot_price": 0.09}))
    world.restart()
    world.run_for(2 * HOUR - world.now)
    view = world.service.view()
    expected = pytest.approx(0.03 + 0.09, abs=1e-4)
    assert view.spending.spent == expected
    assert (
        sum(rows_by("pool", list(world.journal.nodes.values()), [], 0, view.at)["cpu"].values()) == expected
    )
    (node,) = view.nodes
    assert (node.node.name, node.outdated, node.node.shutdown) == (launched.name, False, None)


def test_an_adopted_spot_vm_records_the_on_demand_price(start):
    world = start(markets=["spot"])
    name = running_node(world)
    world.restart(lose_journal=True)
    world.run_for(60)
    assert (world.journal.nodes[name].price, world.journal.nodes[name].on_demand_price) == (0.03, 0.1)


def test_the_price_limit_counts_live_vms_at_their_new_price(start):
    world = start(limits={"max_price_per_hour": 0.3})
    running_node(world)
    world.refresh(answer(a_small={"price": 0.25}))
    world.submit(60, cpus=2)
    world.run_for(600)
    assert sizes_bought(world) == ["a.small"]
    assert problems(world)["jobs_blocked"]["setting"] == "limits.max_price_per_hour"


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (CloudError("no route"), "no route"),
        (answer([]), "lists no size"),
        (answer(ROWS[:1]), "only 1 of its 5 sizes"),
        (answer([row._replace(price=None) for row in ROWS]), "no on-demand price"),
        (answer([row._replace(price=row.price * 10) for row in ROWS]), "absurd"),
        (answer([row._replace(price=0.00001) for row in ROWS]), "absurd"),
        *((answer(a_small={"price": price}), f"a.small at {price}") for price in (0, -1, math.nan, math.inf)),
    ],
)
def test_a_bad_answer_keeps_the_last_good_prices_and_is_a_problem_until_a_good_one(start, bad, words):
    world = start()
    good = world.prices()
    world.refresh(bad)
    for _ in range(18):
        assert words in problems(world)["call_failing"]["message"]
        world.run_for(600)
    assert world.prices() == good
    gaps = [later - earlier for earlier, later in zip(world.asked_at[1:], world.asked_at[2:], strict=False)]
    assert gaps[0] < 120 and 1200 < gaps[-1] <= 1.5 * HOUR
    world.restart()
    assert world.prices() == good
    world.refresh(answer(a_small={"price": 0.09}))
    assert (problems(world), world.prices()["a.small"]) == ({}, 0.09)


def test_a_hung_refresh_delays_no_job_and_is_a_problem(start):
    world = start()
    world.hang("catalog", after=2 * HOUR)
    world.run_for(HOUR)
    run_jobs(world, timeout=300)
    world.run_for(900)
    assert "has not answered" in problems(world)["call_failing"]["message"]
    world.run_for(2 * HOUR)
    assert problems(world) == {}


def test_a_size_that_answers_lack_stays_for_a_week_and_for_as_long_as_it_has_a_vm(start):
    world = start()
    name = running_node(world, runtime=30 * DAY)
    world.refresh(answer(a_small=None, g_large=None))
    world.restart()
    world.run_for(2 * HOUR)
    assert {"a.small", "g.large"} <= world.prices().keys()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nodemanager.clouds.catalog_review.KEPT_MISSING_S", 0)
        world.refresh(world.answer)
    assert sorted(world.prices()) == ["a.large", "a.small", "b.small"]
    assert (decisions(world, Kind.DRAIN), [each.vm.name for each in world.alive]) == ([], [name])


def test_a_new_size_can_be_bought_and_the_running_vm_is_left_alone(start):
    world = start()
    running_node(world)
    world.refresh(answer([*ROWS, CatalogRow("a.huge", 64, 32, 262144, price=3.0)]))
    run_jobs(world, cpus=64)
    assert (sizes_bought(world), len(world.alive)) == (["a.huge", "a.small"], 2)
    assert len([each for each in decisions(world, Kind.LEARN) if "new sizes" in each.reason]) == 1
