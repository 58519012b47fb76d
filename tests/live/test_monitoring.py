"""The status page in Chromium, and the dashboard in Prometheus, while a site on real Slurm has trouble."""

import signal
import sys

import pytest

from tests.support.browser import expect, expect_health, opened
from tests.support.prometheus import scraping
from tests.support.stand_in import Response

pytestmark = [pytest.mark.slurm, pytest.mark.browser]

ADDRESS = "127.0.0.1:8989"
IMPATIENT = """
from nodemanager.cli import main
from nodemanager.core import view
view.LATE_TERMINATION_S = 5
raise SystemExit(main())
"""
"""The real program, except that a termination is overdue after 5 s. No setting shortens the two minutes."""


def test_the_page_and_the_dashboard_tell_of_trouble(make_live, monkeypatch, tmp_path):
    """The scenarios share a lab, a browser and a Prometheus, because those are slow to start."""
    monkeypatch.setattr("tests.support.live.NODEMANAGER", (sys.executable, "-c", IMPATIENT))
    live = make_live(
        http={"listen": ADDRESS}, currency="EUR", limits={"budget": 500, "max_price_per_hour": 5}
    )
    broken = live.add_cloud("other", "broken")
    broken.broken_image = True
    policy = {"boot_timeout": 4, "boot_failure_limit": 1}
    sizes = {"small": None}  # Only a job that asks for this pool gets its dearer size.
    live.configure(pools={"broken": {"policy": policy, "sizes": sizes, "features": ["broken"]}})
    live.start()

    with scraping(ADDRESS, tmp_path) as prometheus, opened(f"http://{ADDRESS}/") as page:
        job, node = _all_is_well(live, page, prometheus)
        _a_termination_is_stuck(live, page, prometheus, job, node)
        _an_image_is_broken(live, page, prometheus)
        _the_daemon_hangs_and_stops(live, page, prometheus)


def _all_is_well(live, page, prometheus):
    job = live.submit("-c2 --time=10")
    node = live.wait_running(job)

    page.get_by_label("Filter the nodes").fill(live.cloud.find(node).id)
    expect(page.locator("#nodes tbody a")).to_have_text([node, job])
    expect_health(page, "OK")
    well = {"Daemon answers": 1, "Problems": 0, "Nodes": 1, "Waiting jobs": 0, "Price per hour": 0.1}
    live.wait(lambda: prometheus.figures().items() >= well.items(), "the dashboard to show one node")
    assert prometheus.variables() == {"instance": [ADDRESS], "currency": ["EUR"]}
    live.wait(lambda: not prometheus.alerts(), "no alert")
    return job, node


def _a_termination_is_stuck(live, page, prometheus, job, node):
    live.cloud.inject("terminate", Response(200, {}), times=1000)
    live.complete(job)

    expect(page.locator("#problems")).to_contain_text(f"overdue for termination, and still billed: {node}")
    expect(page.locator("#nodes .tag")).to_have_text(["terminating", "overdue"])
    expect_health(page, "1 problem")
    live.wait(lambda: prometheus.alerts() >= {"Problem", "SpendWithoutWork"}, "the alerts on a stuck VM")


def _an_image_is_broken(live, page, prometheus):
    job = live.submit("--constraint=broken --time=10")

    expect(page.locator("#problems")).to_contain_text("1 VM of pool broken failed to boot")
    job_page = page.context.new_page()
    job_page.goto(f"http://{ADDRESS}/?explain={job}")
    expect(job_page.locator("h1")).to_contain_text(f"Job {job} is blocked")
    expect(job_page.locator("dt:text('Starts') + dd")).to_contain_text("unknown")
    expect(job_page.locator("#problems")).to_contain_text("failed to boot")
    expect_health(job_page, "3 problems")
    job_page.close()

    live.wait(lambda: prometheus.alerts() >= {"BootsFailing", "JobsBlocked"}, "the alerts on failed boots")
    assert prometheus.unanswered() == []
    assert prometheus.figures()["Problems"] > 0


def _the_daemon_hangs_and_stops(live, page, prometheus):
    page.locator("footer").scroll_into_view_if_needed()

    live.daemon.send_signal(signal.SIGSTOP)
    expect_health(page, "Out of date")
    live.daemon.send_signal(signal.SIGCONT)
    expect(page.locator("#offline")).to_be_hidden()

    assert live.stop() == 0
    expect_health(page, "No answer")
    live.wait(lambda: prometheus.alerts() == {"Down"}, "the alert on the daemon")
    shown = {name: figure for name, figure in prometheus.figures().items() if figure is not None}
    assert shown == {"Daemon answers": 0}
