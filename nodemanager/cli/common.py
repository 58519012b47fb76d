"""The options and forms of output that commands share."""

import json
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from nodemanager.logs import printable
from nodemanager.model.errors import InputError

DEFAULT_CONFIG = Path("/etc/nodemanager/config.yaml")

ConfigOption = Annotated[
    Path,
    typer.Option(
        "--config", "-c", metavar="FILE", envvar="NODEMANAGER_CONFIG", help="The configuration file."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=str))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned plain text, one line for each row and nothing cut, so that grep and awk can read it."""
    lines = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def choose(what: str, asked: str | None, names: Collection[str]) -> str:
    """Return `asked` if it is one of `names`, or raise InputError.

    It may be None if there is only one name.
    """
    if asked is None and len(names) == 1:
        return next(iter(names))
    if asked is None or asked not in names:
        problem = f"there are several {what}s" if asked is None else f"there is no {what} {asked!r}"
        raise InputError(f"{problem}; name one of {', '.join(names)}")
    return asked
