"""Asks the planner and real Slurm whether random jobs can start on random, partly used nodes.

python -m tests.slurm.differential [FLEETS [FIRST_SEED]]      (as root; 25 cases for each fleet)
"""

import random
import shlex
import sys
from typing import NamedTuple

from nodemanager.model.capacity import Availability, NodeCapacity
from nodemanager.model.wishlist import Verdict
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.planner import plan
from tests.slurm.rig import Rig
from tests.support.slurm_lab import Lab, wait_for

CASES_PER_FLEET = 25
NODES = [f"n{index}" for index in range(4)]
CONSTRAINTS = ["a", "b", "a&b", "a|c", "a|b&c", "a&(b|c)", "(a&b)|c", "[a|b]", "a*1", "[a*1&b*1]", "a,c"]
PARTITIONS = [
    "NodeSet=stock Feature=stock",
    "PartitionName=ask Nodes=stock",
    "PartitionName=run Nodes=ALL Default=YES",
]


class Case(NamedTuple):
    selection: str
    options: str
    nodes: list
    ours: object
    slurms: object
    """False if the job cannot start; else what a one-node job leaves free, or True."""


def random_node(rng):
    threads, cores = rng.choice([1, 1, 2]), rng.choice([1, 2, 4, 8])
    words = [f"CPUs={cores * threads} SocketsPerBoard=1 CoresPerSocket={cores} ThreadsPerCore={threads}"]
    words += [
        f"RealMemory={cores * threads * rng.choice([1000, 2000, 4000])} TmpDisk={rng.choice([0, 500, 2000])}"
    ]
    gres = [f"gpu:{rng.choice(['a100', 't4'])}:{rng.choice([1, 2, 4])}"] * (rng.random() < 0.6)
    gres += ["fpga:2"] * (rng.random() < 0.3)
    words += [f"Gres={','.join(gres)}"] * bool(gres)
    return " ".join([*words, "Feature=" + ",".join(["x", *rng.sample("abc", rng.randint(1, 3))])])


def random_options(rng, nodes):
    def maybe(chance, *choices):
        return rng.choice(choices) if rng.random() < chance else ""

    few, some = rng.randint(1, 2), rng.randint(2, 6)
    width = maybe(0.55, "-N1", "-N2", "-N1-3", "-N2-3", f"-n{some}", f"-N1 -n{some}", f"-N2 -n{some}")
    width = width or maybe(0.3, f"-N{few} --ntasks-per-node={some}", f"-n{some} --ntasks-per-node=2")
    kind = maybe(0.3, "a100:", "t4:")
    per_task = [f"--gpus-per-task={kind}1"] * ("-n" in width.replace("--n", ""))
    gpu = maybe(
        0.35, f"--gres=gpu:{kind}{few}", f"--gpus-per-node={kind}{few}", f"-G {kind}{some // 2}", *per_task
    )
    cpus = maybe(0.55, f"-c{few}", f"-c{some}", f"--mincpus={some}", *[f"--cpus-per-gpu={some}"] * bool(gpu))
    amount = rng.choice([700, 1000, 1500, 2000, 4000, 9000])
    memories = [f"--mem={amount}", f"--mem-per-cpu={amount // 2}", *[f"--mem-per-gpu={amount}"] * bool(gpu)]
    return " ".join(
        filter(
            None,
            [
                *(width, gpu, cpus, maybe(0.6, *memories) or maybe(0.1, "--mem=0")),
                "" if gpu else maybe(0.08, "--gres=fpga:1"),
                maybe(0.1, "--tmp=400", "--tmp=1G"),
                maybe(0.12, "--exclusive"),
                maybe(0.3, *(f"-C '{text}'" for text in CONSTRAINTS)),
                maybe(0.12, f"-w {rng.choice(nodes)}", f"-x {rng.choice(nodes)}"),
            ],
        )
    )


def run_fleet(seed, cases=CASES_PER_FLEET):
    rng = random.Random(seed)
    selection = f"SelectTypeParameters={rng.choice(['CR_CPU_Memory', 'CR_Core_Memory'])}"
    with Lab(selection, "GresTypes=gpu,fpga", "EpilogMsgTime=1", *PARTITIONS) as lab, lab.entered():
        for name in NODES:
            conf = random_node(rng)
            lab.add_node(name, conf)
            lab.run("scontrol", "create", f"NodeName=t{name}x[1-4]", *f"{conf},stock State=FUTURE".split())
        rig, done = Rig(lab), []
        while len(done) < cases:
            if rng.random() < 0.5:
                lab.run("scancel", "--user=root")
                wait_for(lambda: not lab.run("squeue", "-h"), interval=0.02)
            nodes = sorted(rng.sample(NODES, rng.randint(1, len(NODES))))
            lab.run("scontrol", "update", "PartitionName=run", f"Nodes={','.join(nodes)}")
            options = random_options(rng, nodes)
            if not ("-w" in options and "*" in options):  # The manual lists that as not understood.
                done += filter(None, [run_case(rig, options, nodes)])
        return done


def untyped(free):
    """A job that names no type may get any, and a typed request needs an untyped device too."""
    return free._replace(devices=tuple(item for item in free.devices if ":" not in item[0]))


def run_case(rig, options, names):
    """Compare one job, read while only templates fit it as at zero nodes. None means sbatch refused it."""
    lab, words = rig.lab, shlex.split(options)
    place = ["-H"] if "-w" in words else ["-p", "ask"]
    if not (number := lab.run("sbatch", "--parsable", *place, *words, "--wrap=true", check=False).strip()):
        return None
    snapshot = rig.slurm.read()
    lab.run("scancel", number)
    (job,) = snapshot.waiting
    assert "modelled" not in (job.not_ready or ""), (options, job.not_ready)
    shape = tuple(component._replace(partitions=frozenset()) for component in job.shape)
    before = [snapshot.nodes[name] for name in names]
    capacities = [NodeCapacity(node.name, Availability.READY, node.machine, node.free) for node in before]
    situation = PlanInput(
        OfferIndex(rig.settings, []), [job._replace(shape=shape, not_ready=None)], others=capacities
    )
    ours = plan(situation).results[0].verdict.kind is Verdict.STARTING

    lab.run("salloc", "--no-shell", "--immediate", *words, check=False)
    after = rig.slurm.read_nodes()
    used = [node for node in before if after[node.name].free != node.free]
    slurms = bool(used)
    if ours and len(used) == len(shape) == shape[0].max_nodes == 1 and not shape[0].all_cpus:
        node = used[0]
        ours, slurms = (
            untyped(fit.minus(node.free, fit.need(shape[0], node.machine))),
            untyped(after[node.name].free),
        )
    selection = lab.conf.read_text().partition("SelectTypeParameters=")[2].split()[0]
    return Case(
        selection, options, [(node.name, node.machine[:4], node.free) for node in before], ours, slurms
    )


def main(fleets=20, first_seed=0):
    cases = [(seed, case) for seed in range(first_seed, first_seed + fleets) for case in run_fleet(seed)]
    wrong = [(seed, case) for seed, case in cases if case.ours != case.slurms]
    for seed, case in wrong:
        print(f"seed {seed}, {case.selection}: {case.options}: we say {case.ours}, Slurm {case.slurms}")
        for name, (capacity, threads, scratch, features), free in case.nodes:
            print(
                f"    {name}: {tuple(free)} of {tuple(capacity)}, {threads=}, {scratch=}, {sorted(features)}"
            )
    started = sum(bool(case.slurms) for _, case in cases)
    print(f"{len(cases) - len(wrong)} of {len(cases)} agree; Slurm started {started}")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
