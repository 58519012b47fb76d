"""Compares the CPU time of a cycle with that of Arvados Node Manager.

python -m benchmarks.predecessor DATA
"""

from statistics import median

from benchmarks import peers
from benchmarks.cycle import CYCLES, large_site, steady_cycles, stepping, whole_s
from benchmarks.figures import Figure, run_alone
from nodemanager.settings.catalog import read_catalog

NODES, JOBS, CATALOG = 1000, 1000, "ec2-40.csv"


def measure(options):
    """Beside Arvados Node Manager 2.0.4: 1,000 busy nodes and 1,000 waiting jobs (CPU time)"""
    python, sizes = peers.arvados(options.peers), read_catalog(options.data / "catalog" / CATALOG)
    with large_site(options.data, NODES, JOBS, CATALOG) as site, stepping(site) as step:
        question = {
            "sizes": {name: (size.cpus, size.memory, size.price) for name, size in sizes.items()},
            "fleet": [vm["size"] for vm in site.vms],
            "jobs": [(job.cpus, job.memory, job.gpus) for job in site.slurm.waiting.values()],
            "ticks": CYCLES,
        }
        adoption = whole_s(step())
        tick = median(map(whole_s, steady_cycles(site, step)))
    theirs = peers.ask(python, "peer_arvados.py", question, timeout=3600)
    assert theirs["busy"] == NODES, theirs
    for what, ours, peer, target in (
        ("adoption", adoption, theirs["adoption"], 25),
        ("tick", tick, median(theirs["ticks"]), 10),
    ):
        yield Figure(f"{what}: Arvados", peer, "s")
        yield Figure(f"{what}: nodemanager", ours, "s")
        yield Figure(f"{what}: faster by", peer / ours, "times", at_least=target)


if __name__ == "__main__":
    run_alone(measure)
