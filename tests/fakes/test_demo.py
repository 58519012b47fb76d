"""`nodemanager demo`, as plain lines and on a terminal."""

import io

from rich.console import Console

from nodemanager.simulator.demo.screen import play
from nodemanager.simulator.demo.story import Demo
from nodemanager.simulator.demo.trouble import TroubledDemo
from tests.support.worlds import problems


def test_the_demo_tells_its_whole_story_in_plain_lines(cli):
    done = cli("demo")
    assert (done.status, done.err) == (0, "")
    assert "\x1b" not in done.out
    story = (
        "a burst",
        " launch ",
        " open ",
        " drain ",
        " cancel ",
        " gone ",
        "23 of 23 ran, 0 killed",
        "Bill: 0.",
    )
    places = [done.out.index(words) for words in story]
    assert places == sorted(places)
    assert "0 left; drains cancelled by new demand: 1" in done.out


def test_a_terminal_gets_a_live_table():
    screen, demo = io.StringIO(), Demo()
    demo.world.run_for(20)
    play(demo, Console(file=screen, force_terminal=True, force_interactive=True, width=80), speed=None)
    assert all(words in screen.getvalue() for words in ("NODE", "STATE", " USD/h"))
    assert demo.world.settled()
    assert demo.world.now < 900, "at the terminal's pace it must end well within a minute"


def test_each_round_of_the_web_demo_has_trouble_and_recovers():
    demo = TroubledDemo()
    for _ in range(2):
        seen = set()
        while not demo.over:
            demo.advance()
            seen.update(problems(demo.world))
        assert seen >= {"boot_overdue", "boot_failed", "stale"}
        assert demo.world.settled() and not problems(demo.world) and not demo.world.scheduler.killed
        demo.begin_again()
