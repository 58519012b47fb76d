"""Reads YAML into plain values with their line numbers, within limits on nesting and on aliases."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from nodemanager.files.text import quoted, read_text
from nodemanager.model.errors import InputError

MAX_DEPTH = 32
MAX_VALUES = 200_000
MAX_CHARACTERS = 16_000_000

Key = Sequence[str | int]
"""The path from the top of the file to one value."""

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?\d{1,18}(\.\d{1,18})?", re.ASCII)
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")


@dataclass
class Document:
    """A file's values, and the line on which each was written."""

    data: Any
    path: Path | None = None
    lines: dict[tuple[int, str | int], int] = field(default_factory=dict)
    """Line numbers, by the `id` of a mapping or list and a key in it. An alias thus has its anchor's
    lines."""

    def line_of(self, key: Key) -> int:
        """Return the key's line or, if the key is not in the file, that of the nearest enclosing key."""
        line, value = 1, self.data
        for step in key:
            if (id(value), step) not in self.lines:
                break
            line, value = self.lines[id(value), step], value[step]
        return line


def read_document(path: Path) -> Document:
    text = read_text(path)
    if forbidden := _FORBIDDEN.search(text):
        line = _line_at(text, forbidden.start())
        raise InputError(f"{path}:{line}: holds the control character {forbidden[0]!r}; remove it")
    try:
        return _Builder(path, yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))).build()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from error


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _syntax_error(path: Path, text: str, error: yaml.MarkedYAMLError) -> InputError:
    """Describe a syntax error and its likely fix, without the line's text, which might hold a secret."""
    index = error.problem_mark.line if error.problem_mark else 0
    line = "".join(text.split("\n")[index : index + 1])
    if re.match(r" *\t", line):
        cure = "indent with spaces, not tabs"
    elif line.startswith("```"):
        cure = "remove the lines of backticks"
    elif odd := re.search(r"(?:^ *|:)\u00a0", text, re.MULTILINE):
        cure = f"replace the no-break space on line {_line_at(text, odd.start())} by a plain one"
    else:
        since = f" from line {error.context_mark.line + 1} on" if error.context_mark else ""
        cure = f"check the indentation, quotes and brackets{since}"
    return InputError(f"{path}:{index + 1}: is not valid YAML ({error.problem}); {cure}")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _scalar(event: yaml.ScalarEvent) -> object:
    """Convert a scalar to a number, boolean or None only if that loses nothing, and else keep its text.

    YAML's own rules would make 90 of `1:30` and 8 of `010`.
    """
    text: str = event.value
    if event.style or event.tag:
        return text
    if match := _NUMBER.fullmatch(text):
        number = float(text) if match[1] else int(text)
        return number if str(number) == text else text
    return _WORDS.get(text.lower(), text)


class _Anchored(NamedTuple):
    """An anchor's value, with the number of values, characters and levels that each alias to it adds."""

    value: Any
    values: int
    characters: int
    depth: int


class _Builder:
    """Builds a Document from the YAML parser's events."""

    def __init__(self, path: Path, events: Iterator[Any]) -> None:
        self._document = Document(None, path)
        self._events = events
        self._anchors: dict[str, _Anchored] = {}
        self._count = 0
        self._characters = 0
        self._deepest = 0
        self._containers: list[object] = []
        """Every mapping and list, kept alive so that no other object takes the `id` that its lines use."""

    def build(self) -> Document:
        for event in self._events:
            value = self._value(event, 0) if isinstance(event, yaml.NodeEvent) else None
            if value is not None:
                if self._document.data is not None:
                    raise self._error(event, "a second document begins here; remove the `---` above it")
                self._document.data = value
        return self._document

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if not (anchored := self._anchors.get(event.anchor or "")):
                raise self._error(event, f"no complete anchor {quoted(event.anchor)} comes before this alias")
            self._grow(event, anchored.values, depth + anchored.depth)
            self._add_text(event, anchored.characters)
            return anchored.value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self._error(event, f"the YAML tag {quoted(event.tag)} is not supported; remove it")
        before, deepest, self._deepest = self._count, self._deepest, 0
        characters_before = self._characters
        self._grow(event, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            self._check_text(event)
            value = _scalar(event)
        else:
            is_mapping = isinstance(event, yaml.MappingStartEvent)
            value = self._mapping(depth + 1) if is_mapping else self._list(depth + 1)
            self._containers.append(value)
        if event.anchor:
            values, characters = self._count - before, self._characters - characters_before
            self._anchors[event.anchor] = _Anchored(value, values, characters, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return value

    def _list(self, depth: int) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            self._document.lines[id(items), len(items)] = _line(event)
            items.append(self._value(event, depth))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        lines, written = self._document.lines, dict[str, int]()
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be plain text; quote it")
            self._check_text(event)
            key = event.value
            if key in written:
                raise self._error(
                    event, f"{quoted(key)} is set twice, first on line {written[key]}; keep one"
                )
            written[key] = _line(event)
            value = self._value(next(self._events), depth)
            if key == "<<" and not event.style:
                self._merge(event, mapping, value if isinstance(value, list) else [value])
            else:
                mapping[key], lines[id(mapping), key] = value, written[key]
        return mapping

    def _merge(self, event: Any, mapping: dict[str, Any], sources: list[Any]) -> None:
        lines = self._document.lines
        for source in sources:
            if not isinstance(source, dict):
                raise self._error(event, "`<<` needs a mapping, or a list of them")
            for key, value in source.items():
                if key not in mapping:
                    mapping[key], lines[id(mapping), key] = value, lines[id(source), key]

    def _grow(self, event: Any, count: int, depth: int) -> None:
        """Count more values at this depth, and enforce the limits on both."""
        self._count += count
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise self._error(event, f"nesting is over the limit of {MAX_DEPTH} levels")
        if self._count > MAX_VALUES:
            raise self._error(
                event, f"with aliases expanded, there are over {MAX_VALUES:,} values, the limit"
            )

    def _check_text(self, event: yaml.ScalarEvent) -> None:
        if "\0" in event.value:
            raise self._error(event, "no name, path or command can hold a zero byte; remove its escape")
        self._add_text(event, len(event.value))

    def _add_text(self, event: Any, characters: int) -> None:
        self._characters += characters
        if self._characters > MAX_CHARACTERS:
            limit = f"with aliases expanded, there are over {MAX_CHARACTERS:,} characters, the limit"
            raise self._error(event, f"{limit}; keep long scripts in the image")

    def _error(self, event: Any, message: str) -> InputError:
        return InputError(f"{self._document.path}:{_line(event)}: {message}")
