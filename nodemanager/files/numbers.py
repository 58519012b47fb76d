"""Reads the numbers in a table's cells, with the decimal mark and thousands separator that the file uses."""

import math
import re
from collections.abc import Iterable

from nodemanager.files.units import parse_mib

_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_FRACTION = re.compile(r"[-+]?\d+([.,])\d+")
_GROUPED = re.compile(r"([-+]?[1-9]\d{0,2}([., '\u2019\u00a0\u202f])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")
_NUMBER_AND_UNIT = re.compile(r"(.*\d)\s*([a-zA-Z]{1,3})")
_FIGURE = re.compile(r"[$€£\s]*(\d[\d.,]*)[^\d.,]*")
"""A cell that holds one number, perhaps with a currency sign or a unit."""
_OTHER_MARK = {".": ",", ",": "."}


class Numbers:
    """The notation of one file. Its methods raise ValueError, with the fix as the message."""

    def __init__(self, delimiter: str = "|", cells: Iterable[str] = (), whole: Iterable[str] = ()) -> None:
        """Learn the notation from some `cells`. Those in `whole` are from columns of whole numbers."""
        self._semicolons = delimiter == ";"
        self._grouping = {
            either[1] for cell in whole if (either := _EITHER_MARK.fullmatch(cell)) and cell[-3:] != "000"
        }
        """The marks that are known to separate thousands."""
        self._padding: set[str] = set()
        """The marks that come before three zeros as decimals, as in `4096.000`."""
        decimal: set[str] = set()
        for figure in (found[1] for found in map(_FIGURE.fullmatch, cells) if found):
            if _EITHER_MARK.fullmatch(figure):
                continue
            if fraction := _FRACTION.fullmatch(figure):
                decimal.add(fraction[1])
                if figure.endswith(fraction[1] + "000"):
                    self._padding.add(fraction[1])
            elif grouped := _GROUPED.fullmatch(figure):
                self._grouping.add(grouped[2])
        decimal = decimal or {_OTHER_MARK[mark] for mark in self._grouping}
        self._decimal_mark = decimal.pop() if len(decimal) == 1 else ""

    def number(self, text: str) -> float:
        """Return a finite number that is not negative."""
        plain = text if text.isdecimal() else self._plain(text)
        try:
            number = float(plain)
        except ValueError:
            number = math.nan
        if not 0 <= number < 1e18 or "_" in plain:
            raise ValueError("write a number that is not negative, such as 12 or 0.5")
        return number

    def integer(self, text: str) -> int:
        number = self._count(text)
        if not number.is_integer():
            raise ValueError("write a whole number")
        return int(number)

    def mib(self, text: str, unit: str) -> int:
        """Return an amount such as `4GiB`, or a plain number of `unit`, in MiB."""
        if match := _NUMBER_AND_UNIT.fullmatch(text):
            text, unit = match.groups()
        if unit.lower() in ("m", "mb", "mib"):
            return math.ceil(self._count(text))
        return parse_mib(f"{self.number(text):f}{unit}")

    def _count(self, text: str) -> float:
        """Return a number that is expected to be whole, so that `4,096` and `4.096` are both 4096."""
        if not (either := _EITHER_MARK.fullmatch(text)):
            return self.number(text)
        mark = either[1]
        decimal_mark = self._decimal_mark or ("," if self._semicolons else mark)
        if not text.endswith("000") or mark in self._grouping or mark != decimal_mark:
            return self.number(text.replace(mark, ""))
        if mark in self._padding:
            return self.number(text[:-4])
        raise ValueError(f"that is ambiguous; write {text.replace(mark, '')} or {text[:-4]}")

    def _plain(self, text: str) -> str:
        """Return the number with a decimal point and no thousands separators."""
        if either := _EITHER_MARK.fullmatch(text):
            mark = either[1]
            if mark == (self._decimal_mark or ("," if self._semicolons else ".")):
                return text.replace(mark, ".")
            if not self._decimal_mark:
                fraction = text.replace(mark, _OTHER_MARK[mark])
                raise ValueError(f"that is ambiguous; write {text.replace(mark, '')} or {fraction}")
            return text.replace(mark, "")
        if grouped := _GROUPED.fullmatch(text):
            return f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}"
        return text.replace(",", ".")
