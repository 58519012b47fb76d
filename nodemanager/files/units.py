"""Parses durations, amounts of memory and shares as people write them, and makes them field types."""

import math
import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from nodemanager.files.durations import SECONDS
from nodemanager.files.durations import format_duration as format_duration

_DURATION_TERM = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|[smhdw])\s*")
_MIB = {"m": 1, "g": 1024, "t": 1024**2}
_AMOUNT = re.compile(r"(\d{1,18}(?:\.\d+)?)\s*(?:([mgt])(?:i?b?))?")


def _number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def parse_duration(value: object) -> float:
    if (seconds := _number(value)) is not None:
        return seconds
    text = str(value).strip().lower()
    if not 0 < len(text) < 64 or _DURATION_TERM.sub("", text):
        raise ValueError("write seconds, or a number with a unit, such as 90s, 2m or 1h30m")
    return sum(float(count) * SECONDS[unit] for count, unit in _DURATION_TERM.findall(text))


def _duration_or(word: str) -> BeforeValidator:
    def parse(value: object) -> float | str:
        if str(value).strip().lower() == word:
            return word
        if (seconds := parse_duration(value)) < 0:
            raise ValueError(f"write a duration that is not negative, or {word}")
        return seconds

    return BeforeValidator(parse)


def parse_mib(value: object) -> int:
    """Parse an amount into MiB. `4G`, `4GiB` and `4 GB` all mean 4,096, as in Slurm and in price lists."""
    match = _AMOUNT.fullmatch(str(value).strip().lower())
    if not match:
        raise ValueError("write MiB, or a number with a unit, such as 512MiB or 4GiB")
    return int(float(match[1]) * _MIB[match[2] or "m"])


def parse_share(value: object) -> float:
    text = str(value).strip()
    if (number := _number(text.removesuffix("%"))) is None:
        raise ValueError("write a share, such as 0.2 or 20%")
    return number / 100 if text.endswith("%") else number


def _written_as(kind: str) -> WithJsonSchema:
    return WithJsonSchema({"type": ["number", "string"], "x-kind": kind})


Duration = Annotated[float, Field(ge=0), BeforeValidator(parse_duration), _written_as("duration")]
DurationOrAuto = Annotated[float | Literal["auto"], _duration_or("auto"), _written_as("duration")]
DurationOrNever = Annotated[float | Literal["never"], _duration_or("never"), _written_as("duration")]
Period = Annotated[float, Field(gt=0), BeforeValidator(parse_duration), _written_as("duration")]
"""A duration that must be more than zero."""
Mebibytes = Annotated[int, Field(ge=0), BeforeValidator(parse_mib), _written_as("amount")]
Share = Annotated[float, Field(gt=0, le=1), BeforeValidator(parse_share), _written_as("share")]
Interruptions = Annotated[float, Field(ge=0, lt=1), BeforeValidator(parse_share), _written_as("share")]
"""The share of spot VMs that are reclaimed. At 1, none would last any time at all."""
Price = Annotated[float, Field(gt=0, allow_inf_nan=False)]
