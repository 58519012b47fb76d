"""Formats durations. It is separate from `units` so that quick commands need not import pydantic."""

SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def format_duration(seconds: float) -> str:
    """Format seconds in at most two units, such as `1h30m`, which `parse_duration` reads back."""
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    rest, terms = round(seconds), []
    for unit in "dhms":
        count, rest = divmod(rest, int(SECONDS[unit]))
        if count:
            terms.append(f"{count}{unit}")
    return "".join(terms[:2])
