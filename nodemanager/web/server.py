"""Runs the web application. Waitress buffers requests and replies, so a slow client holds no thread."""

import logging
import socket
import threading
from functools import partial
from typing import Any

from waitress import wasyncore
from waitress.server import create_server

from nodemanager.api.handlers import ApiHandlers
from nodemanager.model.errors import NodeManagerError
from nodemanager.settings.names import host_and_port
from nodemanager.settings.schema import Http
from nodemanager.web.access import read_token
from nodemanager.web.channel import MAX_CLIENTS, Channel
from nodemanager.web.routes import application

_THREADS = 3


class WebServer:
    """The HTTP server. It listens from its creation until `close`."""

    def __init__(self, http: Http, handlers: ApiHandlers) -> None:
        if http.token_file:
            read_token(http.token_file)
        listener = _listen(http.listen)
        host, port = listener.getsockname()[:2]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
        # Waitress warns whenever a request waits for a thread, which is normal with so few threads.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        self._channels: dict[int, Any] = {}
        server: Any = create_server(
            application(handlers, http.token_file),
            map=self._channels,
            sockets=[listener],
            threads=_THREADS,
            asyncore_use_poll=True,
            ident="nodemanager",
            connection_limit=MAX_CLIENTS + 20,
            channel_timeout=30,
            cleanup_interval=10,
            max_request_header_size=1 << 16,
            max_request_body_size=1 << 20,
        )
        self._server = server
        self._server.channel_class = Channel
        self._thread = threading.Thread(target=self._server.run, name="http", daemon=True)
        self._thread.start()

    def close(self) -> None:
        trigger = self._server.trigger
        # Without the lock, a request that ends now could have the trigger closed before we write to it.
        with trigger.lock:
            trigger.thunks.append(partial(wasyncore.close_all, self._channels))
            trigger.pull_trigger()
        self._thread.join(5)
        self._server.task_dispatcher.set_thread_count(0)


def _listen(listen: str) -> socket.socket:
    host, port = host_and_port(listen)
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise NodeManagerError(f"cannot listen on {host}:{port}: {cause}; choose another address") from error
