"""Several clouds and markets in one cluster."""

import pytest

pytestmark = pytest.mark.slurm


def test_every_job_finishes_when_one_of_two_clouds_sells_out_and_then_cannot_be_reached(make_live):
    live = make_live(policy={"sold_out_pause": 5}, pools={"cpu": {"sizes": {"large": None}}})
    cheap, expensive = live.cloud, live.add_cloud("aws", "overflow", "ec2")
    live.configure(pools={"overflow": {"sizes": {"c5.large": {"price": 0.2}, "c5.2xlarge": None}}})
    live.start()

    cheap.capacity["small"] = 1
    jobs = [live.submit("-c2"), live.submit("-c2")]
    live.wait_jobs(*jobs, state="RUNNING")
    assert (len(cheap.launched), len(expensive.launched)) == (1, 1)

    cheap.unreachable = True
    del cheap.capacity["small"]
    live.wait_log("cloud site could not be read for five polls")
    jobs.append(live.submit("-c2"))
    assert expensive.find(live.wait_running(jobs[-1]))
    live.complete(*jobs)
    live.wait(lambda: not expensive.alive, "the other cloud's VMs to go")
    assert len(cheap.alive) == 1

    cheap.unreachable = False
    live.wait_empty()
    assert cheap.find(live.wait_running(live.submit("-c2"))), "the cheap cloud is preferred again"


def test_a_spot_notice_drains_the_node_and_its_job_runs_again_elsewhere(make_live):
    pool = {"markets": ["spot", "on_demand"], "sizes": {"c5.large": {"spot_price": 0.03}}}
    live = make_live(provider="ec2", pools={"cpu": pool}).start()
    cloud, job = live.cloud, live.submit()
    node = live.wait_running(job)
    assert cloud.find(node).spot

    cloud.give_notice(node)
    assert "notice" in live.wait_decision("drain", node)
    assert live.lab.nodes("Reason")[node] == "nodemanager:interrupted"
    newcomer = live.submit("--no-requeue")
    assert not cloud.find(live.wait_running(newcomer)).spot, "a job that cannot be requeued stays off spot"
    assert live.wait_running(job) == node

    cloud.vanish(node)
    live.wait(lambda: live.lab.job(job, "RestartCnt") == "1", "the job to be requeued", timeout=60)
    assert live.wait_running(job, timeout=60) != node
    live.finish(job, newcomer)
    live.wait_jobs(job, newcomer)
    live.wait_empty()
