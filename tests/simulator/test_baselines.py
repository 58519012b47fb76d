"""The figures that our policy is compared with: other autoscalers' policies, and the lower bound."""

from random import Random

import pytest

from nodemanager.model.machines import Resources, gpus
from nodemanager.simulator.fakes.cloud.spot import SpotMarket
from nodemanager.simulator.replay.baselines import BASELINES, Tuning, usual_and_best
from nodemanager.simulator.replay.lower_bound import Bound
from nodemanager.simulator.replay.runs import offer_index_of
from tests.simulator.histories import SIZES, check, job, mixed, peak
from tests.support.worlds import make_settings


def run(name, jobs, idle=100, **settings):
    return BASELINES[name](make_settings(sizes=SIZES, **settings), 80, Tuning(idle), SpotMarket()).run(
        name, jobs
    )


def test_arvados_gives_each_job_a_vm_and_reuses_only_its_size():
    result = run(
        "arvados", [job(0, 20, cpus=1), job(0, 20, cpus=1), job(110, 9, cpus=9), job(120, 9), job(205, 9)]
    )
    assert result.waits == [80, 80, 80, 0, 0]
    lives = [(vm.offer.key.size, vm.launched, vm.terminated) for vm in result.vms]
    assert sorted(lives) == [("large", 110, 299), ("small", 0, 200), ("small", 0, 314)]


def test_arvados_starts_a_job_on_whichever_vm_is_free_first():
    assert run("arvados", [job(0, 30), job(100, 30)]).waits == [80, 10]


def test_power_saving_shares_nodes_and_binds_a_job_to_its_booting_node():
    result = run("slurm-power-save", [job(0, 30, cpus=1), job(5, 30, cpus=1), job(110, 30), job(125, 5)])
    assert result.waits == [90, 85, 100, 0], "boots end at a 30 s tick, though a node fell idle at 120"
    assert len(result.vms) == 2


def test_power_saving_fills_the_cheapest_node_that_is_up():
    result = run("slurm-power-save", [job(0, 500, cpus=16), job(1, 20), job(2, 500, cpus=9), job(130, 5)])
    assert result.jobs[3].nodes == result.jobs[1].nodes != result.jobs[2].nodes


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize("max_nodes", [1000, 4])
def test_a_baseline_runs_every_job_within_capacity_and_limits(name, max_nodes):
    jobs = mixed(300)
    result = run(name, jobs, max_nodes=max_nodes)
    vms = {vm.name: (vm.offer.key.size, vm.ready, vm.terminated) for vm in result.vms}
    check(jobs, [(each.start, each.nodes) for each in result.jobs], vms)
    assert peak((vm.launched, vm.terminated, 1) for vm in result.vms) <= max_nodes


@pytest.mark.parametrize("name", BASELINES)
def test_the_best_idle_time_is_the_cheapest_for_the_jobs(name):
    settings = make_settings(sizes=SIZES)
    usual, best = usual_and_best(name, [job(at, 10) for at in range(0, 9000, 1000)], settings, 90)
    assert best.policy.endswith("idle 1s") and best.cost < usual.cost
    _, best = usual_and_best(name, [job(at, 100) for at in range(0, 9000, 125)], settings, 90)
    assert not best.policy.endswith("idle 1s")


def bound_of(sizes):
    return Bound(offer_index_of(make_settings(sizes=sizes, policy={"memory_scaling": 1})).offers)


def test_the_bound_mixes_fractions_of_sizes():
    lean, roomy = {"cpus": 4, "memory": 4096, "price": 1}, {"cpus": 4, "memory": 16384, "price": 2}
    bound = bound_of({"lean": lean, "roomy": roomy, "gpu": {**lean, "gpus": 1, "price": 5}})
    assert bound.price_per_hour([Resources(1, 512)]) == pytest.approx(0.25)
    assert bound.price_per_hour([Resources(4, 2048), Resources(0, 8192)]) == pytest.approx(1.5)
    assert bound.price_per_hour([Resources(6, 1024, gpus(1))]) == pytest.approx(5.5)
    assert bound.cost([job(0, 3600, cpus=4, nodes=2), job(1800, 3600, cpus=2)]) == pytest.approx(2.5)


@pytest.mark.parametrize("seed", range(5))
def test_no_fleet_costs_less_than_the_bound_of_what_it_holds(seed):
    random = Random(seed)
    sizes = [
        {
            "cpus": 2 ** random.randrange(7),
            "memory": 1024 << random.randrange(9),
            "gpus": random.choice([0, 0, 4]),
        }
        | {"price": random.uniform(0.1, 9)}
        for _ in range(30)
    ]
    bound = bound_of({f"s{index}": size for index, size in enumerate(sizes)})
    shares = [
        bound.price_per_hour([Resources(size["cpus"], size["memory"], gpus(size["gpus"]))]) / size["price"]
        for size in sizes
    ]
    assert max(shares) == pytest.approx(1), "and the best size costs just that"
