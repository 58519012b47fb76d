"""From zero nodes and back, without churn."""

import shutil

import pytest

from tests.support.live import CLUSTER
from tests.support.slurm_lab import NEWEST, RELEASES

pytestmark = pytest.mark.slurm

KEEP = {"idle_grace": 600}


@pytest.mark.parametrize(
    ("provider", "slurm_release"),
    [("ec2", NEWEST), *(("command", release) for release in RELEASES)],
    indirect=["slurm_release"],
)
def test_jobs_get_the_cheapest_vms_that_fit_and_the_fleet_returns_to_zero(make_live, provider):
    live = make_live(provider=provider, pools={"cpu": {"boot": {"before_join": "echo mounted"}}}).start()
    small, large = live.settings["pools"]["cpu"]["sizes"]

    array = live.submit("--array=1-6 -c1")
    live.wait(lambda: list(live.jobs().values()) == ["RUNNING"] * 6, "the array to run")
    assert [vm.size for vm in live.cloud.launched] == [small] * 3, "two tasks share each node"
    assert len(live.cloud.calls("launch")) == 1
    assert set(live.lab.nodes()) == {vm.name for vm in live.cloud.launched}
    assert all("mounted" in live.cloud.console(vm.name) for vm in live.cloud.launched)

    hungry = live.submit("--mem=10G")
    assert live.cloud.find(live.wait_running(hungry)).size == large

    live.finish(*live.jobs())
    live.wait_jobs(array, hungry)
    live.wait_empty()
    assert len(live.cloud.terminated) == len(live.cloud.launched) == 4
    assert {line.split()[1] for line in live.news()} == {"INFO"}
    if provider == "ec2":
        assert not live.cloud.moto.instances(CLUSTER)


def test_a_size_that_has_less_memory_than_expected_is_not_bought_twice_in_vain(live):
    live.cloud.memory_mib["small"] = 3000
    job = live.start().submit("--mem=3800")
    live.wait_running(job)
    assert [vm.size for vm in live.cloud.launched] == ["small", "large"]


def around_the_first_drain(live, before="", after=""):
    """Put a scontrol on the daemon's PATH that runs shell commands around the first drain for idleness."""
    real, folder = shutil.which("scontrol"), live.lab.dir / "bin"
    folder.mkdir()
    (folder / "scontrol").write_text(f"""#!/bin/sh
case "$*" in *State=DRAIN*nodemanager:idle*) mkdir {folder}/drained 2>/dev/null && first=yes ;; esac
[ "$first" ] || exec {real} "$@"
cd {live.lab.work}
{before}
{real} "$@" || exit
{after}
""")
    (folder / "scontrol").chmod(0o755)
    live.env["PATH"] = f"{folder}:{live.env['PATH']}"


SUBMIT = "sbatch -o /dev/null --wrap 'until [ -e finish-2 ]; do sleep 0.5; done'"
AWAIT_START = 'until [ "$(squeue -h -j 2 -o %T)" = RUNNING ]; do sleep 0.2; done'


@pytest.mark.parametrize(
    "race",
    [{"before": f"{SUBMIT}; {AWAIT_START}"}, {"after": SUBMIT}],
    ids=["lands just before the drain", "is submitted just after the drain"],
)
def test_a_job_that_races_the_drain_costs_no_second_boot(make_live, race):
    live = make_live(policy={"idle_grace": 1, "drain_grace": 0})
    around_the_first_drain(live, **race)
    live.start()
    live.complete(live.submit())

    live.wait_decision("cancel")
    node = live.wait_running("2")
    live.wait(lambda: "drain" not in live.lab.nodes()[node], "the node to be in service again")
    live.complete("2")
    live.wait_empty()
    assert [vm.name for vm in live.cloud.launched] == [node]


