"""What `import-config` makes of another program's file."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Conversion(NamedTuple):
    """The converted settings, a line for each key that was left out, and notes for the operator."""

    settings: dict[str, Any]
    left_out: list[str]
    notes: list[str]
    partition_lines: Sequence[str] = ()
    """The lines of slurm.conf that give the old nodes' partitions to the pools."""


def present(**values: object) -> dict[str, Any]:
    """Return the keyword arguments that are neither None nor an empty list or mapping."""
    return {key: value for key, value in values.items() if value not in (None, [], {})}
