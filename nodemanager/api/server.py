"""Serves the control socket. The permissions of the socket's file decide who may use it."""

import json
import logging
import os
import pwd
import socket
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nodemanager.api.client import SOCKET_NAME, address_in
from nodemanager.api.handlers import ApiHandlers
from nodemanager.model.errors import InputError, NodeManagerError
from nodemanager.reports import Report

log = logging.getLogger(__name__)

_OWNER_AND_GROUP = 0o660
MAX_CLIENTS = 128
_MAX_ANSWERING = 32
_PATIENCE_S = 1.0
"""How long a client may keep us waiting while another waits for its place."""
_MAX_REQUEST_BYTES = 1 << 20
_CLIENT_TIMEOUT_S = 10.0
_NO_LOGIN_UID = 2**32 - 1
_CREDENTIALS = struct.Struct("iII")


@contextmanager
def control_socket(state_dir: Path, handlers: ApiHandlers) -> Iterator[None]:
    """Serve the socket in `state_dir` until the context ends.

    The caller holds the lock on `state_dir`, so an existing socket is a dead daemon's, and is replaced.
    """
    path, closed = state_dir / SOCKET_NAME, threading.Event()
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            path.unlink(missing_ok=True)
            with address_in(state_dir) as address:
                listener.bind(address)
            path.chmod(_OWNER_AND_GROUP)
            created = path.stat()
            listener.listen(socket.SOMAXCONN)
        except OSError as error:
            raise NodeManagerError(f"cannot create {path}: {error.strerror}") from error
        threading.Thread(
            target=_accept, args=(listener, handlers, closed), name="control", daemon=True
        ).start()
        try:
            yield
        finally:
            closed.set()
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
                if os.path.samestat(created, path.stat()):  # After a lost lock it may be another daemon's.
                    path.unlink()


class _SlowClients:
    """The connections that are waiting for their client to write or to read."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._since_mono: dict[socket.socket, float] = {}

    @contextmanager
    def waiting_for(self, connection: socket.socket) -> Iterator[None]:
        with self._lock:
            self._since_mono[connection] = time.monotonic()
        try:
            yield
        finally:
            with self._lock:
                del self._since_mono[connection]

    def hang_up(self) -> None:
        with self._lock:
            for connection, since_mono in self._since_mono.items():
                if time.monotonic() - since_mono > _PATIENCE_S:
                    with suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)


def _accept(listener: socket.socket, handlers: ApiHandlers, closed: threading.Event) -> None:
    slots, answering = threading.Semaphore(MAX_CLIENTS), threading.Semaphore(_MAX_ANSWERING)
    slow = _SlowClients()

    def serve(connection: socket.socket) -> None:
        with suppress(OSError), connection, connection.makefile("rb") as stream:
            connection.settimeout(_CLIENT_TIMEOUT_S)
            with slow.waiting_for(connection):
                line = stream.readline(_MAX_REQUEST_BYTES)
            with answering:
                answer = json.dumps(_answer(handlers, line, _peer(connection))).encode()
            with slow.waiting_for(connection):
                connection.sendall(answer + b"\n")
        slots.release()

    while not closed.is_set():
        if not slots.acquire(timeout=_PATIENCE_S / 10):
            slow.hang_up()
            continue
        try:
            connection, _ = listener.accept()
            threading.Thread(target=serve, args=(connection,), name="client", daemon=True).start()
        except (OSError, RuntimeError):
            # The process may be out of descriptors or threads for a while, so try again.
            slots.release()
            closed.wait(1)


def _answer(handlers: ApiHandlers, line: bytes, by: str) -> Report:
    try:
        return {"report": handlers.answer(*_parse(line), by=by)}
    except NodeManagerError as error:
        return {"error": str(error), "bad_input": isinstance(error, InputError)}
    except Exception:
        log.exception("a request on the control socket failed")
        return {"error": "the daemon could not answer; its log says why", "bad_input": False}


def _parse(line: bytes) -> tuple[str, Report]:
    with suppress(ValueError, RecursionError):
        match json.loads(line):
            case {"command": str(command), "arguments": dict(arguments)}:
                return command, arguments
    raise InputError("a request is one line of JSON, with `command` and `arguments`")


def _peer(connection: socket.socket) -> str:
    """Return the user that the kernel reports for a connection and, under sudo, the one who logged in."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, uid, _ = _CREDENTIALS.unpack(credentials)
    with suppress(OSError, ValueError):
        login = int(Path(f"/proc/{pid}/loginuid").read_text())
        if login not in (uid, _NO_LOGIN_UID):
            return f"{_user(login)} as {_user(uid)}"
    return _user(uid)


def _user(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"
