"""What the overview and the pages of a job and of a node say, as they are served."""

import html
import re
import threading
from dataclasses import replace

from nodemanager.model.lease import Standby
from nodemanager.reports.spend import SpendHistory
from tests.support.slurm_lab import wait_for
from tests.support.worlds import SMALL


def text_of(site, subject=""):
    served = site.get("", params={"explain": subject}).text
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", served)).split())


def test_a_jobs_page_follows_it_from_the_queue_to_its_end_and_through_an_outage(site):
    site.world.add_static_node("own", cpus=1, features=["own"])
    site.run(5000, name="1", cpus=1, features=["own"])
    site.run(100, name="2")
    node = site.run(5000, name="3")
    site.world.run_for(200)
    site.serve_http()

    assert "Job 1 is running: it has started on nodes that nodemanager did not boot" in text_of(site, "1")
    assert "Node own is not ours" in text_of(site, "own")
    assert re.search(r"Job 2 is no longer in the queue: .* Cost 0\.\d+ USD", text_of(site, "2"))
    assert "Not found there is no node or job" in text_of(site, "nonesuch")

    site.world.scheduler.stop_controller()
    site.world.run_for(60)

    assert "Job 3 was, when last read, running" in text_of(site, "3")
    assert "The state of job 4 is unknown: the scheduler cannot be read" in text_of(site, "4")
    for subject in ("3", "4", node):
        text = text_of(site, subject)
        assert text.startswith("Stale data") and "data from the scheduler is stale" in text


def test_with_a_broken_image_no_page_says_that_all_is_well(make_site):
    site = make_site(sizes={"small": SMALL})
    site.world.cloud.set_faults(broken_image=1)
    site.world.submit(name="1")
    site.serve_http()

    for _ in range(15):
        site.world.run_for(240)
        job = text_of(site, "1")
        assert "Nothing is wrong" not in text_of(site)
        assert re.match(r"\d problems? · 1 · ", job) and "Starts unknown" in job


def test_the_page_does_not_wait_for_a_long_journal_to_be_added_up(site, monkeypatch):
    added_up, report = threading.Event(), SpendHistory.report

    def slowly(*arguments):
        added_up.wait(30)
        return report(*arguments)

    monkeypatch.setattr(SpendHistory, "report", slowly)
    site.serve_http()

    text = text_of(site)
    added_up.set()

    assert "Nothing is wrong" in text and "The journal is being added up" in text
    wait_for(lambda: "Forecast: about 0.00 USD" in text_of(site), "the totals", 60)


def test_the_page_of_a_daemon_that_stands_by_says_so(site, monkeypatch):
    view = replace(site.handlers.view(), standby=Standby("head2"))
    monkeypatch.setattr(site.handlers, "view", lambda: view)
    site.serve_http()

    assert text_of(site).startswith("Standby")
    assert "this daemon stands by for head2; ask there" in text_of(site, "1")
