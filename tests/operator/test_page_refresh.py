"""The status page over time, in Chromium: it says when it is not current, and it keeps the reader's place."""

import threading
import time

import pytest

from tests.support.browser import PHONE, browse, expect, expect_health
from tests.support.worlds import SMALL

pytestmark = pytest.mark.browser

SET_HIDDEN = """(hidden) => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
    return document.getElementById("health").textContent;
}"""
NEXT_REFRESH = """() => new Promise((done) => {
    document.addEventListener("refreshed", () => done());
    document.dispatchEvent(new Event("visibilitychange"));
})"""
SELECT = """(element, words) => {
    const text = element.firstChild, start = text.data.indexOf(words);
    getSelection().setBaseAndExtent(text, start, text, start + words.length);
}"""


def after(site, page, seconds, action=lambda: None):
    """Change the site, let modelled time pass, and spare the test the wait for the page's next refresh."""
    site.on_loop(lambda: (action(), site.world.run_for(seconds)))
    page.evaluate("document.hidden || document.dispatchEvent(new Event('visibilitychange'))")


def test_stale_data_and_a_stopped_daemon_show_to_a_reader_who_has_scrolled_and_selected(site):
    site.run(5000)

    def visit(page):
        page.set_viewport_size(PHONE)
        page.locator("#problems span").select_text()
        page.locator("footer").scroll_into_view_if_needed()
        expect_health(page, "OK")

        after(site, page, 60, site.world.scheduler.stop_controller)
        expect_health(page, "Stale data")
        failing = page.locator("#problems span", has_text="reading the scheduler fails")
        failing.evaluate(SELECT, "the controller does not answer")
        after(site, page, 600)
        expect(failing).to_contain_text("(10m")
        assert page.evaluate("getSelection().toString()") == "the controller does not answer"

        after(site, page, 10, site.world.scheduler.restart_controller)
        expect_health(page, "OK")
        after(site, page, 400, lambda: site.world.cloud.set_faults(listing_fails=True))
        expect_health(page, "Stale data")
        after(site, page, 400, site.world.cloud.heal)
        expect_health(page, "OK")

        site.on_loop(site.cleanup.close)
        expect_health(page, "No answer")
        expect(page.locator("#offline")).to_be_visible()

    browse(site, visit)


def test_a_hung_daemon_serves_a_page_that_says_so_and_then_recovers(site, monkeypatch):
    def visit(page):
        hung, released = threading.Event(), threading.Event()
        threading.Thread(target=site.on_loop, args=[lambda: (hung.set(), released.wait(120))]).start()
        hung.wait(120)
        with monkeypatch.context() as patch:
            patch.setattr("nodemanager.api.handlers._LOOP_TIMEOUT_S", 0.1)
            try:
                expect_health(page, "No answer")
                expect(page.locator("#tiles")).to_be_visible()
                assert page.reload().status == 503
                expect_health(page, "No answer")
                expect(page.locator("#problems")).to_contain_text("the daemon did not answer within")
            finally:
                released.set()
        expect(page.locator("#fleet-chart canvas")).to_be_visible()
        expect_health(page, "OK")

    browse(site, visit)


def test_a_hidden_tab_keeps_its_title_true_and_is_out_of_date_after_a_sleep(site):
    def visit(page):
        page.clock.install()
        page.reload()
        page.evaluate(SET_HIDDEN, True)
        page.evaluate(NEXT_REFRESH)
        after(site, page, 1, lambda: site.ask("pause"))
        page.clock.fast_forward(30_000)
        expect_health(page, "1 problem")

        after(site, page, 1, lambda: site.ask("resume"))
        page.clock.set_system_time(time.time() + 3600)
        assert page.evaluate(SET_HIDDEN, False) == "Out of date"
        expect_health(page, "OK")

    browse(site, visit)


def test_a_refresh_keeps_the_row_being_read_with_its_focus_and_its_click(make_site):
    site = make_site(max_nodes=45, sizes={"small": SMALL})
    site.run(5000, copies=18)

    def visit(page):
        link = page.locator("#nodes td:first-child a").nth(12)
        name = link.inner_text()
        link = page.locator("#nodes").get_by_text(name)
        link.focus()
        place = link.bounding_box()

        # The new nodes sort first and fill the page, and the jobs that are left over add a warning.
        after(site, page, 10, lambda: site.world.submit(cpus=2, copies=30))
        expect(page.locator("#pager")).to_contain_text("1 to 20 of 45")
        assert link.bounding_box() == pytest.approx(place, abs=1)
        expect(link).to_be_focused()

        page.evaluate("scrollTo(0, 0)")
        span = page.locator("#charts").get_by_text("6h").first
        span.hover()
        page.mouse.down()
        after(site, page, 1, lambda: site.ask("pause"))
        expect_health(page, "2 problems")
        page.mouse.up()
        expect(span).to_have_attribute("aria-current", "true")

    browse(site, visit)


def test_a_span_keeps_the_filter_and_the_place_and_a_shrunken_list_shows_its_last_page(make_site):
    site = make_site(max_nodes=30, sizes={"small": SMALL})
    site.run(5000, copies=3, user="ann")
    site.run(200, copies=22, user="bob")

    def visit(page):
        page.set_viewport_size(PHONE)
        page.get_by_label("Filter the nodes").fill("ann")
        expect(page.locator("#nodes tbody tr")).to_have_count(3)
        span = page.locator("#charts").get_by_text("24h").last
        span.hover()
        place = span.bounding_box()
        with page.expect_request("**/trend?since=24h"):
            span.click()
        assert span.bounding_box() == pytest.approx(place, abs=1) and page.evaluate("scrollY") > 0
        expect(page.get_by_label("Filter the nodes")).to_have_value("ann")
        expect(page.locator("#nodes tbody tr")).to_have_count(3)

        page.get_by_label("Filter the nodes").fill("")
        page.get_by_text("Next").click()
        expect(page.locator("#pager")).to_contain_text("21 to 25 of 25")
        after(site, page, 600)
        expect(page.locator("#nodes tbody small:text('ann')")).to_have_count(3)
        expect(page.locator("#pager")).to_be_hidden()

    browse(site, visit)
