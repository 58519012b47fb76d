"""From an sbatch line to the cheapest fleet on which the job really runs: the real daemon, and real Slurm."""

from collections import Counter

import pytest

pytestmark = pytest.mark.slurm


def size(cpus, gib, price, **more):
    return {"cpus": cpus, "memory": f"{gib}GiB", "price": price, **more}


SIZES = {
    "small": size(2, 4, 0.10, features=["intel"]),
    "medium": size(4, 8, 0.19, features=["amd"]),
    "large": size(8, 16, 0.36, features=["intel", "avx512"]),
    "himem": size(4, 32, 0.30, features=["amd"]),
    "disk": size(2, 4, 0.15, scratch="100GiB", features=["ssd"]),
    "fpga": size(2, 4, 0.50, gres={"fpga": 2}),
    "t4": size(4, 16, 0.25, gpus=1, gpu_type="t4"),
    "a100": size(16, 64, 3.00, gpus=4, gpu_type="a100"),
}
TABLE = {
    "": "small",
    "-c3": "medium",
    "-c8": "large",
    "--mincpus 5": "large",
    "--mem 3891": "small",
    "--mem 3892": "medium",
    "--mem 12G": "himem",  # t4 is cheaper, but has a GPU.
    "--mem 40G": "a100",
    "-c2 --mem-per-cpu 3G": "medium",
    "--mem 0 -c3": "medium",
    "--exclusive --mem-per-cpu 3G": "himem",
    "--tmp 50G": "disk",
    "-N3": "small small small",
    "-N2-4 -c4": "medium medium",
    "-N2 --ntasks-per-node 3 -c2": "large large",
    "-N1 -n6": "large",
    "-n6": "small small small",
    "-n4 -c4": "large large",
    "-N2 -n7": "medium medium",
    "-n5 --ntasks-per-node 3": "medium medium",
    "--gres gpu": "t4",
    "--gres gpu:2": "a100",
    "--gpus-per-node a100:1": "a100",
    "-N2 -G2": "t4 t4",
    "-G a100:6": "a100 a100",
    "-n3 --gpus-per-task 1": "t4 t4 t4",
    "-G1 --cpus-per-gpu 6": "a100",
    "-G1 --mem-per-gpu 20G": "a100",
    "--gres fpga:2": "fpga",
    "-C instancetype=himem": "himem",
    "-C 'intel&avx512'": "large",
    "-C 'ssd|amd'": "disk",
    "-N2 -C '[avx512|amd]'": "medium medium",
    "-N3 -C '[ssd*1&amd*2]'": "disk medium medium",
    "-p fast": "large",
    "-p fast,main": "small",
    "-c2 : -c8": "large small",
    "-a 1-4 -c2": "large",
}
PARTITIONS = [
    "PartitionName=main Nodes=ALL Default=YES",
    "NodeSet=fast Feature=avx512",
    "PartitionName=fast Nodes=fast",
]


def started(make_live, *conf, sizes=SIZES, pool=None, **options):
    live = make_live("GresTypes=gpu,fpga", *conf, policy={"idle_grace": 600}, **options)
    live.settings["pools"]["cpu"]["sizes"] = {}
    live.configure(pools={"cpu": {"sizes": sizes, "max_job_nodes": 4, **(pool or {})}})
    live.start()
    live.wait(lambda: len(live.templates()) == 4 * len(sizes))
    return live


def fleet(live):
    return " ".join(sorted(vm.size for vm in live.cloud.launched))


def running(live):
    return Counter(live.jobs().values())["RUNNING"]


@pytest.mark.parametrize(("options", "expected"), TABLE.items())
def test_a_job_runs_on_the_cheapest_fleet(make_live, options, expected):
    live = started(make_live, *PARTITIONS)
    live.lab.sbatch(options)
    live.wait(lambda: set(live.jobs().values()) == {"RUNNING"}, "the job to run")
    assert fleet(live) == expected
    assert all(state.startswith(("mixed", "allocated")) for state in live.lab.nodes().values())


