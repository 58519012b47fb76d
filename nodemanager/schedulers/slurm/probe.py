"""Tests which addresses accept a TCP connection."""

import socket
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

_TIMEOUT_S = 2.0
"""The wait for a connection: long enough for one lost SYN to be sent again."""
_AT_ONCE = 256


def answering(addresses: Mapping[str, tuple[str, int]]) -> set[str]:
    """Return the names whose address accepts a connection."""
    with ThreadPoolExecutor(_AT_ONCE, thread_name_prefix="probe") as threads:
        answers = threads.map(_answers, addresses.values())
        return {name for name, answered in zip(addresses, answers, strict=True) if answered}


def _answers(address: tuple[str, int]) -> bool:
    try:
        socket.create_connection(address, _TIMEOUT_S).close()
    except (OSError, UnicodeError):
        return False
    return True
