"""Parses the Arvados INI file, and tracks which of its keys have been used."""

import configparser
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from nodemanager.files.text import quoted
from nodemanager.model.errors import InputError

T = TypeVar("T")


class OldFile:
    """An Arvados file whose keys are removed as they are taken, so that the rest can be listed.

    Callers name sections and keys in lower case. An error quotes only a value that was asked for, since the
    others may be secrets.
    """

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.titles: dict[str, str] = {}
        self._left: dict[str, dict[str, str]] = {}
        self.spellings: dict[str, str] = {}
        parser = _parse(path, text, self._lower)
        for title in parser.sections():
            section = " ".join(title.lower().split())
            if section in self.titles:
                raise InputError(f"{path}: section {quoted(title)} is there twice; join the two")
            self.titles[section], self._left[section] = title.strip(), dict(parser[title])

    def keys(self, section: str) -> list[str]:
        return list(self._left.get(section, ()))

    def peek(self, section: str, key: str) -> str:
        return self._left.get(section, {}).get(key, "").strip().strip("\"'")

    def take(self, section: str, key: str, parse: Callable[[str], T]) -> T | None:
        """Remove a key and return its parsed value, or None if it is absent or empty.

        `parse` raises ValueError with a message that says how to fix the value.
        """
        text = self.peek(section, key)
        self._left.get(section, {}).pop(key, None)
        # An indented line continues the value above it, and might be a secret.
        if "\n" in text:
            raise self.error(section, key, "runs over several lines; remove the indentation below it")
        try:
            return parse(text) if text else None
        except ValueError as error:
            raise self.error(section, key, f"is {quoted(text)}: {error}") from error

    def text(self, section: str, key: str) -> str | None:
        return self.take(section, key, str)

    def left(self) -> Iterator[tuple[str, str]]:
        return ((section, key) for section, keys in self._left.items() for key in keys)

    def _lower(self, key: str) -> str:
        self.spellings.setdefault(key.lower(), key)
        return key.lower()

    def error(self, section: str, key: str, message: str) -> InputError:
        return InputError(f"{self.path}: [{self.titles.get(section, section.title())}] {key} {message}")


def number(text: str) -> int | float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < 1e15:
        raise ValueError("write a number that is not negative, with a decimal point if any")
    return int(value) if value.is_integer() else value


def words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def truth(text: str) -> bool:
    if (value := configparser.RawConfigParser.BOOLEAN_STATES.get(text.lower())) is None:
        raise ValueError("write true or false")
    return value


def _parse(path: Path, text: str, normalise: Callable[[str], str]) -> configparser.RawConfigParser:
    # No section can have this name, so [DEFAULT] is listed as left over, once, instead of in every section.
    parser = configparser.RawConfigParser(inline_comment_prefixes=(";", "#"), default_section="\n")
    parser.optionxform = normalise  # type: ignore[assignment]
    try:
        parser.read_string(text)
    except configparser.DuplicateOptionError as error:
        raise InputError(f"{path}:{error.lineno}: {quoted(error.option)} is set twice; keep one") from None
    except configparser.DuplicateSectionError as error:
        message = f"section {quoted(error.section)} is there twice; join the two"
        raise InputError(f"{path}:{error.lineno}: {message}") from None
    except configparser.MissingSectionHeaderError as error:
        message = "comes before any [Section]; remove it, or start it with #"
        raise InputError(f"{path}:{error.lineno}: {message}") from None
    except configparser.ParsingError as error:
        message = "is neither `key = value` nor a [Section]; remove it, or start it with #"
        raise InputError(f"{path}:{error.errors[0][0]}: {message}") from None
    return parser
