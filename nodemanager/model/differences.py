"""Finds what has changed between two long lists, such as two reads of the queue.

difflib would hash every item. This compares whole slices, which is quick where they hold the same objects.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

_FEW = 8
"""The number of differences that are always told apart."""
_ITEMS_PER_DIFFERENCE = 16
"""Where differences are denser than this, as after a change of all priorities, the rest counts as one."""


def differences(
    old: Sequence[T], new: Sequence[T], key: Callable[[T], Hashable]
) -> Iterator[tuple[slice, slice]]:
    """Yield, in order, each slice of `old` with the slice of `new` that takes its place.

    All that lies between the slices is equal. An item that has moved is in both lists' slices.
    """
    if old is new:
        return
    if type(old) is not type(new):
        old, new = list(old), list(new)  # A tuple never equals a list.
    in_old = in_new = 0
    for _ in range(_FEW + len(new) // _ITEMS_PER_DIFFERENCE):
        same = _length_in_common(old, in_old, new, in_new)
        in_old, in_new = in_old + same, in_new + same
        if in_old == len(old) or in_new == len(new):
            break
        old_end, new_end = _next_in_common(old, in_old, new, in_new, key)
        yield slice(in_old, old_end), slice(in_new, new_end)
        in_old, in_new = old_end, new_end
    if in_old < len(old) or in_new < len(new):
        yield slice(in_old, len(old)), slice(in_new, len(new))


def _length_in_common(old: Sequence[T], in_old: int, new: Sequence[T], in_new: int) -> int:
    most = min(len(old) - in_old, len(new) - in_new)
    length, step = 0, _FEW
    while step := min(step, most - length):
        if old[in_old + length : in_old + length + step] == new[in_new + length : in_new + length + step]:
            length += step
            step *= 2
        else:
            most, step = length + step - 1, step // 2
    return length


def _next_in_common(
    old: Sequence[T], in_old: int, new: Sequence[T], in_new: int, key: Callable[[T], Hashable]
) -> tuple[int, int]:
    """Return the places of the next item that both lists have, or else their ends."""
    if key(old[in_old]) == key(new[in_new]):
        return in_old + 1, in_new + 1
    window = _FEW
    while True:
        places = {key(item): place for place, item in enumerate(old[in_old : in_old + window], in_old)}
        for place, item in enumerate(new[in_new : in_new + window], in_new):
            if key(item) in places:
                return places[key(item)], place
        if in_old + window >= len(old) and in_new + window >= len(new):
            return len(old), len(new)
        window *= 4
