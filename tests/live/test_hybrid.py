"""A site with machines of its own: the real daemon, and real Slurm."""

import pytest

pytestmark = pytest.mark.slurm

OWN = "NodeName=own1 NodeAddr=10.77.0.2 CPUs=2 RealMemory=3000 Weight=1000 Feature=own"
MAIN = "PartitionName=main Nodes=ALL Default=YES"


def with_one_own_node(make_live, **options):
    live = make_live(OWN, MAIN, **options)
    live.lab.start_static_node("own1", "10.77.0.2")
    return live.start()


def test_a_job_goes_to_the_sites_idle_node_and_not_to_an_idle_vm(make_live):
    live = with_one_own_node(make_live, pools={"cpu": {"min_nodes": 1}})
    live.wait_idle(2)
    assert live.wait_running(live.submit()) == "own1"


def test_a_job_that_vms_are_bought_for_runs_on_those_alone(make_live):
    live = with_one_own_node(make_live)
    for options in ("-N2 -C 'own|instancetype=small'", "-n3", "-c2 : -c2"):
        job = live.submit(options)
        live.wait(lambda: "PENDING" not in live.jobs().values(), f"`{options}` to start")
        assert "own1" not in live.lab.run("squeue", "-ho%N")
        live.lab.run("scancel", job)
        live.wait(lambda: list(live.lab.nodes()) == ["own1"], "the VMs to go")


@pytest.mark.releases("26.05", "22.05")
def test_a_job_gets_its_constraint_back_when_the_site_can_run_it_after_all(make_live):
    conf = "NodeName=own[1-2] NodeAddr=10.77.0.[2-3] CPUs=2 RealMemory=3000 Feature=fast"
    live = make_live(conf, MAIN, pools={"cpu": {"features": ["fast"], "boot": {"before_join": "sleep 600"}}})
    live.lab.start_static_node("own1", "10.77.0.2")
    live.lab.start_static_node("own2", "10.77.0.3")
    blocker = live.submit("-c2")
    live.wait_running(blocker)
    live.start()
    job = live.submit("-N2 -C fast")
    live.wait(lambda: live.lab.job(job, "Feature") == "fast&(nodemanager=lab)", "the job to be kept on VMs")
    live.stop()
    live.finish(blocker)
    live.start()
    live.wait_running(job)
    assert (live.lab.job(job, "NodeList"), live.lab.job(job, "Feature")) == ("own[1-2]", "fast")


def test_no_vm_is_bought_to_run_beside_a_node_of_the_site_that_a_job_names(make_live):
    live = with_one_own_node(make_live, scheduler={"explain_to_users": True})
    job = live.submit("-N2 -w own1")
    live.wait(lambda: "no VM is bought" in live.lab.job(job, "admin_comment"))
    assert not live.cloud.launched


def test_a_no_launch_partition_uses_a_vm_that_is_up_and_neither_buys_nor_keeps_one(make_live):
    scheduler = {"no_launch_partitions": ["scavenger"], "explain_to_users": True}
    live = make_live(MAIN, "PartitionName=scavenger Nodes=ALL", scheduler=scheduler).start()
    array = live.lab.sbatch("-p scavenger -a 1-500", "sleep 2")
    live.wait(lambda: "no_launch_partitions" in live.lab.job(array, "admin_comment"))
    assert not live.cloud.launched
    ordinary = live.submit("--nice=-100")
    live.wait_running(ordinary)
    live.wait(lambda: "COMPLETED" in live.jobs().values(), "a scavenger's task to run beside it")
    live.complete(ordinary)
    live.wait_empty()
    assert len(live.cloud.launched) == 1
    assert set(live.jobs().values()) == {"COMPLETED", "PENDING"}
