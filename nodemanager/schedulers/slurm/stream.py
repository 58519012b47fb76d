"""Runs a command whose output is too large to keep, and hands that over piece by piece."""

import codecs
import os
import selectors
import time
from collections.abc import Iterator, Mapping, Sequence
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

_PIPE_BYTES = 65536
_PIECE_BYTES = 400_000
"""Large enough to hold many rows, and small enough to stay in the processor's cache."""


class Stream:
    """A command's standard output. Iterating runs the command, and raises as `subprocess.run` does."""

    def __init__(self, argv: Sequence[str], environment: Mapping[str, str], timeout_s: float) -> None:
        self._argv, self._environment, self._timeout_s = argv, environment, timeout_s
        self.errors = bytearray()
        """What the command has printed to standard error."""
        self.status = -1
        """The exit status, once the output has been read to its end."""

    def __iter__(self) -> Iterator[str]:
        deadline_mono = time.monotonic() + self._timeout_s
        with Popen(self._argv, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, env=self._environment) as process:
            try:
                yield from codecs.iterdecode(self._read(process, deadline_mono), "utf-8", "replace")
                self.status = process.wait(deadline_mono - time.monotonic())
            except TimeoutExpired:
                raise TimeoutExpired(
                    self._argv, self._timeout_s
                ) from None  # `wait` names only what was left.
            finally:
                process.kill()

    def _read(self, process: Popen[bytes], deadline_mono: float) -> Iterator[bytes]:
        assert process.stdout and process.stderr
        piece = bytearray()
        with selectors.PollSelector() as pipes:
            pipes.register(process.stdout, selectors.EVENT_READ)
            pipes.register(process.stderr, selectors.EVENT_READ)
            while pipes.get_map():
                if (left_s := deadline_mono - time.monotonic()) <= 0:
                    raise TimeoutExpired(self._argv, self._timeout_s)
                for pipe, _ in pipes.select(left_s):
                    if not (data := os.read(pipe.fd, _PIPE_BYTES)):
                        pipes.unregister(pipe.fileobj)
                    elif pipe.fileobj is process.stderr:
                        self.errors += data
                    else:
                        piece += data
                if len(piece) >= _PIECE_BYTES or not pipes.get_map():
                    yield bytes(piece)
                    piece.clear()
