"""Parses times as accounting tools print them."""

from datetime import UTC, datetime


def parse_date(text: str) -> float:
    """Parse an ISO date into Unix time.

    One without a zone is read as UTC, which keeps the gaps between jobs.
    """
    try:
        moment = datetime.fromisoformat(text)
        return max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 0.0)
    except (ValueError, OverflowError):
        raise ValueError("write a time such as 2026-01-31T09:30:00") from None
