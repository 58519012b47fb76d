"""Times the jobs with which one user could hold the daemon up: all unlike, or with long constraints.

python -m benchmarks.unlike DATA
"""

import contextlib
import tempfile
import time
from random import Random

from benchmarks.figures import Figure, run_alone
from benchmarks.planning import write_config
from nodemanager import configuration
from nodemanager.cli import collect_garbage_seldom
from nodemanager.model.capacity import Availability, NodeCapacity
from nodemanager.model.caps import Cap, CapKind, Scope
from nodemanager.model.demand import Job, JobComponent
from nodemanager.model.machines import Resources, size_feature
from nodemanager.policy.limits.ledger import limit_caps
from nodemanager.policy.offers import make_offers
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.multinode import MOST_ALTERNATIVES
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.planner import plan
from nodemanager.schedulers.slurm.constraints import parse_constraint

RUNS = 3
FEW, MANY = 300, 3000
HOSTILE_JOBS = 40


def unlike_jobs(count, nodes, features=()):
    random = Random(1)
    needs = (Resources(random.choice([1, 2, 4, 8, 16]), 1000 + random.randrange(30000)) for _ in range(count))
    return [
        Job(str(number), (JobComponent(each, nodes, nodes, features=features),))
        for number, each in enumerate(needs)
    ]


def least_cpu_s(work):
    times = []
    for _ in range(RUNS):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def planning_s(settings, jobs, nodes=(), caps=()):
    offers, caps = make_offers(settings), [*limit_caps(settings), *caps]
    return least_cpu_s(lambda: plan(PlanInput(OfferIndex(settings, offers), jobs, caps, others=nodes)))


def parse_long_constraints():
    """Parse constraints of 950 characters whose 256 alternatives are each made longer 300 times."""
    for number in range(HOSTILE_JOBS):
        text = "&".join(
            [*(f"(a{n}|b{n})" for n in range(8)), *(f"{(number + n) % 100:02}" for n in range(300))]
        )
        with contextlib.suppress(ValueError):
            parse_constraint(text[:950].rstrip("&"))


def measure(options):
    """Unlike jobs and long constraints, on 734 sizes (CPU time)"""
    collect_garbage_seldom()
    with tempfile.TemporaryDirectory() as folder:
        settings = configuration.load(write_config(folder, options.data / "catalog" / "ec2-large.csv"))
    for nodes in (1, 4):
        few, many = (planning_s(settings, unlike_jobs(count, nodes)) for count in (FEW, MANY))
        yield Figure(f"{FEW} unlike jobs of width {nodes}", few, "s")
        yield Figure(f"{MANY:,} of them, against that", many / few, "times", at_most=12)
    yield Figure(
        f"parsing {HOSTILE_JOBS} constraints of 950 characters", least_cpu_s(parse_long_constraints), "s"
    )
    offers = make_offers(settings)
    sold_out = [Cap(CapKind.SOLD_OUT, "sold out", scope=Scope(size=offer.key.size)) for offer in offers]
    at_limit = planning_s(settings, unlike_jobs(FEW, 1), caps=[Cap(CapKind.LIMIT, "no node is allowed")])
    yield Figure(f"{FEW} unlike jobs at a limit", at_limit, "s")
    for what, nodes, caps in (
        ("with every size sold out", 1, sold_out),
        ("with a budget that pays for no VM", 1, [Cap(CapKind.BUDGET_LOW, "low", cost=lambda _: 1.0)]),
        ("of width 4, with room for 3 nodes", 4, [Cap(CapKind.LIMIT, "three", ceiling=3)]),
    ):
        yield Figure(
            f"the same {what}", planning_s(settings, unlike_jobs(FEW, nodes), caps=caps) / at_limit, "times"
        )
    machines = (offers[number % len(offers)].machine for number in range(1000))
    idle = [
        NodeCapacity(f"n{number}", Availability.READY, each, each.capacity)
        for number, each in enumerate(machines)
    ]
    for nodes, count in ((1, 256), (4, MOST_ALTERNATIVES)):
        features = tuple(frozenset([size_feature(offer.key.size)]) for offer in offers[-count:])
        seconds = planning_s(settings, unlike_jobs(HOSTILE_JOBS, nodes, features), idle)
        yield Figure(
            f"{HOSTILE_JOBS} jobs of width {nodes} with {count} alternatives, on 1,000 idle nodes",
            seconds,
            "s",
        )


if __name__ == "__main__":
    run_alone(measure)
