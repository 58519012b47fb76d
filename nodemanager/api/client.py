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
_LONGEST_ADDRESS = 100
_PATIENCE = {"reload": 120.0, "cost": 120.0, "history": 120.0}
_USUAL_PATIENCE = 15.0


class DaemonDown(NodeManagerError):
    pass


@contextmanager
def address_in(state_dir: Path) -> Iterator[str]:
    """A socket's address holds about 100 bytes, so a deep directory is reached through its descriptor."""
    if len(os.fsencode(path := state_dir / SOCKET_NAME)) <= _LONGEST_ADDRESS:
        yield str(path)
        return
    folder = os.open(state_dir, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{SOCKET_NAME}"
    finally:
        os.close(folder)


def ask(state_dir: Path, command: str, **arguments: object) -> Report:
    path, patience = state_dir / SOCKET_NAME, _PATIENCE.get(command, _USUAL_PATIENCE)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(patience)
        try:
            with address_in(state_dir) as address:
                connection.connect(address)
            connection.sendall(json.dumps({"command": command, "arguments": arguments}).encode() + b"\n")
            with connection.makefile("rb") as stream:
                line = stream.readline()
        except (FileNotFoundError, ConnectionRefusedError):
            raise DaemonDown(f"the daemon is not running: nothing listens on {path}") from None
        except PermissionError:
            cure = "run this as the daemon's user, as a member of its group, or as root"
            raise NodeManagerError(f"no permission to use {path}; {cure}") from None
        except TimeoutError:
            raise NodeManagerError(f"the daemon did not answer on {path} within {patience:g} s") from None
        except ConnectionError:
            line = b""
    if not line.endswith(b"\n"):
        raise NodeManagerError("the daemon ended before it answered; `nodemanager history` shows what it did")
    answer = json.loads(line)
    if "error" in answer:
        raise (InputError if answer["bad_input"] else NodeManagerError)(answer["error"])
    report: Report = answer["report"]
    return report
