"""The modelled spot market, under our policy and under the baselines."""

import pytest

from nodemanager.simulator.fakes.cloud.spot import SpotMarket
from nodemanager.simulator.replay.baselines import BASELINES, Tuning, usual_and_best
from nodemanager.simulator.replay.baselines.spot_rules import SPOT_RULES
from nodemanager.simulator.replay.runner import replay
from nodemanager.simulator.replay.runs import MOST_ATTEMPTS
from tests.simulator.histories import SIZES, check, job, mixed
from tests.support.worlds import IMAGE, ON_EC2, make_settings

HOUR = 3600
POLICIES = ["nodemanager", *BASELINES]


def spot_sizes(interruptions=0.5):
    spot = {"interruptions": interruptions}
    return {name: {**size, **spot, "spot_price": size["price"] / 4} for name, size in SIZES.items()}


def spot_settings(markets=("spot",), sizes=None):
    pool = {"markets": markets, "launch": IMAGE}
    return make_settings(clouds=ON_EC2, sizes=sizes or spot_sizes(), pool=pool, max_nodes=1000)


def run(policy, jobs, settings, rule=SPOT_RULES[0], period_s=HOUR):
    if policy == "nodemanager":
        return replay(jobs, settings, 90, SpotMarket(period_s))
    return BASELINES[policy](settings, 90, Tuning(60, rule), SpotMarket(period_s)).run(policy, jobs)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("stated", "share"), [(0.5, 0.5), (None, 0.3), (0, 0)])
def test_the_stated_share_of_vms_is_reclaimed_in_a_period(policy, stated, share):
    settings = spot_settings(sizes={"small": spot_sizes(stated)["small"]})
    vms = run(policy, [job(0, HOUR)] * 200, settings).vms
    first = [vm for vm in vms if vm.launched < 30]
    taken = [vm for vm in first if vm.reclaimed and vm.terminated < HOUR]
    assert len(taken) / len(first) == pytest.approx(share, abs=0.08)


@pytest.mark.parametrize("policy", POLICIES)
def test_a_reclaimed_job_starts_again_from_nothing_on_all_its_nodes(policy):
    jobs = [each._replace(runtime=min(each.runtime, 900)) for each in mixed(150)]
    result = run(policy, jobs, spot_settings(), period_s=1200)
    vms = {vm.name: vm for vm in result.vms}
    lives = {vm.name: (vm.offer.key.size, vm.ready, vm.terminated) for vm in result.vms}
    check(jobs, [(each.start, each.nodes) for each in result.jobs], lives)
    lost = [attempt for each in result.jobs for attempt in each.lost]
    assert all(any(vms[name].reclaimed for name in attempt.nodes) for attempt in lost)
    assert any(not all(vms[name].reclaimed for name in attempt.nodes) for attempt in lost), "a wide job"


@pytest.mark.parametrize("policy", POLICIES)
def test_a_job_that_can_never_finish_is_given_up(policy):
    [result] = run(policy, [job(0, 1000 * HOUR)], spot_settings()).jobs
    assert (result.start, result.attempts) == (None, MOST_ATTEMPTS)


@pytest.mark.parametrize("policy", BASELINES)
@pytest.mark.parametrize(
    ("rule", "limit_h", "attempts"),
    [(0, None, 11), (1, None, 2), (2, 4, 11), (2, 5, 1), (3, 24, 11), (3, 25, 1), (4, 96, 11), (4, None, 1)],
)
def test_a_baseline_follows_its_spot_rule(policy, rule, limit_h, attempts):
    endless = job(0, 1000 * HOUR, time_limit=limit_h and limit_h * HOUR)
    [result] = run(policy, [endless], spot_settings(["spot", "on_demand"]), SPOT_RULES[rule]).jobs
    assert result.attempts == attempts and result.start is not None


def test_a_baseline_can_keep_to_the_safest_sizes_and_its_best_rule_is_found():
    sizes = spot_sizes() | {"safe": {**SIZES["small"], "spot_price": 0.04, "interruptions": 0.001}}
    settings, jobs = spot_settings(["spot", "on_demand"], sizes), [job(0, 5 * HOUR)] * 10
    usual, best = usual_and_best("slurm-power-save", jobs, settings, 90, SpotMarket(HOUR))
    assert {vm.offer.key[1:] for vm in best.vms} == {("safe", True)} and best.cost < usual.cost / 2
    assert best.policy == "slurm-power-save, idle 1s, spot sizes with interruptions up to 10%"


def test_the_files_show_the_reclaims_and_a_seed_repeats_them(simulate):
    def files(*options):
        pool = {"sizes": {"small": spot_sizes()["small"]}, "markets": ["spot"], "launch": IMAGE}
        return simulate([job(0, HOUR, cpus=1)] * 30, *options, pool=pool, clouds=ON_EC2)

    summary, rows, nodes, page = files("--reclaim-period", "1h", "--seed", "7")
    assert {(node["market"], node["price"]) for node in nodes} == {("spot", "0.025")}
    assert sum(int(node["reclaimed"]) for node in nodes) == summary["reclaims"] > 0
    assert sum(int(row["attempts"]) > 1 for row in rows) == summary["restarted"] > 0
    assert summary["bill"]["lost_work"] > 0.1 * summary["cost"]
    assert summary["bill"]["work"] == pytest.approx(30 * 0.025 / 2)
    assert sum(summary["bill"].values()) == pytest.approx(summary["cost"])
    assert "assumed, not measured" in page
    assert files("--reclaim-period", "1h", "--seed", "7")[2] == nodes != files("--reclaim-period", "1h")[2]
    by_default = files()[0]
    assert by_default["reclaim_period"] == 24 * HOUR and by_default["reclaims"] < summary["reclaims"]
