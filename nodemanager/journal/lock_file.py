"""The lock that allows only one daemon for each state directory."""

import errno
import fcntl
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Self

from nodemanager.model.errors import NodeManagerError

_held: set[Path] = set()
"""The locks that this process holds. They are tracked here because a POSIX lock does not exclude its own
process, and is lost when that process closes any descriptor of the file."""
_held_guard = threading.Lock()


class Lock:
    """A held lock. It ends with `release`, with a `with` block, or with the process, however that ends."""

    def __init__(self, path: Path, descriptor: int, named: Path) -> None:
        """`named` is the same file as `path`, reached by way of any links in `state_dir`."""
        self._path, self._named = path, named
        self._descriptor: int | None = descriptor
        self._file = os.fstat(descriptor)

    def is_lost(self) -> bool:
        """Return whether the file was deleted or replaced, so that another daemon could lock its path."""
        try:
            return not os.path.samestat(self._file, self._named.stat())
        except (FileNotFoundError, NotADirectoryError):
            return True
        except OSError:
            return False  # A disk that fails to answer says nothing about the file.

    def release(self) -> None:
        with _held_guard:
            if self._descriptor is not None:
                os.close(self._descriptor)
                self._descriptor = None
                _held.discard(self._path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def lock(state_dir: Path) -> Lock:
    """Create the directory and lock it, or fail at once. Unlike `flock`, this lock passes to no child."""
    path = Path(os.path.realpath(state_dir)) / "lock"
    with _held_guard:
        if path in _held:
            raise _taken(state_dir, str(os.getpid()))
        try:
            state_dir.mkdir(mode=0o750, parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o640)
        except OSError as error:
            cure = "create it for this user, or set `state_dir` to a directory that this user can write"
            raise NodeManagerError(f"cannot use state_dir {state_dir}: {error.strerror}; {cure}") from error
        _acquire(state_dir, descriptor)
        _held.add(path)
        return Lock(path, descriptor, state_dir.absolute() / "lock")


def _acquire(state_dir: Path, descriptor: int) -> None:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        holder = os.pread(descriptor, 20, 0).decode(errors="replace").strip()
        os.close(descriptor)
        if error.errno in (errno.EACCES, errno.EAGAIN):
            raise _taken(state_dir, holder if holder.isdecimal() else "unknown") from None
        cure = "set `state_dir` to a directory on a local disk"
        raise NodeManagerError(f"cannot lock state_dir {state_dir}: {error.strerror}; {cure}") from error
    # The pid serves only the message above, so a full disk must not stop the start.
    with suppress(OSError):
        os.pwrite(descriptor, f"{os.getpid():<19}\n".encode(), 0)


def _taken(state_dir: Path, pid: str) -> NodeManagerError:
    return NodeManagerError(f"another nodemanager (pid {pid}) holds the lock on {state_dir}; stop it first")
