"""Times the planner on an empty fleet, beside the packer of Ray's autoscaler and the released version.

python -m benchmarks.planning DATA
"""

import tempfile
import time
from pathlib import Path

import yaml

from benchmarks import peers
from benchmarks.figures import Figure, run_alone
from benchmarks.played_site import read_queue
from nodemanager import configuration
from nodemanager.cli import collect_garbage_seldom
from nodemanager.model.wishlist import Verdict
from nodemanager.policy.offers import make_offers
from nodemanager.simulator.traces import plain
from nodemanager.tools import preview

QUEUES = ("alibaba", "mixed", "nfcore", "ricc")
RUNS = 3


def write_config(folder, catalog):
    settings = {
        "cluster": "bench",
        "clouds": {"site": {"provider": "command", "command": ["false"]}},
        "limits": {"max_nodes": 100_000},
        "pools": {"cpu": {"cloud": "site", "sizes": str(catalog.resolve())}},
    }
    (path := Path(folder) / f"{catalog.stem}.yaml").write_text(yaml.safe_dump(settings))
    return path


def plan(config, queue):
    """Plan as `nodemanager plan --queue` does. The time is the least of several runs that share no cache."""
    settings, jobs, times = configuration.load(config), plain.read_queue(queue), []
    for _ in range(RUNS):
        began = time.process_time()
        wishlist = preview.for_queue(settings, jobs).wishlist
        times.append(time.process_time() - began)
    return {
        "seconds": min(times),
        "price_per_hour": sum(launch.offer.price * launch.count for launch in wishlist.launches),
        "placed": sum(result.verdict.kind is Verdict.BOOTING for result in wishlist.results),
    }


def beside_ray(python, config, queue):
    offers = {offer.key.size: offer for offer in make_offers(configuration.load(config))}
    sizes = {name: (*o.machine.capacity[:2], o.machine.capacity.gpus) for name, o in offers.items()}
    question = {"sizes": sizes, "jobs": read_queue(queue), "runs": RUNS}
    ours, theirs = plan(config, queue), peers.ask(python, "peer_ray.py", question, timeout=3600)
    assert theirs["unplaced"] == len(question["jobs"]) - ours["placed"], (theirs, ours)
    price = sum(offers[size].price * count for size, count in theirs["nodes"].items())
    yield Figure(f"{queue.stem}: Ray", theirs["seconds"], "s")
    yield Figure(f"{queue.stem}: nodemanager", ours["seconds"], "s")
    yield Figure(f"{queue.stem}: faster by", theirs["seconds"] / ours["seconds"], "times", at_least=100)
    yield Figure(f"{queue.stem}: our plan's price over Ray's", ours["price_per_hour"] / price)


def measure(options):
    """Planning a queue for an empty fleet, beside Ray's packer and the released version (CPU time)"""
    collect_garbage_seldom()
    queues, python = options.data / "queues", peers.ray(options.peers)
    with tempfile.TemporaryDirectory() as folder:
        short = write_config(folder, options.data / "catalog" / "ec2-40.csv")
        long = write_config(folder, options.data / "catalog" / "ec2-large.csv")
        for name in QUEUES:
            yield from beside_ray(python, short, queues / f"{name}-1000.csv")
        for queue in (queues / f"{name}-10000.csv" for name in QUEUES):
            ours = plan(long, queue)["seconds"]
            released = peers.ask_released(options.peers, "planning", long, queue, RUNS)
            yield Figure(f"{queue.stem} on 734 sizes", ours, "s")
            yield Figure(f"{queue.stem} on 734 sizes, in the released version", released, "s")
            yield Figure(f"{queue.stem} on 734 sizes: faster by", released / ours, "times", at_least=4)


if __name__ == "__main__":
    run_alone(measure)
