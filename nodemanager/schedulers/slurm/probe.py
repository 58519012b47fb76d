"""Tests which addresses accept a TCP connection."""

import errno
import selectors
import socket
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

_TIMEOUT_S = 2.0
"""The wait for a connection: long enough for one lost SYN to be sent again."""
_AT_ONCE = 256

_Endpoint = tuple[socket.AddressFamily, Any]
"""An address family, and a socket address in it."""


def answering(addresses: Mapping[str, tuple[str, int]]) -> set[str]:
    """Return the names whose address accepts a connection.

    The connections are made without blocking, because a thread for each takes four times the CPU.
    """
    answered: set[str] = set()
    deadlines_mono: dict[socket.socket, float] = {}
    with selectors.DefaultSelector() as selector:

        def close(connection: socket.socket) -> None:
            selector.unregister(connection)
            del deadlines_mono[connection]
            connection.close()

        def await_some() -> None:
            oldest, deadline_mono = next(iter(deadlines_mono.items()))
            for key, _ in selector.select(max(deadline_mono - time.monotonic(), 0)):
                name, connection = key.data
                if not connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    answered.add(name)
                close(connection)
            if oldest in deadlines_mono and time.monotonic() >= deadline_mono:
                close(oldest)

        for name, endpoint in _resolved(addresses):
            while len(deadlines_mono) >= _AT_ONCE:
                await_some()
            if connection := _begin_connecting(endpoint):
                selector.register(connection, selectors.EVENT_WRITE, (name, connection))
                deadlines_mono[connection] = time.monotonic() + _TIMEOUT_S
        while deadlines_mono:
            await_some()
    return answered


def _resolved(addresses: Mapping[str, tuple[str, int]]) -> Iterator[tuple[str, _Endpoint]]:
    """Yield each name with each of its endpoints. Looking up a host name blocks, so threads do that."""
    found = {name: _look_up(address, socket.AI_NUMERICHOST) for name, address in addresses.items()}
    by_host_name = [name for name, endpoints in found.items() if not endpoints]
    with ThreadPoolExecutor(_AT_ONCE, thread_name_prefix="probe") as threads:
        looked_up = threads.map(_look_up, [addresses[name] for name in by_host_name])
        found.update(zip(by_host_name, looked_up, strict=True))
    return ((name, endpoint) for name, endpoints in found.items() for endpoint in endpoints)


def _look_up(address: tuple[str, int], flags: int = 0) -> list[_Endpoint]:
    try:
        entries = socket.getaddrinfo(*address, type=socket.SOCK_STREAM, flags=flags)
    except (OSError, UnicodeError):
        return []
    return [(family, socket_address) for family, _, _, _, socket_address in entries]


def _begin_connecting(endpoint: _Endpoint) -> socket.socket | None:
    family, address = endpoint
    with suppress(OSError):
        connection = socket.socket(family)
        connection.setblocking(False)
        if connection.connect_ex(address) in (0, errno.EINPROGRESS):
            return connection
        connection.close()
    return None