def test_named_and_excluded_nodes(make_live):
    live = started(make_live)
    node = live.wait_running(live.submit())
    assert live.wait_running(live.submit(f"-x {node}")) != node
    assert live.wait_running(live.submit(f"-w {node}")) == node
    live.submit(f"-w {node} -c2")
    live.wait_polls(2)
    assert fleet(live) == "small small"


def test_jobs_that_cannot_start_buy_nothing_and_their_owners_are_told_why(make_live):
    conf = ["PartitionName=main Nodes=ALL Default=YES", "PartitionName=off Nodes=ALL State=DOWN"]
    live = started(make_live, *conf, scheduler={"explain_to_users": True})
    held = live.submit("-H")
    told = {
        held: "it is held",
        live.submit(f"-d afterok:{held}"): "it depends on another job",
        live.submit("-b now+1hour"): "begin time",
        live.submit("-p off"): "partition off is down",
        live.submit("-N40"): "max_job_nodes",
        live.submit("-N2 --contiguous"): "cannot be modelled",
    }
    live.wait_running(live.submit("-c8"))
    live.wait(lambda: all(told[job] in text for job, text in live.jobs(*told, field="admin_comment").items()))
    assert fleet(live) == "large"


def test_an_array_of_40_with_a_throttle_of_2_boots_for_two(make_live):
    # A task can end between the reads of nodes and of jobs. The window covers that, on a slow machine too.
    live = started(make_live, sizes={"small": SIZES["small"]}, pool={"policy": {"launch_window": 240}})
    live.lab.sbatch("-a 1-40%2 -c2", "true")
    live.wait(lambda: Counter(live.jobs().values()) == {"COMPLETED": 40}, "all tasks to end", timeout=240)
    assert fleet(live) == "small small"


def test_1000_jobs_of_a_user_who_may_run_10_buy_nodes_for_10(make_live):
    live = started(make_live, sizes={"small": SIZES["small"]}, accounting=True, limits={"max_nodes": 100})
    live.lab.run("sacctmgr", "-i", "add", "qos", "ten", "MaxJobsPerUser=10")
    live.lab.run("sacctmgr", "-i", "add", "user", "games", "account=root", "qos=ten", "defaultqos=ten")
    live.wait(lambda: "UserName=games" in live.lab.run("scontrol", "show", "assoc_mgr"))
    submit = "sbatch -o /dev/null --wrap 'sleep 3600'"
    live.lab.run("sh", "-ec", f"for i in $(seq 100); do {submit}; done; {submit} -a 1-900", user="games")
    live.wait(lambda: running(live) == 10, "ten jobs to run")
    live.wait_polls(2)
    assert (running(live), len(live.cloud.launched)) == (10, 5)


@pytest.mark.parametrize("selection", ["CR_Core_Memory", "CR_CPU_Memory"])
@pytest.mark.parametrize(("whole_cores", "vms"), [(False, 1), (True, 2)])
def test_jobs_share_a_core_only_if_the_pool_allows_it(make_live, selection, whole_cores, vms):
    sizes, pool = {"smt": size(4, 8, 0.2, cores=2)}, {"whole_cores": whole_cores}
    live = started(make_live, f"SelectTypeParameters={selection}", sizes=sizes, pool=pool)
    live.lab.sbatch("-a 1-4")
    live.wait(lambda: running(live) == 4, "all tasks to run")
    assert len(live.cloud.launched) == vms


def test_a_size_with_less_memory_than_expected_is_booted_once(make_live):
    live = started(make_live, sizes={name: SIZES[name] for name in ("small", "medium")})
    live.cloud.memory_mib["small"] = 3500
    live.wait_running(live.submit("--mem 3800"))
    live.wait_running(live.submit("--mem 3800 --exclusive"))
    assert fleet(live) == "medium medium small"
    refused = live.lab.run("sbatch", "--mem=3800", "-Cinstancetype=small", "--wrap=true", check=False) == ""
    assert refused, "the templates still have the advertised memory"
