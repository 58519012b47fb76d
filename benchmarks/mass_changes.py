"""Times the daemon when much of a fleet changes at once, on the modelled scheduler and cloud.

python -m benchmarks.mass_changes DATA
"""

import logging
import time
from random import Random
from unittest import mock

from benchmarks.figures import Figure, run_alone
from benchmarks.played_site import USERS, read_queue
from nodemanager.actors.runtime.actor import Runtime
from nodemanager.cli import collect_garbage_seldom
from nodemanager.model.demand import JobComponent
from nodemanager.model.machines import Resources, gpus
from tests.support.worlds import IMAGE, ON_EC2, started

SMALL_FLEET, LARGE_FLEET = 500, 5000
JOINED_S = 130.0
"""The time by which the VMs of a burst have joined, and have their jobs."""
LONG_JOB_S = 36_000.0


class Site:
    """A site of at most `nodes` nodes, whose jobs are drawn from the mixed queue."""

    def __init__(self, data, nodes):
        self.data, self.nodes = data, nodes

    def with_jobs(self, per_node, runtime_s=LONG_JOB_S, width=1, catalog="ec2-large", pool=(), **settings):
        sizes = str((self.data / "catalog" / f"{catalog}.csv").resolve())
        pool = {"launch": IMAGE, **dict(pool)}
        world = started(max_nodes=self.nodes, clouds=ON_EC2, sizes=sizes, pool=pool, **settings)
        demands = read_queue(self.data / "queues" / "mixed-10000.csv")
        shapes = {
            (cpus, memory, count): (JobComponent(Resources(cpus, memory, gpus(count)), width, width),)
            for cpus, memory, count in demands
        }
        for demand in Random(0).choices(demands, k=per_node * self.nodes):
            user = f"user{sum(demand) % USERS}"
            world.submit(runtime_s, shape=shapes[demand], user=user, time_limit=2 * LONG_JOB_S)
        return world


# Each case returns a world, and the modelled seconds for which it is then timed.


def a_burst(site):
    return site.with_jobs(6), JOINED_S


def a_burst_of_jobs_of_four_nodes(site):
    return site.with_jobs(1, width=4), JOINED_S


def a_burst_of_steered_jobs_on_spot(site):
    pool = {"markets": ["spot", "on_demand"], "steer_jobs": True}
    return site.with_jobs(6, catalog="ec2-spot", pool=pool), JOINED_S


def every_node_falls_idle(site):
    world = site.with_jobs(2, runtime_s=200)
    world.run_for(200)
    return world, 400


def every_node_reaches_max_age(site):
    world = site.with_jobs(6, policy={"max_age": 1200})
    world.run_for(1100)
    return world, 200


def a_fifth_of_the_boots_fail(site):
    world = site.with_jobs(3)
    world.cloud.set_faults(broken_image=0.2)
    world.run_for(200)
    return world, 900


def half_of_the_vms_vanish(site):
    world = site.with_jobs(6)
    world.run_for(JOINED_S)
    for instance in world.alive[::2]:
        world.cloud.vanish(instance.name)
    return world, 100


CASES = (
    a_burst,
    a_burst_of_jobs_of_four_nodes,
    a_burst_of_steered_jobs_on_spot,
    every_node_falls_idle,
    every_node_reaches_max_age,
    a_fifth_of_the_boots_fail,
    half_of_the_vms_vanish,
)


def actors_s(world, seconds):
    """Return the CPU time of each exchange between the actors. The models' own work falls between those."""
    times, deliver = [], Runtime._deliver

    def timed(runtime):
        began = time.process_time()
        deliver(runtime)
        times.append(time.process_time() - began)

    decisions = len(world.journal.decisions)
    with mock.patch.object(Runtime, "_deliver", timed):
        world.run_for(seconds)
    assert len(world.journal.decisions) > decisions + len(world.instances) // 20, "too little has happened"
    return times


def measure(options):
    """Much of a fleet changes at once, on 734 sizes (CPU time of the actors)"""
    collect_garbage_seldom()
    logging.disable(logging.ERROR)
    for case in CASES:
        small, large = (actors_s(*case(Site(options.data, nodes))) for nodes in (SMALL_FLEET, LARGE_FLEET))
        name = case.__name__.replace("_", " ")
        yield Figure(f"{name}: {LARGE_FLEET:,} nodes", sum(large), "s")
        yield Figure(f"{name}: the longest exchange", max(large), "s")
        yield Figure(f"{name}: against {SMALL_FLEET} nodes", sum(large) / sum(small), "times")


if __name__ == "__main__":
    run_alone(measure)
