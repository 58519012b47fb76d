"""Nodes of several sockets on real Slurm: their templates, their GPUs, and the jobs that ask for sockets."""

import pytest

from nodemanager.model.machines import Resources
from nodemanager.policy.offers import make_offers
from tests.slurm.differential import PARTITIONS, run_case
from tests.slurm.rig import settings_for
from tests.slurm.test_templates import accepted
from tests.support.slurm_lab import wait_for

pytestmark = pytest.mark.slurm

BIG = {"cpus": 8, "memory": "8GiB", "price": 1}
JOBS = {
    "--sockets-per-node=2 -c3": ["two"],
    "-N1 --sockets-per-node=2 --gpus-per-socket=2": ["two"],
    "-N1 -n4 --ntasks-per-socket=2": ["two"],
    "--ntasks-per-node=4 --ntasks-per-socket=2": ["two"],
    "-N1 -n2 --ntasks-per-socket=2": ["one", "two"],
}
"""The nodes on which each can start."""


def test_templates_have_the_sizes_sockets_and_cores_that_are_set_aside_count_once(make_rig):
    conf = ("TaskPlugin=task/affinity", "EnforcePartLimits=ALL")
    rig = make_rig(*conf, settings=settings_for({"big": {**BIG, "sockets": 2}}), advertise=False)
    [offer] = make_offers(rig.settings, {("cpu", "big"): Resources(7, 3800)})
    rig.slurm.advertise([offer])
    assert accepted(rig.lab, "-N1 --sockets-per-node=2 --mincpus=7")
    assert not accepted(rig.lab, "-N1 --sockets-per-node=3")
    assert not accepted(rig.lab, "-N1 --mincpus=8")
    conf = rig.slurm.joining(offer, {"slurmd_conf": "CoreSpecCount=1"}).details["slurmd_conf"]
    rig.lab.add_node("lab-a-0", conf)
    assert rig.node("lab-a-0").machine.capacity.cpus == 7


@pytest.mark.releases("26.05", "24.11")
def test_eight_gpus_that_are_tied_to_half_the_cores_each_join_only_with_two_sockets(make_rig):
    size = {"cpus": 96, "cores": 48, "memory": "8GiB", "gpus": 8, "price": 30}
    sizes = {"one": {**size, "sockets": 1}, "two": {**size, "sockets": 2}}
    rig = make_rig(settings=settings_for(sizes, pool={"whole_cores": True}), advertise=False)
    for offer in rig.offers:
        conf = rig.slurm.joining(offer, {}).details["slurmd_conf"]
        # The lab's slurmd writes a gres.conf of its own, so the real one is called.
        script = f"""#!/bin/bash
            cd "$(dirname "$SLURM_CONF")"
            for gpu in {{0..7}}; do ln -s /dev/null gpu$gpu; done
            echo "Name=gpu File=$PWD/gpu[0-3] Cores=0-23" >gres.conf
            echo "Name=gpu File=$PWD/gpu[4-7] Cores=24-47" >>gres.conf
            exec /usr/sbin/slurmd -D -Z -N {offer.key.size} --conf '{conf}'"""
        rig.lab.boot(offer.key.size, script)
    wait_for(lambda: len(rig.lab.nodes()) == 2, "both nodes to register")
    assert {name: node.invalid for name, node in rig.slurm.read_nodes().items()} == {
        "one": True,
        "two": False,
    }
    rig.lab.update_node("two", "State=RESUME")
    rig.lab.wait_job(rig.lab.sbatch("--gres=gpu:8 -c8"))


@pytest.mark.releases("26.05", "22.05")
def test_the_planner_and_slurm_agree_on_jobs_that_ask_for_sockets(make_rig):
    rig = make_rig("EpilogMsgTime=1", *PARTITIONS, advertise=False)
    lab = rig.lab
    for name, sockets in {"one": 1, "two": 2}.items():
        conf = f"CPUs=8 SocketsPerBoard={sockets} CoresPerSocket={8 // sockets} ThreadsPerCore=1"
        conf += " RealMemory=8000 Gres=gpu:4"
        lab.add_node(name, conf)
        lab.run("scontrol", "create", f"NodeName=t{name}", *conf.split(), "Feature=stock", "State=FUTURE")
    for name in ("one", "two"):
        lab.run("scontrol", "update", "PartitionName=run", f"Nodes={name}")
        for options, fitting in JOBS.items():
            case = run_case(rig, options, [name])
            assert (case.ours, bool(case.slurms)) == (case.slurms, name in fitting), (name, options)
            lab.run("scancel", "--user=root")
            wait_for(lambda: not lab.run("squeue", "-h"), interval=0.02)
