"""Opens the status page in Chromium."""

import re
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.operator.rig import installed

PHONE = {"width": 360, "height": 740}
expect.set_options(timeout=60_000)


@contextmanager
def opened(url):
    """Yield a tab that shows the page. Fail on any script error, and on any request to another host."""
    errors, requested = [], []
    with sync_playwright() as playwright:
        # The browser's own background traffic gets no further than a failed look-up.
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=installed("chromium"), args=arguments)
        tabs = browser.new_context()
        tabs.set_default_timeout(60_000)
        tabs.on("weberror", lambda error: errors.append(error.error))
        tabs.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
        tabs.on("request", lambda request: requested.append(request.url))
        page = tabs.new_page()
        page.goto(url)
        yield page
    assert not errors
    assert [each for each in requested if not each.startswith(url)] == []


def browse(site, visit):
    """Call `visit` with a modelled site's page. It runs on a second thread; the site needs the first."""
    url = site.serve_http()

    def client():
        with opened(url) as page:
            visit(page)

    site.meanwhile(client)


def expect_health(page, label):
    """See the label wherever the page is scrolled to, and in the tab's title and icon unless it is "OK"."""
    expect(page.locator("#health")).to_have_text(label)
    expect(page.locator("#health")).to_be_in_viewport()
    name, icon = page.locator("title").get_attribute("data-name"), page.locator("link[rel=icon]")
    if label == "OK":
        expect(page).to_have_title(name)
        expect(icon).to_have_attribute("href", "static/icon.svg")
    else:
        expect(page).to_have_title(f"{label} · {name}")
        expect(icon).to_have_attribute("href", re.compile("^data:image/svg"))
        expect(page.get_by_text("Nothing is wrong")).to_be_hidden()
