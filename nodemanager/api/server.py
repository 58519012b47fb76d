"""Serves the control socket. Its file's permissions decide who may use it."""

import json
import logging
import pwd
import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nodemanager.api.client import SOCKET_NAME, address_in
from nodemanager.api.handlers import ApiHandlers
from nodemanager.model.errors import InputError, NodeManagerError
from nodemanager.reports import Report

log = logging.getLogger(__name__)

_OWNER_AND_GROUP = 0o660
_MOST_CLIENTS = 32
_LONGEST_REQUEST = 1 << 20
_CLIENT_PATIENCE = 10.0
_CREDENTIALS = struct.Struct("iII")


@contextmanager
def control_socket(state_dir: Path, desk: ApiHandlers) -> Iterator[None]:
    """The caller holds the lock on `state_dir`, so a socket that is there already is a dead daemon's."""
    path, closed = state_dir / SOCKET_NAME, threading.Event()
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            path.unlink(missing_ok=True)
            with address_in(state_dir) as address:
                listener.bind(address)
            path.chmod(_OWNER_AND_GROUP)
            listener.listen(socket.SOMAXCONN)
        except OSError as error:
            raise NodeManagerError(f"cannot create {path}: {error.strerror}") from error
        threading.Thread(target=_accept, args=(listener, desk, closed), name="control", daemon=True).start()
        try:
            yield
        finally:
            closed.set()
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
                path.unlink()


def _accept(listener: socket.socket, desk: ApiHandlers, closed: threading.Event) -> None:
    places = threading.Semaphore(_MOST_CLIENTS)

    def serve(connection: socket.socket) -> None:
        with suppress(OSError), connection, connection.makefile("rb") as stream:
            connection.settimeout(_CLIENT_PATIENCE)
            answer = _answer(desk, stream.readline(_LONGEST_REQUEST), _peer(connection))
            connection.sendall(json.dumps(answer).encode() + b"\n")
        places.release()

    while places.acquire() and not closed.is_set():
        try:
            threading.Thread(target=serve, args=listener.accept()[:1], name="client", daemon=True).start()
        except (OSError, RuntimeError):
            # Out of descriptors or threads, perhaps; that may pass.
            places.release()
            closed.wait(1)


def _answer(desk: ApiHandlers, line: bytes, by: str) -> Report:
    try:
        return {"report": desk.answer(*_parse(line), by=by)}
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
    """The kernel says who connected. Under sudo it also knows who had logged in."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, uid, _ = _CREDENTIALS.unpack(credentials)
    with suppress(OSError, ValueError):
        if (login := int(Path(f"/proc/{pid}/loginuid").read_text())) not in (uid, 2**32 - 1):
            return f"{_user(login)} as {_user(uid)}"
    return _user(uid)


def _user(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"