def test_nine_jobs_on_three_nodes_cost_three_boots_under_a_scheduler_slower_than_the_grace(make_live):
    live = make_live(
        "SchedulerParameters=sched_interval=-1,defer,bf_interval=8",
        limits={"max_nodes": 3},
        policy={"idle_grace": 1, "drain_grace": 0},
        pools={"cpu": {"sizes": {"large": None}}},
    ).start()
    jobs = [live.lab.sbatch("-c2", "true") for _ in range(9)]
    live.wait_jobs(*jobs)
    live.wait_empty()

    assert len(live.cloud.launched) == 3
    assert not live.decisions("cancel"), "a node that the queue wants is not even drained"
    live.lab.env["SLURM_TIME_FORMAT"] = "%s"
    starts = [int(start) for start in live.jobs(field="StartTime").values()]
    assert max(starts) - min(starts) >= 14, "the scheduler was meant to be slow"


def test_one_idle_small_node_is_given_up_for_a_large_job(make_live):
    live = make_live(limits={"max_nodes": 3}, policy=KEEP).start()
    jobs = [live.submit("-c2") for _ in range(3)]
    live.wait_jobs(*jobs, state="RUNNING")
    live.complete(*jobs)

    live.wait_running(live.submit("-c8"))
    live.wait_polls(2)
    assert [vm.size for vm in live.cloud.terminated] == ["small"]
    assert [vm.size for vm in live.cloud.alive] == ["small", "small", "large"]
    assert live.cloud.peak == 3


def test_a_dear_node_is_closed_to_small_jobs_and_opened_for_one_that_is_worth_it(make_live):
    live = make_live(policy={"close_after": 5, **KEEP}).start()
    jobs = [live.submit("--mem=6G")]
    expensive = live.wait_running(jobs[0])
    live.wait(lambda: live.lab.nodes("Reason")[expensive] == "nodemanager:closed", "the node to be closed")

    jobs.append(live.submit("-c2"))
    assert live.cloud.find(live.wait_running(jobs[-1])).size == "small"
    jobs.append(live.submit("--mem=6G"))
    assert live.wait_running(jobs[-1]) == expensive

    live.complete(*jobs)
    live.wait_idle(2)
    assert len(live.cloud.launched) == 2


def test_what_is_not_ours_is_never_touched(make_live):
    live = make_live("NodeName=fixed NodeAddr=10.77.0.2 CPUs=1 RealMemory=500")
    live.lab.start_static_node("fixed", "10.77.0.2")
    join = "#!/bin/sh\nslurmd -Z -N other-abc-0 --conf 'CPUs=1 Feature=nodemanager=other'\n"
    stranger = live.cloud.add_vm("other-abc-0", {"nodemanager-cluster": "other"}, join)
    live.start()
    jobs = [live.submit("-c2"), live.submit("-c2")]
    drained, ordinary = map(live.wait_running, jobs)
    live.lab.update_node(drained, "State=DRAIN", "Reason=looking into it")

    live.complete(*jobs)
    live.wait_gone(ordinary)
    live.wait_polls(2)
    assert live.states() == {"fixed": "idle", stranger.name: "idle", drained: "idle+drain"}
    assert live.lab.nodes("Reason")[drained] == "looking into it"
    assert [vm.name for vm in live.cloud.terminated] == [ordinary]

    live.lab.update_node(drained, "State=RESUME")
    live.wait_gone(drained)
    assert live.cloud.alive == [stranger]


def test_min_nodes_are_kept_and_their_features_are_repaired(make_live):
    live = make_live(pools={"cpu": {"min_nodes": 1, "features": ["fast"]}}, policy={"idle_grace": 1}).start()
    live.wait_idle(1)
    [vm] = live.cloud.launched
    features = live.lab.nodes("Features")[vm.name]

    live.lab.update_node(vm.name, "AvailableFeatures=stale", "ActiveFeatures=stale")
    job = live.submit("--constraint=fast")
    assert live.wait_running(job) == vm.name
    assert set(live.lab.nodes("Features")[vm.name].split(",")) >= set(features.split(","))
    live.complete(job)

    live.wait_polls(1)
    said = live.news()
    live.wait_polls(3)
    assert live.news() == said, "the log is quiet when nothing changes"
    assert live.cloud.launched == live.cloud.alive == [vm]
