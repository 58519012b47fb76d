"""Tests which addresses accept a TCP connection."""

import socket
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

_TIMEOUT_S = 2.0
"""The wait for a connection: long enough for one lost SYN to be sent again."""
_AT_ONCE = 256


def answering(addresses: Mapping[str, tuple[str, int]]) -> set[str]:
    """Return the names whose address accepts a connection."""
    untried = iter(list(addresses.items()))

    def try_until_none_is_left() -> set[str]:
        return {name for name, address in untried if _answers(address)}

    # The threads share one iterator, because a task for each address would take twice the CPU.
    with ThreadPoolExecutor(_AT_ONCE, thread_name_prefix="probe") as threads:
        tasks = [threads.submit(try_until_none_is_left) for _ in range(min(_AT_ONCE, len(addresses)))]
        return {name for task in tasks for name in task.result()}


def _answers(address: tuple[str, int]) -> bool:
    try:
        socket.create_connection(address, _TIMEOUT_S).close()
    except (OSError, UnicodeError):
        return False
    return True
