"""Finds the fields in a row of `sacct -P` whose free text holds the delimiter, which sacct never quotes.

The fields between two free ones have known forms, such as dates and counts, so they show where the text ends.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

FREE_TEXT = {
    *("jobname", "comment", "admincomment", "systemcomment", "extra", "constraints", "licenses", "wckey"),
    *("submitline", "workdir", "container", "stdin", "stdout", "stderr"),
}
MOST_EXTRA_CELLS = 1000

_DATE = r"\d{4}[-/].*:\d\d.*|\d{9,10}|Unknown|None"
_SPAN = r"[\d:-]+:[\d.]+|INVALID"
_COUNT = r"\d[\d.KM-]*"
_FORMS = {
    field: re.compile(form, re.IGNORECASE)
    for fields, form in {
        ("jobid", "jobidraw"): r"\d+([_+.].*)?",
        ("submit", "eligible", "start", "end"): _DATE,
        ("timelimit",): rf"{_SPAN}|UNLIMITED|Partition_Limit|",
        ("elapsed", "suspended", "cputime", "systemcpu", "totalcpu", "usercpu"): _SPAN,
        ("elapsedraw", "cputimeraw", "nnodes", "ncpus", "alloccpus"): _COUNT,
        ("reqcpus", "reqnodes", "allocnodes"): rf"{_COUNT}|",
        ("timelimitraw",): r"\d*|UNLIMITED|Partition_Limit",
        ("reqtres", "alloctres"): r"[\w/:.-]+=.*|",
        ("reqmem",): r"\d[\d.]*[KMGTP]?[cn?]?|",
        ("state",): r"(?-i:[A-Z_]{4,})( by \d+)?",
        ("exitcode", "derivedexitcode"): r"\d+:\d+|",
    }.items()
    for field in fields
}


class Layout:
    """The order of the fields in one output."""

    def __init__(self, names: Sequence[str], delimiter: str) -> None:
        self._width, self._delimiter = len(names), delimiter
        self._free = [index for index, name in enumerate(names) if name in FREE_TEXT]
        self._forms = {index: _FORMS[name] for index, name in enumerate(names) if name in _FORMS}

    def may_start_row(self, cells: list[str]) -> bool:
        """Return whether the cells could be the first line of a row whose text holds a newline."""
        first_free = self._free[0] if self._free else self._width
        return len(cells) > max(first_free, 1) and self._fits(cells, 0, first_free, 0)

    def fields(self, cells: list[str]) -> list[str] | None:
        """Return a value for each field, or None if the cells make no row, or could be read in two ways."""
        extra = len(cells) - self._width
        if not self._free:
            return None if extra else cells
        if not extra:
            return cells if self._fits(cells, 0, self._width, 0) else None
        if not 0 < extra <= MOST_EXTRA_CELLS or not self._fits(cells, 0, self._free[0], 0):
            return None
        if not self._fits(cells, self._free[-1], self._width, extra):
            return None
        shifts = self._shifts(cells, extra)
        return None if shifts is None else self._joined(cells, shifts)

    def _shifts(self, cells: list[str], extra: int) -> list[int] | None:
        """Return how far the fields after each free one have moved, unless a known field is in doubt."""
        gaps = list(pairwise(self._free))
        possible: list[list[int]] = []
        for start, stop in gaps:
            least = possible[-1][0] if possible else 0
            possible.append(
                [each for each in range(least, extra + 1) if self._fits(cells, start, stop, each)]
            )
            if not possible[-1]:
                return None
        shifts = [extra]
        for (start, stop), candidates in zip(reversed(gaps), reversed(possible), strict=True):
            candidates = [each for each in candidates if each <= shifts[0]]
            known = [index for index in self._forms if start < index < stop]
            if len({tuple(cells[index + each] for index in known) for each in candidates}) > 1:
                return None
            shifts.insert(0, candidates[-1])
        return shifts

    def _fits(self, cells: list[str], start: int, stop: int, shift: int) -> bool:
        return all(
            form.fullmatch(cells[index + shift].strip())
            for index, form in self._forms.items()
            if start <= index < stop
        )

    def _joined(self, cells: list[str], shifts: list[int]) -> list[str]:
        shift_after = dict(zip(self._free, shifts, strict=True))
        fields, shift = [], 0
        for index in range(self._width):
            start, shift = index + shift, shift_after.get(index, shift)
            fields.append(self._delimiter.join(cells[start : index + shift + 1]))
        return fields
