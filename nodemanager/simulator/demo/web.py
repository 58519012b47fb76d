"""Serves the real status page for the demo, and repeats the demo's script for as long as it runs."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from nodemanager.api.handlers import ApiHandlers
from nodemanager.journal import JournalReader, MemoryJournal, SqliteJournal
from nodemanager.model.records import Entry
from nodemanager.settings.schema import Http
from nodemanager.simulator.demo.story import Line
from nodemanager.simulator.demo.trouble import TroubledDemo
from nodemanager.simulator.world import EPOCH
from nodemanager.web.server import WebServer

_SAMPLE_EVERY_S = 4.0
_HEAD_START_S = 170
"""The modelled time that passes at full speed first, so that the page has something to show at once."""
_SLEEP_S = 0.02


class _CopiedJournal(MemoryJournal):
    """A journal in memory, which the demo reads, with a copy on disk, which the status page reads."""

    def __init__(self, copy: SqliteJournal) -> None:
        super().__init__()
        self._copy = copy

    def write(self, entries: Sequence[Entry]) -> None:
        super().write(entries)
        self._copy.write(entries)


def serve(http: Http, speed: float, announce: Callable[[str], None], show: Callable[[Line], None]) -> None:
    """Serve the status page until Ctrl-C. `announce` gets its URL, and `show` gets each line of the log."""
    with (
        TemporaryDirectory() as folder,
        closing(SqliteJournal(Path(folder), 86400, lambda: EPOCH)) as journal,
        suppress(KeyboardInterrupt),
    ):
        demo = TroubledDemo(_CopiedJournal(journal))
        world = demo.world
        handlers = ApiHandlers(
            world.loop, lambda: demo.service, JournalReader(Path(folder)), sample_every_s=_SAMPLE_EVERY_S
        )
        with closing(WebServer(http, handlers)) as server:
            announce(server.url)
            began_mono = time.monotonic()
            while True:
                for line in demo.advance():
                    show(line)
                if demo.over:
                    demo.begin_again()
                while time.monotonic() < began_mono + (world.now - _HEAD_START_S) / speed:
                    time.sleep(_SLEEP_S)
                    world.run_for(0)  # The loop must run for the page's requests to be answered.
