"""What must not grow: with time, and with the length of the catalog."""

from random import Random
from unittest import mock

from benchmarks import month
from nodemanager.model.capacity import Availability, NodeCapacity
from nodemanager.model.demand import Job, JobComponent, TaskGroup
from nodemanager.model.machines import Resources, gpus
from nodemanager.model.wishlist import Verdict
from nodemanager.policy.limits.ledger import LaunchOption, Ledger, limit_caps
from nodemanager.policy.offers import make_offers
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.offer_index import OfferIndex, cost_when_full
from nodemanager.policy.plan.planner import plan
from tests.support.worlds import make_settings


def catalog(count, random):
    sizes = {}
    for index in range(count):
        cpus = random.choice([2, 4, 16, 64])
        has = {"cpus": cpus, "cores": cpus // 2, "memory": f"{cpus * random.choice([1, 4])}GiB"}
        sizes[f"s{index}"] = {
            **has,
            "gpus": random.choice([0, 0, 2]),
            "price": cpus * random.uniform(0.03, 0.1),
        }
    return sizes


def test_days_of_churn_leave_memory_timers_and_journal_as_they_were(tmp_path, monkeypatch):
    monkeypatch.setattr("nodemanager.journal.sqlite.RECALL_S", month.DAY)
    days = list(month.churn(tmp_path, days=12, bursts_per_day=3, keep_days=1, most_kept=5))
    early, last = days[3], days[-1]
    assert last["VMs so far"] > 2 * early["VMs so far"] > 50
    assert last["memory"] < 1.15 * max(day["memory"] for day in days[:4])
    assert last["journal"] < 1.4 * max(day["journal"] for day in days[:4])
    assert (last["timers"], last["mail"]) == (early["timers"], 0)


def limit_checks(sizes, idle=()):
    """Plan 100 shapes under a limit of one node, and return how often a limit was checked."""
    settings = make_settings(max_nodes=1, sizes=catalog(sizes, Random(0)))
    offers = OfferIndex(settings, make_offers(settings))
    offer = offers.offers[0]
    place, free = LaunchOption(offer, "").place, offer.machine.capacity
    ours = [
        NodeCapacity(name, Availability.READY, offer.machine, free, place, drainable=True) for name in idle
    ]
    jobs = [Job(str(memory), (JobComponent(Resources(2, memory)),)) for memory in range(100, 200)]
    with mock.patch.object(Ledger, "_charges", autospec=True, side_effect=Ledger._charges) as checks:
        wishlist = plan(PlanInput(offers, jobs, limit_caps(settings), ours=ours))
    assert list(wishlist.claimed) == list(idle)
    assert wishlist.results[-1].verdict.kind is Verdict.BLOCKED
    return checks.call_count


def test_at_a_limit_the_sizes_are_not_tried_for_every_shape():
    assert limit_checks(sizes=300) < limit_checks(sizes=10) + 2 * 300


def test_at_a_limit_no_size_is_tried_for_a_place_that_no_drain_could_free():
    assert limit_checks(sizes=300, idle=["a"]) < limit_checks(sizes=10, idle=["a"]) + 2 * 300


def test_the_markets_short_cuts_find_what_trying_every_size_finds():
    random = Random(0)
    for whole_cores in (False, True):
        settings = make_settings(sizes=catalog(30, random), pool={"whole_cores": whole_cores})
        market = OfferIndex(settings, make_offers(settings))
        for _ in range(300):
            component = JobComponent(
                Resources(
                    random.choice([0.5, 1, 3, 16]), random.choice([0, 900, 50_000]), gpus(random.randrange(2))
                ),
                task_groups=random.choice([(), (TaskGroup(1, Resources(1, 2000)),)]),
                memory_per_cpu_mib=random.choice([0, 1000]),
                all_cpus=random.random() < 0.3,
                features=random.choice([(), (), (frozenset({"instancetype=s3"}),)]),
            )
            offers = [offer for offer in market.offers if not fit.misfit(component, offer.machine)]
            offers = [offer for offer in offers if not offer.machine.capacity.gpus] or offers
            assert market.fitting(component) == offers
            assert market.least_cost(component) == min(
                (cost_when_full(component, offer) for offer in offers), default=0
            )
