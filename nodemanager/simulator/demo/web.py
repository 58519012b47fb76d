"""The demo behind the real status page, with its story told over and over."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from nodemanager.api.handlers import ApiHandlers
from nodemanager.journal import JournalReader, MemoryJournal, SqliteJournal
from nodemanager.model.records import Entry
from nodemanager.settings.schema import Http
from nodemanager.simulator.demo.story import Demo, Line
from nodemanager.simulator.world import EPOCH
from nodemanager.web.server import WebServer

_SAMPLE_EVERY = 4.0
_HEAD_START = 150
"""Modelled seconds, so that there is something to see at once."""
_SHORTEST_NAP = 0.02


class _CopiedJournal(MemoryJournal):
    """The story reads the journal in memory, and the page reads it on disk."""

    def __init__(self, copy: SqliteJournal) -> None:
        super().__init__()
        self._copy = copy

    def write(self, entries: Sequence[Entry]) -> None:
        super().write(entries)
        self._copy.write(entries)


def serve(http: Http, speed: float, announce: Callable[[str], None], show: Callable[[Line], None]) -> None:
    """Until Ctrl-C."""
    with (
        TemporaryDirectory() as folder,
        closing(SqliteJournal(Path(folder), 86400, lambda: EPOCH)) as journal,
        suppress(KeyboardInterrupt),
    ):
        demo = Demo(_CopiedJournal(journal))
        world = demo.world
        desk = ApiHandlers(
            world.loop, lambda: demo.service, JournalReader(Path(folder)), sample_every=_SAMPLE_EVERY
        )
        with closing(WebServer(http, desk)) as server:
            announce(server.url)
            began = time.monotonic()
            while True:
                for line in demo.advance():
                    show(line)
                if demo.over:
                    demo.begin_again()
                while time.monotonic() < began + (world.now - _HEAD_START) / speed:
                    time.sleep(_SHORTEST_NAP)
                    world.run_for(0)  # Answers the page.
