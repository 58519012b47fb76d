"""Crashes, and clouds that misbehave."""

import itertools
import random
import time

import pytest

from tests.support.lab_cloud import PANIC
from tests.support.live import CLUSTER
from tests.support.stand_in import LOSE, THROTTLE

pytestmark = pytest.mark.slurm


def test_kill_9_every_few_seconds_in_a_burst_with_lost_replies_and_late_listings(make_live):
    live = make_live(policy={"idle_grace": 1, "drain_grace": 0}).start()
    # Both outlast a restart, so that only the journal knows of the latest VMs.
    live.cloud.boot_delay, live.cloud.list_lag = 15, 15
    for kind in ("launch", "terminate"):
        live.cloud.inject(kind, LOSE, times=2)
        live.cloud.inject(kind, LOSE, times=2, after=1)
    lives = random.Random(1)

    def crash_until(condition):
        # Lives grow longer, so that even a starved daemon gets somewhere in the end.
        for extra in itertools.count():
            assert extra < 15, "no progress between crashes"
            end = time.monotonic() + lives.uniform(0.5, 3) + extra / 2
            live.wait(lambda end=end: time.monotonic() > end)
            live.kill()
            live.start()
            if condition():
                return

    jobs = []
    for _ in range(3):
        jobs.extend([live.submit("-c2"), live.submit("-c2")])
        crash_until(lambda: len(live.cloud.launched) >= len(jobs))
    crash_until(lambda: set(live.jobs().values()) == {"RUNNING"})
    live.complete(*jobs)
    crash_until(lambda: not live.cloud.alive)
    live.wait_empty()

    assert len(live.cloud.launched) == len(jobs)
    assert live.cloud.fired[LOSE] and live.cloud.fired["hidden"]


def test_the_jobs_of_vanished_vms_are_requeued_within_a_minute_and_run_again(make_live):
    live = make_live(clouds={"site": {"poll": 5}}).start()
    jobs = [live.submit("-c2"), live.submit("-N2 -c2")]
    first_nodes = {live.wait_running(job) for job in jobs}
    [second_node] = live.states().keys() - first_nodes
    victims = [live.wait_running(jobs[0]), second_node]
    live.wait_polls(1)

    for node in victims:
        live.cloud.vanish(node)
    requeued = dict.fromkeys(jobs, "1")
    live.wait(lambda: live.jobs(field="RestartCnt") == requeued, "the jobs to be requeued", timeout=60)
    live.wait_jobs(*jobs, state="RUNNING", timeout=60)  # Slurm alone would hold them for two minutes.
    for node in victims:
        live.wait_gone(node)
    live.finish(*jobs)
    live.wait_jobs(*jobs)
    live.wait_empty()


def test_eight_seconds_of_empty_listings_do_not_disturb_a_running_job(make_live):
    live = make_live(clouds={"site": {"poll": 1}}).start()
    job = live.submit()
    node = live.wait_running(job)
    live.wait_polls(2)

    live.cloud.list_nothing, end = True, time.monotonic() + 8
    live.wait(lambda: "drain" in live.lab.nodes()[node], "the node to be closed to new jobs")
    live.wait(lambda: time.monotonic() > end and live.cloud.fired["hidden"] >= 6)
    live.cloud.list_nothing = False

    assert live.wait_running(live.submit()) == node
    live.complete(*live.jobs())
    assert len(live.cloud.launched) == 1


def test_ec2_loses_replies_throttles_sells_out_and_meets_its_quota(make_live):
    live = make_live(provider="ec2", policy={"sold_out_pause": 600, "quota_pause": 4}).start()
    cloud = live.cloud

    cloud.list_lag = 600
    cloud.inject("launch", THROTTLE)
    cloud.inject("launch", LOSE)
    cloud.inject("list", THROTTLE, times=2)
    jobs = [live.submit("-c2")]
    live.wait_running(jobs[0])
    live.wait(lambda: cloud.fired["replay"], "the launch to be repeated with its token")
    assert len(cloud.launched) == 1
    cloud.list_lag = 0

    cloud.capacity["c5.large"] = 0
    jobs.append(live.submit("-c2 --exclusive"))
    assert cloud.find(live.wait_running(jobs[1])).size == "c5.2xlarge"
    assert cloud.fired["sold_out"] == 1

    cloud.quota = 2
    jobs.append(live.submit("-c8"))
    live.wait_log("quota")
    assert len(cloud.launched) == 2
    cloud.quota = None
    live.wait_running(jobs[2])

    cloud.inject("terminate", THROTTLE)
    cloud.inject("terminate", LOSE)
    live.complete(*jobs)
    live.wait_empty()
    assert len(cloud.launched) == 3
    assert not cloud.moto.instances(CLUSTER)


def test_a_broken_image_trips_the_breaker_shows_its_console_and_is_later_mended(make_live):
    live = make_live(
        provider="ec2",
        policy={"boot_timeout": 8, "boot_failure_limit": 2, "boot_failure_pause": 6},
        pools={"cpu": {"sizes": {"c5.2xlarge": None}}},
    ).start()
    live.cloud.broken_image = True
    job = live.submit()

    live.wait_log("is paused .* policy.boot_failure_limit")
    live.cloud.broken_image = False
    node = live.wait_running(job)
    first, second, probe = live.cloud.launched[:3]
    assert probe.launched - second.launched >= 8 + 6
    for vm in (first, second):
        live.wait_log(f"{vm.name} console: {PANIC}")
        live.wait(lambda vm=vm: vm.terminated)
    live.wait_log(f"recover {node}")
    live.complete(job)


def test_on_ec2_a_wide_job_gets_all_or_nothing_and_a_death_at_launch_is_explained(make_live):
    live = make_live(
        provider="ec2", policy={"sold_out_pause": 3}, pools={"cpu": {"sizes": {"c5.2xlarge": None}}}
    )
    cloud = live.start().cloud
    cloud.capacity["c5.large"], cloud.boot_delay = 1, 600
    job = live.submit("-N2 -c2")
    live.wait(lambda: cloud.fired["sold_out"] >= 2, "two refusals")
    assert not cloud.launched
    assert "InsufficientInstanceCapacity" in live.cli("explain", job).out

    cloud.capacity.clear()
    live.wait(lambda: len(cloud.alive) == 2, "both VMs")
    cloud.boot_delay = 0
    with cloud.lock:
        for vm in list(cloud.alive):
            cloud.vanish(vm.name)
            cloud.state_reasons[vm.id] = "Client.InvalidSnapshot.NotFound"
    live.wait_log("the cloud terminated its VM .Client.InvalidSnapshot.NotFound", count=2, timeout=30)
    assert "Client.InvalidSnapshot.NotFound" in live.cli("status").out
    live.complete(job)
    live.wait_empty()
