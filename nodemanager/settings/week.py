"""Parses time zones, and spans of time that recur every week."""

import re
from datetime import UTC, tzinfo
from functools import cache
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator

DAY = 24 * 60
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_SPAN = re.compile(r"([a-z, -]*?) *(?:(\d\d?):([0-5]\d) *- *(\d\d?):([0-5]\d))?")
_CURE = "write days, hours or both, such as mon-fri 08:00-18:00"


def zone(name: str) -> tzinfo:
    """Return the time zone of this name. Raises ValueError if there is none."""
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("write the name of a time zone, such as UTC or Europe/Berlin") from None


@cache
def minutes_of(span: str) -> tuple[tuple[int, int], ...]:
    """Return each occurrence of a span as its start, in minutes from Monday 00:00, and its length.

    The hours may run past midnight.
    """
    match = _SPAN.fullmatch(span.strip().lower()[:200])
    if not match or not match[0]:
        raise ValueError(_CURE)
    start, end = 0, DAY
    if match[2]:
        start, end = int(match[2]) * 60 + int(match[3]), int(match[4]) * 60 + int(match[5])
    if start >= DAY or end > DAY:
        raise ValueError(_CURE)
    return tuple((day * DAY + start, (end - start) % DAY or DAY) for day in _days(match[1] or "mon-sun"))


def _days(text: str) -> list[int]:
    days = []
    for stretch in text.split(","):
        first, dash, last = stretch.partition("-")
        begin, end = _day(first), _day(last if dash else first)
        days += [(begin + step) % 7 for step in range((end - begin) % 7 + 1)]
    return days


def _day(text: str) -> int:
    text = text.strip()
    for number, name in enumerate(_DAYS):
        if len(text) >= 3 and name.startswith(text):
            return number
    raise ValueError(_CURE)


TimeZone = Annotated[str, AfterValidator(lambda name: zone(name) and name)]
WeeklySpan = Annotated[str, AfterValidator(lambda span: minutes_of(span) and span)]
