"""Runs Slurm's commands, and delimits their output so that no user's text can pass for a row."""

import os
import re
import secrets
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from nodemanager.model.errors import SchedulerError
from nodemanager.schedulers.slurm.listing import Listing, split
from nodemanager.schedulers.slurm.stream import Stream

SEPARATOR = "\x1f"
_FILTERS = ("SQUEUE_", "SINFO_", "SCONTROL_", "SBATCH_", "SCANCEL_", "SLURM_CLUSTERS")
_FORMATS = {"SLURM_BITSTR_LEN": "0", "LC_ALL": "C"}
_UNKNOWN_COLUMN = re.compile(r"Invalid \w+ format specification: (\S+)")
_SAID_LENGTH = 300
_NAMES_PER_ARGUMENT = 2000
"""A safe count, since Linux limits one argument to 128 KiB and a name has at most 63 characters."""


class MissingCommand(SchedulerError):
    """One of Slurm's commands cannot be run on this host, so trying again later will not help."""


class Output(NamedTuple):
    """A finished command's exit status, standard output and standard error."""

    status: int
    out: bytes
    err: str


class Commands:
    """Runs Slurm's commands with a timeout, in an environment that cannot filter their output."""

    def __init__(self, timeout_s: float, permit: Callable[[], None] = lambda: None) -> None:
        """`permit` is called before each scontrol command that changes something, and raises to stop it."""
        self._timeout_s, self._permit = timeout_s, permit
        self._with_odd_text: set[tuple[str, ...]] = set()
        """The listings in which some text held SEPARATOR when they were last read."""

    def attempt(
        self, argv: Sequence[str], stdin: str = "", timeout_s: float | None = None, time_prefix: str = ""
    ) -> Output:
        """Run a command and return its output, whatever its exit status.

        Raises only if the command did not run to its end. Slurm prints each time as `time_prefix` followed by
        Unix seconds.
        """
        if argv[0] == "scontrol" and "show" not in argv and "--version" not in argv:
            self._permit()
        with _running(argv[0]):
            done = subprocess.run(
                argv,
                input=stdin.encode(),
                capture_output=True,
                env=_environment(time_prefix),
                timeout=timeout_s or self._timeout_s,
            )
        return Output(done.returncode, done.stdout, done.stderr.decode(errors="replace"))

    def run(self, *argv: str, timeout_s: float | None = None) -> str:
        """Run a command and return its standard output. Raises SchedulerError if it fails."""
        return _checked(argv, self.attempt(argv, timeout_s=timeout_s)).out.decode(errors="replace")

    def stream(self, *argv: str) -> Iterator[str]:
        """Yield a reading command's output in pieces. Raises SchedulerError at the end if it has failed."""
        stream, tail = Stream(argv, _environment(), self._timeout_s), ""
        with _running(argv[0]):
            for piece in stream:
                tail = (tail + piece[-_SAID_LENGTH:])[-_SAID_LENGTH:]
                yield piece
        _checked(argv, Output(stream.status, tail.encode(), stream.errors.decode(errors="replace")))

    def table(self, argv: Sequence[str], columns: Sequence[str]) -> list[str]:
        """Return the rows of squeue or sinfo, as `listing` does."""
        return list(self.listing(argv, columns, Listing()))

    def listing(
        self, argv: Sequence[str], columns: Sequence[str], earlier: Listing, optional: Sequence[str] = ()
    ) -> Listing:
        """Return the rows of squeue or sinfo, with SEPARATOR between their columns and nowhere else.

        Slurm prints users' text raw, so each row is ended by a new random delimiter. While some text holds
        SEPARATOR, each column is ended by one too, which triples the size of the output.
        """
        key, end = (*argv, *columns), secret()
        if key not in self._with_odd_text:
            found = split(self._pieces(argv, columns, SEPARATOR, end, optional), f"{end}\n", earlier)
            if all(row.count(SEPARATOR) < len(columns) for row in found.unshared_rows(earlier)):
                return found
        between, end = secret(), secret()
        self._with_odd_text.discard(key)

        def plain(text: str) -> str:
            if SEPARATOR in text:
                self._with_odd_text.add(key)
            return text.replace(SEPARATOR, "?").replace(between, SEPARATOR)

        return split(map(plain, self._pieces(argv, columns, between, end, optional)), f"{end}\n", earlier)

    def _pieces(
        self, argv: Sequence[str], columns: Sequence[str], between: str, end: str, optional: Sequence[str]
    ) -> Iterator[str]:
        """Yield a listing as it arrives, in pieces of whole rows. Raises at the end if it is not whole.

        Its header is dropped. That is requested only so that lost output cannot pass for an empty table.
        """
        layout = f":{between},".join(columns) + f":{end}"
        stream = Stream([*argv, "--local", "-O", layout], _environment(), self._timeout_s)
        ending, rest, has_header = f"{end}\n", "", False
        with _running(argv[0]):
            for piece in stream:
                rows, found, rest = (rest + piece).rpartition(ending)
                text = rows + found
                yield text if has_header else text.partition(ending)[2]
                has_header = has_header or bool(found)
        output = _checked(argv, Output(stream.status, rest.encode(), stream.errors.decode(errors="replace")))
        if unknown := set(_UNKNOWN_COLUMN.findall(output.err)) - set(optional):
            raise SchedulerError(f"this {argv[0]} does not know the field {min(unknown)}")
        if rest or not has_header:
            raise SchedulerError("a listing from Slurm was cut short")


def _environment(time_prefix: str = "") -> dict[str, str]:
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(_FILTERS)}
    return inherited | _FORMATS | {"SLURM_TIME_FORMAT": f"{time_prefix}%s"}


@contextmanager
def _running(program: str) -> Iterator[None]:
    """Turn a failure to run the program to its end into a SchedulerError."""
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        cure = "install Slurm's client commands, or add their folder to PATH"
        raise MissingCommand(f"cannot run {program} ({error.strerror}): {cure}") from None
    except subprocess.TimeoutExpired as error:
        raise SchedulerError(f"{program} gave no answer within {error.timeout:g} s") from None
    except OSError as error:
        raise SchedulerError(f"cannot run {program}: {error.strerror}") from None


def secret() -> str:
    """Return a random delimiter.

    Its first letter occurs only once, so no text before it can shift a match.
    """
    return "Z" + secrets.token_hex(4)


def name_lists(names: Sequence[str]) -> Iterator[str]:
    """Yield the names as comma-separated lists, each short enough for one argument."""
    for start in range(0, len(names), _NAMES_PER_ARGUMENT):
        yield ",".join(names[start : start + _NAMES_PER_ARGUMENT])


def _checked(argv: Sequence[str], output: Output) -> Output:
    if output.status == 0:
        return output
    lines = (output.err.strip() or output.out[-_SAID_LENGTH:].decode(errors="replace").strip()).splitlines()
    said = "; ".join(lines[-2:])[:_SAID_LENGTH] or f"exit status {output.status}"
    verb = [word for word in argv[1:] if word.isalpha()][:2]
    raise SchedulerError(f"{' '.join([argv[0], *verb])} failed: {said}")
