"""Runs Snakemake, submitit, dask-jobqueue and an MPI program through the daemon, on real Slurm.

    python -m benchmarks.workflows [--idle-grace DURATION] [--steps SECONDS ...] [--tools NAME ...]

It needs root. Each tool has a cluster of its own and runs a chain of steps that are two nodes wide, so any VM
beyond the second was bought because the gap between two steps cost the workflow a node.
"""

import argparse
import shlex
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

from benchmarks import peers
from benchmarks.figures import PEERS, Figure, show
from benchmarks.footprint import with_defaults
from nodemanager.schedulers.slurm.conf import SCHEDULER_PARAMETERS
from tests.support import slurm_lab
from tests.support.live import Live

SCRIPTS = Path(__file__).with_name("workflow_tools")
BOOT_S, WIDTH = 90, 2
STEPS_S = ("20", "100", "45", "200", "10")


def snakemake(python, steps):
    chain = f"steps={'s'.join(steps)}s"
    options = ["--executor", "slurm", "--jobs", WIDTH, "--config", chain]
    return [python, "-m", "snakemake", "--snakefile", SCRIPTS / "Snakefile", *options]


def submitit(python, steps):
    return [python, SCRIPTS / "with_submitit.py", *steps]


def dask(python, steps):
    return [python, SCRIPTS / "with_dask.py", slurm_lab.HEAD, *steps]


def mpi(python, steps):
    ranks = shlex.join(["srun", "--mpi=pmi2", str(python), str(SCRIPTS / "with_mpi.py")])
    # The lab's nodes share a machine but not its memory, so MPICH must not take them for one host.
    ranks = f"UCX_TLS=tcp,self MPIR_CVAR_NOLOCAL=1 {ranks}"
    jobs = (f"sbatch --wait -N {WIDTH} --ntasks-per-node 2 --wrap '{ranks} {each}'" for each in steps)
    return ["sh", "-ec", "\n".join(jobs)]


TOOLS = {tool.__name__: tool for tool in (snakemake, submitit, dask, mpi)}


def run(name, python, idle_grace, steps):
    conf = f"SchedulerParameters={SCHEDULER_PARAMETERS}"
    with Live(conf, accounting=True, pools={"cpu": {"sizes": {"large": None}}}) as live:
        with_defaults(live)
        live.configure(policy={"idle_grace": idle_grace})
        live.cloud.boot_delay = BOOT_S
        # Snakemake drops SLURM_CONF. This mount is the lab's own.
        live.lab.run("sh", "-ec", f"mount -t tmpfs none /etc/slurm; ln -s {live.lab.conf} /etc/slurm/")
        live.start()
        env = {**live.lab.env, "HOME": str(live.lab.work), "USER": "root"}
        live.lab.run(*TOOLS[name](python, steps), env=env, timeout=7200)
        live.wait_empty(timeout=900)
        gaps = list(gaps_s(live.lab)) or [0]
        billed_s = sum(vm.ended - vm.launched for vm in live.cloud.launched)
        return [
            Figure(f"{name}: gap between steps, median", median(gaps), "s"),
            Figure(f"{name}: gap between steps, longest", max(gaps), "s"),
            Figure(f"{name}: VMs launched", len(live.cloud.launched), at_most=WIDTH),
            Figure(f"{name}: billed", billed_s / 60, "min"),
        ]


def gaps_s(lab):
    """Yield each time from the end of all jobs so far to the next submission."""
    listing = lab.run("env", "SLURM_TIME_FORMAT=%s", "sacct", "-nPXa", "--format=Submit,End")
    ended = None
    for submit, end in sorted(tuple(map(int, row.split("|"))) for row in listing.splitlines()):
        if ended is not None and submit >= ended:
            yield submit - ended
        ended = max(end, ended or 0)


def measure(options, tools=TOOLS, idle_grace="auto", steps=STEPS_S):
    """Workflow tools on real Slurm, with VMs that boot in 90 s"""
    python = peers.workflow_tools(options.peers)
    with ProcessPoolExecutor(len(tools)) as pool:
        for running in [pool.submit(run, name, python, idle_grace, steps) for name in tools]:
            yield from running.result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--idle-grace", default="auto", metavar="DURATION", help="policy.idle_grace")
    parser.add_argument("--steps", nargs="+", default=STEPS_S, metavar="SECONDS")
    parser.add_argument("--tools", nargs="+", default=[*TOOLS], choices=TOOLS)
    parser.add_argument(
        "--peers", type=Path, default=PEERS, help="where the tools are installed, on first use"
    )
    given = parser.parse_args()
    figures = measure(given, given.tools, given.idle_grace, given.steps)
    show(f"{measure.__doc__}: Slurm {slurm_lab.version()}", figures)
