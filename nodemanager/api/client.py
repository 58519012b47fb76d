"""The control socket's address and its client. A request is one line of JSON, and so is its answer."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nodemanager.model.errors import InputError, NodeManagerError
from nodemanager.reports import Report

SOCKET_NAME = "control.sock"
_MAX_ADDRESS_BYTES = 100
_TIMEOUTS_S = {"reload": 120.0, "cost": 120.0, "history": 120.0}
_DEFAULT_TIMEOUT_S = 15.0


class DaemonDown(NodeManagerError):
    """Nothing listens on the control socket."""


@contextmanager
def address_in(state_dir: Path) -> Iterator[str]:
    """Yield the address of the control socket in `state_dir`.

    An address holds only about 100 bytes, so a directory with a longer path is reached through a file
    descriptor.
    """
    path = state_dir / SOCKET_NAME
    if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES:
        yield str(path)
        return
    folder = os.open(state_dir, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{SOCKET_NAME}"
    finally:
        os.close(folder)


def ask(state_dir: Path, command: str, **arguments: object) -> Report:
    """Send a query or a command to the daemon, and return its report or raise its error."""
    path, timeout_s = state_dir / SOCKET_NAME, _TIMEOUTS_S.get(command, _DEFAULT_TIMEOUT_S)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout_s)
        try:
            with address_in(state_dir) as address:
                connection.connect(address)
            connection.sendall(json.dumps({"command": command, "arguments": arguments}).encode() + b"\n")
            with connection.makefile("rb") as stream:
                line = stream.readline()
        except (FileNotFoundError, ConnectionRefusedError):
            raise DaemonDown(f"the daemon is not running: nothing listens on {path}") from None
        except PermissionError:
            fix = "run this as the daemon's user, as a member of its group, or as root"
            raise NodeManagerError(f"no permission to use {path}; {fix}") from None
        except TimeoutError:
            raise NodeManagerError(f"the daemon did not answer on {path} within {timeout_s:g} s") from None
        except ConnectionError:
            line = b""
    if not line.endswith(b"\n"):
        raise NodeManagerError("the daemon ended before it answered; `nodemanager history` shows what it did")
    answer = json.loads(line)
    if "error" in answer:
        raise (InputError if answer["bad_input"] else NodeManagerError)(answer["error"])
    report: Report = answer["report"]
    return report
