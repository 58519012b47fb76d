"""An HTTP server that plays a cloud, and misbehaves on request in ways that all clouds can."""

import json
import math
import socket
import threading
import uuid
from collections import Counter, defaultdict, deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import requests


class Request(NamedTuple):
    method: str
    target: str
    headers: object
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode(), keep_blank_values=True))

    @property
    def json(self):
        return json.loads(self.body)


class Response(NamedTuple):
    status: int
    body: object = ""
    """Text, or a value to send as JSON."""
    headers: dict = {}  # noqa: RUF012


LOSE = "lose"
"""The call takes effect, and the connection closes with no reply."""
THROTTLE = "throttle"
HANG = "hang"
"""Nothing is done or answered until the server stops."""


class StandIn:
    """Subclasses give `kind(request)`, such as "list", `answer(request)` and `throttled()`."""

    def __init__(self, host="127.0.0.1", port=0, tls=None):
        self.lock = threading.RLock()
        self.requests = []
        self.fired = Counter()
        self.unreachable = False
        self.bugs = []
        """What `answer` raised. Stopping the server raises the first, so that it fails the test."""
        self._faults = defaultdict(deque)
        self._stopping = threading.Event()
        self._server = _Server((host, port), _Handler)
        self._server.respond = self._respond
        if tls:
            self._server.socket = tls.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )
        self.url = f"{'https' if tls else 'http'}://{host}:{self._server.server_address[1]}"
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._stopping.set()
        with suppress(OSError):  # It may have been stopped before.
            self._server.socket.shutdown(socket.SHUT_RDWR)  # Ends the wait for a connection.
        self._accepting.join()
        self._server.server_close()
        if self.bugs:
            raise self.bugs[0]

    def inject(self, kind, fault, times=1, after=0):
        """Meet the next calls of a kind with LOSE, THROTTLE, HANG or a Response, once `after` have passed."""
        with self.lock:
            self._faults[kind].extend([None] * after + [fault] * times)

    def heal(self):
        with self.lock:
            self._faults.clear()

    def calls(self, kind):
        return [request for request in self.requests if self.kind(request) == kind]

    def _accept(self):
        """`serve_forever` would poll for its end, and either be slow to stop or keep the CPU busy."""
        while not self._stopping.is_set():
            self._server.handle_request()

    def _respond(self, request):
        if self.unreachable:
            return None
        try:
            return self._meet(request)
        except Exception as bug:
            if not self._stopping.is_set():
                self.bugs.append(bug)
            return Response(500, f"the stand-in failed: {bug!r}")

    def _meet(self, request):
        with self.lock:
            queue = self._faults[self.kind(request)]
            self.requests.append(request)
            fault = queue.popleft() if queue else None
            if fault:
                self.fired[fault if isinstance(fault, str) else "reply"] += 1
        if isinstance(fault, Response):
            return fault
        if fault == THROTTLE:
            return self.throttled()
        if fault == HANG:
            self._stopping.wait()
            return None
        response = self.answer(request)
        return None if fault == LOSE else response


class PlayedCloud(StandIn):
    """A stand-in that keeps VMs of its own. Subclasses give `route(request)`, which runs under the lock."""

    def __init__(self, **server):
        self.vms = {}
        self.capacity = self.quota = math.inf
        """How many VMs there can be, and how many the account may have."""
        self.page_size = 500
        self.tokens = set()
        self.token_seconds = 3600
        super().__init__(**server)

    def answer(self, request):
        with self.lock:
            return self.route(request)

    def grant_token(self):
        self.tokens.add(token := f"access-{uuid.uuid4()}")
        return Response(
            200, {"access_token": token, "expires_in": self.token_seconds, "token_type": "Bearer"}
        )

    def is_authorized(self, request):
        return request.headers.get("Authorization", "").removeprefix("Bearer ") in self.tokens

    def page(self, items, marker):
        """Those from the marker on, and the next marker."""
        start = int(marker or 0)
        end = start + self.page_size
        return items[start:end], str(end) if end < len(items) else None


def forward(request, url, **changes):
    """Pass a request on to the server at `url`."""
    request = request._replace(**changes)
    headers = {key: value for key, value in request.headers.items() if key.lower() != "content-length"}
    with requests.Session() as session:
        session.trust_env = False
        reply = session.request(
            request.method, url + request.target, data=request.body, headers=headers, timeout=120
        )
    kept = {key: reply.headers[key] for key in ("Content-Type", "X-Subject-Token") if key in reply.headers}
    return Response(reply.status_code, reply.text, kept)


class _Server(ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """A client that was killed in the middle of a call is part of many tests."""


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        response = self.server.respond(Request(self.command, self.path, self.headers, body))
        if response is None:
            return
        data = (response.body if isinstance(response.body, str) else json.dumps(response.body)).encode()
        self.send_response_only(response.status)
        kind = "text/plain; charset=utf-8" if isinstance(response.body, str) else "application/json"
        defaults = {"Date": self.date_time_string(), "Content-Type": kind, "Content-Length": len(data)}
        for key, value in {**defaults, **response.headers}.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def log_message(self, *_):
        pass
