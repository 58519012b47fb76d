"""Parses the durations, times and periods that an operator types, in the configured time zone."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo

from nodemanager.files.text import quoted
from nodemanager.files.units import parse_duration
from nodemanager.model.errors import InputError

_MAX_DURATION_S = 1e9
"""The longest duration. A greater number is read as a Unix time."""
_MAX_UNIX_TIME = 1e11


def duration(text: str) -> float:
    with suppress(ValueError):
        seconds = parse_duration(text)
        if 0 < seconds < _MAX_DURATION_S:
            return seconds
    raise InputError(f"{quoted(text)} is not a duration; write one such as 90s, 30m or 2h")


def moment(text: str, now: float, zone: tzinfo, *, ahead: bool) -> float:
    """Parse a duration, a time of day, a date and time, or a Unix time, and return a Unix time.

    A duration or a time of day counts forward from `now` if `ahead` is set, and otherwise back.
    """
    sign, text = 1 if ahead else -1, text.strip()
    with suppress(ValueError):
        number = parse_duration(text)
        if 0 <= number < _MAX_UNIX_TIME:
            return now + sign * number if number < _MAX_DURATION_S else number
    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", text):
            clock = time.fromisoformat(text if text[2] == ":" else f"0{text}")
            when = datetime.combine(datetime.fromtimestamp(now, zone), clock, zone)
            return (when if sign * (when.timestamp() - now) > 0 else when + timedelta(sign)).timestamp()
        when = datetime.fromisoformat(text)
        unix_time = when.replace(tzinfo=when.tzinfo or zone).timestamp()
        if 0 < unix_time < _MAX_UNIX_TIME:
            return unix_time
    raise InputError(f"{quoted(text)} is not a time; write one such as 2h, 08:30 or 2026-03-01T08:30")


def period(text: str, now: float, zone: tzinfo) -> tuple[float, float]:
    """Parse a day or a month, and return the Unix times of its start and its end."""
    today, text = datetime.fromtimestamp(now, zone).date(), text.strip().lower()
    named = {"today": str(today), "yesterday": str(today - timedelta(1)), "month": f"{today:%Y-%m}"}
    text = named.get(text, text)
    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d{4}-\d\d", text):
            first = date.fromisoformat(f"{text}-01")
            return _midnight(first, zone), _midnight((first + timedelta(32)).replace(day=1), zone)
        first = date.fromisoformat(text)
        return _midnight(first, zone), _midnight(first + timedelta(1), zone)
    raise InputError(f"{quoted(text)} is not a day or month; write 2026-03-01, 2026-03, today or yesterday")


def named_periods(unit: str, start: float, end: float, zone: tzinfo) -> dict[str, tuple[float, float]]:
    """Return the start and end of each "day" or "month" from that of `start` up to `end`, by its date."""
    layout, periods = {"day": "%Y-%m-%d", "month": "%Y-%m"}[unit], {}
    while True:
        name = datetime.fromtimestamp(start, zone).strftime(layout)
        first, start = period(name, start, zone)
        periods[name] = first, min(start, end)
        if start >= end:
            return periods


def _midnight(day: date, zone: tzinfo) -> float:
    return datetime.combine(day, time(), zone).timestamp()
