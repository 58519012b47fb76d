"""report.html and tune.html in Chromium, on a desktop and on a phone."""

import pytest
from playwright.sync_api import sync_playwright

from tests.operator.rig import installed
from tests.simulator.histories import job, write_config, write_trace

pytestmark = pytest.mark.browser

HTML = "<img src=x onerror=window.hit=1>"
SCREENS = [{"width": 1280, "height": 800}, {"width": 360, "height": 740}]
OUT_OF_SIGHT = """() => [...document.querySelectorAll("td, dd, p, pre, svg text")]
    .filter((each) => each.checkVisibility())
    .filter((each) => {
        const box = each.getBoundingClientRect();
        const isCut = !each.ownerSVGElement && each.scrollWidth > each.clientWidth + 1;
        return box.left < 0 || box.right > innerWidth || isCut;
    })
    .map((each) => each.textContent)"""
LABEL_HEIGHTS = "(labels) => labels.map((each) => each.getBoundingClientRect().height)"


@pytest.mark.parametrize(("command", "file"), [("simulate", "report.html"), ("tune", "tune.html")])
def test_the_answer_comes_first_and_everything_can_be_read(cli, tmp_path, command, file):
    jobs = [*(job(at, 10) for at in range(0, 6000, 1200)), job(1, 99, cpus=99)._replace(id=HTML)]
    sizes = {"Standard_NC24ads_A100_v4_of_a_long_name": {"cpus": 2, "memory": 4096, "price": 2_500_000}}
    config = write_config(tmp_path, pool={"sizes": sizes, "policy": {"idle_grace": "15m"}}, currency="JPY")
    assert cli(command, write_trace(tmp_path, jobs), "-c", config, "--out", tmp_path).status == 0
    with sync_playwright() as playwright:
        # The browser's own background traffic gets no further than a failed look-up.
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=installed("chromium"), args=arguments)
        for screen in SCREENS:
            page = browser.new_page(viewport=screen)
            page.goto((tmp_path / file).as_uri())
            for words in (" JPY with", HTML, "Against "):
                box = page.locator("#answer p", has_text=words).first.bounding_box()
                assert box["y"] + box["height"] < screen["height"], words
            assert "change pools.cpu.policy.idle_grace from 15m" in page.locator("#answer pre").inner_text()
            assert page.locator("img").count() == 0 and "e+0" not in page.locator("body").text_content()
            assert page.evaluate(OUT_OF_SIGHT) == []
            assert min(page.locator("svg text").evaluate_all(LABEL_HEIGHTS)) >= 12
