"""Tests the status page in Chromium. A second thread drives the browser, because the site needs the first."""

import pytest

from nodemanager.model.vms import Vm, VmState
from nodemanager.simulator.world import EPOCH
from tests.operator.rig import HTML
from tests.support.browser import PHONE, browse, expect
from tests.support.worlds import SMALL

pytestmark = pytest.mark.browser


def assert_is_plain_and_fits(page):
    assert page.locator("main img, main b:text('bold')").count() == 0
    assert page.evaluate("window.hit") is None
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def small_targets(page):
    """Return the links, fields and buttons that are too small for a finger."""
    return page.locator("a:visible, input:visible, button:visible").evaluate_all(
        """(all) => all
            .filter((each) => Math.min(each.offsetWidth, each.offsetHeight) < (each.closest("nav") ? 44 : 32))
            .map((each) => each.outerHTML)"""
    )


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
        expect(page.locator("#spend-chart .u-legend")).to_contain_text("price per hour0.10 USD")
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
        assert small_targets(page) == []

        page.locator("#queue a").click()
        expect(page.locator("h1")).to_contain_text(f"Job {HTML} is blocked")
        assert_is_plain_and_fits(page)

        for subject, headline in ((f"{HTML}?", "there is no node or job"), (node, f"drained it: {HTML}")):
            page.get_by_placeholder("Job or node").fill(subject)
            page.keyboard.press("Enter")
            expect(page.locator("#subject")).to_contain_text(headline)
            assert_is_plain_and_fits(page)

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


def test_money_is_shown_by_day_month_and_account_and_a_chart_tells_the_time(make_site):
    site = make_site(
        currency="EUR",
        timezone="Asia/Tokyo",
        sizes={"small": {**SMALL, "price": 6000}},
        limits={"account_budgets": {"art": 100, "physics": 5000}},
        world={"epoch": EPOCH - 9 * 3600 - 600},  # Ten minutes before the new year in Tokyo
    )
    site.run(5000, account="art")
    site.world.run_for(1200)
    spend = site.ask("spend")
    amounts = [f"{day['total']:,.2f} EUR" for day in reversed(spend["days"])]

    def visit(page):
        expect(page.locator("#days li")).to_have_text(
            [f"2026-01-01 {amounts[0]}", f"2025-12-31 {amounts[1]}"]
        )
        expect(page.locator("#months li")).to_have_text([f"2026-01 {amounts[0]}", f"2025-12 {amounts[1]}"])
        for place in ("#tiles", "#months"):
            expect(page.locator(place)).to_contain_text(f"{spend['forecast']['amount']:,.2f} EUR")
        spent, unspent = page.locator("#accounts tbody tr").all()
        expect(spent).to_contain_text("100.00 EUR spent its jobs neither buy nor keep a node")
        expect(unspent).to_have_text("physics 0.00 EUR 5,000.00 EUR")

        chart = page.locator("#spend-chart")
        expect(chart.locator(".moment")).to_contain_text("2026-01-01 00:1")
        chart.locator(".u-over").hover(position={"x": 60, "y": 40})
        expect(chart.locator(".moment")).to_contain_text("2025-12-31 23:5")
        expect(chart).to_contain_text("price per hour6,000.00 EUR")
        page.set_viewport_size(PHONE)
        assert_is_plain_and_fits(page)

    browse(site, visit)
