"""One HTTP connection, with the rules that keep slow clients from locking others out."""

from operator import attrgetter
from typing import Any

from waitress.channel import HTTPChannel
from waitress.task import WSGITask

MAX_CLIENTS = 200


class _LastRequest(WSGITask):
    """Ends the connection after one reply. A client that sent many and read none would hold a thread."""

    def start(self) -> None:
        super().start()
        request: Any = self.request  # The stubs give it the wrong type.
        request.headers["CONNECTION"] = "close"


class Channel(HTTPChannel):
    """A connection that, if it is one too many, closes the oldest one that is waiting for its client."""

    task_class = _LastRequest

    def __init__(self, server: Any, *arguments: Any, **options: Any) -> None:
        if len(server.active_channels) >= MAX_CLIENTS:
            waiting = [each for each in server.active_channels.values() if not each.requests]
            if waiting:
                min(waiting, key=attrgetter("creation_time")).handle_close()
        super().__init__(server, *arguments, **options)
