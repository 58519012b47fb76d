"""Tests the status page in Chromium. A second thread drives the browser, because the site needs the first."""

import pytest
from playwright.sync_api import expect, sync_playwright

from nodemanager.model.vms import Vm, VmState
from nodemanager.simulator.world import EPOCH
from tests.operator.rig import HTML, installed
from tests.support.worlds import SMALL

pytestmark = pytest.mark.browser

PHONE = {"width": 360, "height": 740}
expect.set_options(timeout=60_000)


def browse(site, visit):
    """Open the page and call `visit`. Fail on any script error, and on any request to another host."""
    url, chromium = site.serve_http(), installed("chromium")
    errors, requested = [], []

    def client():
        with sync_playwright() as playwright:
            # The browser's own background traffic gets no further than a failed look-up.
            arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
            page = playwright.chromium.launch(executable_path=chromium, args=arguments).new_page()
            page.set_default_timeout(60_000)
            page.on("pageerror", lambda error: errors.append(error))
            page.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
            page.on("request", lambda request: requested.append(request.url))
            page.goto(url)
            visit(page)

    site.meanwhile(client)
    assert not errors
    assert [each for each in requested if not each.startswith(url)] == []


def assert_is_plain_and_fits(page):
    assert page.locator("main img, main b:text('bold')").count() == 0
    assert page.evaluate("window.hit") is None
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def is_drawn(page, chart, colour):
    return page.locator(f"#{chart}-chart canvas").evaluate(
        """(canvas, name) => {
            const wanted = getComputedStyle(canvas).getPropertyValue(name).trim();
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            const value = parseInt(wanted.slice(1), 16);
            const pixel = (at) => data[at] << 16 | data[at + 1] << 8 | data[at + 2];
            return data.some((_, at) => at % 4 == 0 && pixel(at) == value);
        }""",
        f"--{colour}",
    )


def test_the_page_is_live_keeps_html_as_text_and_suits_a_phone_in_dark_mode(make_site):
    site = make_site(max_nodes=1)
    node = site.run(5000, user=HTML)
    site.world.scheduler.drain(node, HTML)
    site.world.submit(cpus=2, name=HTML, user=HTML)
    site.world.run_for(120)

    def visit(page):
        expect(page.locator("#problems")).to_contain_text("1 job blocked: limits.max_nodes is 1")
        expect(page.locator("#nodes")).to_contain_text(f"someone else drained it: {HTML}")
        expect(page.locator("#spend-chart .u-legend")).to_contain_text("price per hour0.1")
        assert is_drawn(page, "fleet", "booting") and is_drawn(page, "spend", "money")

        site.on_loop(lambda: site.ask("pause", reason=HTML))
        expect(page.locator("#problems")).to_contain_text(f"paused by ops: {HTML}")
        expect(page.locator("#decisions")).to_contain_text(f"paused all pools: {HTML}")
        assert_is_plain_and_fits(page)

        light = page.evaluate("getComputedStyle(document.body).backgroundColor")
        page.emulate_media(color_scheme="dark")
        page.set_viewport_size(PHONE)
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
        assert_is_plain_and_fits(page)

        page.locator("#queue a").click()
        expect(page.locator("h1")).to_contain_text(f"Job {HTML} is blocked")
        assert_is_plain_and_fits(page)

        for subject, headline in ((f"{HTML}?", "there is no node or job"), (node, f"drained it: {HTML}")):
            page.get_by_placeholder("Job or node").fill(subject)
            page.keyboard.press("Enter")
            expect(page.locator("#subject")).to_contain_text(headline)
            assert_is_plain_and_fits(page)

        expect(page.locator("#offline")).to_be_hidden()
        site.on_loop(site.cleanup.close)
        expect(page.locator("#offline")).to_be_visible()

    browse(site, visit)


def test_ten_thousand_nodes_are_paged_and_searched(make_site):
    site = make_site(max_nodes=10_000, sizes={"small": SMALL})
    for number in range(10_000):
        site.world.cloud.add_vm(Vm("", f"lab-stray-{number}", VmState.RUNNING, EPOCH, "cpu", "small"))
    site.world.run_for(31)
    last = site.world.alive[-1].name

    def visit(page):
        expect(page.locator("#tiles")).to_contain_text("10,000 booting")
        assert page.locator("*").count() < 1000
        page.get_by_text("Next").click()
        expect(page.locator(".pager")).to_contain_text("21 to 40 of 10,000")
        page.get_by_label("Filter the nodes").fill(last)
        expect(page.locator("#nodes a")).to_have_text([last])

    browse(site, visit)
