"""`steer_jobs`, with the real daemon on real Slurm."""

import signal

import pytest

pytestmark = pytest.mark.slurm

RISKY = {"spot_price": 0.05, "interruptions": "99%"}
POOL = {"markets": ["spot", "on_demand"], "steer_jobs": True, "features": ["a", "b"]}
TO_SPOT = "(nodemanager=lab)&(instancetype=c5.large)&(market=spot)"
TO_ON_DEMAND = TO_SPOT.replace("spot", "on_demand")


def steering_site(make_live, scheduler=(), **pool):
    pool = {**POOL, "sizes": {"c5.large": RISKY, "c5.2xlarge": None}, **pool}
    live = make_live(
        provider="ec2", pools={"cpu": pool}, policy={"close_after": 2}, scheduler=dict(scheduler)
    )
    return live.start()


def wait_constraint(live, job, constraint):
    live.wait(lambda: live.lab.job(job, "Feature") == constraint, f"job {job} to have `{constraint}`")


@pytest.mark.releases("26.05", "22.05")
def test_a_long_job_passes_a_spot_node_with_room_and_a_reclaimed_one_starts_again(make_live):
    live = steering_site(make_live)
    short = live.submit("-t5 -C 'a|b'")
    node = live.wait_running(short)
    assert live.cloud.find(node).spot and live.lab.job(short, "Feature") == f"a|b&{TO_SPOT}"
    live.wait(lambda: live.lab.nodes("Reason")[node] == "nodemanager:closed", "the spot node to be cordoned")

    long = live.submit("-t 2-0")
    assert not live.cloud.find(live.wait_running(long)).spot
    assert live.lab.job(long, "Feature") == TO_ON_DEMAND
    explained = live.cli("explain", long).out
    assert all(label in explained for label in ("Run time", "risk of a reclaim", "On demand")), explained

    live.cloud.vanish(node)
    live.wait(lambda: live.lab.job(short, "RestartCnt") == "1", "the job to be requeued")
    assert live.wait_running(short) != node
    assert "Reclaimed   1 time" in live.cli("explain", short).out
    live.finish(short, long)
    live.wait_jobs(short, long)
    live.wait_empty()
    assert "1 reclaim." in live.cli("cost").out


def test_our_features_come_off_on_a_pause_a_stop_the_start_after_a_kill_and_decommission(make_live):
    live = steering_site(make_live, boot={"before_join": "sleep 600"})
    job = live.submit("-t5 -C 'a|b'")
    wait_constraint(live, job, f"a|b&{TO_SPOT}")
    assert live.cli("pause").status == 0
    wait_constraint(live, job, "a|b")
    assert live.cli("resume").status == 0
    wait_constraint(live, job, f"a|b&{TO_SPOT}")

    assert live.stop() == 0
    assert live.lab.job(job, "Feature") == "a|b"
    live.start()
    wait_constraint(live, job, f"a|b&{TO_SPOT}")

    live.kill()
    live.configure(pools={"cpu": {"steer_jobs": False}})
    live.start()
    wait_constraint(live, job, "a|b")
    live.configure(pools={"cpu": {"steer_jobs": True}})
    assert live.cli("reload").status == 0
    wait_constraint(live, job, f"a|b&{TO_SPOT}")

    live.kill()
    assert live.cli("decommission", "--yes").status == 0
    assert live.lab.job(job, "Feature") == "a|b" and len(live.cloud.launched) == 1


def test_a_daemon_that_regains_the_lease_does_not_take_its_rivals_choice_for_the_owners(make_live):
    first = steering_site(make_live, {"lease_duration": 12}, boot={"before_join": "sleep 600"})
    job = first.submit("-t5 -C 'a|b'")
    wait_constraint(first, job, f"a|b&{TO_SPOT}")
    first.wait(lambda: first.cloud.alive, "the VM")
    first.daemon.send_signal(signal.SIGSTOP)
    first.cloud.vanish(first.cloud.alive[0].name)

    second = first.second_daemon()
    second.configure(pools={"cpu": {"sizes": {"c5.large": {"spot_price": 0.2}}}})
    second.start()
    wait_constraint(second, job, f"a|b&{TO_ON_DEMAND}")
    first.daemon.send_signal(signal.SIGCONT)
    first.wait_log("stands by")
    second.kill()

    first.wait(lambda: first.cli("pause").status == 0, "the lease to come back")
    first.wait(lambda: "nodemanager" not in first.lab.job(job, "Feature"), "the job to be freed")
    assert first.lab.job(job, "Feature") == "a|b"
