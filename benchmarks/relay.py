"""A TLS relay in front of the API server, which counts one client's requests and bytes."""

import asyncio
import contextlib
import re
import ssl
import threading
from collections import Counter
from urllib.parse import urlsplit

_REQUEST_LINE = re.compile(rb"([A-Z]+) (/[^ ?]*)(\S*) HTTP/1\.1\r\n")


class Relay:
    """Counts HTTP's bytes in both directions, headers included, but not those that TLS and TCP add."""

    def __init__(self, plane):
        self._plane = plane
        self.requests = Counter()
        """The number of requests by method and path. A watch has the method WATCH."""
        self.bytes = 0

    def __enter__(self):
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(self._plane.certificate, self._plane.certificate.with_suffix(".key"))
        ready = threading.Event()

        async def serve():
            self._loop, self._stopped = asyncio.get_running_loop(), asyncio.Event()
            server = await asyncio.start_server(self._relay, "127.0.0.1", 0, ssl=tls)
            self.url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            ready.set()
            await self._stopped.wait()
            server.close()

        self._thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
        self._thread.start()
        assert ready.wait(30), "the relay did not start"
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stopped.set)
        self._thread.join()

    def reset(self):
        self.requests, self.bytes = Counter(), 0

    async def _relay(self, from_client, to_client):
        server = urlsplit(self._plane.server)
        tls = ssl.create_default_context(cafile=self._plane.certificate)
        with contextlib.suppress(asyncio.CancelledError):
            from_server, to_server = await asyncio.open_connection(server.hostname, server.port, ssl=tls)
            await asyncio.gather(self._copy(from_client, to_server), self._copy(from_server, to_client))

    async def _copy(self, reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(1 << 20):
                self.bytes += len(data)
                # The client waits for each answer, so a request always begins a read.
                if request := _REQUEST_LINE.match(data):
                    method, path, query = (part.decode() for part in request.groups())
                    self.requests["WATCH" if "watch=1" in query else method, path] += 1
                writer.write(data)
                await writer.drain()
