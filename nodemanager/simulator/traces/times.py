"""Parses times as accounting tools print them, and as spreadsheets save them again."""

import re
from datetime import UTC, datetime

_DAY_FIRST = re.compile(r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})[ T]+(?P<hour>\d\d?)(?P<rest>:.*)")
_YEAR_FIRST = re.compile(
    r"(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)[- T]+(?P<hour>\d\d?)(?P<rest>:.*)"
)


def parse_date(text: str) -> float:
    """Parse a date into Unix time. `01/02/2026` is refused, because it may be in either month.

    One without a zone is read as UTC, which keeps the gaps between jobs.
    """
    if match := _YEAR_FIRST.fullmatch(text) or _DAY_FIRST.fullmatch(text):
        text = "{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest}".format_map(match.groupdict())
    try:
        moment = datetime.fromisoformat(text)
        return max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 0.0)
    except (ValueError, OverflowError):
        raise ValueError("write a time such as 2026-01-31T09:30:00") from None
