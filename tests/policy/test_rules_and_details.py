"""What the planner owes a scheduler that shares CPUs finely, or has tests of its own."""

from typing import NamedTuple

from nodemanager.model.capacity import Availability, NodeCapacity
from nodemanager.model.demand import Job, JobComponent
from nodemanager.model.machines import Machine, OfferKey, Resources
from nodemanager.model.wishlist import Verdict
from nodemanager.policy.limits.ledger import limit_caps
from nodemanager.policy.offers import make_offers
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.planner import plan
from tests.support.worlds import SMALL, make_settings


class Within(NamedTuple):
    zone: str

    def __call__(self, machine):
        return None if self.zone in machine.traits else f"is not in {self.zone}"


class Key(NamedTuple):
    """A node's detail is the set of keys taken there."""

    name: str

    def times(self, free, most):
        return int(self.name not in free)

    def taken_from(self, free, count):
        return free | {self.name}

    def shortfall(self, free):
        return f"has {self.name} taken" if self.name in free else None


def machine(*zones, taken=()):
    return Machine(Resources(2 + 1e-6, 4000, (), frozenset(taken)), traits=zones)


def planned(*parts, others=()):
    cloud = {"provider": "openstack"}
    pool = {"launch": {"image": "00000000-0000-0000-0000-000000000000", "zones": ["a", "b"]}}
    settings = make_settings(sizes={"small": SMALL}, pool=pool, clouds={"site": cloud})
    machines = {OfferKey("cpu", "small"): {"": machine("a", "b"), "a": machine("a"), "b": machine("b")}}
    market = OfferIndex(settings, make_offers(settings, machines=machines))
    jobs = [Job(str(number), (component,)) for number, component in enumerate(parts)]
    return plan(PlanInput(market, jobs, limit_caps(settings), others=others))


def loads(wishlist):
    return [(launch.zone, len(load)) for launch in wishlist.launches for load in launch.loads]


def test_tenths_of_a_cpu_fill_a_node_exactly():
    assert loads(planned(*[JobComponent(Resources(0.1))] * 41)) == [("a", 20), ("a", 20), ("a", 1)]


def test_a_rule_chooses_the_zone_and_keeps_a_job_off_rooms_elsewhere():
    anywhere, in_b = JobComponent(Resources(0.5)), JobComponent(Resources(0.5), rule=Within("b"))
    assert loads(planned(anywhere, in_b, in_b)) == [("a", 1), ("b", 2)]


def test_a_rule_that_no_offer_meets_is_the_reason():
    [(_, _, verdict)] = planned(JobComponent(Resources(1), rule=Within("c"))).results
    assert (verdict.kind, verdict.reason.endswith("is not in c")) == (Verdict.IMPOSSIBLE, True)


def test_detail_is_deducted_job_by_job():
    red, blue = (JobComponent(Resources(0.1, detail=Key(name))) for name in ("red", "blue"))
    assert loads(planned(red, red, blue, red)) == [("a", 2), ("a", 1), ("a", 1)]


def test_rooms_of_equal_sums_differ_by_their_detail():
    nodes = {"x": machine("a", taken=["red"]), "y": machine("a")}
    others = [NodeCapacity(name, Availability.READY, each, each.capacity) for name, each in nodes.items()]
    wishlist = planned(
        JobComponent(Resources(1, detail=Key("red"))), JobComponent(Resources(9)), others=others
    )
    assert [result.verdict.nodes for result in wishlist.results] == [("y",), ()]
