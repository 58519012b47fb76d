"""Parses and formats small values as Slurm writes them. Unreadable text raises ValueError."""

import functools
import itertools
import logging
import re
import string
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from nodemanager.model.machines import Devices

_NOTHING = frozenset({"", "(null)", "N/A", "n/a", "*", "NONE", "None", "Unknown", "NOT_SET"})
_ENDLESS = frozenset({"UNLIMITED", "INFINITE", "INVALID", "Partition_Limit"})
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?)([KMGTP]?)", re.IGNORECASE)
_PAIR = re.compile(r"(?<!\S)([\w/:]+)=(\S*)")
_HOST = re.compile(r"(?:[^,\[]|\[[^\]]*\])+")
_RANGE = re.compile(r"(\d+)(?:-(\d+))?(?::(\d+))?")
_LICENCE = re.compile(r"([^:*]+)(?:[:*](\d+))?")
_ASIDE = re.compile(r"\([^)]*\)")


def given(text: str) -> str:
    """Return the text, or "" if it is one of Slurm's ways to say "none"."""
    return "" if text in _NOTHING else text


def number(text: str) -> int:
    """Parse a count or a Unix time. Return 0 for "none" and for "unlimited"."""
    return 0 if text in _NOTHING or text in _ENDLESS else int(text)


def amount(text: str, unit: str = "") -> int:
    """Parse an amount with a binary suffix: `2K` is 2,048. With the unit `M`, so are `2G` and `2048`."""
    if not (match := _AMOUNT.fullmatch(text)):
        raise ValueError(f"{text!r} is not an amount")
    powers = ["", *"KMGTP"]
    steps = powers.index(match[2].upper() or unit) - powers.index(unit)
    return round(float(match[1]) * 1024.0**steps)


@functools.lru_cache(maxsize=4096)
def duration(text: str) -> float | None:
    """Parse `[days-][hours:]minutes:seconds` into seconds. Return None for "none" and for "unlimited"."""
    if text in _NOTHING or text in _ENDLESS:
        return None
    days, _, clock = text.rpartition("-")
    seconds = functools.reduce(lambda total, part: total * 60 + int(part), clock.split(":"), 0)
    return float(int(days or 0) * 86400 + seconds)


def pairs(line: str) -> dict[str, str]:
    """Return the `Key=value` words of a line, which must hold no user's text."""
    return dict(_PAIR.findall(line))


def tres(text: str) -> dict[str, int]:
    """Parse a list such as `cpu=4,mem=1.50G`, with memory in MiB."""
    items = (item.partition("=") for item in given(text).split(",") if item)
    return {name: amount(count, "M" if name == "mem" else "") for name, _, count in items}


@functools.lru_cache(maxsize=4096)
def devices(text: str) -> Devices:
    """Parse any spelling of a GRES list: `gpu:2`, `gres:gpu`, `gres/gpu:a100=2`, `gpu:a100:4(S:0)`."""
    counts: Counter[str] = Counter()
    for item in _ASIDE.sub("", given(text)).split(","):
        words = [word for word in re.split("[:=/]", item) if word not in ("", "gres", "no_consume")]
        count = amount(words.pop()) if len(words) > 1 and _AMOUNT.fullmatch(words[-1]) else 1
        if words and words != ["cpu"]:
            counts.update({words[0]: count, ":".join(words): count})
    return tuple(sorted((+counts).items()))


def licences(text: str) -> dict[str, int]:
    """Parse a list of licences such as `a:2,b`. Alternatives (`a|b`) are not counted."""
    if not given(text) or "|" in text:
        return {}
    matches = (_LICENCE.fullmatch(item) for item in re.split("[,;]", text))
    return {match[1]: int(match[2] or 1) for match in matches if match}


def hosts(text: str) -> tuple[str, ...]:
    """Expand a host list such as `a[01-03,7]x[1-2],b` into names."""
    if "[" not in text:
        return tuple(filter(None, given(text).split(",")))
    names: list[str] = []
    for host in host_ranges(text):
        pieces = re.split(r"[\[\]]", host)
        choices = [_numbers(piece) if index % 2 else [piece] for index, piece in enumerate(pieces)]
        names += map("".join, itertools.product(*choices))
    return tuple(names)


def host_ranges(text: str) -> list[str]:
    """Split a host list at the commas outside its brackets."""
    return _HOST.findall(given(text))


def host_list(names: Iterable[str]) -> str:
    """Compress names into a host list. In full, a large fleet's would not fit into one argument."""
    numbers = defaultdict(list)
    for name in sorted(names):
        stem = name.rstrip(string.digits)
        numbers[stem].append(name.removeprefix(stem))
    plain = [stem for stem, ends in numbers.items() if "" in ends]
    ranged = [f"{stem}[{_ranges(filter(None, ends))}]" for stem, ends in numbers.items() if any(ends)]
    return ",".join(plain + ranged)


def task_ranges(text: str) -> tuple[range, ...]:
    """Parse the indices of an array's tasks, such as `1,4-20:2`, without listing them."""
    return tuple(map(_span, text.split(",")))


def task_count(text: str) -> int:
    return sum(map(len, task_ranges(text)))


def tasks_without(text: str, indices: Sequence[int]) -> str:
    """Take these sorted indices out of a range such as `1,4-20:2`, without listing the others."""
    spans = []
    for span in task_ranges(text):
        for index in indices[bisect_left(indices, span.start) : bisect_left(indices, span.stop)]:
            if index in span:
                spans.append(span[: span.index(index)])
                span = span[span.index(index) + 1 :]
        spans.append(span)
    return ",".join(f"{span[0]}-{span[-1]}:{span.step}" for span in spans if span)


@functools.lru_cache(maxsize=256)
def warn_once(message: str) -> None:
    logging.getLogger(__name__).warning(message)


def _ranges(numbers: Iterable[str]) -> str:
    runs: list[list[str]] = []
    for each in sorted(numbers, key=lambda digits: (len(digits), digits)):
        if runs and each == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1] = each
        else:
            runs.append([each, each])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)


def _numbers(ranges: str) -> list[str]:
    return [str(n).zfill(len(item.partition("-")[0])) for item in ranges.split(",") for n in _span(item)]


def _span(text: str) -> range:
    if not (match := _RANGE.fullmatch(text)):
        raise ValueError(f"{text!r} is not a range")
    return range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
