"""Holds the rows of a listing so that the next listing can be compared with it many rows at a time.

From one poll to the next, nearly all of a large queue is printed as before. Comparing that text with a
block of known rows is several times quicker than splitting it and looking up each row.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

_ROWS_PER_BLOCK = 32


@dataclass(frozen=True, slots=True, eq=False)
class _Block:
    """Consecutive rows. Listings in which they are unchanged share this object."""

    rows: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Listing:
    """The rows that a command printed, in order. No row occurs twice."""

    blocks: Sequence[_Block] = ()

    @classmethod
    def of(cls, rows: Sequence[str]) -> "Listing":
        return cls(_blocks_of(rows))

    def __iter__(self) -> Iterator[str]:
        return _rows_in(self.blocks)

    def __len__(self) -> int:
        return sum([len(block.rows) for block in self.blocks])

    def unshared_rows(self, other: "Listing") -> Iterator[str]:
        """Return the rows that are not in a block which the other listing has too."""
        return _rows_in(itertools.filterfalse(set(other.blocks).__contains__, self.blocks))

    def since(self, earlier: "Listing") -> tuple[list[str], list[str]]:
        """Return the rows that are new and those that have gone, each in its listing's order."""
        here = dict.fromkeys(self.unshared_rows(earlier))
        there = dict.fromkeys(earlier.unshared_rows(self))
        return [row for row in here if row not in there], [row for row in there if row not in here]

    def edited(self, replacements: Mapping[str, str], more: Sequence[str]) -> "Listing":
        """Return the listing with some rows replaced, and more at its end."""
        blocks = list(self.blocks)
        for place, block in enumerate(blocks):
            if not replacements.keys().isdisjoint(block.rows):
                blocks[place] = _Block(tuple(replacements.get(row, row) for row in block.rows))
        return Listing(blocks + _blocks_of(more))


def split(pieces: Iterable[str], ending: str, earlier: Listing) -> Listing:
    """Split pieces of text, each of whole rows, and reuse the blocks of `earlier` that they repeat.

    A row that the text has twice is listed once.
    """
    by_first_row = {block.rows[0]: block for block in earlier.blocks}
    parts: list[_Block | list[str]] = []
    loose: list[str] = []
    for text in pieces:
        if not by_first_row:
            loose += text.split(ending)[:-1]
            continue
        start = 0
        while start < len(text):
            row = text[start : text.index(ending, start)]
            block = by_first_row.get(row)
            if block and text.startswith(expected := ending.join(block.rows) + ending, start):
                parts += (loose, block) if loose else (block,)
                loose = []
                del by_first_row[row]
                start += len(expected)
            else:
                loose.append(row)
                start += len(row) + len(ending)
    return _joined([*parts, loose], earlier)


def _joined(parts: Sequence[_Block | list[str]], earlier: Listing) -> Listing:
    """Return the listing of these blocks and of the loose rows between them."""
    reused = Listing([part for part in parts if isinstance(part, _Block)])
    unplaced = {row: row for part in parts if isinstance(part, list) for row in part}
    # A row that others hold already is not to be in memory twice.
    unplaced.update((row, row) for row in earlier.unshared_rows(reused) if row in unplaced)
    for row in unplaced.keys() & reused:
        del unplaced[row]
    blocks: list[_Block] = []
    for part in parts:
        if isinstance(part, _Block):
            blocks.append(part)
        elif rows := [unplaced.pop(row) for row in part if row in unplaced]:
            if blocks and len(rows) < _ROWS_PER_BLOCK:  # Blocks would otherwise get ever smaller.
                rows[:0] = blocks.pop().rows
            blocks += _blocks_of(rows)
    return Listing(blocks)


def _blocks_of(rows: Sequence[str]) -> list[_Block]:
    """Divide the rows evenly into blocks of at least `_ROWS_PER_BLOCK`, if there are so many."""
    count = max(len(rows) // _ROWS_PER_BLOCK, 1)
    bounds = (len(rows) * index // count for index in range(count + 1))
    return [_Block(tuple(rows[start:end])) for start, end in itertools.pairwise(bounds) if start < end]


def _rows_in(blocks: Iterable[_Block]) -> Iterator[str]:
    return itertools.chain.from_iterable(block.rows for block in blocks)
