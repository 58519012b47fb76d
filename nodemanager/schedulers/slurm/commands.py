"""Runs Slurm's commands, and delimits their output so that no user's text can pass for a row."""

import os
import re
import secrets
import subprocess
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from nodemanager.model.errors import SchedulerError

SEPARATOR = "\x1f"
_FILTERS = ("SQUEUE_", "SINFO_", "SCONTROL_", "SBATCH_", "SCANCEL_", "SLURM_CLUSTERS")
_FORMATS = {"SLURM_BITSTR_LEN": "0", "LC_ALL": "C"}
_UNKNOWN_COLUMN = re.compile(r"Invalid \w+ format specification: (\S+)")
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
        environment = {key: value for key, value in os.environ.items() if not key.startswith(_FILTERS)}
        try:
            done = subprocess.run(
                argv,
                input=stdin.encode(),
                capture_output=True,
                env=environment | _FORMATS | {"SLURM_TIME_FORMAT": f"{time_prefix}%s"},
                timeout=timeout_s or self._timeout_s,
            )
        except (FileNotFoundError, PermissionError) as error:
            cure = "install Slurm's client commands, or add their folder to PATH"
            raise MissingCommand(f"cannot run {argv[0]} ({error.strerror}): {cure}") from None
        except subprocess.TimeoutExpired as error:
            raise SchedulerError(f"{argv[0]} gave no answer within {error.timeout:g} s") from None
        except OSError as error:
            raise SchedulerError(f"cannot run {argv[0]}: {error.strerror}") from None
        return Output(done.returncode, done.stdout, done.stderr.decode(errors="replace"))

    def run(self, *argv: str, timeout_s: float | None = None) -> str:
        """Run a command and return its standard output. Raises SchedulerError if it fails."""
        return _checked(argv, self.attempt(argv, timeout_s=timeout_s)).out.decode(errors="replace")

    def table(self, argv: Sequence[str], columns: Sequence[str], optional: Sequence[str] = ()) -> list[str]:
        """Return the rows of squeue or sinfo, with SEPARATOR between their columns and nowhere else.

        Slurm prints users' text raw, so each row is ended by a new random delimiter. While some text holds
        SEPARATOR, each column is ended by one too, which triples the size of the output.
        """
        key, end = (*argv, *columns), secret()
        if key not in self._with_odd_text:
            text = self._listing(argv, f":{SEPARATOR},".join(columns) + f":{end}", optional)
            rows = split_rows(text, end)
            if text.count(SEPARATOR) <= (len(rows) + 1) * (len(columns) - 1):
                return rows
        between, end = secret(), secret()
        text = self._listing(argv, f":{between},".join(columns) + f":{end}", optional)
        if SEPARATOR in text:
            self._with_odd_text.add(key)
        else:
            self._with_odd_text.discard(key)
        return split_rows(text.replace(SEPARATOR, "?").replace(between, SEPARATOR), end)

    def _listing(self, argv: Sequence[str], layout: str, optional: Sequence[str]) -> str:
        output = _checked(argv, self.attempt([*argv, "--local", "-O", layout]))
        if unknown := set(_UNKNOWN_COLUMN.findall(output.err)) - set(optional):
            raise SchedulerError(f"this {argv[0]} does not know the field {min(unknown)}")
        return output.out.decode(errors="replace")


def split_rows(text: str, end: str) -> list[str]:
    """Split a listing into rows, and drop its header.

    The header is requested only so that lost output cannot pass for an empty table.
    """
    *rows, rest = text.split(end + "\n")
    if rest or not rows:
        raise SchedulerError("a listing from Slurm was cut short")
    return rows[1:]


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
    lines = (output.err.strip() or output.out[-300:].decode(errors="replace").strip()).splitlines()
    said = "; ".join(lines[-2:])[:300] or f"exit status {output.status}"
    verb = [word for word in argv[1:] if word.isalpha()][:2]
    raise SchedulerError(f"{' '.join([argv[0], *verb])} failed: {said}")
