"""The soak on real Slurm: a short run, and proof that its records show a killed job."""

import pytest
import requests

from tests.soak import checker
from tests.soak.recorder import Recorder
from tests.soak.run import judge, load, soak
from tests.soak.site import USERS, Site

pytestmark = pytest.mark.slurm


@pytest.mark.timeout(600)
def test_a_short_soak_finds_nothing(tmp_path):
    soak(1, 0.75, tmp_path)
    violations, report = judge(tmp_path)
    assert not violations, report
    records = load(tmp_path)
    assert sum(each.by == "admin" and not each.answer for each in records.commands) > len(USERS)
    assert any(each.problems == [] for each in records.samples), "the daemon was heard"


def test_jobs_that_are_killed_in_the_daemons_ways_are_found(tmp_path):
    with Site(tmp_path) as site:
        recorder, live = Recorder(site), site.live
        jobs = [site.submit(USERS[0], "--exclusive --no-requeue", "sleep 600") for _ in range(2)]
        first, second = map(live.wait_running, jobs)
        live.stop()

        requests.post(f"{site.cloud.url}/terminate", json={"ids": [site.cloud.find(first).id]}, timeout=60)
        down = ("scontrol", "update", f"NodeName={second}", "State=DOWN", "Reason=planted")
        site.lab.run(*down, env=live.env)
        live.wait(site.slurm.attempts, "the job's end to reach slurmdbd")

        killed = [each.jobs for each in checker.check(recorder.finish()) if each.kind == "job killed"]
        assert sorted(killed) == [(job,) for job in jobs]
